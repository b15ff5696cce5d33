// Package registries tells the cache which ResourceRegistries exist, and reports its progress in
// their status.
package registries

import (
	"context"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/inventory/reconcile"
)

const statusInterval = 500 * time.Millisecond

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

// Options are the parts that a Controller connects.
type Options struct {
	// Registries is an informer of all ResourceRegistries, which the caller runs.
	Registries cache.SharedInformer
	Writer     StatusWriter
	Cache      Cache

	// ClustersKnown reports whether the fleet's clusters have been read. No status is written
	// before that, as no clusters would pass for all synced. Nil means that they have.
	ClustersKnown func() bool
}

// Controller stands between the ResourceRegistries and the cache.
type Controller struct {
	opts      Options
	reporting *reconcile.Loop

	mu      sync.Mutex                                  // guards applied
	applied map[string]*searchv1alpha1.ResourceRegistry // what the cache was last given, by name
}

// New returns a Controller. The leader among replicas calls both Run and Lead.
func New(opts Options) *Controller {
	return &Controller{opts: opts, reporting: reconcile.NewLoop("registry status")}
}

// Run gives the cache the registries, even if there are none, once the informer has synced and
// then after each change, until ctx ends. It writes nothing, and every replica runs it.
func (c *Controller) Run(ctx context.Context) error {
	if !reconcile.WaitForSync(ctx, c.opts.Registries) {
		return nil
	}
	loop := reconcile.NewLoop("registries")
	stop, err := reconcile.OnChange(c.opts.Registries, specChanged, loop.Wake)
	if err != nil {
		return err
	}
	defer stop()
	loop.Run(ctx, func(context.Context) error {
		c.apply()
		return nil
	})
	return nil
}

// Lead writes the registries' status until ctx ends. One replica at a time runs it, beside Run.
func (c *Controller) Lead(ctx context.Context) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { c.reporting.Run(ctx, c.report) })

	// Asking on a timer bounds the writes, however busy the cache is.
	ticker := time.NewTicker(statusInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
			c.reporting.Wake()
		}
	}
}

func (c *Controller) apply() {
	all := reconcile.List[*searchv1alpha1.ResourceRegistry](c.opts.Registries)
	slices.SortFunc(all, func(a, b *searchv1alpha1.ResourceRegistry) int { return strings.Compare(a.Name, b.Name) })
	applied := make(map[string]*searchv1alpha1.ResourceRegistry, len(all))
	for _, r := range all {
		applied[r.Name] = r
	}
	c.opts.Cache.SetRegistries(all)

	c.mu.Lock()
	c.applied = applied
	c.mu.Unlock()
	c.reporting.Wake()
}

func (c *Controller) report(ctx context.Context) error {
	if c.opts.ClustersKnown != nil && !c.opts.ClustersKnown() {
		return nil
	}
	c.mu.Lock()
	applied := c.applied
	c.mu.Unlock()

	var outdated []*searchv1alpha1.ResourceRegistry
	for _, r := range reconcile.List[*searchv1alpha1.ResourceRegistry](c.opts.Registries) {
		if given := applied[r.Name]; given == nil || specChanged(given, r) {
			continue // the cache's answer would be about another spec
		}
		updated := *r
		updated.Status = statusOf(r, c.opts.Cache.RegistryStatus(r))
		if !equality.Semantic.DeepEqual(&updated.Status, &r.Status) {
			outdated = append(outdated, &updated)
		}
	}
	return reconcile.WriteAll(ctx, outdated, func(ctx context.Context, r *searchv1alpha1.ResourceRegistry) error {
		_, err := c.opts.Writer.UpdateStatus(ctx, r, metav1.UpdateOptions{})
		return reconcile.WriteError("update the status of ResourceRegistry", r.Name, err)
	})
}

func specChanged(old, now *searchv1alpha1.ResourceRegistry) bool {
	return old.UID != now.UID || !equality.Semantic.DeepEqual(&old.Spec, &now.Spec)
}
