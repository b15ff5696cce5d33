package hubsources

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

const batchDelay = 20 * time.Millisecond

// anyInformer is an informer of any type.
type anyInformer interface {
	run(ctx context.Context, changed func())
	state() (synced bool, failure error)
}

// reader is what differs between inventories.
type reader struct {
	// informers begin with the one whose objects are the clusters. Any others only add to them, and may fail.
	informers []anyInformer
	entries   func() []source.Entry
}

// hubSource publishes the entries of a reader whenever they change.
type hubSource struct {
	reader
	name   string
	rank   int
	failed chan struct{}
}

// Name implements source.Source.
func (s *hubSource) Name() string { return s.name }

// Failed implements source.Fallible.
func (s *hubSource) Failed() <-chan struct{} { return s.failed }

// Run implements source.Source.
func (s *hubSource) Run(ctx context.Context, publish func([]source.Entry)) {
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("inventory", s.name))
	// The queue has one key, since each pass makes all entries. The delay lets a burst of events share a pass.
	queue := workqueue.NewTypedDelayingQueue[string]()
	context.AfterFunc(ctx, queue.ShutDown)
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, i := range s.informers {
		wg.Go(func() { i.run(ctx, func() { queue.AddAfter(s.name, batchDelay) }) })
	}
	var last []source.Entry
	var published bool
	fail := sync.OnceFunc(func() { close(s.failed) })
	queue.Add(s.name)
	for {
		key, shutdown := queue.Get()
		if shutdown {
			return
		}
		queue.Done(key) // there is one worker, and no retry
		ready, failed := s.readiness()
		if failed {
			fail()
		}
		if !ready {
			continue
		}
		entries := s.entries()
		for i := range entries {
			entries[i].Rank = s.rank
		}
		slices.SortFunc(entries, func(a, b source.Entry) int { return strings.Compare(a.ID, b.ID) })
		if !published || !slices.EqualFunc(entries, last, sameEntry) {
			publish(entries)
		}
		last, published = entries, true
	}
}

// readiness reports whether the entries can be made, and whether the first informer has failed to list.
func (r reader) readiness() (ready, failed bool) {
	for n, i := range r.informers {
		if synced, failure := i.state(); !synced && (failure == nil || n == 0) {
			return false, failure != nil
		}
	}
	return true, false
}

func sameEntry(a, b source.Entry) bool {
	a.Config, b.Config = nil, nil // the fingerprint stands for it
	return reflect.DeepEqual(a, b)
}
