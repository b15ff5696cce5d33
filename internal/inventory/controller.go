package inventory

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

const (
	// batchDelay lets a burst of events share one pass.
	batchDelay = 20 * time.Millisecond

	firstRetry = 100 * time.Millisecond
	lastRetry  = 10 * time.Second

	parallelWrites = 16
	writeTimeout   = 30 * time.Second
)

// errStale says that a pass worked from an outdated object. It is retried without a log line.
var errStale = errors.New("the object has changed")

// A controller looks at all of its objects in each pass, so the only key in its work queue is its
// name. Each run has a queue of its own, since a replica can lead more than once.
type controller struct {
	name  string
	queue atomic.Pointer[workqueue.TypedRateLimitingInterface[string]]
}

// enqueue asks for a pass. It does nothing unless the controller is running.
func (c *controller) enqueue() {
	if queue := c.queue.Load(); queue != nil {
		(*queue).AddAfter(c.name, batchDelay)
	}
}

// run calls pass at once, after each enqueue, and again after a failure, until ctx ends.
func (c *controller) run(ctx context.Context, pass func(context.Context) error) {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[string](firstRetry, lastRetry))
	context.AfterFunc(ctx, queue.ShutDown)
	c.queue.Store(&queue)
	queue.Add(c.name)
	for {
		key, shutdown := queue.Get()
		if shutdown || ctx.Err() != nil {
			return
		}
		if err := pass(ctx); err == nil {
			queue.Forget(key)
		} else {
			if ctx.Err() == nil && !errors.Is(err, errStale) {
				klog.FromContext(ctx).Error(err, "Controller will retry", "controller", c.name)
			}
			queue.AddRateLimited(key)
		}
		queue.Done(key)
	}
}

// onChange calls notify after each add and delete that the informer sees, and after each update
// that matters. The function it returns ends that.
func onChange[T any](informer cache.SharedInformer, matters func(old, now T) bool, notify func()) (stop func(), err error) {
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { notify() },
		DeleteFunc: func(any) { notify() },
		UpdateFunc: func(old, now any) {
			if matters(old.(T), now.(T)) {
				notify()
			}
		},
	})
	if err != nil {
		return nil, fmt.Errorf("add an event handler: %w", err)
	}
	return func() { _ = informer.RemoveEventHandler(registration) }, nil
}

// listAll returns the informer's objects, which are shared and must not be modified.
func listAll[T any](informer cache.SharedInformer) []T {
	items := informer.GetStore().List()
	objects := make([]T, len(items))
	for i, item := range items {
		objects[i] = item.(T)
	}
	return objects
}

// writeAll calls write for every item, a bounded number at a time, whether or not some fail.
// It returns errStale only if nothing else went wrong.
func writeAll[T any](ctx context.Context, items []T, write func(context.Context, T) error) error {
	errs := make([]error, len(items))
	var group errgroup.Group
	group.SetLimit(parallelWrites)
	for i, item := range items {
		group.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, writeTimeout)
			defer cancel()
			errs[i] = write(ctx, item)
			return nil
		})
	}
	_ = group.Wait()
	return worstError(errs...)
}

// worstError returns the first error other than errStale, else errStale if that is among them, else nil.
func worstError(errs ...error) error {
	var stale error
	for _, err := range errs {
		if errors.Is(err, errStale) {
			stale = err
		} else if err != nil {
			return err
		}
	}
	return stale
}

// writeError names the action in err. A conflict, or an object that has come or gone, is errStale.
func writeError(action, name string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsConflict(err), apierrors.IsNotFound(err), apierrors.IsAlreadyExists(err):
		return errStale
	}
	return fmt.Errorf("%s %q: %w", action, name, err)
}
