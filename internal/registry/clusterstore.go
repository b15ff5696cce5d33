package registry

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/restriction"
)

// clusterStore shows a restricted credential only its own Clusters, reports changes to guards, and records the removal
// of an agent's Cluster before it takes effect.
type clusterStore struct {
	redactingStore
	opts Options
}

func (s clusterStore) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	switch past, err := s.listPast(ctx, &metainternalversion.ListOptions{FieldSelector: fields.OneTermEqualSelector("metadata.name", name)}); {
	case err != nil:
		return nil, err
	case past != nil && len(past.Items) == 0:
		return nil, apierrors.NewNotFound(s.DefaultQualifiedResource, name)
	case past != nil:
		return &past.Items[0], nil
	}
	object, err := s.redactingStore.Get(ctx, name, options)
	caller, _ := request.UserFrom(ctx)
	if r := restriction.Of(caller); err == nil && !r.Reaches(name, object.(*clusterv1alpha1.Cluster).Labels) {
		return nil, r.RefuseCluster(name)
	}
	return object, err
}

func (s clusterStore) List(ctx context.Context, options *metainternalversion.ListOptions) (runtime.Object, error) {
	if past, err := s.listPast(ctx, options); past != nil || err != nil {
		return past, err
	}
	return s.redactingStore.List(ctx, withinRestriction(ctx, options))
}

func (s clusterStore) Watch(ctx context.Context, options *metainternalversion.ListOptions) (watch.Interface, error) {
	return s.redactingStore.Watch(ctx, withinRestriction(ctx, options))
}

// selectableByName gives selectors a Cluster's labels, and its name under fleet.ClusterLabel.
func selectableByName(object runtime.Object) (labels.Set, fields.Set, error) {
	c := object.(*clusterv1alpha1.Cluster)
	set := labels.Set{}
	maps.Copy(set, c.Labels)
	set[fleet.ClusterLabel] = c.Name
	return set, fields.Set{"metadata.name": c.Name}, nil
}

// restrictedSelector also tests what selectableByName gives against a restriction.
type restrictedSelector struct {
	labels.Selector
	restriction restriction.Restriction
}

func (restrictedSelector) Empty() bool { return false }

func (s restrictedSelector) Matches(l labels.Labels) bool {
	set, _ := l.(labels.Set)
	return s.Selector.Matches(l) && s.restriction.Reaches(set[fleet.ClusterLabel], set)
}

func withinRestriction(ctx context.Context, options *metainternalversion.ListOptions) *metainternalversion.ListOptions {
	caller, _ := request.UserFrom(ctx)
	r := restriction.Of(caller)
	if len(r.Clusters) == 0 {
		return options
	}
	narrowed, selector := *options, restrictedSelector{labels.Everything(), r}
	if options.LabelSelector != nil {
		selector.Selector = options.LabelSelector
	}
	narrowed.LabelSelector = selector
	return &narrowed
}

func (s clusterStore) Create(ctx context.Context, object runtime.Object, check rest.ValidateObjectFunc, options *metav1.CreateOptions) (runtime.Object, error) {
	sent := time.Now()
	stored, err := s.redactingStore.Create(ctx, object, check, options)
	s.noteWrite(ctx, stored, sent, options.DryRun, false)
	if err == nil && len(options.DryRun) == 0 {
		reportGuards(ctx, s.opts.Log, stored.(*clusterv1alpha1.Cluster), &clusterv1alpha1.Cluster{})
	}
	return stored, err
}

