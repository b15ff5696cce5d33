package hubsources

import (
	"context"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/controller"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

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

// readerOf returns the reader that makes an entry of each of the clusters.
func readerOf[T any](clusters *informer[T], entryOf func(*object[T]) source.Entry, others ...anyInformer) reader {
	return reader{informers: append([]anyInformer{clusters}, others...), entries: func() (entries []source.Entry) {
		for _, o := range clusters.objects() {
			entries = append(entries, entryOf(o))
		}
		return entries
	}}
}

// hubSource publishes the entries of a reader whenever they change.
type hubSource struct {
	reader
	name string
	rank int
}

// Name implements source.Source.
func (s *hubSource) Name() string { return s.name }

// Run implements source.Source.
func (s *hubSource) Run(ctx context.Context, publish func([]source.Entry), failed func()) {
	ctx = klog.NewContext(ctx, klog.FromContext(ctx).WithValues("inventory", s.name))
	var c controller.Controller
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, i := range s.informers {
		wg.Go(func() { i.run(ctx, c.Enqueue) })
	}
	var last []source.Entry
	var published bool
	failed = sync.OnceFunc(failed)
	c.Run(ctx, s.name, func(context.Context) error {
		ready, unreadable := s.readiness()
		if unreadable {
			failed()
		}
		if !ready {
			return nil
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

// readiness reports whether the entries can be made, and whether the first informer has failed to list.
func (r reader) readiness() (ready, unreadable bool) {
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

// localReader lists the hub itself, with the gateway's own credential.
func localReader(hub *rest.Config) reader {
	entry := source.Entry{ID: fleet.LocalCluster, Name: fleet.LocalCluster, CredentialType: clusterv1alpha1.CredentialInternal}
	entry.IfClone = "mark the other cluster as the clone, since the hub has no entry to mark"
	address := connection{Endpoint: hub.Host, Insecure: hub.Insecure, keys: keys{endpoint: "the hub's server"}}
	if _, err := address.describe(&entry); err != nil {
		entry.Problem = err.Error()
	} else {
		entry.Config = rest.CopyConfig(hub)
	}
	return reader{entries: func() []source.Entry { return []source.Entry{entry} }}
}
