package search

import (
	"bytes"
	"cmp"
	"context"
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
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/view"
)

const (
	// Gaps are told only when a watch begins, so each is kept short.
	watchSeconds = 5
	// maxRound ends a watch that the gateway fails to end.
	maxRound = 2 * time.Minute
	// minRound is the least time from one attempt to the next.
	minRound = time.Second
)

// follower keeps the output in step with one type.
type follower struct {
	*search
	t view.Type
	// version is where the next watch begins, unless a list is due.
	version string
	listDue bool
	// shown holds what has been printed and not deleted, by namespace and name.
	shown   map[string]*record
	columns []metav1.TableColumnDefinition
	// gaps are those of the last list or watch.
	gaps fleet.Gaps
}

// expressionError ends a watch, which could no longer tell an object that has gone from one that it cannot judge.
type expressionError struct{ error }

// watch follows the types until ctx ends, and then fails if a gap is open.
func (s *search) watch(ctx context.Context, types view.Types) error {
	var followers []*follower
	for _, t := range types {
		if !slices.Contains(t.Verbs, "watch") {
			return fmt.Errorf("%s cannot be watched; drop --watch", t)
		}
		followers = append(followers, &follower{search: s, t: t, shown: map[string]*record{}, listDue: true})
	}
	if err := s.followAll(ctx, followers); ctx.Err() == nil {
		return err
	}
	var lacking lack
	for _, f := range followers {
		lacking.add(view.Notes{Gaps: f.gaps})
	}
	return lacking.err()
}

func (s *search) followAll(ctx context.Context, followers []*follower) error {
	var failed error
	for _, f := range followers {
		if err := f.relist(ctx); errors.As(err, new(expressionError)) {
			failed = cmp.Or(failed, err)
		} else if err != nil && !expired(err) {
			return err
		}
	}
	if err := cmp.Or(s.listed(), failed); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for _, f := range followers {
		group.Go(func() error { return f.run(ctx) })
	}
	return group.Wait()
}

func (f *follower) run(ctx context.Context) error {
	for {
		next := time.After(minRound)
		var err error
		if f.listDue {
			err = f.relist(ctx)
		}
		if err == nil {
			err = f.stream(ctx)
		}
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case expired(err):
			f.listDue = true
		case lasting(err):
			return err
		case err != nil:
			f.warn(f.t, "the watch is interrupted, and will go on: "+cause(err))
		}
		select {
		case <-next:
		case <-ctx.Done():
		}
	}
}

// lasting reports whether trying again would fail in the same way.
func lasting(err error) bool {
	var status apierrors.APIStatus
	if errors.As(err, &status) {
		// Beside a gap, "not found" and "forbidden" speak only for the other clusters.
		code := status.Status().Code
		return code < http.StatusInternalServerError && code != http.StatusTooManyRequests && (code == http.StatusBadRequest || !errors.Is(err, errIncomplete))
	}
	return errors.Is(err, errOutput) || errors.As(err, new(expressionError))
}

// cause leaves out the address of the request, which says nothing new.
func cause(err error) string {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error()
}

func (m identity) key() string { return m.Namespace + "/" + m.Name }

// relist prints how a new list differs from what has been shown. An object that the list lacks has
// gone only if the list is complete for its cluster, and the expression has failed on none.
func (f *follower) relist(ctx context.Context) error {
	for _, r := range f.shown {
		r.unconfirmed = true
	}
	var lacking lack
	version, err := f.list(ctx, f.t, &lacking, func(items []item) error { return f.show(watch.Added, items) })
	if err != nil {
		return err
	}
	if f.gaps = lacking.gaps; lacking.failures.Count > 0 {
		return expressionError{lacking.err()}
	}
	var items []item
	for _, key := range slices.Sorted(maps.Keys(f.shown)) {
		if r := f.shown[key]; r.settledBy(f.gaps) {
			items = append(items, r.deletion(f.columns))
			delete(f.shown, key)
		}
	}
	f.version, f.listDue = version, false
	return f.print(f.t, items)
}

// show prints the items that are news.
func (f *follower) show(event watch.EventType, items []item) error {
	var news []item
	for _, it := range items {
		if len(it.columns) > 0 {
			f.columns = it.columns
		}
		it.event, it.columns = event, f.columns
		now, err := recordOf(it)
		if err != nil {
			return err
		}
		last := f.shown[it.meta.key()]
		f.shown[it.meta.key()] = now
		switch {
		case event == watch.Deleted:
			delete(f.shown, it.meta.key())
		case last == nil:
		case last.UID != now.UID:
			news = append(news, last.deletion(f.columns))
			it.event = watch.Added
		case event == watch.Added && last.content == now.content:
			continue
		default:
			it.event = watch.Modified
		}
		news = append(news, it)
	}
	return f.print(f.t, news)
}

// awaits reports whether an object that a gap has hidden would be settled by a list with these gaps.
func (f *follower) awaits(gaps fleet.Gaps) bool {
	for _, r := range f.shown {
		if r.settledBy(gaps) {
			return true
		}
	}
	return false
}

// stream follows one watch, and returns nil if it ends cleanly.
func (f *follower) stream(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, maxRound)
	defer cancel()
	params := f.filter()
	params.Set("watch", "true")
	params.Set("allowWatchBookmarks", "true")
	params.Set("resourceVersion", f.version)
	params.Set("timeoutSeconds", strconv.Itoa(watchSeconds))
	request := f.request(f.t, params)
	body, notes, err := f.client.Open(ctx, request)
	if err != nil {
		return besideGaps(err, notes)
	}
	defer func() { _ = body.Close() }()
	f.warn(f.t, notes.Warnings...)
	if f.gaps = notes.Gaps; f.awaits(f.gaps) {
		f.listDue = true // no event tells of an object that went before the gateway saw it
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
		if err := f.handle(event.Type, event.Object, request.Accept == view.Table); err != nil {
			return err
		}
	}
}

func (f *follower) handle(event watch.EventType, object json.RawMessage, isTable bool) error {
	if event == watch.Error {
		var failure apierrors.StatusError
		if err := json.Unmarshal(object, &failure.ErrStatus); err != nil {
			return err
		}
		return &failure
	}
	p := page{Items: []json.RawMessage{object}}
	if isTable {
		p = page{}
		decoder := json.NewDecoder(bytes.NewReader(object))
		decoder.UseNumber()
		if err := decoder.Decode(&p); err != nil {
			return err
		}
		if len(p.Columns) > 0 { // only the first event need have them
			f.columns = p.Columns
		}
	}
	items, err := p.items()
	if err != nil {
		return err
	}
	if p.Metadata.ResourceVersion != "" {
		f.version = p.Metadata.ResourceVersion
	} else if len(items) > 0 {
		f.version = items[0].meta.ResourceVersion
	}
	if event != watch.Bookmark {
		return f.show(event, items)
	}
	for _, it := range items {
		var bookmark metav1.PartialObjectMetadata
		if err := json.Unmarshal(it.object, &bookmark); err != nil {
			return err
		}
		if failures := fleet.ParseFailures(bookmark.Annotations[fleet.FailuresAnnotation]); failures.Count > 0 {
			return expressionError{lack{failures: failures}.err()}
		}
	}
	return nil
}
