package checkpoint

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-logr/logr"
	"k8s.io/klog/v2"

	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

const (
	interval = 30 * time.Second
	// settled is enough for a start, and less than interval.
	settled = 15 * time.Second
)

var pods = cachetest.Pods

// rig is the members east and west, and a gateway's cache that can be stopped and started.
type rig struct {
	*testing.T
	*cachetest.Fleet
	east, west *cachetest.Member
	// These apply to the next start.
	members    []*cachetest.Member
	registries []*searchv1alpha1.ResourceRegistry
	options    cache.Options
	edit       func(*member.Spec)

	folder string
	stop   func()

	mu   sync.Mutex
	free int64 // guarded by mu
}

func simulate(t *testing.T, test func(*rig)) {
	folder := filepath.Join(t.TempDir(), "checkpoint")
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, east: cachetest.NewMember("east"), west: cachetest.NewMember("west"), folder: folder, stop: func() {}, free: 1 << 40}
		r.members, r.edit = []*cachetest.Member{r.east, r.west}, func(*member.Spec) {}
		defer func() { r.stop() }()
		test(r)
	})
}

func (r *rig) setFree(bytes int64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.free = bytes
}

func (r *rig) start() {
	set := member.NewSet(member.Options{})
	r.Fleet = &cachetest.Fleet{Set: set, Cache: cache.New(set, r.options)}
	ctx := klog.NewContext(context.Background(), logr.Discard())
	k := Open(ctx, Options{Folder: r.folder, Interval: interval, Members: set, Cache: r.Cache})
	k.freeBytes = func(string) (int64, error) {
		r.mu.Lock()
		defer r.mu.Unlock()
		return r.free, nil
	}
	core, endCore := context.WithCancel(ctx)
	saving, endSaving := context.WithCancel(ctx)
	var cores, saver sync.WaitGroup
	cores.Go(func() { _ = set.Run(core) })
	cores.Go(func() {
		k.Load(core)
		_ = k.cache.Run(core)
	})
	saver.Go(func() { _ = k.Run(saving) })
	r.stop = func() {
		endSaving()
		saver.Wait()
		endCore()
		cores.Wait()
	}
	for _, m := range r.members {
		r.Apply(m, r.edit)
	}
	set.MarkSynced()
	cachetest.Advance(time.Second)
	r.Cache.SetRegistries(r.registries)
	cachetest.Advance(settled)
}

// kill stops the gateway, and leaves the folder as it was before.
func (r *rig) kill() {
	before := filepath.Join(r.TempDir(), "before")
	r.must(os.CopyFS(before, os.DirFS(r.folder)))
	r.stop()
	r.must(os.RemoveAll(r.folder))
	r.must(os.Rename(before, r.folder))
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// read has a type cached, as a list does.
func (r *rig) read(resource member.Resource, namespace string) {
	lease, err := r.Cache.Open(resource, namespace)
	r.must(err)
	cachetest.Advance(time.Second)
	lease.Release()
}

// put gives the pod NAMESPACE/NAME a value.
func put(m *cachetest.Member, name, value string) {
	namespace, name, _ := strings.Cut(name, "/")
	m.Put(pods, namespace, name, map[string]string{"value": value})
}

// shown returns a type's objects, as in "a@west=1", and then its gaps, as in "west:Stale". It is not a read.
func (r *rig) shown(resource member.Resource, namespace string) string {
	synctest.Wait()
	t := r.Cache.Find(resource)
	if t == nil {
		return "not cached"
	}
	var words []string
	var u object.Unpacked
	for e := range t.Store.Snapshot(store.Selection{Namespace: namespace}).After("") {
		if u.Unpack(&e.Object); !t.RefusedClusters(namespace).Hides(e.Cluster) {
			words = append(words, fmt.Sprintf("%s@%s=%s", e.Name(), e.Cluster.Name, jsonscan.FindString(u.Text(), "value")))
		}
	}
	gaps, _ := t.Gaps(func(*store.Cluster) bool { return true }, namespace)
	for _, gap := range gaps {
		words = append(words, gap.Cluster.Name+":"+string(gap.State))
	}
	return strings.Join(words, " ")
}

func (r *rig) expect(want string) {
	r.Helper()
	if got := r.shown(pods, ""); got != want {
		r.Fatalf("got %q, want %q", got, want)
	}
}

// expectLists wants a number of lists of pods so far, whole or of their metadata.
func (r *rig) expectLists(m *cachetest.Member, want int) {
	r.Helper()
	got := m.Requests(func(q cachetest.Request) bool {
		return q.Verb == "list" && q.Resource == "pods" && q.HTTP.URL.Query().Get("limit") != "1"
	})
	if len(got) != want {
		r.Fatalf("%s got %d lists of pods, want %d", m.Name, len(got), want)
	}
}

func (r *rig) podFile() string { return filepath.Join(r.folder, fileName(pods)) }

func (r *rig) files() (names []string) {
	files, _ := os.ReadDir(r.folder)
	for _, file := range files {
		names = append(names, strings.Split(file.Name(), ".")[0])
	}
	slices.Sort(names)
	return names
}
