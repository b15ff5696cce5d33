package cache_test

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
)

// simulatedTypes is how many types a simulated member serves in v1. It serves type 0 in v2 too.
const simulatedTypes = 200

func simulatedType(n int) member.Resource {
	return member.Resource{GVR: schema.GroupVersionResource{Group: "example.test", Version: "v1", Resource: fmt.Sprint("things", n)}, Kind: fmt.Sprint("Thing", n)}
}

// simulated is a member in memory, so that it can run under a fake clock. All its types have the same objects.
type simulated struct {
	mu          sync.Mutex // guards the rest
	objects     map[string]string
	version     int
	unversioned bool
	// listCode, if set, answers the lists. They are never answered while it is negative.
	listCode      int
	lists, checks map[string]int // whole lists' pages and lists of one object, by resource
	watches       []chan string
}

func (s *simulated) with(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
}

func (s *simulated) counts(resource string) (lists, checks int) {
	s.with(func() { lists, checks = s.lists[resource], s.checks[resource] })
	return lists, checks
}

// set stores an object, or deletes it if data is empty.
func (s *simulated) set(name, data string) {
	s.with(func() {
		s.version++
		version, event := fmt.Sprintf(`,"resourceVersion":"%d"`, s.version), "MODIFIED"
		if s.unversioned {
			version = ""
		}
		text := fmt.Sprintf(`{"metadata":{"name":%q%s},"data":%q}`, name, version, data)
		if s.objects[name] = text; data == "" {
			delete(s.objects, name)
			event = "DELETED"
		}
		for _, w := range s.watches {
			w <- fmt.Sprintf(`{"type":%q,"object":%s}`+"\n", event, text)
		}
	})
	synctest.Wait()
}

func (s *simulated) RoundTrip(req *http.Request) (*http.Response, error) {
	reply := func(code int, text string) (*http.Response, error) {
		return &http.Response{StatusCode: code, Header: http.Header{}, Body: io.NopCloser(strings.NewReader(text))}, nil
	}
	query, resource := req.URL.Query(), path.Base(req.URL.Path)
	switch {
	case resource == "readyz", resource == "api":
		return reply(http.StatusOK, `{"kind":"APIGroupDiscoveryList"}`)
	case resource == "apis":
		var types []string
		for n := range simulatedTypes {
			types = append(types, fmt.Sprintf(`{"resource":"things%d","responseKind":{"kind":"Thing%[1]d"},"verbs":["list","watch"]}`, n))
		}
		return reply(http.StatusOK, `{"kind":"APIGroupDiscoveryList","items":[{"metadata":{"name":"example.test"},"versions":[`+
			`{"version":"v1","resources":[`+strings.Join(types, ",")+`]},{"version":"v2","resources":[`+types[0]+`]}]}]}`)
	case resource == "apiservices":
		return reply(http.StatusOK, `{"items":[{"spec":{"group":"example.test","version":"v1"}}]}`)
	case !strings.HasPrefix(resource, "things"):
		return reply(http.StatusNotFound, "")
	case query.Has("watch"):
		return &http.Response{StatusCode: http.StatusOK, Body: s.watch(req.Context())}, nil
	}
	code, text := s.list(resource, query.Get("limit"), query.Get("continue"))
	if code < 0 {
		<-req.Context().Done()
		return nil, req.Context().Err()
	}
	return reply(code, text)
}

func (s *simulated) list(resource, limit, after string) (code int, text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	size, _ := strconv.Atoi(limit)
	if size == 1 {
		s.checks[resource]++
	} else {
		s.lists[resource]++
	}
	if s.listCode != 0 {
		return s.listCode, `{"kind":"Status","message":"conversion webhook failed"}`
	}
	var items []string
	var last, next, version string
	for _, name := range slices.Sorted(maps.Keys(s.objects)) {
		if size > 0 && len(items) == size {
			next = last
		} else if name > after {
			items, last = append(items, s.objects[name]), name
		}
	}
	if !s.unversioned {
		version = strconv.Itoa(s.version + 1)
	}
	return http.StatusOK, fmt.Sprintf(`{"kind":"List","metadata":{"resourceVersion":%q,"continue":%q},"items":[%s]}`, version, next, strings.Join(items, ","))
}

func (s *simulated) watch(ctx context.Context) io.ReadCloser {
	events := make(chan string, 64)
	s.with(func() { s.watches = append(s.watches, events) })
	r, w := io.Pipe()
	go func() {
		defer s.with(func() { s.watches = slices.DeleteFunc(s.watches, func(c chan string) bool { return c == events }) })
		for {
			select {
			case text := <-events:
				_, _ = io.WriteString(w, text)
			case <-ctx.Done():
				w.CloseWithError(ctx.Err())
				return
			}
		}
	}()
	return r
}

// rig is a cache over the simulated members east and west.
type rig struct {
	*testing.T
	*cache.Cache
	east, west *simulated
}

func simulate(t *testing.T, opts cache.Options, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		set := member.NewSet(member.Options{})
		add := func(name string) *simulated {
			s := &simulated{objects: map[string]string{}, lists: map[string]int{}, checks: map[string]int{}}
			set.Apply(member.Spec{
				Cluster: &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name}},
				Config:  &rest.Config{Host: "https://127.0.0.1:1", WrapTransport: func(http.RoundTripper) http.RoundTripper { return s }},
			})
			return s
		}
		r := &rig{T: t, Cache: cache.New(set, opts), east: add("east"), west: add("west")}
		ctx, stop := context.WithCancel(t.Context())
		var running errgroup.Group
		running.Go(func() error { return set.Run(ctx) })
		running.Go(func() error { return r.Cache.Run(ctx) })
		defer func() {
			stop()
			if err := running.Wait(); err != nil {
				t.Error(err)
			}
		}()
		time.Sleep(time.Second)
		test(r)
	})
}

func (r *rig) open(n int) cache.Lease {
	r.Helper()
	lease, err := r.Open(simulatedType(n), "")
	if err != nil {
		r.Fatal(err)
	}
	synctest.Wait()
	return lease
}

// expectAfter lets time pass, and then wants west in a state, and east synced.
func (r *rig) expectAfter(d time.Duration, lease cache.Lease, want fleet.SyncState) cache.Status {
	r.Helper()
	time.Sleep(d)
	synctest.Wait()
	east, west := lease.Status(r.Members().Get("east"), ""), lease.Status(r.Members().Get("west"), "")
	if east.State != fleet.Synced || west.State != want {
		r.Fatalf("east is %+v and west %+v, want west %s", east, west, want)
	}
	return west
}

// held returns how many of west's objects the cache has.
func (r *rig) held(lease cache.Lease) int {
	return lease.Store.Usage(r.Members().Get("west").Cluster).Objects
}
