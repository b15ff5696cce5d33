// Package identify asks clusters for the UID of their namespace kube-system, and keeps the answers current.
package identify

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/internal/member"
)

const (
	// Grace is how long a question may hold up decisions about other clusters.
	Grace = time.Second
	// Timeout is how long it may hold up those about its own. It is above the timeout of one read.
	Timeout = 6 * time.Second

	memberInterval = time.Minute
	// otherInterval is longer, since each read takes a new connection and perhaps a run of a plugin.
	otherInterval = 5 * time.Minute

	firstRetry = 500 * time.Millisecond
	lastRetry  = 30 * time.Second
	// spacing is the least time between two reads of one target, whatever others answer.
	spacing = 100 * time.Millisecond

	// readsPerAddress bounds the connections that the many contexts of one cluster open at a time.
	readsPerAddress = 8
)

// Outcome says how a question ended. A higher one says more.
type Outcome int

const (
	// Pending means that the question is open.
	Pending Outcome = iota
	// Failed means that the cluster did not answer, or rejected the credential.
	Failed
	// Hidden means that the cluster is ready, and will not show its UID.
	Hidden
	// Shown means that the cluster gave its UID.
	Shown
)

// Answer is the state of the question to one target.
type Answer struct {
	// Address and Fingerprint are the target's.
	Address, Fingerprint string
	Outcome              Outcome
	// UID is set if the outcome is Shown, and Problem if it is Failed.
	UID, Problem string
	// LastUID is the last UID that was shown, whatever the outcome is now.
	LastUID string
	// Since is when the question was opened, or the UID changed. At is when the last read ended.
	Since, At time.Time
}

// Target is a way to a cluster.
type Target struct {
	// Address is equal for targets that lead to one server. A new Fingerprint opens the question again.
	Address, Fingerprint string
	// Member lends its connection. While it is nil, each read connects with Config.
	Member *member.Member
	Config *rest.Config
}

// Reader reads the UID of each target when it is new, when its member recovers or finds another cluster, and at intervals.
type Reader[K comparable] struct {
	members *member.Set
	wake    chan struct{}

	mu      sync.Mutex // guards the maps and their questions; never held across a read
	targets map[K]*question
	slots   map[string]chan struct{} // by address
}

// question is the state of one target.
type question struct {
	Target
	answer  Answer
	round   int // rises when reads that are under way no longer count
	changed chan struct{}
	stop    context.CancelFunc // nil until Run has started on it
}

// NewReader returns a Reader that makes its connections as members does.
func NewReader[K comparable](members *member.Set) *Reader[K] {
	return &Reader[K]{members: members, wake: make(chan struct{}, 1), targets: map[K]*question{}}
}

// Follow replaces the targets. It does no I/O.
func (r *Reader[K]) Follow(targets map[K]Target) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for key, q := range r.targets {
		if target, kept := targets[key]; !kept || target.Address != q.Address {
			if q.stop != nil {
				q.stop()
			}
			delete(r.targets, key)
		}
	}
	slots := make(map[string]chan struct{}, len(r.slots))
	for key, target := range targets {
		if slots[target.Address] == nil {
			slots[target.Address] = r.slots[target.Address]
		}
		if slots[target.Address] == nil {
			slots[target.Address] = make(chan struct{}, readsPerAddress)
		}
		q, known := r.targets[key]
		if !known {
			q = &question{changed: make(chan struct{}, 1)}
			r.targets[key] = q
		}
		old := q.Target
		q.Target = target
		if !known || old.Fingerprint != target.Fingerprint {
			r.reopenLocked(q)
		} else if old.Member != target.Member {
			signal(q.changed)
		}
	}
	r.slots = slots
}

// Reopen sets an answer aside, and asks again.
func (r *Reader[K]) Reopen(key K) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if q := r.targets[key]; q != nil && q.answer.Outcome != Pending {
		r.reopenLocked(q)
	}
}

func (r *Reader[K]) reopenLocked(q *question) {
	q.round++
	q.answer = Answer{Address: q.Address, Fingerprint: q.Fingerprint, LastUID: q.answer.LastUID, Since: time.Now()}
	signal(q.changed)
	signal(r.wake)
}

