package hubsources

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/inventory/reconcile"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// feed is a follower of any type.
type feed interface {
	run(ctx context.Context, changed func())
	state() (synced bool, failure error)
}

// reader is what differs between inventories.
type reader struct {
	// feeds begin with the one whose objects are the clusters. Any others only complete them, and may fail.
	feeds   []feed
	entries func() []source.Entry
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
	loop := reconcile.NewLoop(s.name)
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, f := range s.feeds {
		wg.Go(func() { f.run(ctx, loop.Wake) })
	}
	fail := sync.OnceFunc(func() { close(s.failed) })
	var last []source.Entry
	var published bool
	loop.Run(ctx, func(context.Context) error {
		for i, f := range s.feeds {
			switch synced, failure := f.state(); {
			case synced:
			case failure == nil:
				return nil
			case i == 0:
				fail()
				return nil
			}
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
		return nil
	})
}

func sameEntry(a, b source.Entry) bool {
	a.Config, b.Config = nil, nil // the fingerprint stands for it
	return reflect.DeepEqual(a, b)
}
