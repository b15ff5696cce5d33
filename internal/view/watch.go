package view

import (
	"cmp"
	"context"
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/object"
)

// The types of event beside those of Kubernetes.
const (
	// Idle says that no event is waiting. It is the moment to flush what was buffered.
	Idle watch.EventType = "IDLE"
	// GapsChanged says that gaps have opened or closed since the watch last told of them.
	GapsChanged watch.EventType = "GAPS"
)

// WatchOptions configure a Watch. The zero value asks for the current objects, and then for their changes.
type WatchOptions struct {
	// These three are as in Kubernetes.
	ResourceVersion   string
	SendInitialEvents *bool
	Bookmarks         bool

	// Timeout ends the watch cleanly. Zero means between Options.WatchTimeout and twice that.
	Timeout time.Duration
	// Columns asks for the members' table columns.
	Columns bool
	// GapEvents asks for events of the type GapsChanged.
	GapEvents bool
}

// sendsInitialEvents reports whether the watch starts with the current objects.
func (o WatchOptions) sendsInitialEvents() bool {
	if o.SendInitialEvents != nil {
		return *o.SendInitialEvents
	}
	return o.ResourceVersion == "" || o.ResourceVersion == "0"
}

// An Event is one step of a Watch.
type Event struct {
	Type watch.EventType
	// Item is the object that was added, modified or deleted.
	Item Item
	// Initial marks one of the current objects with which a cached watch starts.
	Initial bool

	// Version is where a bookmark lets the watch be resumed.
	Version string
	// InitialEventsEnd marks the bookmark that follows the current objects.
	InitialEventsEnd bool
	// Failures, in a bookmark, is an object on whose new state the query's expression has failed.
	Failures fleet.Failures

	// Opened and Closed are the clusters of a GapsChanged.
	Opened []Gap
	Closed []string
}

// A Watch is an open stream of changes. The caller closes it.
type Watch struct {
	// Gaps and Failures are those at its start. Columns are the members' table layouts, if they are known by then.
	Gaps     Gaps
	Failures fleet.Failures
	Columns  []*object.Columns

	request *Request
	// run sends events until the watch ends or emit fails.
	run     func(emit func(Event) error) error
	closers []func()
}

// Watch starts to follow the objects that the query selects and the caller may watch. ctx bounds the whole watch.
func (r *Request) Watch(ctx context.Context, opts WatchOptions) (*Watch, error) {
	if err := cmp.Or(r.CheckPresent(), r.nameCopies()); err != nil {
		return nil, err
	}
	rd := &read{Request: r, verb: access.Watch, resuming: r.view.relists.resumes(r, opts.ResourceVersion, "")}
	w := &Watch{request: r}
	if err := w.open(ctx, rd, opts); err != nil {
		w.Close()
		return nil, r.view.relists.noteEnd(r, err)
	}
	w.Gaps = r.gaps
	return w, nil
}

func (w *Watch) open(ctx context.Context, rd *read, opts WatchOptions) (err error) {
	if rd.query.Sorts() || rd.query.Counts() {
		return apistatus.BadRequest("a watch sends changes as they come, so it takes neither %s nor %s nor %s", fleet.OrderByParameter, fleet.CountByParameter, fleet.SumParameter)
	} else if rd.query.ReadsTime() {
		return apistatus.BadRequest("a watch cannot use now, since time passes without an event; write the time as timestamp(\"...\"), or list again and again")
	}
	if err := checkSelection(ctx, rd); err != nil {
		return err
	}
	if opts.sendsInitialEvents() {
		rd.from, err = listPosition(rd, opts.ResourceVersion)
	} else {
		rd.from, err = parsePosition(rd.view.cache.Clock(), opts.ResourceVersion)
	}
	if err != nil {
		return err
	}
	// A watch that resumes shows no old state, and may as well wait for the member.
	if opts.sendsInitialEvents() || rd.from.own == 0 {
		if err := rd.checkNamedIsUp(ctx); err != nil {
			return err
		}
	}
	if err := rd.view.watches.take(rd.caller.GetName()); err != nil {
		return err
	}
	w.onClose(func() { rd.view.watches.give(rd.caller.GetName()) })
	if err := rd.authorize(ctx); err != nil {
		return err
	}
	w.onClose(rd.check.Close)
	s, err := openSource(rd)
	if err != nil {
		return err
	}
	w.onClose(s.close)
	opts.Timeout = cmp.Or(opts.Timeout, rd.view.watchTimeout+rand.N(rd.view.watchTimeout))
	return s.watch(ctx, opts, w)
}

// Events yields the events, once. An error is the last thing yielded, and a 410 means that the caller
// must list again. A watch that ends without an error can be resumed from its last version.
func (w *Watch) Events() iter.Seq2[Event, error] {
	return func(yield func(Event, error) bool) {
		wanted := true
		err := w.run(func(event Event) error {
			wanted = yield(event, nil)
			if !wanted {
				return context.Canceled
			}
			return nil
		})
		if wanted && err != nil {
			yield(Event{}, w.request.view.relists.noteEnd(w.request, err))
		}
	}
}

func (w *Watch) onClose(release func()) { w.closers = append(w.closers, release) }

// Close releases what the watch holds.
func (w *Watch) Close() {
	for _, release := range slices.Backward(w.closers) {
		release()
	}
	w.closers = nil
}

// quota bounds the open watches, in all and for each user.
type quota struct {
	total, each int

	mu     sync.Mutex
	open   int
	byUser map[string]int
}

// take counts one more for a user, or returns a 429 that names the limit.
func (q *quota) take(user string) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	switch {
	case q.byUser[user] >= q.each:
		return apierrors.NewTooManyRequests(fmt.Sprintf("user %q has the limit of %d open watches (--max-user-watches); finish some first", user, q.each), 1)
	case q.open >= q.total:
		return apierrors.NewTooManyRequests(fmt.Sprintf("the gateway has its limit of %d open watches (--max-watches); try again later", q.total), 1)
	}
	q.open++
	q.byUser[user]++
	return nil
}

func (q *quota) give(user string) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.open--
	q.byUser[user]--
	if q.byUser[user] == 0 {
		delete(q.byUser, user)
	}
}
