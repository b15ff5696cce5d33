package cluster

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/redact"
)

// originAnnotation is NAME/UID/DIGEST of the Cluster that this one was copied from by Rename.
const originAnnotation = "fleetgate.dev/renamed-from"

// Rename moves a Cluster to a new name. It only adds until the new name has all that the old one has,
// so an interruption leaves both, and a second run finishes. Secrets stay where they are.
func (g *Gateway) Rename(ctx context.Context, from, to string) error {
	if from == to {
		return fmt.Errorf("both names are %q; give a new one", from)
	}
	// A conflict means that a Cluster or registry changed, if only in status, since it was read.
	backoff := retry.DefaultRetry
	backoff.Steps = 20
	if err := retry.RetryOnConflict(backoff, func() error { return g.rename(ctx, from, to) }); err != nil {
		return err
	}
	g.say("Renamed cluster %s to %s. Kubeconfigs and RBAC rules that name %[1]s need the new name.", from, to)
	return nil
}

func (g *Gateway) rename(ctx context.Context, from, to string) error {
	old, err := g.lookUp(ctx, from)
	if err != nil {
		return err
	}
	existing, err := g.lookUp(ctx, to)
	if err != nil {
		return err
	}
	stopped := func(err error) error {
		return fmt.Errorf("the rename stopped: %w; nothing is lost, and the same command finishes it", err)
	}
	if old == nil && (existing == nil || !strings.HasPrefix(existing.Annotations[originAnnotation], from+"/")) {
		return noCluster(from)
	}
	if old != nil {
		next, err := successor(old, existing, to)
		if err != nil {
			return err
		}
		if existing == nil {
			if _, err := g.Clusters.Create(ctx, next, metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
				return fmt.Errorf("create cluster %q: %w", to, err)
			}
		}
		// Registries learn the new name first, so that one that excludes the cluster never caches it.
		err = g.editRegistries(ctx, func(names []string) []string {
			if slices.Contains(names, from) && !slices.Contains(names, to) {
				return append(names, to)
			}
			return names
		})
		if err == nil && existing == nil {
			_, err = g.Clusters.Create(ctx, next, metav1.CreateOptions{})
		} else if err == nil && next != existing {
			_, err = g.Clusters.Update(ctx, next, metav1.UpdateOptions{})
		}
		if err == nil {
			err = g.Clusters.Delete(ctx, from, metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &old.UID, ResourceVersion: &old.ResourceVersion}})
		}
		if err != nil {
			return stopped(err)
		}
	}
	err = g.editRegistries(ctx, func(names []string) []string {
		if slices.Contains(names, to) {
			return slices.DeleteFunc(names, func(name string) bool { return name == from })
		}
		return names
	})
	if err != nil {
		return stopped(err)
	}
	return nil
}

// successor returns the Cluster that must exist before old may go. That is existing itself if it lacks nothing.
func successor(old, existing *clusterv1alpha1.Cluster, name string) (*clusterv1alpha1.Cluster, error) {
	if source, mirror := mirrorSource(old); mirror {
		return nil, fmt.Errorf(`cluster %q takes its name from the source %q; rename it there, or use "fleetgate cluster alias"`, old.Name, source)
	}
	if len(old.Finalizers) > 0 || len(old.OwnerReferences) > 0 || old.Spec.SyncMode == clusterv1alpha1.Pull {
		return nil, fmt.Errorf(`cluster %q has a finalizer, an owner or an agent that knows it by name; use "fleetgate cluster alias"`, old.Name)
	}
	if redact.IsRedacted(old) {
		return nil, fmt.Errorf("cluster %q holds a login that you may not see, which the new one would lack; rename it as a user who may get all Secrets", old.Name)
	}
	origin := old.Name + "/" + string(old.UID) + "/"
	next := &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name}}
	if existing != nil {
		switch copied, ours := strings.CutPrefix(existing.Annotations[originAnnotation], origin); {
		case !ours || existing.DeletionTimestamp != nil:
			return nil, fmt.Errorf("there is already a cluster %q; choose another name", name)
		case existing.Spec.ProxyURL != old.Spec.ProxyURL && redact.Address(existing.Spec.ProxyURL) == redact.Address(old.Spec.ProxyURL),
			!maps.Equal(existing.Spec.ProxyHeader, old.Spec.ProxyHeader):
			return nil, fmt.Errorf("%q and %q have different logins for their proxy; make them equal or remove %[2]q, and run it again", old.Name, name)
		case copied == digest(old), digest(existing) == digest(old):
			return existing, nil
		case copied != digest(existing):
			return nil, fmt.Errorf("%q and %q were both edited since the rename began; make them equal or remove %[2]q, and run it again", old.Name, name)
		}
		next = existing.DeepCopy()
	}
	next.Labels, next.Annotations, next.Spec = old.Labels, maps.Clone(old.Annotations), old.Spec
	delete(next.Annotations, fleet.MirrorAnnotation) // left on a copy of a mirror, it could match the new name
	metav1.SetMetaDataAnnotation(&next.ObjectMeta, originAnnotation, origin+digest(old))
	return next, nil
}

// digest hashes all that a user can set on a Cluster. It leaves out the logins, or any reader could test guesses at them.
func digest(c *clusterv1alpha1.Cluster) string {
	set := clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Labels: c.Labels, Annotations: maps.Clone(c.Annotations)}, Spec: c.Spec}
	delete(set.Annotations, originAnnotation)
	delete(set.Annotations, fleet.MirrorAnnotation)
	data, _ := json.Marshal(redact.Cluster(&set)) // it was decoded from JSON
	sum := sha256.Sum256(data)
	return fmt.Sprintf("%x", sum[:8])
}

// editRegistries passes each list of cluster names through edit, which may lengthen or shorten it.
func (g *Gateway) editRegistries(ctx context.Context, edit func([]string) []string) error {
	list, err := g.Registries.List(ctx, metav1.ListOptions{})
	if err != nil {
		return fmt.Errorf("list the ResourceRegistries: %w", err)
	}
	for _, r := range list.Items {
		target := &r.Spec.TargetCluster
		allowed, excluded := len(target.ClusterNames), len(target.ExcludeClusters)
		target.ClusterNames, target.ExcludeClusters = edit(target.ClusterNames), edit(target.ExcludeClusters)
		if allowed == len(target.ClusterNames) && excluded == len(target.ExcludeClusters) {
			continue
		}
		if _, err := g.Registries.Update(ctx, &r, metav1.UpdateOptions{}); err != nil {
			return fmt.Errorf("update the ResourceRegistry %q: %w", r.Name, err)
		}
	}
	return nil
}
