// Package registries tells the cache which ResourceRegistries exist, and reports the cache's
// progress in their status. Every replica calls Controller.Run, and the leader also calls Lead.
package registries

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"

	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/controller"
)

const (
	// statusInterval is how often each status is worked out. It bounds the writes, however busy the cache is.
	statusInterval = 500 * time.Millisecond
	maxRetryPause  = 10 * time.Second
	writeTimeout   = 30 * time.Second
)

// Cache keeps the types that registries select.
type Cache interface {
	// SetRegistries replaces all registries. They are shared and must not be modified.
	SetRegistries([]*searchv1alpha1.ResourceRegistry)
	// RegistryStatus returns the state of each selected cluster, in a stable order.
	RegistryStatus(*searchv1alpha1.ResourceRegistry) []searchv1alpha1.ClusterSync
}

// StatusWriter changes the status of ResourceRegistries.
type StatusWriter interface {
	UpdateStatus(context.Context, *searchv1alpha1.ResourceRegistry, metav1.UpdateOptions) (*searchv1alpha1.ResourceRegistry, error)
}

// Controller gives the ResourceRegistries to the cache, and writes their status.
type Controller struct {
	// Registries is an informer of all ResourceRegistries, which the caller runs.
	Registries cache.SharedInformer
	Writer     StatusWriter
	Cache      Cache

	// ClustersKnown reports whether the fleet's clusters have been read. No status is written
	// before that, because a fleet without clusters would count as synced.
	ClustersKnown func() bool

	// applied is what the cache was last given, by name, or nil before that.
	applied atomic.Pointer[map[string]*searchv1alpha1.ResourceRegistry]
}

// Run gives the cache the registries, even if there are none, once the informer has synced and
// then after each change, until ctx ends. It writes nothing.
func (c *Controller) Run(ctx context.Context) error {
	if cache.WaitFor(ctx, "", c.Registries.HasSyncedChecker()) {
		var applying controller.Controller
		stop := controller.OnChange(c.Registries, specChanged, applying.Enqueue)
		defer stop()
		applying.Run(ctx, "resource registries", c.apply)
	}
	return nil
}

func (c *Controller) apply(context.Context) error {
	applied := map[string]*searchv1alpha1.ResourceRegistry{}
	for _, r := range controller.List[*searchv1alpha1.ResourceRegistry](c.Registries) {
		applied[r.Name] = r
	}
	c.Cache.SetRegistries(slices.SortedFunc(maps.Values(applied), func(a, b *searchv1alpha1.ResourceRegistry) int { return strings.Compare(a.Name, b.Name) }))
	c.applied.Store(&applied)
	return nil
}

// Lead writes the registries' status until ctx ends. One replica at a time runs it, beside Run.
func (c *Controller) Lead(ctx context.Context) error {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](statusInterval, maxRetryPause))
	var ticking sync.WaitGroup
	defer ticking.Wait()
	ticking.Go(func() {
		defer queue.ShutDown()
		wait.UntilWithContext(ctx, func(context.Context) {
			applied := c.applied.Load()
			if applied == nil {
				return
			}
			for name := range *applied {
				if queue.NumRequeues(name) == 0 { // one that has failed waits for its back-off
					queue.Add(name)
				}
			}
		}, statusInterval)
	})
	for {
		name, shutDown := queue.Get()
		if shutDown || ctx.Err() != nil {
			return nil
		}
		// After a conflict or a deletion, the informer knows better by the next interval.
		if err := c.updateStatus(ctx, name); err == nil || apierrors.IsConflict(err) || apierrors.IsNotFound(err) || ctx.Err() != nil {
			queue.Forget(name)
		} else {
			klog.FromContext(ctx).Error(err, "Cannot update the status of a ResourceRegistry; will retry", "name", name)
			queue.AddRateLimited(name)
		}
		queue.Done(name)
	}
}

// updateStatus writes a registry's status if that has changed.
func (c *Controller) updateStatus(ctx context.Context, name string) error {
	item, exists, err := c.Registries.GetStore().GetByKey(name)
	if !exists || !c.ClustersKnown() {
		return err
	}
	r := item.(*searchv1alpha1.ResourceRegistry)
	if given := (*c.applied.Load())[name]; given == nil || specChanged(given, r) {
		return nil // the cache's answer would be about another spec
	}
	updated := *r
	updated.Status = statusOf(r, c.Cache.RegistryStatus(r))
	if equality.Semantic.DeepEqual(&updated.Status, &r.Status) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	_, err = c.Writer.UpdateStatus(ctx, &updated, metav1.UpdateOptions{})
	return err
}

func specChanged(old, now *searchv1alpha1.ResourceRegistry) bool {
	return old.UID != now.UID || !equality.Semantic.DeepEqual(&old.Spec, &now.Spec)
}
