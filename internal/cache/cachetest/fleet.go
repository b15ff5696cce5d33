// Package cachetest runs a real member.Set and cache.Cache over scripted members that live in
// memory, so that a test needs no server and can use the fake clock of testing/synctest:
//
//	synctest.Test(t, func(t *testing.T) {
//		f := cachetest.Start(t, cache.Options{})
//		west := f.Add("west")
//		west.Put(cachetest.Pods, "shop", "web", nil)
//		lease, err := f.Cache.Open(cachetest.Pods, "")
//		...
//		undo := west.Fail(cachetest.Matching("list", cachetest.Pods), http.StatusForbidden)
//		cachetest.Advance(time.Minute)
//	})
//
// The methods of a Member do not wait for the cache. Call synctest.Wait or Advance for that.
package cachetest

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
)

// settle is long enough for the cache to take in a change of the members.
const settle = 20 * time.Millisecond

// Fleet is a set of members and the cache over them. Use Set.Remove to remove a member.
type Fleet struct {
	Set   *member.Set
	Cache *cache.Cache
}

// Start runs a fleet without members until the test ends. It must be called inside synctest.Test,
// which then also fails the test if a goroutine is left.
func Start(t *testing.T, opts cache.Options) *Fleet {
	set := member.NewSet(member.Options{})
	set.MarkSynced()
	f := &Fleet{Set: set, Cache: cache.New(set, opts)}
	var running errgroup.Group
	running.Go(func() error { return f.Set.Run(t.Context()) })
	running.Go(func() error { return f.Cache.Run(t.Context()) })
	t.Cleanup(func() {
		if err := running.Wait(); err != nil {
			t.Error(err)
		}
	})
	synctest.Wait()
	return f
}

// Add applies a new Member. If the name is in use, it replaces that member.
func (f *Fleet) Add(name string, edits ...func(*member.Spec)) *Member {
	m := NewMember(name)
	f.Apply(m, edits...)
	return m
}

// Apply adds a member or changes its description, and returns when the cache knows of it.
func (f *Fleet) Apply(m *Member, edits ...func(*member.Spec)) {
	spec := member.Spec{
		Cluster: &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: m.Name, UID: m.uid}},
		Config:  m.Config(), ClusterUID: string(m.uid),
	}
	for _, edit := range edits {
		edit(&spec)
	}
	f.Set.Apply(spec)
	Advance(settle)
}

// Labels is an edit for Add and Apply that gives the cluster labels.
func Labels(labels map[string]string) func(*member.Spec) {
	return func(spec *member.Spec) { spec.Cluster.Labels = labels }
}

// Config leads to the member without a network.
func (m *Member) Config() *rest.Config {
	return &rest.Config{Host: "https://127.0.0.1:1", WrapTransport: func(http.RoundTripper) http.RoundTripper { return m }}
}

// Advance moves the fake clock, and returns when every other goroutine is blocked.
func Advance(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}
