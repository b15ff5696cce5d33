package view

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilcache "k8s.io/apimachinery/pkg/util/cache"
	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	clientscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/problems"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// Options configure a View. Each limit must be above zero.
type Options struct {
	// Limits bound a selector or an expression.
	Limits query.Limits
	// MaxWatches and MaxUserWatches bound open watches, in all and of one user.
	MaxWatches, MaxUserWatches int
	// MaxSnapshots and MaxUserSnapshots bound the snapshots kept for unfinished paged lists.
	MaxSnapshots, MaxUserSnapshots int
	// SnapshotIdle is how long a paged list may pause.
	SnapshotIdle time.Duration
	// WatchTimeout is the least time that a watch without a timeout of its own lasts. It is no limit, and zero means 30 minutes.
	WatchTimeout time.Duration
	// Problems is nil if the gateway looks for none.
	Problems *problems.Index
	// History is no limit either. It is nil if the gateway records none.
	History *history.Store
	// Records reports whether a resource is chosen for the History, though that may have nothing of it yet.
	Records func(schema.GroupResource) bool
}

// View is the whole fleet. Its methods are safe for concurrent use.
type View struct {
	cache    *cache.Cache
	access   *access.Checker
	types    *discovery.Types
	problems *problems.Index
	history  *history.Store
	records  func(schema.GroupResource) bool
	created  time.Time

	limits      query.Limits
	compiler    *query.Compiler
	scheme      *runtime.Scheme
	definitions *definitions

	watchTimeout time.Duration
	watches      *quota
	snapshots    *snapshots
	relists      *relists
	// writers remembers who has lately been found to have a kind of write right in some cluster.
	writers *utilcache.LRUExpireCache
	// unpacked holds the *object.Unpacked in which watches test their objects' content.
	unpacked sync.Pool
	stopping chan struct{}
}

// New returns a View over the objects in a cache, the rights that a checker finds, and the members' types.
func New(objects *cache.Cache, rights *access.Checker, types *discovery.Types, opts Options) *View {
	scheme := runtime.NewScheme()
	utilruntime.Must(errors.Join(clientscheme.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme)))
	return &View{
		cache: objects, access: rights, types: types, problems: opts.Problems, history: opts.History, records: opts.Records, created: time.Now(),
		limits:       opts.Limits,
		compiler:     query.NewCompiler(),
		scheme:       scheme,
		definitions:  &definitions{maxBytes: int64(objects.MaxObjectBytes()), known: utilcache.NewLRUExpireCache(maxDefined)},
		watchTimeout: cmp.Or(opts.WatchTimeout, 30*time.Minute),
		watches:      &quota{total: opts.MaxWatches, each: opts.MaxUserWatches, byUser: map[string]int{}},
		snapshots:    newSnapshots(opts.MaxSnapshots, opts.MaxUserSnapshots, opts.SnapshotIdle),
		relists:      &relists{due: utilcache.NewLRUExpireCache(maxRelists)},
		writers:      utilcache.NewLRUExpireCache(maxWriters),
		unpacked:     sync.Pool{New: func() any { return new(object.Unpacked) }},
		stopping:     make(chan struct{}),
	}
}

// Run expires idle snapshots until ctx ends, and then ends the open watches cleanly.
func (v *View) Run(ctx context.Context) error {
	defer close(v.stopping)
	for wakeup.Sleep(ctx, min(max(v.snapshots.idle/4, 100*time.Millisecond), 10*time.Second)) {
		v.snapshots.expire(time.Now())
	}
	return nil
}

// Scheme returns the Go types of the kinds that are built into Kubernetes. The caller must not change it.
func (v *View) Scheme() *runtime.Scheme { return v.scheme }

// IsCluster reports whether the fleet has a cluster of that name now.
func (v *View) IsCluster(name string) bool { return v.cache.Members().Get(name) != nil }

// IsRegistered reports whether a ResourceRegistry names a type. It fails until the registries have been read.
func (v *View) IsRegistered(resource schema.GroupVersionResource) (bool, error) {
	t, known := v.cache.Registered(resource)
	if !known {
		return false, apistatus.Retry("the gateway has not read its ResourceRegistries yet")
	}
	return t != nil, nil
}
