package search

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// The gateway reports gaps only when a watch begins, so each watch is kept short.
	watchSeconds = 5
	// maxRound ends a watch that the gateway fails to end.
	maxRound = 2 * time.Minute
	// minRound is the least time from one attempt to the next.
	minRound = time.Second
)

// A typeWatcher lists and watches one type, and prints its changes.
type typeWatcher struct {
	*search
	t viewclient.Type
	// version is where the next watch begins, unless a list is due.
	version string
	listDue bool
	// shown holds what has been printed and not deleted, by namespace and name.
	shown   map[string]*record
	columns []metav1.TableColumnDefinition
	// gaps are those of the last list or watch.
	gaps fleet.Gaps
}

// expressionError ends a watch: an object on which --where fails would look as if it had been deleted.
type expressionError struct{ error }

// watch prints the changes of the types until ctx ends. It then returns an error if some cluster is missing.
func (s *search) watch(ctx context.Context, types viewclient.Types) error {
	var watchers []*typeWatcher
	for _, t := range types {
		if !slices.Contains(t.Verbs, "watch") {
			return fmt.Errorf("%s cannot be watched; drop --watch", t)
		}
		watchers = append(watchers, &typeWatcher{search: s, t: t, shown: map[string]*record{}, listDue: true})
	}
	if err := s.watchAll(ctx, watchers); ctx.Err() == nil {
		return err
	}
	var omitted omissions
	for _, w := range watchers {
		omitted.add(viewclient.Notes{Gaps: w.gaps})
	}
	return omitted.err()
}

func (s *search) watchAll(ctx context.Context, watchers []*typeWatcher) error {
	var failed error
	for _, w := range watchers {
		if err := w.relist(ctx); errors.As(err, new(expressionError)) {
			failed = cmp.Or(failed, err)
		} else if err != nil && !expired(err) {
			return err
		}
	}
	if err := cmp.Or(s.listed(nil), failed); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, w := range watchers {
		group.Go(func() error { return w.run(ctx) })
	}
	return group.Wait()
}

func (w *typeWatcher) run(ctx context.Context) error {
	for {
		next := time.Now().Add(minRound)
		var err error
		if w.listDue {
			err = w.relist(ctx)
		}
		if err == nil {
			err = w.stream(ctx)
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case expired(err):
			w.listDue = true
		case permanent(err):
			return err
		case err != nil:
			w.warn(w.t, "the watch is interrupted, and will go on: "+cause(err))
		}
		wakeup.Sleep(ctx, time.Until(next))
	}
}

// permanent reports whether trying again would fail in the same way.
func permanent(err error) bool {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		// Beside a gap, "not found" and "forbidden" speak only for the other clusters.
		code := status.Status().Code
		return code < http.StatusInternalServerError && code != http.StatusTooManyRequests && (code == http.StatusBadRequest || !errors.Is(err, errIncomplete))
	}
	return errors.Is(err, errOutput) || errors.As(err, new(expressionError))
}

// cause returns the innermost error, without the address of the request.
func cause(err error) string {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error()
}

func (m identity) key() string { return m.Namespace + "/" + m.Name }

// relist prints how a new list differs from what has been shown. An object that the list lacks has
// gone only if the list is complete for its cluster, and the expression has failed on none.
func (w *typeWatcher) relist(ctx context.Context) error {
	for _, r := range w.shown {
		r.unconfirmed = true
	}
	var omitted omissions
	version, err := w.list(ctx, w.t, &omitted, func(items []item) error { return w.show(watch.Added, items) })
	if err != nil {
		return err
	}
	w.gaps = omitted.gaps
	if omitted.failures.Count > 0 {
		return expressionError{omitted.err()}
	}
	var items []item
	for _, key := range slices.Sorted(maps.Keys(w.shown)) {
		if r := w.shown[key]; r.confirmableWith(w.gaps) {
			items = append(items, r.deletion(w.columns))
			delete(w.shown, key)
		}
	}
	w.version, w.listDue = version, false
	return w.print(w.t, items)
}

// show prints the items that are new or have changed.
func (w *typeWatcher) show(event watch.EventType, items []item) error {
	var changed []item
	for _, it := range items {
		if len(it.columns) > 0 {
			w.columns = it.columns
		}
		it.event, it.columns = event, w.columns
		now, err := recordOf(it)
		if err != nil {
			return err
		}
		last := w.shown[it.meta.key()]
		w.shown[it.meta.key()] = now
		switch {
		case event == watch.Deleted:
			delete(w.shown, it.meta.key())
		case last == nil:
		case last.UID != now.UID:
			changed = append(changed, last.deletion(w.columns))
			it.event = watch.Added
		case event == watch.Added && last.content == now.content:
			continue
		default:
			it.event = watch.Modified
		}
		changed = append(changed, it)
	}
	return w.print(w.t, changed)
}

