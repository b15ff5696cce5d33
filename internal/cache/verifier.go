package cache

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// serverWait is how long a member that is overloaded has to say which of its API servers answers.
	serverWait = 10 * time.Second
	// deletionWait is how long the watch has to bring the deletion of an object that a comparison has not found.
	deletionWait = 2 * time.Second
	// maxComparisonFailures is how often a page may fail, other than for overload, before a whole list takes its place.
	maxComparisonFailures = 3

	// A reflector's comparisons are comparisonPause apart, or comparisonFactor times as long as the last one's requests took.
	comparisonPause, comparisonFactor = 5 * time.Second, 10
	// pagePause is the time between two pages in one member.
	pagePause = 100 * time.Millisecond
	// verifierPoll is how often a verifier looks for work that has become due.
	verifierPoll = 250 * time.Millisecond
	// These bound each comparisonLane.
	lanePagesPerSecond, laneSlots = 100, 16
)

// comparisonLane bounds the pages of comparisons in the whole fleet. The RBAC types have a lane of their own,
// so that callers' rights do not wait for other objects.
type comparisonLane struct {
	pages *rate.Limiter
	slots *semaphore.Weighted
}

func newComparisonLane() comparisonLane {
	return comparisonLane{rate.NewLimiter(lanePagesPerSecond, laneSlots), semaphore.NewWeighted(laneSlots)}
}

// verifier finds out whether a member's etcd was restored while its watches were broken. A resumed watch does not show
// that once the versions have caught up. A restore needs the API servers to restart, so one that has kept running
// rules it out. Otherwise there is cause, and each type is compared with a list of its metadata, one page at a time.
type verifier struct {
	mu      sync.Mutex // guards the fields below
	waiting []*verification
	running bool
}

// verification is the state of one resumed stream. Only the verifier's goroutine uses it.
type verification struct {
	*stream
	addedAt time.Time
	settled bool
	cause   bool

	comparison *comparison
	servers    []string // as of before the comparison
	took       time.Duration
	due        time.Time
	retry      backoff
}

// add has a stream verified, unless it ends first.
func (v *verifier) add(st *stream) {
	position, _ := st.r.where()
	v.mu.Lock()
	defer v.mu.Unlock()
	v.waiting = append(v.waiting, &verification{stream: st, addedAt: time.Now(), cause: len(position.Servers) == 0})
	if !v.running {
		v.running = true
		cache := st.r.typ.cache
		cache.tasks.Go(func() { v.run(cache.ctx) })
	}
}

// unsettled returns the verifications that are left, in the order of their arrival. If there is none, run must return.
func (v *verifier) unsettled() []*verification {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.waiting = slices.DeleteFunc(v.waiting, func(w *verification) bool { return w.settled || w.ctx.Err() != nil })
	if v.running = len(v.waiting) > 0; !v.running {
		v.waiting = nil
	}
	return slices.Clone(v.waiting)
}

func (v *verifier) run(ctx context.Context) {
	var askedAt time.Time
	var retry backoff
	// The first pause lets the member's other watches resume, so that they share a question.
	for pause := verifierPoll; wakeup.Sleep(ctx, pause); {
		all := v.unsettled()
		if len(all) == 0 {
			return
		}
		var err error
		if undecided := slices.DeleteFunc(slices.Clone(all), func(w *verification) bool { return w.cause }); len(undecided) > 0 && time.Since(askedAt) >= serverReuse {
			err, askedAt, pause = decide(ctx, undecided), time.Now(), pagePause
		} else if next := nextDue(all); next != nil {
			err, pause = next.compare(), pagePause
		} else {
			pause = verifierPoll
			continue
		}
		if apierrors.IsTooManyRequests(err) {
			pause = retry.after(err)
		} else {
			pause, retry = max(pause, retryAfter(err)), backoff{}
		}
	}
}

// decide asks which API server answers, and settles the verifications that knew it before their break. The others have cause.
func decide(ctx context.Context, undecided []*verification) error {
	r := undecided[len(undecided)-1].r
	servers, err := r.member.servers.ask(ctx, r.conn.Load())
	for _, w := range undecided {
		if position, _ := w.r.where(); err == nil && slices.Contains(position.Servers, servers[len(servers)-1]) {
			w.settle(servers)
		} else {
			w.cause = !isOverload(err) || time.Since(w.addedAt) > serverWait
		}
	}
	return err
}

// nextDue returns the verification whose comparison goes on next, or nil.
func nextDue(all []*verification) (next *verification) {
	now := time.Now()
	for _, w := range all {
		due := w.cause && !now.Before(w.due) && (w.comparison != nil || !now.Before(w.r.compareAt))
		if due && (next == nil || w.r.typ.isRBAC() && !next.r.typ.isRBAC()) {
			next = w
		}
	}
	return next
}

// compare takes the comparison one page further. It ends the stream if that finds a difference, and returns the member's error.
func (w *verification) compare() error {
	r := w.r
	if w.comparison != nil && w.comparison.done {
		w.conclude()
		return nil
	}
	differing, err := w.readPage()
	switch {
	case w.ctx.Err() != nil:
	case len(differing) > 0:
		w.interrupt(errDiffers)
	case err == nil:
		w.retry = backoff{}
		if w.comparison.done && len(w.comparison.unlisted()) > 0 {
			w.due = time.Now().Add(deletionWait)
		} else if w.comparison.done {
			w.conclude()
		}
	case apierrors.IsForbidden(err):
		w.interrupt(fmt.Errorf("list: %w", err))
	case needsList(err), !isOverload(err) && w.retry.failures+1 >= maxComparisonFailures:
		w.interrupt(relistError{fmt.Errorf("list: %w", err)})
	default:
		if w.retry != (backoff{}) || retryAfter(err) > listInterval {
			r.markInDoubt(&r.unverified, fmt.Errorf("list: %w", err))
		}
		w.due = time.Now().Add(w.retry.after(err))
	}
	return err
}

func (w *verification) readPage() ([]objectName, error) {
	r := w.r
	lane := r.typ.cache.otherLane
	if r.typ.isRBAC() {
		lane = r.typ.cache.rbacLane
	}
	if err := lane.pages.Wait(w.ctx); err != nil {
		return nil, err
	}
	slot, err := r.typ.cache.workload.takeListSlot(w.ctx, lane.slots)
	if err != nil {
		return nil, err
	}
	defer slot.release()
	if w.comparison == nil {
		if !r.aggregated() {
			w.servers = r.member.servers.known(w.ctx, r.conn.Load())
		}
		w.comparison, r.compareAt = newComparison(r), time.Now().Add(comparisonPause)
	}
	began := time.Now()
	defer func() { w.took += time.Since(began) }()
	return w.comparison.readPage(w.ctx, slot)
}

// conclude follows the last page.
func (w *verification) conclude() {
	w.r.compareAt = time.Now().Add(max(comparisonPause, min(comparisonFactor*w.took, 5*time.Minute)))
	if len(w.comparison.unlisted()) > 0 {
		w.interrupt(errDiffers)
	} else {
		w.settle(w.servers)
	}
}

// settle records that the store is right, as long as one of some API servers keeps running.
func (w *verification) settle(servers []string) {
	r := w.r
	w.settled = true
	r.mu.Lock()
	defer r.mu.Unlock()
	if w.ctx.Err() == nil { // the reflector notes a break only after that has ended
		r.position.Unverified, r.position.Servers = false, servers
		r.markInDoubt(&r.unverified, nil)
	}
}
