package cache

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// listInterval is the time between the lists that a reflector repeats, to test a silent watch or
	// in place of a watch. Each has that long to answer.
	listInterval = 5 * time.Second
	// Past this many reflectors of a class, in one member or in all, they wait longer in proportion.
	// So a class costs a member at most 5 requests a second, and the gateway 1,000.
	maxPacedInMember, maxPacedInFleet = 25, 5000
)

// paceClass separates the many types that fail only together with their API server from the few
// that can fail alone, so that the first do not slow the checks of the second.
type paceClass int

const (
	inAPIServer paceClass = iota
	// beyondAPIServer types may need a conversion webhook, or are served by an aggregated API.
	beyondAPIServer
)

// paceCounts counts the reflectors of each class.
type paceCounts [beyondAPIServer + 1]atomic.Int32

// pace is one reflector's share of the repeated lists.
type pace struct{ inMember, inFleet *atomic.Int32 }

// joinPace counts the reflector until leave is called.
func joinPace(r *reflector) pace {
	gvr, apis, class := r.typ.Resource.GVR, r.member.Link.State().APIs, inAPIServer
	if r.polled.Load() || len(apis.Versions(gvr.GroupResource())) > 1 || apis.Aggregates(gvr.GroupVersion()) {
		class = beyondAPIServer
	}
	p := pace{&r.member.paced[class], &r.typ.cache.paced[class]}
	p.inMember.Add(1)
	p.inFleet.Add(1)
	return p
}

func (p pace) leave() {
	p.inMember.Add(-1)
	p.inFleet.Add(-1)
}

// interval returns the time from one list to the next, give or take a fifth.
func (p pace) interval() time.Duration {
	mean := max(listInterval,
		listInterval*time.Duration(p.inMember.Load())/maxPacedInMember, listInterval*time.Duration(p.inFleet.Load())/maxPacedInFleet)
	return wait.Jitter(mean*4/5, 0.5)
}

// hasVersions reports whether a list without a resource version is malformed. Some aggregated APIs,
// such as Antrea's statistics, never have one.
func (s *clusterSync) hasVersions() bool {
	return s.versioned.Load() || scheme.Scheme.IsGroupRegistered(s.typ.Resource.GVR.Group)
}

// poller follows a type that has no version to watch from.
type poller struct{ written chan struct{} }

func (p poller) wake() { wakeup.Signal(p.written) }

// poll lists a type again and again, and early after a write. The first list is stored already.
func (r *reflector) poll(ctx context.Context) error {
	pace, p, began := joinPace(r), poller{make(chan struct{}, 1)}, time.Now()
	defer pace.leave()
	defer r.markUnfollowed()
	for {
		r.markSynced(p)
		if time.Since(began) > steadyAfter {
			r.retry = backoff{}
		}
		pause := pace.interval()
		if r.overflow.any() {
			pause = max(pause, time.Until(r.overflow.nextList))
		}
		if !wakeup.Sleep(ctx, firstPause) {
			return ctx.Err()
		}
		if !r.hasPendingWrites() {
			select {
			case <-ctx.Done():
				return ctx.Err()
			case <-p.written:
			case <-time.After(pause - firstPause):
			}
		}
		select {
		case <-p.written: // this list shows that write
		default:
		}

		stop := r.markOverdueAfter(errListOverdue)
		err := r.list(ctx)
		stop()
		if err != nil {
			return err
		}
		if r.version() != "" {
			r.polled.Store(false)
			return relistError{errors.New("the type has gained resource versions")}
		}
	}
}
