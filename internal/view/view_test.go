package view_test

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/problems"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/view"
)

// fixture is a View over two scripted members, with no server. Each has the pod web and the Secret
// key in the namespaces shop and bank. alice may do anything in shop.
type fixture struct {
	*cachetest.Fleet
	t          *testing.T
	view       *view.View
	caller     user.Info // alice, until a test sets another
	east, west *cachetest.Member
}

func alice() user.Info {
	return &user.DefaultInfo{Name: "alice", Groups: []string{user.AllAuthenticated}}
}

func run(t *testing.T, test func(*testing.T, *fixture)) {
	t.Helper()
	runWith(t, nil, test)
}

// runWith also looks for problems, if it has their options.
func runWith(t *testing.T, options *problems.Options, test func(*testing.T, *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Fleet: cachetest.Start(t, cache.Options{}), t: t, caller: alice()}
		f.east, f.west = f.add("east"), f.add("west")
		checker := access.New(f.Cache, access.Options{Members: f.Set})
		var workers sync.WaitGroup
		var index *problems.Index
		if options != nil {
			options.Cache, options.Members = f.Cache, f.Set
			index = problems.New(*options)
			workers.Go(func() { _ = index.Run(t.Context()) })
		}
		f.view = view.New(f.Cache, checker, discovery.New(f.Set), view.Options{
			Limits:     query.Limits{Bytes: 64 << 10, Terms: 256, Cost: 100000},
			MaxWatches: 10, MaxUserWatches: 10, MaxSnapshots: 10, MaxUserSnapshots: 10, SnapshotIdle: 5 * time.Minute, Problems: index,
		})
		workers.Go(func() { _ = checker.Run(t.Context()) })
		workers.Go(func() { _ = f.view.Run(t.Context()) })
		t.Cleanup(workers.Wait)
		synctest.Wait()
		test(t, f)
	})
}

func (f *fixture) add(name string) *cachetest.Member {
	m := cachetest.NewMember(name)
	for _, namespace := range []string{"shop", "bank"} {
		m.Put(cachetest.Namespaces, "", namespace, nil)
		m.Put(cachetest.Pods, namespace, "web", nil)
		m.Put(cachetest.Secrets, namespace, "key", nil)
	}
	m.Authorize(func(r cachetest.Request) bool { return r.User == "alice" && r.Namespace == "shop" })
	f.Apply(m)
	return m
}

func (f *fixture) resolve(scope view.Scope, resource member.Resource, namespace, name string) *view.Request {
	f.t.Helper()
	r, err := f.view.Resolve(f.t.Context(), f.caller, scope, view.Query{Resource: resource.GVR, Namespace: namespace, Name: name})
	if err != nil {
		f.t.Fatal(err)
	}
	return r
}

// list returns the names of all objects of a type that the caller sees, and the clusters of the gaps.
func (f *fixture) list(scope view.Scope, resource member.Resource) (names, gaps string, _ error) {
	f.t.Helper()
	page, err := f.resolve(scope, resource, "", "").List(f.t.Context(), view.ListOptions{})
	if err != nil {
		return "", "", err
	}
	for item, err := range page.Items {
		if err != nil {
			return "", "", err
		}
		names += " " + nameOf(item)
	}
	for _, gap := range page.Gaps.Items {
		gaps += " " + gap.Cluster
	}
	return strings.TrimSpace(names), strings.TrimSpace(gaps), nil
}

func (f *fixture) expectList(resource member.Resource, names, gaps string) {
	f.t.Helper()
	if gotNames, gotGaps, err := f.list(view.Scope{}, resource); err != nil || gotNames != names || gotGaps != gaps {
		f.t.Fatalf("got %q with the gaps %q, %v; want %q with the gaps %q", gotNames, gotGaps, err, names, gaps)
	}
}

func nameOf(item view.Item) string {
	var o metav1.PartialObjectMetadata
	if err := json.Unmarshal(item.JSON(), &o); err != nil {
		return err.Error()
	}
	return o.Namespace + "/" + o.Name
}

