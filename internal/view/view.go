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
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query"
)

// Options configure a View. A zero limit means the one in its comment.
type Options struct {
	// MaxSelectorBytes and MaxSelectorTerms bound a selector or an expression: 64 KiB and 256.
	MaxSelectorBytes, MaxSelectorTerms int
	// MaxExpressionCost bounds an expression on one object, in the units of CEL: 100,000.
	MaxExpressionCost int
	// MaxWatches and MaxUserWatches bound open watches, in all and of one user: 50,000 and 5,000.
	MaxWatches, MaxUserWatches int
	// MaxSnapshots and MaxUserSnapshots bound the snapshots kept for unfinished paged lists: 1,024 and 128.
	MaxSnapshots, MaxUserSnapshots int
	// SnapshotIdle is how long a paged list may pause: 5 minutes.
	SnapshotIdle time.Duration
}

// View is the whole fleet. Its methods are safe for concurrent use.
type View struct {
	cache   *cache.Cache
	access  *access.Checker
	types   *discovery.Types
	created time.Time

	limits      query.Limits
	compiler    *query.Compiler
	scheme      *runtime.Scheme
	definitions *definitions

	watches   *quota
	snapshots *snapshots
	relists   *relists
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
		cache: objects, access: rights, types: types, created: time.Now(),
		limits: query.Limits{
			Bytes: cmp.Or(opts.MaxSelectorBytes, 64<<10), Terms: cmp.Or(opts.MaxSelectorTerms, 256), Cost: uint64(cmp.Or(opts.MaxExpressionCost, 100000)),
		},
		compiler:    query.NewCompiler(),
		scheme:      scheme,
		definitions: newDefinitions(objects.MaxObjectBytes()),
		watches:     &quota{total: cmp.Or(opts.MaxWatches, 50000), each: cmp.Or(opts.MaxUserWatches, 5000), byUser: map[string]int{}},
		snapshots:   newSnapshots(cmp.Or(opts.MaxSnapshots, 1024), cmp.Or(opts.MaxUserSnapshots, 128), cmp.Or(opts.SnapshotIdle, 5*time.Minute)),
		relists:     newRelists(),
		writers:     utilcache.NewLRUExpireCache(maxWriters),
		unpacked:    sync.Pool{New: func() any { return new(object.Unpacked) }},
		stopping:    make(chan struct{}),
	}
}

// Run expires idle snapshots until ctx ends, and then ends the open watches cleanly.
func (v *View) Run(ctx context.Context) error {
	defer close(v.stopping)
	tick := time.NewTicker(min(max(v.snapshots.idle/4, 100*time.Millisecond), 10*time.Second))
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case now := <-tick.C:
			v.snapshots.expire(now)
		}
	}
}

// Scheme returns the Go types of the kinds that are built into Kubernetes. The caller must not change it.
func (v *View) Scheme() *runtime.Scheme { return v.scheme }

// IsCluster reports whether the fleet has a cluster of that name now.
func (v *View) IsCluster(name string) bool { return v.cache.Members().Get(name) != nil }

// IsRegistered reports whether a ResourceRegistry names a type. It fails until the registries have been read.
func (v *View) IsRegistered(resource schema.GroupVersionResource) (bool, error) {
	t, known := v.cache.Registered(resource)
	if !known {
		return false, errRetry("the gateway has not read its ResourceRegistries yet")
	}
	return t != nil, nil
}
