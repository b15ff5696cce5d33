package recorder

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/problems"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// roundInterval is the time between writes, and so about what a crash loses. While nothing happens, it is idleInterval.
	roundInterval, idleInterval = 100 * time.Millisecond, time.Second
	// leastPause is the time between writes for a reader that waits for them.
	leastPause = 10 * time.Millisecond
	// comparingTime is how long a round goes on to further streams that must be compared, while changes wait.
	comparingTime = 100 * time.Millisecond
	// lastRoundTimeout bounds how long the last write delays the end of a term.
	lastRoundTimeout = 2 * time.Second
)

// term is one unbroken time of recording. It belongs to one goroutine.
type term struct {
	*Recorder
	writer      *history.Writer
	suspensions suspensions
	// feeds are by their stores.
	feeds map[*store.Store]*feed
	// clusterRecords has those of the present members.
	clusterRecords map[*store.Cluster]*history.Cluster
	members        *cache.MemberList
	membersChanged <-chan struct{}
	// admittedBytes is what the cache held of the streams that are followed, when they began.
	admittedBytes int64

	// What the round has found so far, and when the last one was written.
	observations []history.Observation
	transitions  []history.Transition
	committed    time.Time
	// began is the round's instant, and version the cache's then.
	began   time.Time
	version int64
}

// runTerm records until ctx ends, the store fails or the process is suspended. cause is what has ended the last term, or nil.
func (r *Recorder) runTerm(ctx context.Context, cause error) error {
	writer, err := r.opts.Store.Begin(ctx, cause)
	if err != nil {
		return err
	}
	t := &term{Recorder: r, writer: writer, feeds: map[*store.Store]*feed{}}
	defer func() {
		for _, f := range t.feeds {
			f.watcher.Close()
		}
	}()
	// A round that is under way goes on, since one that is cut short ends the term without a last.
	writing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, func() {
		wakeup.Sleep(writing, lastRoundTimeout)
		cancel()
	})()
	var watching sync.WaitGroup
	defer watching.Wait()
	defer cancel()
	watching.Go(func() { t.suspensions.run(writing) })
	for wanted := true; ; {
		isLast := ctx.Err() != nil
		more, err := t.round(writing, wanted || isLast)
		if err != nil || isLast {
			return err
		}
		r.setFailure(ctx, nil)
		if wanted = false; wakeup.Sleep(ctx, leastPause) && !more {
			select {
			case <-ctx.Done():
			case <-time.After(roundInterval - leastPause):
			case <-r.opts.Store.Wanted():
				wanted = true
			}
		}
	}
}

// round writes what the cache has seen up to now, and reports whether more streams wait to be compared.
//
// The states come first: a cluster that is complete by then has all its objects in the store at the round's version.
func (t *term) round(ctx context.Context, wanted bool) (more bool, _ error) {
	if err := t.renewFeeds(ctx); err != nil {
		return false, err
	}
	for _, f := range t.feeds {
		t.readStates(f)
	}
	t.began, t.version = time.Now(), t.opts.Cache.Clock().Now()
	if err := t.suspensions.check(); err != nil {
		return false, err
	}
	for _, f := range t.feeds {
		t.readChanges(ctx, f)
	}
	slices.SortStableFunc(t.observations, func(a, b history.Observation) int { return a.Time.Compare(b.Time) })
	wanted = wanted || len(t.observations) > 0
	if err := t.append(ctx); err != nil {
		return false, err
	}
	more, err := t.startStreams(ctx)
	if err != nil || !wanted && len(t.transitions) == 0 && time.Since(t.committed) < idleInterval {
		return more, err
	}
	err = t.writer.Commit(ctx, t.began, t.transitions)
	t.transitions, t.committed = nil, t.began
	return more, err
}

func (t *term) append(ctx context.Context) error {
	changes, err := t.writer.Append(ctx, t.observations)
	t.changes.Add(int64(changes))
	t.observations = nil
	return err
}

// renewFeeds follows the choice of types and the members.
func (t *term) renewFeeds(ctx context.Context) error {
	if members := t.opts.Cache.Members(); members != t.members || wakeup.IsClosed(t.membersChanged) {
		// A cluster may show its UID at any time.
		t.members, t.membersChanged, t.clusterRecords = members, t.opts.Members.Changed(), map[*store.Cluster]*history.Cluster{}
		for _, m := range members.Items {
			if m.Link.State().APIs == nil { // it has never answered, so it is not known which cluster it is
				continue
			}
			set := m.Labels()
			if t.clusters == nil { // they are a part of the Cluster
				set = nil
			}
			record, err := t.writer.Cluster(ctx, m.Link.Identity(), set)
			if err != nil {
				return err
			}
			t.clusterRecords[m.Cluster] = record
		}
	}
	gone := maps.Clone(t.feeds)
	for _, cached := range t.chosen.Load().types {
		if delete(gone, cached.Store); t.feeds[cached.Store] == nil {
			typ, err := t.writer.Type(ctx, cached.Resource)
			if err != nil {
				return err
			}
			t.addFeed(&feed{typ: typ, statuses: cached, cached: cached, store: cached.Store})
		}
	}
	if index := t.opts.Problems; index != nil {
		if delete(gone, index.Store); t.feeds[index.Store] == nil {
			typ, err := t.writer.Type(ctx, problems.Resource())
			if err != nil {
				return err
			}
			t.addFeed(&feed{typ: typ, statuses: index, store: index.Store})
		}
	}
	if c := t.clusters; c != nil && c.synced() {
		if delete(gone, c.store); t.feeds[c.store] == nil {
			if err := t.addClusterFeed(ctx); err != nil {
				return err
			}
		}
	}
	for _, f := range gone {
		for _, s := range f.streams {
			t.stop(s, t.began)
		}
		f.watcher.Close()
		delete(t.feeds, f.store)
	}
	return nil
}

// startStreams compares those that are complete in the cache, but not followed yet. It reports whether it has left some for the next round.
func (t *term) startStreams(ctx context.Context) (more bool, _ error) {
	var ready []*stream
	for _, f := range t.feeds {
		for s := range f.waiting {
			ready, s.cachedBytes = append(ready, s), f.store.Usage(s.cluster).Bytes
		}
	}
	// Those that have a history already must not lose their room to new ones, nor small ones to one that has outgrown the store.
	slices.SortFunc(ready, func(a, b *stream) int {
		return cmp.Or(cmp.Compare(t.room(b), t.room(a)), cmp.Compare(a.cachedBytes, b.cachedBytes))
	})
	crowded, began := 0, time.Now()
	for _, s := range ready {
		if more = time.Since(began) > comparingTime; more {
			break
		}
		if t.admittedBytes+s.cachedBytes > t.room(s) {
			crowded++
		} else if started, err := t.start(ctx, s); err != nil {
			return false, err
		} else if started {
			s.admittedBytes, t.admittedBytes = s.cachedBytes, t.admittedBytes+s.cachedBytes
		}
	}
	if !more {
		t.update(func() { t.crowded = crowded })
	}
	return more, t.append(ctx)
}

// room returns the bytes in the cache that a stream may bring all followed ones to. An object's first state takes up to twice as
// much in the store as in the cache, and a new stream leaves about half of the store to changes.
func (t *term) room(s *stream) int64 {
	if t.writer.Listed(s.Stream) {
		return t.opts.MaxBytes / 2
	}
	return t.opts.MaxBytes / 4
}
