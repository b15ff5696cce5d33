package logs

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/view"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// baseBytes is what a request reserves for its batches and its pods.
	baseBytes = 1 << 20
	// Followed pods are listed after each change, but at most each listPause, and at least each listInterval.
	listPause, listInterval = 200 * time.Millisecond, 3 * time.Second
	// syncWait is how long a request that does not follow waits for clusters that are syncing.
	syncWait = 10 * time.Second
)

// A session is one Read. Its caller's goroutine sends what the merge gives, and another keeps the streams in step with the pods.
type session struct {
	*options
	account *budget.Account
	finder  *finder
	merge   *merge
	streams *streamSet
	// running has all of the session's goroutines.
	running sync.WaitGroup
	// changed asks for a new listing.
	changed chan struct{}
	// own is the queue of the events that no stream sends. gaps are the clusters that the caller knows to be gaps.
	own  *queue
	gaps map[string]bool
}

func newSession(service *Service, o *options, account *budget.Account) *session {
	s := &session{options: o, account: account, merge: newMerge(o.Follow), changed: make(chan struct{}, 1), gaps: map[string]bool{}}
	s.own = s.merge.add(false)
	s.finder = &finder{options: o, view: service.view, maxPods: 10 * service.quota.RequestStreams, selectors: map[place]map[string]labels.Selector{}}
	s.streams = &streamSet{
		session: s, quota: service.quota, openLog: (&opener{options: o, view: service.view, slots: map[string]chan struct{}{}}).open,
		members: map[fleet.LogSource]*tracked{},
	}
	return s
}

func (s *session) run(ctx context.Context, send func([]fleet.LogEvent) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer s.running.Wait()
	defer cancel(nil)
	if err := s.account.Reserve(ctx, min(baseBytes, s.account.Limit()/4)); err != nil {
		return err
	}
	first, err := s.findFirst(ctx)
	if _, malformed := labels.Parse(s.LabelSelector); malformed != nil && apierrors.IsBadRequest(err) {
		return apistatus.BadRequest("%.300q is no label selector such as app=web,tier!=db: %.500v", s.LabelSelector, err)
	} else if err != nil {
		return causeOr(ctx, err)
	}
	var notes []fleet.LogEvent
	if s.Resume == nil {
		if notes, err = s.review(ctx, first); err != nil {
			return err
		}
	}
	opening := slices.Concat([]fleet.LogEvent{{Type: fleet.LogStart, Time: s.start.UTC()}}, s.gapEvents(first), notes)
	if err := s.checkStrict(opening); err != nil {
		return err
	}
	if err := s.streams.begin(ctx, first); err != nil {
		return err
	}
	if err := send(opening); err != nil {
		return err
	}
	s.running.Go(func() {
		if s.streams.update(ctx, first); s.Follow {
			cancel(s.track(ctx, first))
		}
		s.merge.close(s.own)
	})
	return s.sendMerged(ctx, send)
}

// findFirst is the first listing. Nothing may be left out for a cluster that is about to answer, unless it can be added later.
func (s *session) findFirst(ctx context.Context) (*listing, error) {
	for began := time.Now(); ; {
		l, err := s.finder.find(ctx)
		if err != nil || s.Follow && !s.Strict || time.Since(began) > syncWait ||
			!slices.ContainsFunc(slices.Collect(maps.Values(l.gaps)), func(g gap) bool { return g.closing }) {
			return l, err
		}
		if !wakeup.Sleep(ctx, listPause) {
			return nil, ctx.Err()
		}
	}
}

