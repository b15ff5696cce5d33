package cache_test

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
)

const (
	// promised is the time within which a member that fails without breaking a connection is named.
	promised = 11 * time.Second
	// retried is enough for the longest pause between two attempts at a member that is ready and does not throttle, or for a discovery.
	retried = 31 * time.Second
)

var (
	pods    = cachetest.Pods
	advance = cachetest.Advance
)

// custom returns a type that a member serves only after Serve.
func custom(n int, version string) member.Resource {
	return cachetest.Resource(schema.GroupVersionResource{Group: "example.test", Version: version, Resource: fmt.Sprint("things", n)}, fmt.Sprint("Thing", n), false)
}

func everyCluster(*store.Cluster) bool { return true }

// pages selects the requests that list all objects, as opposed to one.
func pages(r cachetest.Request) bool {
	return r.Verb == "list" && r.Name == "" && r.HTTP.URL.Query().Has("includeObject")
}

// comparisons selects the requests that list the metadata of all objects.
func comparisons(r cachetest.Request) bool {
	return r.HTTP.URL.Query().Get("limit") == "500" && strings.Contains(r.HTTP.Header.Get("Accept"), "as=PartialObjectMetadataList")
}

func watches(r cachetest.Request) bool { return r.Verb == "watch" }

func startTimes(r cachetest.Request) bool { return r.Path == "/metrics/slis" }

// checks selects the lists of one object, with which the cache tests a member.
func checks(r cachetest.Request) bool {
	return r.Verb == "list" && r.HTTP.URL.Query().Get("limit") == "1"
}

// podsIn selects the requests for pods in one of some namespaces, where "" is the whole cluster.
func podsIn(namespaces ...string) func(cachetest.Request) bool {
	return func(r cachetest.Request) bool {
		return r.Resource == "pods" && slices.Contains(namespaces, r.Namespace)
	}
}

// rig is a cache over the members east and west. The tests break west, and east shows that others go on.
type rig struct {
	*testing.T
	*cachetest.Fleet
	east, west *cachetest.Member
}

// simulate runs a test with a fake clock. It fails if a goroutine or a member's watch outlives the cache.
func simulate(t *testing.T, opts cache.Options, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t}
		t.Cleanup(func() {
			if open := r.east.OpenWatches() + r.west.OpenWatches(); open > 0 {
				t.Errorf("%d watches are left open", open)
			}
		})
		r.Fleet = cachetest.Start(t, opts)
		r.east, r.west = r.Add("east"), r.Add("west")
		test(r)
	})
}

// put makes pods that are given as NAMESPACE/NAME, or gives them a new version.
func put(m *cachetest.Member, names ...string) (version string) {
	for _, name := range names {
		namespace, name, _ := strings.Cut(name, "/")
		version = m.Put(pods, namespace, name, nil)
	}
	return version
}

// serve adds types to both members, and lets the gateway find them.
func (r *rig) serve(resources ...member.Resource) {
	r.east.Serve(resources...)
	r.west.Serve(resources...)
	advance(retried)
}

func (r *rig) member(name string) *cache.Member { return r.Cache.Members().Get(name) }

func (r *rig) expectPages(want int) {
	r.Helper()
	r.expectRequests(pages, want)
}

func (r *rig) expectRequests(match func(cachetest.Request) bool, want int) {
	r.Helper()
	if got := len(r.west.Requests(match)); got != want {
		r.Fatalf("west got %d such requests, want %d", got, want)
	}
}

// reader sees one type in one namespace, as a list does.
type reader struct {
	*rig
	cache.Lease
	namespace string
}

func (r *rig) open(resource member.Resource, namespace string) reader {
	r.Helper()
	lease, err := r.Cache.Open(resource, namespace)
	if err != nil {
		r.Fatal(err)
	}
	synctest.Wait()
	return reader{r, lease, namespace}
}

func nameOf(e *store.Entry) string {
	return strings.TrimPrefix(e.Namespace()+"/", "/") + e.Name() + "@" + e.Cluster.Name
}

func describe(gaps []cache.Gap) string {
	var words []string
	for _, gap := range gaps {
		words = append(words, gap.Cluster.Name+":"+string(gap.State))
		if gap.Behind {
			words = append(words, "behind")
		}
	}
	return strings.Join(words, " ")
}

// expect wants the objects that may be shown, as in "shop/a@west", and the gaps, as in "west:Stale".
func (r reader) expect(objects, gaps string) {
	r.Helper()
	synctest.Wait()
	refused := r.RefusedClusters(r.namespace)
	var names []string
	for e := range r.Store.Snapshot(store.Selection{Namespace: strings.TrimPrefix(r.namespace, cache.WarmNamespaces)}).After("") {
		if !refused.Hides(e.Cluster) {
			names = append(names, nameOf(e))
		}
	}
	found, _ := r.Gaps(everyCluster, r.namespace)
	if got := strings.Join(names, " "); got != objects || describe(found) != gaps {
		r.Fatalf("got the objects %q and the gaps %q, want %q and %q: %+v", got, describe(found), objects, gaps, found)
	}
}

// expectAfter lets time pass, and then wants west in a state, and east synced.
func (r reader) expectAfter(d time.Duration, want fleet.SyncState) cache.Status {
	r.Helper()
	advance(d)
	east, west := r.Status(r.member("east"), r.namespace), r.Status(r.member("west"), r.namespace)
	if east.State != fleet.Synced || west.State != want {
		r.Fatalf("east is %+v and west %+v, want west %s", east, west, want)
	}
	return west
}

// held returns how many of west's objects the cache has.
func (r reader) held() int { return r.Store.Usage(r.member("west").Cluster).Objects }

// watch starts a watch. Its result wants the events since it was last called, as in "+a@west ~b@west -c@west".
func (r reader) watch() (expect func(events string)) {
	r.Helper()
	watcher, err := r.Store.Watch(r.Cache.Clock().Now(), store.Interest{})
	if err != nil {
		r.Fatal(err)
	}
	r.Cleanup(watcher.Close)
	return func(want string) {
		r.Helper()
		synctest.Wait()
		events, _, _, err := watcher.Read(nil)
		var words []string
		for _, event := range events {
			sign := "~"
			if event.Prev == nil {
				sign = "+"
			} else if event.Cur == nil {
				sign = "-"
			}
			words = append(words, sign+nameOf(cmp.Or(event.Cur, event.Prev)))
		}
		if got := strings.Join(words, " "); got != want || err != nil {
			r.Fatalf("got the events %q and %v, want %q", got, err, want)
		}
	}
}
