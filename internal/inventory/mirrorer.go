package inventory

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/controller"
)

// mirrorer keeps one Cluster for each cluster of the sources, and an AbsentCluster for each that has left.
//
// What users set is always in one of the two. A mirror is deleted only in the very version that was
// saved, and an AbsentCluster only once a stored mirror says that it has absorbed it, or a user's
// Cluster has all its settings.
type mirrorer struct {
	*Inventory
	names map[entryKey]string // of the last plan
}

// write is a Cluster to create, or to update.
type write struct {
	*group
	desired *clusterv1alpha1.Cluster
}

// pass makes a plan and writes it.
func (m *mirrorer) pass(ctx context.Context) error {
	s := m.snapshot()
	if len(s.catalog.awaited) > 0 {
		return nil // otherwise the fastest source would win a name that several sources use
	}
	p := m.plan(s, m.names)
	writes := writesOf(p)
	if len(writes)+len(p.retiring) > 0 {
		// The informer may lack the AbsentCluster of a mirror that it already knows to be gone.
		list, err := m.opts.AbsentWriter.List(ctx, metav1.ListOptions{})
		if err != nil {
			return fmt.Errorf("list the AbsentClusters: %w", err)
		}
		s.absent = make([]*fleetv1.AbsentCluster, len(list.Items))
		for i := range list.Items {
			s.absent[i] = &list.Items[i]
		}
		p = m.plan(s, m.names)
		writes = writesOf(p)
	}
	m.names = p.names(m.names)

	// Obsolete AbsentClusters are deleted first, since only their mirror says that they are obsolete.
	if err := worstError(writeAll(ctx, p.obsolete, m.deleteAbsent)); err != nil {
		return err
	}
	// Mirrors are deleted before the writes, which may need their names.
	retireErrs := writeAll(ctx, p.readyToRetire(writes), func(ctx context.Context, r *record) error { return m.retire(ctx, p, r) })

	writeErrs := writeAll(ctx, writes, func(ctx context.Context, w write) error {
		if w.cluster() != nil {
			_, err := m.opts.Writer.Update(ctx, w.desired, metav1.UpdateOptions{})
			return writeError("update Cluster", w.name, err)
		}
		_, err := m.opts.Writer.Create(ctx, w.desired, metav1.CreateOptions{})
		return writeError("create Cluster", w.name, err)
	})
	refused := sets.New[entryKey]()
	for i, w := range writes {
		if w.cluster() == nil && isRefusal(writeErrs[i]) {
			refused.Insert(w.primary.key)
		}
	}
	changed := m.catalog.recordRefused(refused)
	if changed {
		m.connecting.Enqueue()
	}
	return worstError(retireErrs, writeErrs, writeAll(ctx, editedWhileTerminating(p), m.save))
}

// writesOf returns the Clusters that differ from what the plan wants.
func writesOf(p *plan) (writes []write) {
	for _, g := range p.groups {
		if g.undecided || g.primary.fixed != nil && len(g.extraMirrors)+len(g.absorbs) == 0 {
			continue
		}
		if desired := g.desired(); !g.storedAs(desired) {
			writes = append(writes, write{g, desired})
		}
	}
	return writes
}

// readyToRetire leaves for a later pass the extra mirrors whose cluster has yet to get their settings, and
// the mirrors whose earlier AbsentCluster goes in this one.
func (p *plan) readyToRetire(writes []write) []*record {
	updated := sets.New[*group]()
	for _, w := range writes {
		if w.cluster() != nil {
			updated.Insert(w.group)
		}
	}
	return slices.DeleteFunc(slices.Clone(p.retiring), func(r *record) bool {
		return updated.Has(r.extraOf) || slices.Contains(p.obsolete, r.saved)
	})
}

// retire saves what users set on a mirror, and then deletes it.
func (m *mirrorer) retire(ctx context.Context, p *plan, r *record) error {
	// An old copy from the informer must not replace what another leader has saved.
	c, err := m.opts.Writer.Get(ctx, r.cluster.Name, metav1.GetOptions{})
	if err != nil {
		return writeError("read Cluster", r.cluster.Name, err)
	}
	if declarationChanged(r.cluster, c) {
		return controller.ErrStale
	}
	keep := p.worthSaving(r, c)
	if keep {
		err = m.save(ctx, r.asAbsent(c))
	} else if r.saved != nil {
		err = m.deleteAbsent(ctx, r.saved)
	}
	if err != nil {
		return err
	}
	err = m.opts.Writer.Delete(ctx, c.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &c.UID, ResourceVersion: &c.ResourceVersion}})
	if err == nil {
		klog.FromContext(ctx).Info("Removed the mirror of an entry", "cluster", c.Name, "entry", r.key.id, "duplicate", r.extraOf != nil, "settingsKept", keep)
	}
	return writeError("delete Cluster", c.Name, err)
}

func (m *mirrorer) save(ctx context.Context, a *fleetv1.AbsentCluster) (err error) {
	if a.ResourceVersion == "" {
		_, err = m.opts.AbsentWriter.Create(ctx, a, metav1.CreateOptions{})
	} else {
		_, err = m.opts.AbsentWriter.Update(ctx, a, metav1.UpdateOptions{})
	}
	return writeError("save AbsentCluster", a.Name, err)
}

func (m *mirrorer) deleteAbsent(ctx context.Context, a *fleetv1.AbsentCluster) error {
	err := m.opts.AbsentWriter.Delete(ctx, a.Name, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &a.UID, ResourceVersion: &a.ResourceVersion}})
	if apierrors.IsNotFound(err) {
		return nil
	}
	return writeError("delete AbsentCluster", a.Name, err)
}

// editedWhileTerminating returns a new AbsentCluster for each terminating mirror that has changed since it was saved.
func editedWhileTerminating(p *plan) (edited []*fleetv1.AbsentCluster) {
	for _, r := range p.mirrors {
		if r.terminating() && r.saved != nil {
			if now := r.asAbsent(r.cluster); !sameDeclaration(&now.ObjectMeta, &r.saved.ObjectMeta, now.Spec.ClusterSpec, r.saved.Spec.ClusterSpec) {
				edited = append(edited, now)
			}
		}
	}
	return edited
}

// isRefusal reports whether err is an answer that trying again will not change.
func isRefusal(err error) bool {
	return apierrors.IsInvalid(err) || apierrors.IsForbidden(err) || apierrors.IsBadRequest(err) || apierrors.IsRequestEntityTooLargeError(err)
}
