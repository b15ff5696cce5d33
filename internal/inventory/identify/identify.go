// Package identify reads the UID of each cluster's namespace kube-system, and keeps the answers current.
// Run a Reader, tell it what to read with SetTargets, and call Answers whenever it reports a change.
package identify

import (
	"cmp"
	"context"
	"math"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// Grace is how long a pending answer may hold up decisions about other clusters.
	Grace = time.Second
	// Timeout is how long it may hold up those about its own cluster. It is above the timeout of one read.
	Timeout = 6 * time.Second

	memberInterval = time.Minute
	// otherInterval is longer, since each read takes a new connection and perhaps a run of a plugin.
	otherInterval = 5 * time.Minute

	firstRetry = 500 * time.Millisecond
	lastRetry  = 30 * time.Second
	// throttledRetry is the least pause after a 429.
	throttledRetry = 5 * time.Second
	// spacing is the least time between two reads of one target, whatever others answer.
	spacing = 100 * time.Millisecond

	// readsPerAddress bounds the connections that the many contexts of one cluster open at a time.
	readsPerAddress = 8
)

// Outcome says how a read ended. A higher value tells more about the cluster.
type Outcome int

const (
	// Pending means that no read has ended yet.
	Pending Outcome = iota
	// Failed means that the cluster did not answer, or rejected the credential.
	Failed
	// Hidden means that the cluster is ready, and will not show its UID.
	Hidden
	// Shown means that the cluster gave its UID.
	Shown
)

// Answer is what is known of one target.
type Answer struct {
	// Address and Fingerprint are the target's.
	Address, Fingerprint string
	Outcome              Outcome
	// UID is set if the outcome is Shown, and Problem if it is Failed.
	UID, Problem string
	// LastUID is the last UID that was shown, whatever the outcome is now.
	LastUID string
	// Since is when the answer was last reset, or the UID changed. At is when the last read ended.
	Since, At time.Time
}

// Target is a connection to a cluster.
type Target struct {
	// Address is equal for targets that lead to one server. A new Fingerprint resets the answer.
	Address, Fingerprint string
	// Member is the member whose connection is used. While it is nil, each read connects with Config.
	Member *member.Member
	Config *rest.Config
}

// Reader reads the UID of each target when it is new, when its member recovers or finds another cluster, and at intervals.
type Reader[K comparable] struct {
	members *member.Set
	wake    chan struct{}

	mu      sync.Mutex // guards the maps and their probes; never held across a read
	targets map[K]*probe
	slots   map[string]chan struct{} // by address
}

// probe is the state of one target.
type probe struct {
	Target
	answer  Answer
	round   int // rises when reads that are under way no longer count
	changed chan struct{}
	stop    context.CancelFunc // nil until Run has started on it
}

// NewReader returns a Reader that makes its connections as members does.
func NewReader[K comparable](members *member.Set) *Reader[K] {
	return &Reader[K]{members: members, wake: make(chan struct{}, 1), targets: map[K]*probe{}}
}

// SetTargets replaces the targets. It does no I/O.
func (r *Reader[K]) SetTargets(targets map[K]Target) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, p := range r.targets {
		if target, kept := targets[key]; !kept || target.Address != p.Address {
			if p.stop != nil {
				p.stop()
			}
			delete(r.targets, key)
		}
	}
	slots := make(map[string]chan struct{}, len(r.slots))
	for key, target := range targets {
		slots[target.Address] = cmp.Or(slots[target.Address], r.slots[target.Address])
		if slots[target.Address] == nil {
			slots[target.Address] = make(chan struct{}, readsPerAddress)
		}
		p, known := r.targets[key]
		if !known {
			p = &probe{changed: make(chan struct{}, 1)}
			r.targets[key] = p
		}
		old := p.Target
		p.Target = target
		if !known || old.Fingerprint != target.Fingerprint {
			r.resetLocked(p)
		} else if old.Member != target.Member {
			wakeup.Signal(p.changed)
		}
	}
	r.slots = slots
}

// Refresh resets an answer to Pending, and reads it again.
func (r *Reader[K]) Refresh(key K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.targets[key]; p != nil && p.answer.Outcome != Pending {
		r.resetLocked(p)
	}
}

func (r *Reader[K]) resetLocked(p *probe) {
	p.round++
	p.answer = Answer{Address: p.Address, Fingerprint: p.Fingerprint, LastUID: p.answer.LastUID, Since: time.Now()}
	wakeup.Signal(p.changed)
	wakeup.Signal(r.wake)
}

// Answers returns every answer at one instant.
func (r *Reader[K]) Answers() map[K]Answer {
	r.mu.Lock()
	defer r.mu.Unlock()
	answers := make(map[K]Answer, len(r.targets))
	for key, p := range r.targets {
		answers[key] = p.answer
	}
	return answers
}