// watch follows the caller's pods. The function returns what has happened since its last call.
func (f *fixture) watch(opts view.WatchOptions) func() string {
	f.t.Helper()
	w, err := f.resolve(view.Scope{}, cachetest.Pods, "", "").Watch(f.t.Context(), opts)
	if err != nil {
		f.t.Fatal(err)
	}
	seen := make(chan string, 100)
	var reader sync.WaitGroup
	f.t.Cleanup(reader.Wait)
	reader.Go(func() {
		defer w.Close()
		for event, err := range w.Events() {
			switch {
			case err != nil:
				seen <- string(apierrors.ReasonForError(err))
			case event.Type == view.GapsChanged:
				seen <- fmt.Sprintf("%d opened, %v closed", len(event.Opened), event.Closed)
			case event.Type != view.Idle && event.Type != watch.Bookmark:
				seen <- string(event.Type) + " " + nameOf(event.Item)
			}
		}
	})
	return func() string {
		synctest.Wait()
		var events []string
		for len(seen) > 0 {
			events = append(events, <-seen)
		}
		slices.Sort(events)
		return strings.Join(events, ", ")
	}
}

func expect(t *testing.T, got, want string) {
	t.Helper()
	if got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func TestARestrictedCallerListsAndWatches(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.expectList(cachetest.Pods, "shop/web@east shop/web@west", "")
		f.expectList(cachetest.Secrets, "shop/key@east shop/key@west", "") // read live

		events := f.watch(view.WatchOptions{})
		expect(t, events(), "ADDED shop/web@east, ADDED shop/web@west")
		f.east.Put(cachetest.Pods, "bank", "vault", nil)
		f.east.Put(cachetest.Pods, "shop", "cart", nil)
		f.west.Delete(cachetest.Pods, "shop", "web")
		expect(t, events(), "ADDED shop/cart@east, DELETED shop/web@west")

		f.east.Authorize(func(cachetest.Request) bool { return false })
		cachetest.Advance(time.Minute)
		f.east.Put(cachetest.Pods, "shop", "late", nil)
		expect(t, events(), "Expired")
		f.expectList(cachetest.Pods, "", "")
	})
}

func TestACallerWithoutRightsIsRefusedAndCachesNothing(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		_, err := f.resolve(view.Scope{}, cachetest.Pods, "bank", "").List(t.Context(), view.ListOptions{})
		if !apierrors.IsForbidden(err) || f.Cache.Find(cachetest.Pods) != nil {
			t.Errorf("got %v and the cached type %v; want a 403 and none", err, f.Cache.Find(cachetest.Pods))
		}
	})
}

func TestGapsAreValuesForLookingAndErrorsForDeciding(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		events := f.watch(view.WatchOptions{GapEvents: true})
		events()
		f.west.Stop()
		cachetest.Advance(time.Minute)
		expect(t, events(), "1 opened, [] closed")
		f.expectList(cachetest.Pods, "shop/web@east shop/web@west", "west")
		f.expectList(cachetest.Secrets, "shop/key@east", "west")
		for _, scope := range []view.Scope{{Strict: true}, {Intent: view.Decide}} {
			if _, _, err := f.list(scope, cachetest.Pods); !apierrors.IsServiceUnavailable(err) || !strings.Contains(err.Error(), "west") {
				t.Errorf("%+v: got %v, want a 503 that names west", scope, err)
			}
		}
		if _, err := f.resolve(view.Scope{}, cachetest.Pods, "shop", "none").Get(t.Context(), view.GetOptions{}); !apierrors.IsServiceUnavailable(err) {
			t.Errorf("a name that west may have: got %v, want a 503", err)
		}
	})
}

func TestAWatchIsToldThatAGapHasClosed(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		events := f.watch(view.WatchOptions{GapEvents: true})
		events()
		start := f.west.Stop()
		cachetest.Advance(time.Minute)
		expect(t, events(), "1 opened, [] closed")
		start()
		cachetest.Advance(time.Minute)
		expect(t, events(), "0 opened, [west] closed")
	})
}

