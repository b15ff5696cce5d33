package search

import (
	"bytes"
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

	"github.com/fleetgate/fleetgate/internal/cli/view"
)

const (
	// Gaps are told only when a watch begins, so each is kept short.
	watchSeconds = 60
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
	shown   map[string]identity
	columns []metav1.TableColumnDefinition
}

func (s *search) watch(ctx context.Context, types view.Types) error {
	err := s.followAll(ctx, types)
	if ctx.Err() != nil {
		return nil
	}
	return err
}

func (s *search) followAll(ctx context.Context, types view.Types) error {
	var followers []*follower
	for _, t := range types {
		if !slices.Contains(t.Verbs, "watch") {
			return fmt.Errorf("%s cannot be watched; drop --watch", t)
		}
		f := &follower{search: s, t: t, shown: map[string]identity{}, listDue: true}
		if err := f.relist(ctx); err != nil && !expired(err) {
			return err
		}
		followers = append(followers, f)
	}
	if err := s.listed(); err != nil {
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
		code := status.Status().Code
		return code < http.StatusInternalServerError && code != http.StatusTooManyRequests
	}
	return errors.Is(err, errOutput)
}

// cause leaves out the address of the request, which says nothing new.
func cause(err error) string {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err.Error()
}

func (m identity) key() string { return m.Namespace + "/" + m.Name }

// relist prints how a new list differs from what has been shown.
func (f *follower) relist(ctx context.Context) error {
	gone := maps.Clone(f.shown)
	version, err := f.list(ctx, f.t, func(items []item) error {
		for _, it := range items {
			delete(gone, it.meta.key())
		}
		return f.show(watch.Added, items)
	})
	if err != nil {
		return err
	}
	var items []item
	for _, key := range slices.Sorted(maps.Keys(gone)) {
		object, err := json.Marshal(map[string]identity{"metadata": gone[key]})
		if err != nil {
			return err
		}
		items = append(items, item{meta: gone[key], object: object})
	}
	f.version, f.listDue = version, false
	return f.show(watch.Deleted, items)
}

// show prints the items that are news.
func (f *follower) show(event watch.EventType, items []item) error {
	var news []item
	for _, it := range items {
		if len(it.columns) > 0 {
			f.columns = it.columns
		}
		it.event, it.columns = event, f.columns
		last, known := f.shown[it.meta.key()]
		f.shown[it.meta.key()] = it.meta
		switch {
		case event == watch.Deleted:
			delete(f.shown, it.meta.key())
		case known && last == it.meta:
			continue
		case known:
			it.event = watch.Modified
		}
		news = append(news, it)
	}
	return f.print(f.t, news)
}

// stream follows one watch, and returns nil if it ends cleanly.
func (f *follower) stream(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 2*watchSeconds*time.Second)
	defer cancel()
	params := f.filter()
	params.Set("watch", "true")
	params.Set("allowWatchBookmarks", "true")
	params.Set("resourceVersion", f.version)
	params.Set("timeoutSeconds", strconv.Itoa(watchSeconds))
	request := f.request(f.t, params)
	body, warnings, err := f.client.Open(ctx, request)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	f.warn(f.t, warnings...)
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
	if event == watch.Bookmark {
		return nil
	}
	return f.show(event, items)
}