// canConfirm reports whether a new list could tell if some unconfirmed object has been deleted.
func (w *typeWatcher) canConfirm() bool {
	for _, r := range w.shown {
		if r.confirmableWith(w.gaps) {
			return true
		}
	}
	return false
}

// stream reads one watch, and returns nil if it ends cleanly.
func (w *typeWatcher) stream(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, maxRound)
	defer cancel()
	params := w.Filter()
	params.Set("watch", "true")
	params.Set("allowWatchBookmarks", "true")
	params.Set("resourceVersion", w.version)
	params.Set("timeoutSeconds", strconv.Itoa(watchSeconds))
	body, notes, err := w.client.Open(ctx, w.request(w.t, params))
	if err != nil {
		return withGaps(err, notes)
	}
	defer func() { _ = body.Close() }()
	w.warn(w.t, notes.Warnings...)
	w.gaps = notes.Gaps
	if w.canConfirm() {
		w.listDue = true // an object that the gateway never cached gets no DELETED event
		return nil
	}
	for events := json.NewDecoder(body); ; {
		var event struct {
			Type   watch.EventType
			Object json.RawMessage
		}
		if err := events.Decode(&event); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := w.handle(event.Type, event.Object); err != nil {
			return err
		}
	}
}

func (w *typeWatcher) handle(event watch.EventType, object json.RawMessage) error {
	if event == watch.Error {
		var failure apierrors.StatusError
		if err := json.Unmarshal(object, &failure.ErrStatus); err != nil {
			return err
		}
		return &failure
	}
	p := page{Items: []json.RawMessage{object}}
	if !w.wholeObjects() {
		p = page{}
		decoder := json.NewDecoder(bytes.NewReader(object))
		decoder.UseNumber()
		if err := decoder.Decode(&p); err != nil {
			return err
		}
		if len(p.Columns) > 0 { // only the first event need have them
			w.columns = p.Columns
		}
	}
	items, err := p.items()
	if err != nil {
		return err
	}
	if p.Metadata.ResourceVersion != "" {
		w.version = p.Metadata.ResourceVersion
	} else if len(items) > 0 {
		w.version = items[0].meta.ResourceVersion
	}
	if event != watch.Bookmark {
		return w.show(event, items)
	}
	for _, it := range items {
		var bookmark metav1.PartialObjectMetadata
		if err := json.Unmarshal(it.object, &bookmark); err != nil {
			return err
		}
		if failures := fleet.ParseFailures(bookmark.Annotations[fleet.FailuresAnnotation]); failures.Count > 0 {
			return expressionError{omissions{failures: failures}.err()}
		}
	}
	return nil
}

// record is what a watch remembers of an object that it has printed.
type record struct {
	identity
	cluster string
	// content is a digest of the object without its version, which differs in each run of the gateway.
	content [sha256.Size]byte
	// unconfirmed is set if the last list lacked the object, and no event has shown it since.
	unconfirmed bool
}

func recordOf(it item) (*record, error) {
	var object unstructured.Unstructured
	decoder := json.NewDecoder(bytes.NewReader(it.object))
	decoder.UseNumber()
	if err := decoder.Decode(&object.Object); err != nil {
		return nil, fmt.Errorf("read an object of the gateway's answer: %w", err)
	}
	object.SetResourceVersion("")
	object.SetGroupVersionKind(schema.GroupVersionKind{}) // the items of a built-in list have none
	content, err := json.Marshal(object.Object)
	return &record{identity: it.meta, cluster: object.GetLabels()[fleet.ClusterLabel], content: sha256.Sum256(content)}, err
}

// confirmableWith reports whether the object is unconfirmed, and a list with these gaps can tell if it has gone.
func (r *record) confirmableWith(gaps fleet.Gaps) bool {
	return r.unconfirmed && (gaps.Empty() || r.cluster != "" && !gaps.Has(r.cluster))
}

// deletion returns the event for an object whose last state is not known.
func (r *record) deletion(columns []metav1.TableColumnDefinition) item {
	object, _ := json.Marshal(map[string]identity{"metadata": r.identity}) // strings always encode
	return item{event: watch.Deleted, meta: r.identity, object: object, columns: columns}
}