// Answers returns the state of every question at one instant.
func (r *Reader[K]) Answers() map[K]Answer {
	r.mu.Lock()
	defer r.mu.Unlock()
	answers := make(map[K]Answer, len(r.targets))
	for key, q := range r.targets {
		answers[key] = q.answer
	}
	return answers
}

// Run reads until ctx ends. It calls changed, which must not block, after each new answer and
// whenever a question has become older than Grace or Timeout.
func (r *Reader[K]) Run(ctx context.Context, changed func()) {
	var wg sync.WaitGroup
	defer wg.Wait()
	for last := time.Now(); ; {
		now, aged := time.Now(), false
		var next time.Time
		r.mu.Lock()
		for _, q := range r.targets {
			if q.stop == nil {
				ctx, stop := context.WithCancel(ctx)
				q.stop = stop
				wg.Go(func() { r.follow(ctx, q, changed) })
			}
			for _, deadline := range []time.Time{q.answer.Since.Add(Grace), q.answer.Since.Add(Timeout)} {
				if !deadline.After(now) {
					aged = aged || deadline.After(last)
				} else if next.IsZero() || deadline.Before(next) {
					next = deadline
				}
			}
		}
		r.mu.Unlock()
		if last = now; aged {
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

func (r *Reader[K]) follow(ctx context.Context, q *question, changed func()) {
	for retry := firstRetry; ctx.Err() == nil; {
		r.mu.Lock()
		target, round, slots := q.Target, q.round, r.slots[q.Address]
		r.mu.Unlock()

		var before member.Health
		if target.Member != nil {
			before = target.Member.LastCheck()
		}
		uid, err := r.read(ctx, target, slots)
		if ctx.Err() != nil {
			return
		}
		if r.record(q, round, uid, err) {
			changed()
		}
		pause := memberInterval
		switch {
		case err != nil:
			pause, retry = retry, min(2*retry, lastRetry)
		case target.Member == nil:
			pause, retry = otherInterval, firstRetry
		default:
			retry = firstRetry
		}
		select {
		case <-ctx.Done():
		case <-time.After(spacing):
			r.awaitTurn(ctx, q, round, before, wait.Jitter(pause, 0.2))
		}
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

// record keeps the result of a read, and reports whether it is news.
func (r *Reader[K]) record(q *question, round int, uid string, err error) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if q.round != round {
		return false
	}
	old := q.answer
	q.answer.UID, q.answer.Problem, q.answer.At = uid, "", time.Now()
	switch {
	case err != nil:
		q.answer.Outcome, q.answer.Problem = Failed, err.Error()
	case uid == "":
		q.answer.Outcome = Hidden
	default:
		q.answer.Outcome = Shown
		if uid != old.LastUID {
			r.reopenContradictedLocked(q, uid)
		}
		q.answer.LastUID = uid
	}
	return old.Outcome != q.answer.Outcome || old.UID != uid || old.Problem != q.answer.Problem
}

// reopenContradictedLocked sets aside the answers that q's new UID puts in doubt. After a rebuild
// they would make one cluster look like two, and after a swap of addresses two like one.
func (r *Reader[K]) reopenContradictedLocked(q *question, uid string) {
	before := q.answer.LastUID
	for _, other := range r.targets {
		if other == q || other.answer.Outcome != Shown {
			continue
		}
		rebuilt := other.answer.UID == before ||
			other.answer.UID != uid && other.Address == q.Address && other.answer.At.Before(q.answer.Since)
		swapped := other.answer.UID == uid && before != "" && other.Member != nil
		if rebuilt || swapped {
			r.reopenLocked(other)
		}
	}
	if before != "" {
		q.answer.Since = q.answer.At
		signal(r.wake)
	}
}

// awaitTurn returns when the next read is due. A member that is down is left to its own checks.
// before is its health when the last read began.
func (r *Reader[K]) awaitTurn(ctx context.Context, q *question, round int, before member.Health, pause time.Duration) {
	timer := time.NewTimer(pause)
	defer timer.Stop()
	var readySince time.Time
	for wasDown, due := false, false; ctx.Err() == nil; {
		r.mu.Lock()
		m, reopened := q.Member, q.round != round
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
		if reopened || recovered || other && health != before || due && answers {
			return
		}
		if wasDown = wasDown || down; health.Ready {
			readySince = health.Since
		}
		select {
		case <-ctx.Done():
		case <-q.changed:
		case <-checked:
		case <-timer.C:
			due = true
		}
	}
}

func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
