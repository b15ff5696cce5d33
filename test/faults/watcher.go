package faults

import (
	"context"
	"encoding/json"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/test/faults/history"
)

// watcher lists a scope and follows it. It lists again only after a 410.
type watcher struct {
	*journal
	client        *client
	name, replica string
	scope         history.Scope
	// A watcher that is not prompt drops its watch in mid-stream, and resumes it after a while.
	prompt bool
	// newest is the highest stamp of any event.
	newest atomic.Int64

	mu      sync.Mutex // guards objects
	objects map[history.Key]history.Object
}

func (w *watcher) work(ctx context.Context, random *rand.Rand) {
	for ; ctx.Err() == nil; pause(ctx, retryPause) {
		l, err := w.list(ctx, w.client, w.name, w.scope, paging{limit: 50})
		if err != nil {
			continue
		}
		w.mu.Lock()
		w.objects = map[history.Key]history.Object{}
		for _, o := range l.Objects {
			w.objects[o.Key] = o
		}
		w.mu.Unlock()
		s := history.Session{Listing: l, Replica: w.replica, Through: l.Versions[0], Prompt: w.prompt && !w.scope.Strict}
		for w.follow(ctx, random, &s) && pause(ctx, w.rest(random)) {
		}
		w.record(func(h *history.History) { h.Sessions = append(h.Sessions, s) })
	}
}

func (w *watcher) rest(random *rand.Rand) time.Duration {
	if w.prompt {
		return retryPause
	}
	return between(random, 0, 3*time.Second)
}

// follow reads one watch, and reports whether the session can be resumed.
func (w *watcher) follow(ctx context.Context, random *rand.Rand, s *history.Session) bool {
	start, timeout := w.now(), time.Duration(5+random.IntN(60))*time.Second
	a, err := w.client.open(ctx, http.MethodGet, scopePath(w.scope, url.Values{
		"watch": {"true"}, "allowWatchBookmarks": {"true"}, "resourceVersion": {strconv.FormatInt(s.Through, 10)},
		"timeoutSeconds": {strconv.Itoa(int(timeout.Seconds()))},
	}), nil)
	if err != nil {
		// A user who has lost every right gets 403, and may hold nothing.
		if apierrors.IsForbidden(err) {
			w.forget()
		}
		over := apierrors.IsResourceExpired(err) || apierrors.IsGone(err) || apierrors.IsForbidden(err)
		if over {
			w.ended(s, start, err.Error())
		}
		return !over
	}
	defer func() { _ = a.body.Close() }()
	for cluster, state := range a.gaps() {
		// A cluster that the list lacked too is added to the watch later, which then misses nothing and goes on.
		if listed := s.Gaps[cluster] == "" || s.Gaps[cluster] == history.Stale; listed && state == unreviewed {
			s.Unreviewed = append(s.Unreviewed, cluster)
		}
	}
	for events, left := json.NewDecoder(a.body), 1+random.IntN(200); w.prompt || left > 0; left-- {
		var event struct {
			Type   history.EventType
			Object document
		}
		switch err := events.Decode(&event); {
		case err != nil && (ctx.Err() != nil || w.now()-start >= timeout):
			w.ended(s, start, "")
			return true
		case err != nil:
			w.ended(s, start, err.Error())
			return true
		case event.Type == "ERROR":
			w.ended(s, start, event.Object.Message)
			if event.Object.Code == http.StatusGone {
				w.forget()
			}
			return event.Object.Code != http.StatusGone
		case event.Object.Metadata.Annotations.Stamp != 0:
			w.receive(s, history.Event{Type: event.Type, Object: event.Object.object(w.scope.Resource), At: w.now()})
		}
		s.Through = event.Object.version()
	}
	return true
}

// ended records a restricted user's watch, unless that was warned that it would end.
func (w *watcher) ended(s *history.Session, start time.Duration, broken string) {
	if w.scope.User != "" && len(s.Unreviewed) == 0 {
		stream := history.Stream{Client: w.name, Span: w.since(start), Broken: broken}
		w.record(func(h *history.History) { h.Streams = append(h.Streams, stream) })
	}
}

func (w *watcher) receive(s *history.Session, e history.Event) {
	s.Events = append(s.Events, e)
	w.delivered.Add(1)
	w.newest.Store(max(w.newest.Load(), int64(e.Stamp)))
	w.mu.Lock()
	defer w.mu.Unlock()
	e.ApplyTo(w.objects)
}

func (w *watcher) forget() {
	w.mu.Lock()
	defer w.mu.Unlock()
	clear(w.objects)
}

func (w *watcher) state() map[history.Key]history.Object {
	w.mu.Lock()
	defer w.mu.Unlock()
	return maps.Clone(w.objects)
}
