package logs

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"net/url"
	"slices"
	"sync/atomic"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// streamBytes is what a running stream reserves for its buffer, its queue and its goroutine.
	streamBytes = 40 << 10
	// removedGrace is how long the log of a pod that is gone may take to end.
	removedGrace = 5 * time.Second
)

var errRemoved = errors.New("the pod is gone")

// tracked is a stream with what its set knows of it. While running is set, only the stream's goroutine may use more of it than its status.
type tracked struct {
	stream
	running atomic.Bool
	// cancel ends the running goroutine's reads.
	cancel context.CancelCauseFunc
	// finished is the status for which the stream has read all, if any.
	finished *streamStatus
	// grace calls cancel some time after the pod was last listed.
	grace *time.Timer
	// unreported means that the caller has been told that the pod's node has stopped reporting.
	unreported bool
}

// A streamSet has a stream for each of a session's containers. It runs those that have something to read, as far as the
// limits allow. One goroutine at a time uses it.
type streamSet struct {
	*session
	quota   *quota
	openLog func(context.Context, fleet.LogSource, url.Values) (io.ReadCloser, error)
	members map[fleet.LogSource]*tracked
	open    atomic.Int32
	// departed are the containers that have left the listing and whose positions are in resumed, the oldest first.
	departed []fleet.LogSource
}

// begin runs the streams of the first listing. Unless the request is resumed, it fails if the limits do not allow them all.
func (set *streamSet) begin(ctx context.Context, l *listing) error {
	keys := set.add(l, set.Resume != nil)
	var admitted []*tracked
	for _, key := range keys {
		if t := set.members[key]; !t.status.Load().down {
			if err := set.admit(ctx, t); err == nil {
				admitted = append(admitted, t)
			} else if set.Resume == nil || !set.Follow {
				for _, t := range admitted {
					set.release(t)
				}
				return err
			}
		}
	}
	for _, t := range admitted {
		set.run(ctx, t, true)
	}
	return nil
}

// add makes the streams that are new in a listing, and gives all their status. It returns the keys of the listing, in order.
func (set *streamSet) add(l *listing, late bool) (keys []fleet.LogSource) {
	for name, p := range l.pods {
		for _, c := range p.containers {
			key := name.source(p, c.name)
			t := set.members[key]
			switch {
			case t == nil && set.reads(c):
				t = set.newStream(key, c.containerStatus, late)
				set.members[key] = t
			case t == nil:
				continue
			case c.waiting != "": // its node has lost track of it, and the last status says more
				c.containerStatus = t.status.Load().containerStatus
			}
			// Once the grace is over, the stream has to end. Another then goes on from its position.
			if old := t.status.Load(); old == nil || old.removed == "" || t.grace != nil && t.grace.Stop() {
				t.setStatus(streamStatus{containerStatus: c.containerStatus, down: l.gaps[name.cluster].down})
			}
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, compareSources)
	return keys
}

func compareSources(a, b fleet.LogSource) int {
	return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Pod, b.Pod), cmp.Compare(a.Container, b.Container))
}

// newStream returns the stream of a container. late means that it is found after the start of the first request.
func (set *streamSet) newStream(key fleet.LogSource, status containerStatus, late bool) *tracked {
	t := &tracked{}
	t.changed = make(chan struct{}, 1)
	t.reader = reader{
		options: set.options, source: key, account: set.account, reading: t.noteReading,
		open: func(ctx context.Context, params url.Values) (io.ReadCloser, error) {
			return set.openLog(ctx, key, params)
		},
		at: position{run: status.run}, since: set.since, tail: set.Tail, late: late,
	}
	at, known := set.resumed[key]
	switch {
	case known:
		delete(set.resumed, key)
		set.departed = slices.DeleteFunc(set.departed, func(other fleet.LogSource) bool { return other == key })
		t.at = at
	case late && set.Follow && status.isEarlier && !status.previousEnded.Before(set.start):
		t.at.run--
	case late && status.started.After(set.start):
		t.tail = nil
	}
	return t
}

// update brings the streams in step with a listing.
func (set *streamSet) update(ctx context.Context, l *listing) {
	keys, listed := set.add(l, true), map[fleet.LogSource]bool{}
	if set.tellOfVanished(ctx, l); !set.Follow {
		return
	}
	for _, key := range keys {
		listed[key] = true
	}
	for key, t := range set.members {
		status := *t.status.Load()
		if !listed[key] && status.removed == "" && !l.lacks(key.Cluster) {
			status.removed = l.whyLacks(place{key.Cluster, key.Namespace})
			t.setStatus(status)
			if cancel := t.cancel; t.running.Load() {
				t.grace = time.AfterFunc(removedGrace, func() { cancel(errRemoved) })
			}
		}
		if status.removed != "" && !t.running.Load() {
			if delete(set.members, key); !t.at.left {
				set.useOwnQueue(ctx, t).leave(status.removed, false)
			}
			set.keepPosition(key, t.at)
		}
	}
	for _, key := range keys {
		t := set.members[key]
		if t == nil {
			continue
		} else if set.tellOfNode(ctx, t, l.pods[podKey{place{key.Cluster, key.Namespace}, key.Pod}]); t.running.Load() {
			continue
		} else if status := t.status.Load(); status.down || !t.at.left && t.finished != nil && t.finished.containerStatus == status.containerStatus {
			continue
		}
		if err := set.admit(ctx, t); err != nil {
			set.useOwnQueue(ctx, t).openGap(err)
		} else {
			set.run(ctx, t, false)
		}
	}
}