// Run reads until ctx ends. It calls changed, which must not block, after each new answer and
// whenever an answer's Since has become older than Grace or Timeout.
func (r *Reader[K]) Run(ctx context.Context, changed func()) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for last := time.Now(); ; {
		now, aged := time.Now(), false
		var next time.Time
		r.mu.Lock()
		for _, p := range r.targets {
			if p.stop == nil {
				ctx, stop := context.WithCancel(ctx)
				p.stop = stop
				wg.Go(func() { r.runProbe(ctx, p, changed) })
			}
			for _, deadline := range []time.Time{p.answer.Since.Add(Grace), p.answer.Since.Add(Timeout)} {
				if !deadline.After(now) {
					aged = aged || deadline.After(last)
				} else if next.IsZero() || deadline.Before(next) {
					next = deadline
				}
			}
		}
		r.mu.Unlock()
		last = now
		if aged {
			changed()
		}
		var due <-chan time.Time
		if !next.IsZero() {
			due = time.After(max(time.Until(next), spacing/2))
		}
		select {
		case <-ctx.Done():
			return
		case <-r.wake:
		case <-due:
		}
	}
}

// runProbe reads one target again and again, until ctx ends.
func (r *Reader[K]) runProbe(ctx context.Context, p *probe, changed func()) {
	initial := wait.Backoff{Duration: firstRetry, Factor: 2, Cap: lastRetry, Steps: math.MaxInt}
	for backoff := initial; ctx.Err() == nil; {
		r.mu.Lock()
		target, round, slots := p.Target, p.round, r.slots[p.Address]
		r.mu.Unlock()

		var before member.Health
		if target.Member != nil {
			before = target.Member.LastCheck()
		}
		uid, err := r.read(ctx, target, slots)
		if ctx.Err() != nil {
			return
		}
		isNew := r.record(p, round, uid, err)
		if isNew {
			changed()
		}
		pause := memberInterval
		switch {
		case apierrors.IsTooManyRequests(err):
			seconds, _ := apierrors.SuggestsClientDelay(err)
			pause = max(backoff.Step(), throttledRetry, min(time.Duration(seconds)*time.Second, otherInterval))
		case err != nil:
			pause = backoff.Step()
		case target.Member == nil:
			pause, backoff = otherInterval, initial
		default:
			backoff = initial
		}
		wakeup.Sleep(ctx, spacing)
		r.awaitTurn(ctx, p, round, before, wait.Jitter(pause, 0.2))
	}
}

func (r *Reader[K]) read(ctx context.Context, target Target, slots chan struct{}) (string, error) {
	if target.Member != nil {
		return target.Member.ClusterUID(ctx)
	}
	select {
	case slots <- struct{}{}:
		defer func() { <-slots }()
		return r.members.ClusterUID(ctx, target.Config)
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

// record keeps the result of a read, and reports whether the answer has changed.
func (r *Reader[K]) record(p *probe, round int, uid string, err error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p.round != round {
		return false
	}
	old := p.answer
	p.answer.UID, p.answer.Problem, p.answer.At = uid, "", time.Now()
	switch {
	case err != nil:
		p.answer.Outcome, p.answer.Problem = Failed, err.Error()
	case uid == "":
		p.answer.Outcome = Hidden
	default:
		p.answer.Outcome = Shown
		if uid != old.LastUID {
			r.resetContradictedLocked(p, uid)
		}
		p.answer.LastUID = uid
	}
	return old.Outcome != p.answer.Outcome || old.UID != uid || old.Problem != p.answer.Problem
}

// resetContradictedLocked resets the answers that p's new UID puts in doubt. After a rebuild
// they would make one cluster look like two, and after a swap of addresses two like one.
func (r *Reader[K]) resetContradictedLocked(p *probe, uid string) {
	before := p.answer.LastUID
	for _, other := range r.targets {
		if other == p || other.answer.Outcome != Shown {
			continue
		}
		rebuilt := other.answer.UID == before ||
			other.answer.UID != uid && other.Address == p.Address && other.answer.At.Before(p.answer.Since)
		swapped := other.answer.UID == uid && before != "" && other.Member != nil
		if rebuilt || swapped {
			r.resetLocked(other)
		}
	}
	if before != "" {
		p.answer.Since = p.answer.At
		wakeup.Signal(r.wake)
	}
}

// awaitTurn returns when the next read is due. A member that is down is left to its own checks.
// before is its health when the last read began.
func (r *Reader[K]) awaitTurn(ctx context.Context, p *probe, round int, before member.Health, pause time.Duration) {
	paused := time.After(pause)
	var readySince time.Time
	for wasDown, due := false, false; ctx.Err() == nil; {
		r.mu.Lock()
		m, reset := p.Member, p.round != round
		r.mu.Unlock()

		var health member.Health
		var checked <-chan struct{}
		if m != nil {
			if state := m.State(); !state.Removed {
				checked, health = state.Changed, m.LastCheck()
			}
		}
		recovered := health.Ready && (wasDown || !readySince.IsZero() && !readySince.Equal(health.Since))
		down := health.Down()
		other := health.Reason == member.ReasonOtherCluster
		answers := !down || other || health.Reason == member.ReasonNotReady || health.Reason == member.ReasonDiscovery
		if reset || recovered || other && health != before || due && answers {
			return
		}
		wasDown = wasDown || down
		if health.Ready {
			readySince = health.Since
		}
		select {
		case <-ctx.Done():
		case <-p.changed:
		case <-checked:
		case <-paused:
			due = true
		}
	}
}
