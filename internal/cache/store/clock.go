package store

import "sync/atomic"

// A version is a marker bit, the run that issued it, and a count within the run. The marker puts
// it far above any member's, so the two kinds cannot be confused.
const (
	marker    = int64(1) << 62
	countBits = 43
	runMask   = 1<<(62-countBits) - 1
)

// Clock issues the resource versions of one run of one gateway, for all of its stores.
type Clock struct {
	last atomic.Int64
}

// NewClock returns the clock of a run. No other run, of any replica, may have the same number.
func NewClock(run uint32) *Clock {
	c := &Clock{}
	c.last.Store(marker | int64(run&runMask)<<countBits)
	return c
}

// Tick returns a version above all earlier ones.
func (c *Clock) Tick() int64 { return c.last.Add(1) }

// Now returns the latest version.
func (c *Clock) Now() int64 { return c.last.Load() }

// SameRun reports whether a version carries this clock's run.
func (c *Clock) SameRun(version int64) bool { return version>>countBits == c.Now()>>countBits }

// IsGatewayVersion reports whether some gateway issued the version, and not a member.
func IsGatewayVersion(version int64) bool { return version >= marker }