// keepPosition lets a container go on where it was if its pod is listed again, as when a label, a right or a cluster comes back.
func (set *streamSet) keepPosition(key fleet.LogSource, at position) {
	set.resumed[key], set.departed = at, append(set.departed, key)
	if len(set.departed) > fleet.MaxRemovedLogPositions {
		delete(set.resumed, set.departed[0])
		set.departed = set.departed[1:]
	}
}

// tellOfNode tells when a container's node stops reporting, and when it starts again. Its log stays open, and looks like a quiet one.
func (set *streamSet) tellOfNode(ctx context.Context, t *tracked, p *pod) {
	if p.unreported == t.unreported || p.unreported && !t.status.Load().running {
		return
	}
	message := ": its node reports again"
	if t.unreported = p.unreported; t.unreported {
		message = ": its node is not ready, so its lines may not arrive until it is"
	}
	set.tell(ctx, fleet.LogEvent{Type: fleet.LogNote, LogSource: t.source, Message: t.source.String() + message})
}

// tellOfVanished tells of the containers that a resumed request has a position for, and that have turned out to be gone.
func (set *streamSet) tellOfVanished(ctx context.Context, l *listing) {
	for _, source := range slices.SortedFunc(maps.Keys(set.resumed), compareSources) {
		at, kept := set.resumed[source]
		if !kept || at.left || l.lacks(source.Cluster) {
			continue
		} else if !at.ended {
			why := l.whyLacks(place{source.Cluster, source.Namespace})
			set.tell(ctx, fleet.LogEvent{Type: fleet.LogLoss, LogSource: source, Message: why + " after a cut, and its last lines may be missing"})
		}
		at.left = true
		set.tell(ctx, fleet.LogEvent{Type: fleet.LogRemoved, LogSource: source, Position: at.String()})
		set.keepPosition(source, at)
	}
}

// useOwnQueue lets a stream that is not running send events.
func (set *streamSet) useOwnQueue(ctx context.Context, t *tracked) *tracked {
	t.put = func(entries []entry, _ bool) { set.merge.put(ctx, set.own, entries, true) }
	return t
}

func (set *streamSet) admit(ctx context.Context, t *tracked) error {
	if limit := set.quota.RequestStreams; int(set.open.Load()) >= limit {
		return tooMany("one request may read %d logs at once (--max-request-log-streams); %s", limit, askForLess)
	}
	if err := set.quota.take(set.Caller.GetName(), t.source.Cluster); err != nil {
		return err
	}
	if err := set.account.Reserve(ctx, streamBytes); err != nil {
		set.quota.give(set.Caller.GetName(), t.source.Cluster)
		return err
	}
	set.open.Add(1)
	return nil
}

func (set *streamSet) release(t *tracked) {
	set.open.Add(-1)
	set.account.Release(streamBytes)
	set.quota.give(set.Caller.GetName(), t.source.Cluster)
}

// run starts the goroutine of a stream that has been admitted. The merge waits for its first lines if awaited is set.
func (set *streamSet) run(ctx context.Context, t *tracked, awaited bool) {
	q := set.merge.add(awaited)
	t.put = func(entries []entry, caughtUp bool) { set.merge.put(ctx, q, entries, caughtUp) }
	reads, cancel := context.WithCancelCause(ctx)
	t.cancel = cancel
	t.running.Store(true)
	set.running.Go(func() {
		defer cancel(nil)
		if t.at.left {
			t.at.left = false
			t.tell(fleet.LogNote, "", t.source.String()+" is back, and is read from where it stopped")
			t.tell(fleet.LogProgress, "", "")
		}
		if !set.Follow {
			t.readOnce(reads)
		} else if t.finished = new(t.follow(reads)); t.finished.removed != "" {
			t.leave(t.finished.removed, reads.Err() != nil)
		}
		// Until its lines have gone, the stream holds their memory, and none of its later events may overtake them.
		set.merge.close(q)
		set.merge.awaitEmpty(ctx, q)
		set.release(t)
		t.running.Store(false)
		wakeup.Signal(set.changed)
	})
}
