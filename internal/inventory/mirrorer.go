package inventory

import (
	"context"
	"maps"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/inventory/reconcile"
)

// mirrorer keeps one Cluster for each entry of the sources.
type mirrorer struct {
	clusters cache.SharedInformer
	writer   ClusterWriter
	catalog  *catalog
	onRecord func()

	names map[entryKey]string // of the last plan
}

func (m *mirrorer) pass(ctx context.Context) error {
	v := m.catalog.view()
	if len(v.awaited) > 0 {
		return nil // or the source that answers first would get a name that several have
	}
	p := newPlan(reconcile.List[*clusterv1alpha1.Cluster](m.clusters), v, m.names)
	m.names = p.names

	seen := make(map[types.UID]entryKey, len(p.mirrors))
	var outdated []entryKey
	for key, entry := range v.entries {
		mirror := p.mirrors[key]
		if mirror != nil {
			seen[mirror.UID] = key
		}
		if mirror == nil || !inStep(mirror, key, entry) {
			outdated = append(outdated, key)
		}
	}

	// Orphans go first, as a new mirror may need the name of one.
	deleteErr := reconcile.WriteAll(ctx, slices.Collect(maps.Values(p.orphans)), m.delete)

	var mu sync.Mutex // guards refused and seen
	refused := sets.New[entryKey]()
	writeErr := reconcile.WriteAll(ctx, outdated, func(ctx context.Context, key entryKey) error {
		if mirror := p.mirrors[key]; mirror != nil {
			_, err := m.writer.Update(ctx, asMirror(mirror, key, v.entries[key]), metav1.UpdateOptions{})
			return reconcile.WriteError("update Cluster", mirror.Name, err)
		}
		blank := &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: p.names[key]}}
		made, err := m.writer.Create(ctx, asMirror(blank, key, v.entries[key]), metav1.CreateOptions{})
		err = reconcile.WriteError("create Cluster", blank.Name, err)
		mu.Lock()
		defer mu.Unlock()
		if err == nil {
			seen[made.UID] = key
		} else if isRefusal(err) {
			refused.Insert(key)
		}
		return err
	})
	if m.catalog.record(seen, refused) {
		m.onRecord()
	}
	return reconcile.Worst(deleteErr, writeErr)
}

func (m *mirrorer) delete(ctx context.Context, c *clusterv1alpha1.Cluster) error {
	err := m.writer.Delete(ctx, c.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &c.UID}})
	if err == nil {
		klog.FromContext(ctx).Info("Removed a cluster that no source has", "cluster", c.Name)
	}
	return reconcile.WriteError("delete Cluster", c.Name, err)
}

// isRefusal tells an answer that trying again will not change from a passing failure.
func isRefusal(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err)
}