func TestOneRequestHasOneFirstWait(t *testing.T) {
	isReview := func(r cachetest.Request) bool { return strings.HasPrefix(r.Resource, "selfsubject") }
	for _, c := range []struct {
		resource member.Resource
		names    string
	}{{cachetest.Pods, "shop/web@east"}, {cachetest.Secrets, "shop/key@east"}} {
		run(t, func(t *testing.T, f *fixture) {
			// Each of three members is silent at another step.
			mute := cachetest.NewMember("mute")
			mute.Hang(func(cachetest.Request) bool { return true })
			f.Apply(mute)
			f.add("north").Hang(isReview)
			f.west.Hang(cachetest.Matching("list", c.resource))
			start := time.Now()
			f.expectList(c.resource, c.names, "mute north west")
			if waited := time.Since(start); waited < cache.FirstWait || waited > cache.FirstWait*5/4 {
				t.Errorf("a list of %s waited %s, want one first wait of %s", c.resource.GVR.Resource, waited, cache.FirstWait)
			}
		})
	}
}

func TestAWriteGoesToTheNamedClusterOnly(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.expectList(cachetest.Pods, "shop/web@east shop/web@west", "")
		remove := func(scope view.Scope, namespace, name string) error {
			_, err := f.resolve(scope, cachetest.Pods, namespace, name).Write(t.Context(), view.Change{Verb: "delete"})
			return err
		}
		writable := view.Scope{Writable: true}
		if err := remove(view.Scope{}, "shop", "web@east"); !apierrors.IsMethodNotSupported(err) {
			t.Errorf("a read-only scope: got %v, want a 405", err)
		}
		if err := remove(writable, "shop", "web"); !apierrors.IsConflict(err) {
			t.Errorf("a bare name: got %v, want a 409", err)
		}
		if err := remove(writable, "bank", "web@east"); !apierrors.IsForbidden(err) {
			t.Errorf("another's namespace: got %v, want a 403", err)
		}
		if err := remove(writable, "shop", "web@east"); err != nil {
			t.Fatal(err)
		}
		body := []byte(`{"apiVersion":"v1","kind":"Pod","metadata":{"name":"cart@west"}}`)
		result, err := f.resolve(writable, cachetest.Pods, "shop", "").Write(t.Context(), view.Change{Verb: "create", Body: body})
		if err != nil {
			t.Fatal(err)
		}
		expect(t, nameOf(result.Item), "shop/cart@west")
		f.expectList(cachetest.Pods, "shop/cart@west shop/web@west", "")
	})
}

func TestAStreamIsReadAsTheCaller(t *testing.T) {
	run(t, func(t *testing.T, f *fixture) {
		f.east.Delete(cachetest.Pods, "shop", "web")
		f.west.Intercept(func(r cachetest.Request) (*http.Response, error) {
			if r.Subresource != "log" {
				return nil, nil
			}
			return cachetest.Reply(http.StatusOK, r.User+" reads "+r.Name+" with "+r.HTTP.URL.RawQuery), nil
		})
		open := func(ctx context.Context, subresource string) (io.ReadCloser, error) {
			s, err := f.resolve(view.Scope{}, cachetest.Pods, "shop", "web").Stream(ctx, "get", subresource, false)
			if err != nil {
				return nil, err
			}
			return s.Open(ctx, map[string][]string{"container": {"app"}})
		}
		if _, err := open(t.Context(), "exec"); !apierrors.IsBadRequest(err) {
			t.Errorf("exec by a bare name: got %v, want a 400", err)
		}
		log, err := open(t.Context(), "log")
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = log.Close() }()
		var text string
		if err := json.NewDecoder(log).Decode(&text); err != nil {
			t.Fatal(err)
		}
		expect(t, text, "alice reads web with container=app")
	})
}
