package access

import (
	"math"
	"time"
)

// These times keep the promise that an RBAC change takes effect within 10 seconds, and a change in any
// other authorizer within 60.
const (
	// An answer expires shortTTL after it was last confirmed. Its renewal begins renewalTime before that.
	shortTTL, renewalTime = 9 * time.Second, 4 * time.Second
	// An answer that only a review can confirm is renewed after longRefresh if the member's RBAC is watched, and
	// counts as confirmed for longTTL. The same times hold for a member's word that RBAC is its only authorizer.
	longRefresh, longTTL = 45 * time.Second, 49 * time.Second
	// An answer that the watched RBAC confirms is asked again after between slowCheck and twice that.
	slowCheck = 20 * time.Minute
	// authorizerLag is how far a member's authorizer may be behind the gateway's watch of its RBAC.
	authorizerLag = 2 * time.Second
	// eventLag is how far that watch may be behind the member. A new watch confirms nothing for as long.
	eventLag = time.Second
	// recoveryTime is how long the grace goes on once a member is ready again, so that its answers can be confirmed.
	recoveryTime = 8 * time.Second
)

// instant is a moment, given as the time since a clock's origin. It takes a third of the room of a
// time.Time, and there are several in each answer. Zero is long ago.
type instant = time.Duration

const never instant = math.MaxInt64 / 2

// clock tells instants.
type clock struct{ origin time.Time }

func newClock() clock { return clock{time.Now().Add(-365 * 24 * time.Hour)} }

func (c clock) now() instant { return time.Since(c.origin) }

func (c clock) instantOf(t time.Time) instant { return max(0, t.Sub(c.origin)) }

func (c clock) timeOf(at instant) time.Time { return c.origin.Add(at) }

// backoff returns a pause that doubles with each failure after the first, up to a limit.
func backoff(first, limit time.Duration, failures int) time.Duration {
	return min(limit, first<<min(max(failures-1, 0), 16))
}
