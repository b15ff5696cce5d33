package registry

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/utils/ptr"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/member"
)

// clusterAdmission holds the checks on a Cluster write that depend on more than the object.
// The store calls them for every verb, a create by server-side apply included.
type clusterAdmission struct {
	store      *genericregistry.Store
	authorizer authorizer.UnconditionalAuthorizer
	limit      int64
	creates    *semaphore.Weighted
}

// maxCreates bounds the creates that have been counted but not yet stored.
const maxCreates = 64

func nothingToFinish(context.Context, bool) {}

func (g clusterAdmission) beginCreate(ctx context.Context, obj runtime.Object, _ *metav1.CreateOptions) (genericregistry.FinishFunc, error) {
	c := obj.(*clusterv1alpha1.Cluster)
	if err := g.checkMirror(ctx, c, &clusterv1alpha1.Cluster{}); err != nil {
		return nil, err
	}
	if err := admitGuards(ctx, c, nil); err != nil {
		return nil, err
	}
	if err := g.checkSecrets(ctx, c); err != nil {
		return nil, err
	}
	return g.checkLimit(ctx, c.Name)
}

func (g clusterAdmission) beginUpdate(ctx context.Context, obj, old runtime.Object, _ *metav1.UpdateOptions) (genericregistry.FinishFunc, error) {
	c := obj.(*clusterv1alpha1.Cluster)
	if err := g.checkMirror(ctx, c, old.(*clusterv1alpha1.Cluster)); err != nil {
		return nil, err
	}
	if err := admitGuards(ctx, c, old.(*clusterv1alpha1.Cluster)); err != nil {
		return nil, err
	}
	if sameConnection(&c.Spec, &old.(*clusterv1alpha1.Cluster).Spec) {
		return nothingToFinish, nil
	}
	return nothingToFinish, g.checkSecrets(ctx, c)
}

// checkMirror lets only administrators change what ties a Cluster to an entry of a source. Whoever writes that
// can give the entry's credential to a name on which they have rights.
func (g clusterAdmission) checkMirror(ctx context.Context, c, old *clusterv1alpha1.Cluster) error {
	const mirror, entry, identity = fleet.MirrorAnnotation, fleet.EntryAnnotation, fleet.IdentityAnnotation
	if caller, _ := request.UserFrom(ctx); member.IsAdministrator(caller) {
		return nil
	}
	// An agent's alias names the entry whose tunnel it replaces, and so brings it all that is sent to that entry.
	if alias := agentAlias(c); alias != "" && alias != agentAlias(old) {
		return apierrors.NewForbidden(g.store.DefaultQualifiedResource, c.Name, fmt.Errorf(
			"only administrators may give an alias to a Cluster that uses an agent, since KubeVela's requests follow it; leave the annotation %s as it is", fleet.AliasAnnotation))
	}
	if c.Labels[fleet.SourceLabel] == old.Labels[fleet.SourceLabel] &&
		c.Annotations[mirror] == old.Annotations[mirror] && c.Annotations[entry] == old.Annotations[entry] && c.Annotations[identity] == old.Annotations[identity] {
		return nil
	}
	return apierrors.NewForbidden(g.store.DefaultQualifiedResource, c.Name, fmt.Errorf(
		"only administrators may set, change or remove the label %s and the annotations %s, %s and %s; leave them as they are", fleet.SourceLabel, mirror, entry, identity))
}

func agentAlias(c *clusterv1alpha1.Cluster) string {
	if !c.UsesAgent() {
		return ""
	}
	return c.Annotations[fleet.AliasAnnotation]
}

// sameConnection reports whether both specs send the same credentials to the same place.
// The references count as one setting: one Secret's CA decides who receives the other's token.
func sameConnection(a, b *clusterv1alpha1.ClusterSpec) bool {
	return a.APIEndpoint == b.APIEndpoint &&
		a.SyncMode == b.SyncMode &&
		a.InsecureSkipTLSVerification == b.InsecureSkipTLSVerification &&
		a.ProxyURL == b.ProxyURL &&
		maps.Equal(a.ProxyHeader, b.ProxyHeader) &&
		ptr.Equal(a.SecretRef, b.SecretRef) &&
		ptr.Equal(a.ImpersonatorSecretRef, b.ImpersonatorSecretRef)
}

// checkSecrets refuses a writer who may not get the Cluster's Secrets. Whoever chooses the
// endpoint receives their contents.
func (g clusterAdmission) checkSecrets(ctx context.Context, c *clusterv1alpha1.Cluster) error {
	for _, ref := range []*clusterv1alpha1.LocalSecretReference{c.Spec.SecretRef, c.Spec.ImpersonatorSecretRef} {
		if ref == nil || ref.Namespace == "" || ref.Name == "" {
			continue // validation refuses half a reference
		}
		caller, ok := request.UserFrom(ctx)
		if !ok {
			return apierrors.NewForbidden(g.store.DefaultQualifiedResource, c.Name, errors.New("only an authenticated caller can refer to a Secret"))
		}
		decision, _, err := g.authorizer.Authorize(ctx, authorizer.AttributesRecord{
			User: caller, Verb: "get", ResourceRequest: true,
			APIVersion: "v1", Resource: "secrets", Namespace: ref.Namespace, Name: ref.Name,
		})
		if decision == authorizer.DecisionAllow {
			continue
		}
		if err != nil {
			return apierrors.NewInternalError(fmt.Errorf("check access to Secret %s/%s: %w", ref.Namespace, ref.Name, err))
		}
		return apierrors.NewForbidden(g.store.DefaultQualifiedResource, c.Name, fmt.Errorf(
			"user %q cannot get Secret %s/%s; setting or changing a Cluster's connection needs get on every Secret that it refers to",
			caller.GetName(), ref.Namespace, ref.Name))
	}
	return nil
}

// checkLimit refuses a new name at the limit. Far from it, creates run side by side; near it, one at a
// time. It counts in etcd, so only creates on different replicas can both take the last place.
func (g clusterAdmission) checkLimit(ctx context.Context, name string) (genericregistry.FinishFunc, error) {
	for _, attempt := range []struct{ slots, room int64 }{{1, maxCreates}, {maxCreates, 1}} {
		if err := g.creates.Acquire(ctx, attempt.slots); err != nil {
			return nil, err
		}
		release := func() { g.creates.Release(attempt.slots) }
		count, err := g.count(ctx)
		if err == nil && count+attempt.room <= g.limit {
			// A server-side apply is finished before it is stored, so the slots are held until the request ends.
			return func(context.Context, bool) { context.AfterFunc(ctx, release) }, nil
		}
		release()
		if err != nil {
			return nil, err
		}
	}
	if _, err := g.store.Get(ctx, name, &metav1.GetOptions{}); err == nil {
		return nothingToFinish, nil // the create goes on to fail with AlreadyExists, which callers branch on
	}
	return nil, apistatus.BadRequest(
		"cannot create Cluster %q: the limit of %d Clusters is reached; delete one or raise --max-clusters", name, g.limit)
}

func (g clusterAdmission) count(ctx context.Context) (int64, error) {
	obj, err := g.store.List(ctx, &metainternalversion.ListOptions{Limit: 1})
	if err != nil {
		return 0, err
	}
	page := obj.(*clusterv1alpha1.ClusterList)
	return int64(len(page.Items)) + ptr.Deref(page.RemainingItemCount, 0), nil
}