// track lists the pods again whenever they may have changed. It returns the error that ends the session.
func (s *session) track(ctx context.Context, l *listing) error {
	var watched []view.Query
	stopWatches := func() {}
	defer func() { stopWatches() }()
	for {
		if !slices.EqualFunc(watched, l.queries, func(a, b view.Query) bool { return a.Resource == b.Resource && a.LabelSelector == b.LabelSelector }) {
			stopWatches()
			watched, stopWatches = l.queries, s.watch(ctx, l.queries)
		}
		wakeup.Sleep(ctx, listPause)
		select {
		case <-s.changed:
		case <-time.After(listInterval):
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		next, err := s.finder.find(ctx)
		switch {
		case ctx.Err() != nil, apierrors.IsBadRequest(err), apierrors.IsForbidden(err):
			return causeOr(ctx, err)
		case err != nil:
			next = &listing{pods: l.pods, queries: l.queries, gaps: map[string]gap{"": {reason: fleet.GapUnavailable, message: "the pods cannot be listed: " + err.Error()}}}
		}
		l = next
		s.tell(ctx, s.gapEvents(l)...)
		s.streams.update(ctx, l)
	}
}

func (s *session) watch(ctx context.Context, queries []view.Query) (stop func()) {
	ctx, stop = context.WithCancel(ctx)
	for _, q := range queries {
		s.running.Go(func() { s.finder.watch(ctx, q, s.changed) })
	}
	return stop
}

func (s *session) tell(ctx context.Context, events ...fleet.LogEvent) {
	for _, event := range events {
		s.merge.put(ctx, s.own, []entry{{LogEvent: event}}, true)
	}
}

// gapEvents returns how a listing's gaps differ from those that the caller knows of.
func (s *session) gapEvents(l *listing) (events []fleet.LogEvent) {
	for _, cluster := range slices.Sorted(maps.Keys(l.gaps)) {
		if g := l.gaps[cluster]; !s.gaps[cluster] && (!s.Follow || !g.closing || time.Since(g.since) >= listInterval) {
			s.gaps[cluster] = true
			events = append(events, fleet.LogEvent{Type: fleet.LogGap, LogSource: fleet.LogSource{Cluster: cluster}, Reason: g.reason, Message: g.message})
		}
	}
	for _, cluster := range slices.Sorted(maps.Keys(s.gaps)) {
		if _, open := l.gaps[cluster]; !open && !l.lacks(cluster) {
			delete(s.gaps, cluster)
			closed := fleet.LogEvent{Type: fleet.LogGapClosed, LogSource: fleet.LogSource{Cluster: cluster}}
			if cluster != "" && !s.finder.view.IsCluster(cluster) {
				closed.Type, closed.Message = fleet.LogLoss, "it has left the fleet"
			}
			events = append(events, closed)
		}
	}
	return events
}

func (s *session) checkStrict(events []fleet.LogEvent) error {
	for i := range events {
		if e := &events[i]; s.Strict && (e.Type == fleet.LogGap || e.Type == fleet.LogLoss) {
			return apistatus.Errorf(http.StatusServiceUnavailable, fleet.LogsIncomplete,
				"the logs are incomplete, and the view without /strict shows what is known; the first gap is %s: %s", e.LogSource, e.Message)
		}
	}
	return nil
}

func (s *session) sendMerged(ctx context.Context, send func([]fleet.LogEvent) error) error {
	timer, sent := time.NewTimer(0), time.Now()
	defer timer.Stop()
	for b := new(batch); ; {
		next, done := s.merge.take(b)
		heartbeat := sent.Add(fleet.LogHeartbeatInterval)
		switch {
		case ctx.Err() != nil: // it has also ended the streams, which must not pass for the end of their logs
			return context.Cause(ctx)
		case done:
			return send([]fleet.LogEvent{{Type: fleet.LogEnd}})
		case len(b.events) == 0 && !time.Now().Before(heartbeat):
			b.events = append(b.events, fleet.LogEvent{Type: fleet.LogHeartbeat})
		case len(b.events) == 0:
			timer.Reset(min(time.Until(cmp.Or(next, heartbeat)), time.Until(heartbeat)))
			select {
			case <-s.merge.wake:
			case <-timer.C:
			case <-ctx.Done():
			}
			continue
		}
		if err := s.checkStrict(b.events); err != nil {
			return err
		} else if err := send(b.events); err != nil {
			return err
		}
		s.account.Release(b.held)
		clear(b.events)
		*b, sent = batch{events: b.events[:0]}, time.Now()
	}
}