// Update answers a change to a guard only once this replica applies it.
func (s clusterStore) Update(ctx context.Context, name string, update rest.UpdatedObjectInfo, onCreate rest.ValidateObjectFunc,
	onUpdate rest.ValidateObjectUpdateFunc, mayCreate bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	old, sent := &clusterv1alpha1.Cluster{}, time.Now()
	noteOld := rest.WrapUpdatedObjectInfo(update, func(_ context.Context, updated, stored runtime.Object) (runtime.Object, error) {
		old = stored.(*clusterv1alpha1.Cluster)
		return updated, nil
	})
	stored, created, err := s.redactingStore.Update(ctx, name, noteOld, onCreate, onUpdate, mayCreate, options)
	c, isCluster := stored.(*clusterv1alpha1.Cluster)
	if err != nil || !isCluster || len(options.DryRun) > 0 {
		return stored, created, err
	}
	if c.ResourceVersion != old.ResourceVersion || c.DeletionTimestamp != nil {
		s.noteWrite(ctx, c, sent, nil, false)
	}
	reportGuards(ctx, s.opts.Log, c, old)
	if s.opts.LatestGuards == nil {
		return stored, created, nil
	}
	changed := len(changedGuards(c, old)) > 0
	if err := s.opts.LatestGuards.announce(ctx, c, changed); err != nil {
		return nil, false, apistatus.Unavailable("the guards of cluster %q are stored, but the replicas may not have been told; repeat the command: %v", name, err)
	}
	if caller, _ := request.UserFrom(ctx); changed && isGuarded(c) && caller.GetName() != user.APIServerUser {
		err = s.opts.CheckEnforced(ctx)
	}
	return stored, created, err
}

func isGuarded(c *clusterv1alpha1.Cluster) bool {
	return fleet.GuardsOf(c.Annotations).AnyHoldsAt(time.Now())
}

// checkGuardsStay refuses to delete a guarded Cluster, which would come back without its guards. That is so unless the
// gateway has saved them, or a renamed copy has them.
func (s clusterStore) checkGuardsStay(ctx context.Context, c *clusterv1alpha1.Cluster) error {
	if caller, _ := request.UserFrom(ctx); !isGuarded(c) || caller.GetName() == user.APIServerUser {
		return nil
	}
	all, err := s.Store.List(ctx, &metainternalversion.ListOptions{})
	if err != nil {
		return err
	}
	if slices.ContainsFunc(all.(*clusterv1alpha1.ClusterList).Items, func(other clusterv1alpha1.Cluster) bool {
		return other.UID != c.UID && c.Spec.SecretRef != nil && sameConnection(&other.Spec, &c.Spec) && len(changedGuards(&other, c)) == 0
	}) {
		return nil
	}
	return apierrors.NewForbidden(s.DefaultQualifiedResource, c.Name, fmt.Errorf(
		`it is %s, and would come back without that; an administrator must first run "fleetgate cluster unfreeze" or "unprotect"`, fleet.GuardsOf(c.Annotations).Summary(time.Now())))
}

func (s clusterStore) Delete(ctx context.Context, name string, check rest.ValidateObjectFunc, options *metav1.DeleteOptions) (runtime.Object, bool, error) {
	sent := time.Now()
	result, removed, err := s.redactingStore.Delete(ctx, name, s.beforeRemoval(check, options), options)
	s.noteWrite(ctx, result, sent, dryRunOf(options), true)
	return result, removed, err
}

func (s clusterStore) DeleteCollection(ctx context.Context, check rest.ValidateObjectFunc, options *metav1.DeleteOptions, selection *metainternalversion.ListOptions) (runtime.Object, error) {
	sent := time.Now()
	result, err := s.redactingStore.DeleteCollection(ctx, s.beforeRemoval(check, options), options, selection)
	s.noteWrite(ctx, result, sent, dryRunOf(options), true)
	return result, err
}

func dryRunOf(options *metav1.DeleteOptions) []string {
	if options == nil {
		return nil
	}
	return options.DryRun
}

// beforeRemoval extends the check that the store makes last, after the request's preconditions.
func (s clusterStore) beforeRemoval(check rest.ValidateObjectFunc, options *metav1.DeleteOptions) rest.ValidateObjectFunc {
	return func(ctx context.Context, object runtime.Object) error {
		if err := check(ctx, object); err != nil {
			return err
		}
		c := object.(*clusterv1alpha1.Cluster)
		if err := s.checkGuardsStay(ctx, c); err != nil {
			return err
		}
		if s.opts.RecordRemoval != nil && c.UsesAgent() && len(dryRunOf(options)) == 0 {
			return s.opts.RecordRemoval(ctx, c)
		}
		return nil
	}
}
