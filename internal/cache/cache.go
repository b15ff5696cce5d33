package cache

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// FirstWait is how long a reader waits for a cluster that has not answered yet.
	FirstWait = 2 * time.Second
	// changeLogAge is when a change is dropped even though the log has room, so that memory follows the data.
	changeLogAge = 10 * time.Minute
	// reconcilePause lets a burst of changes to the members share one pass.
	reconcilePause = 5 * time.Millisecond
)

// Options configure a Cache.
type Options struct {
	// Run is this process's number among all runs of all replicas. Versions carry it.
	Run uint32
	// Idle is how long a type stays cached after its last reader. Zero means 10 minutes.
	Idle time.Duration
	// MaxTypes bounds the cached types. Zero means 1,000.
	MaxTypes int
	// MaxObjectBytes bounds one member's object. Zero means 16 MiB.
	MaxObjectBytes int
	// MaxClusterBytes bounds one member's objects of all types, as they are stored. Zero means 1 GiB.
	MaxClusterBytes int64
	// HistoryBytes bounds one type's change log, and TotalHistoryBytes those of all types.
	// Zero means 64 MiB and 1 GiB.
	HistoryBytes, TotalHistoryBytes int64
	// WatchTimeout is the least that a watch of a member lasts before it is resumed, and half of
	// the most. Zero means 5 minutes.
	WatchTimeout time.Duration
}

// typeKey includes kind and scope, because a CRD can be made again with others under the same name.
type typeKey struct {
	gvr        schema.GroupVersionResource
	kind       string
	namespaced bool
}

func keyOf(r member.Resource) typeKey { return typeKey{r.GVR, r.Kind, r.Namespaced} }

// Cache holds the cached types. Its methods are safe for concurrent use.
type Cache struct {
	set     *member.Set
	opts    Options
	clock   *store.Clock
	budget  *store.Budget
	wake    chan struct{}
	buffers object.Buffers

	// These are replaced under mu, and read without it.
	members atomic.Pointer[MemberList]
	types   atomic.Pointer[map[typeKey]*Type]

	registered atomic.Pointer[map[schema.GroupVersionResource]*Type] // nil until the registries are known

	relabels relabelLog
	paced    paceCounts

	workload            workload
	rbacLane, otherLane comparisonLane

	ctx    context.Context // that of Run
	values context.Context // has the values of ctx, and never ends
	tasks  sync.WaitGroup  // counts the clusterSyncs that have started and not ended, and the verifiers that run

	mu              sync.Mutex // guards the fields below; taken before any Type's
	registries      []*searchv1alpha1.ResourceRegistry
	registriesKnown bool
	unstarted       []*clusterSync
	kept            int // counts the types with a lease from Keep
}

// New returns an empty cache over a set of members. It fills only while Run runs.
func New(set *member.Set, opts Options) *Cache {
	opts.Idle = cmp.Or(opts.Idle, 10*time.Minute)
	opts.WatchTimeout = cmp.Or(opts.WatchTimeout, 5*time.Minute)
	opts.MaxTypes = cmp.Or(opts.MaxTypes, 1000)
	opts.MaxObjectBytes = cmp.Or(opts.MaxObjectBytes, 16<<20)
	opts.MaxClusterBytes = cmp.Or(opts.MaxClusterBytes, 1<<30)
	c := &Cache{
		set: set, opts: opts, clock: store.NewClock(opts.Run), wake: make(chan struct{}, 1),
		workload: newWorkload(), rbacLane: newComparisonLane(), otherLane: newComparisonLane(),
		budget: store.NewBudget(cmp.Or(opts.HistoryBytes, 64<<20), cmp.Or(opts.TotalHistoryBytes, 1<<30)),
	}
	c.members.Store(&MemberList{changed: make(chan struct{})})
	c.types.Store(&map[typeKey]*Type{})
	return c
}

// Clock returns the clock that issues the cache's versions.
func (c *Cache) Clock() *store.Clock { return c.clock }

// MaxObjectBytes returns the bound on one member's object.
func (c *Cache) MaxObjectBytes() int { return c.opts.MaxObjectBytes }

// Run follows the members until ctx ends, and returns when every reflector has stopped.
func (c *Cache) Run(ctx context.Context) error {
	c.ctx, c.values = ctx, context.WithoutCancel(ctx)
	defer c.awaitSyncs()
	c.awaitRegistries(ctx)
	sweep := time.Tick(min(max(c.opts.Idle/4, 100*time.Millisecond), 15*time.Second))
	var ages ageMarks
	for {
		changed := c.set.Changed()
		for _, s := range c.reconcile() {
			s.start()
		}
		select {
		case <-ctx.Done():
			return nil
		case <-c.wake:
		case <-changed:
			wakeup.Sleep(ctx, reconcilePause)
		case now := <-sweep:
			c.sweep(now, ages.add(now, c.clock.Now()))
		}
	}
}

// awaitSyncs has each clusterSync see that the cache stops, and waits for them. Those of closed types and
// removed members have been woken already.
func (c *Cache) awaitSyncs() {
	for _, t := range *c.types.Load() {
		t.wake(c.Members().Items)
	}
	c.tasks.Wait()
}

// reconcile brings the members and the warm types up to date, and returns the clusterSyncs to start.
func (c *Cache) reconcile() []*clusterSync {
	c.mu.Lock()
	defer c.mu.Unlock()
	differs := c.updateMembersLocked()
	if differs {
		c.applyRegistriesLocked()
	}
	start := c.unstarted
	c.unstarted = nil
	return start
}

// Find returns a type if it is cached now, or nil.
func (c *Cache) Find(r member.Resource) *Type { return (*c.types.Load())[keyOf(r)] }

// Open caches a type in all clusters, until Options.Idle has passed since the last lease was
// released. It does not wait for the members. In a cluster that refuses the gateway a cluster-wide
// list, the namespace is cached by itself. The only error is a 429, at Options.MaxTypes.
func (c *Cache) Open(r member.Resource, namespace string) (Lease, error) {
	if t := c.Find(r); t != nil {
		lease, ok := t.lease(namespace)
		if ok {
			return lease, nil
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.typeLocked(r)
	if t == nil {
		return Lease{}, apierrors.NewTooManyRequests(fmt.Sprintf(
			"cannot cache %s: the gateway holds its limit of %d cached types (--max-cached-types); ask one cluster's context, or wait until a type goes idle",
			r.GVR.GroupResource(), c.opts.MaxTypes), 0)
	}
	lease, _ := t.lease(namespace) // types are closed only under mu
	wakeup.Signal(c.wake)
	return lease, nil
}

// typeLocked returns a type, making it if need be, or nil at the limit.
func (c *Cache) typeLocked(r member.Resource) *Type {
	if t := c.Find(r); t != nil || len(*c.types.Load()) >= c.opts.MaxTypes+c.kept {
		return t
	}
	return c.addTypeLocked(r)
}

func (c *Cache) addTypeLocked(r member.Resource) *Type {
	t := newType(c, r)
	c.unstarted = append(c.unstarted, t.setMembers(c.Members().Items)...)
	types := maps.Clone(*c.types.Load())
	types[keyOf(r)] = t
	c.types.Store(&types)
	return t
}

// sweep drops idle types, and the change logs up to a version.
func (c *Cache) sweep(now time.Time, oldVersion int64) {
	c.mu.Lock()
	defer c.mu.Unlock()
	types := maps.Clone(*c.types.Load())
	for key, t := range types {
		t.Store.Forget(oldVersion)
		closed := t.expire(now.Add(-c.opts.Idle))
		if closed {
			delete(types, key)
		}
	}
	c.types.Store(&types)
}

// ageMarks remembers which version was current when.
type ageMarks []ageMark

type ageMark struct {
	at      time.Time
	version int64
}

// add notes the current version, and returns one that is past changeLogAge, or zero.
func (m *ageMarks) add(now time.Time, version int64) (old int64) {
	*m = append(*m, ageMark{now, version})
	for now.Sub((*m)[0].at) > changeLogAge {
		old, *m = (*m)[0].version, (*m)[1:]
	}
	return old
}
