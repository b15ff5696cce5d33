// Package controller runs a function again whenever informers report a change. It is for work that looks
// at all of its objects in each pass, so a Controller's queue has a single key.
//
//	stop := controller.OnChange(informer, specChanged, c.Enqueue)
//	defer stop()
//	c.Run(ctx, "mirrors", pass)
package controller

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/util/workqueue"
	"k8s.io/klog/v2"
)

const (
	// batchDelay lets a burst of events share one pass.
	batchDelay            = 20 * time.Millisecond
	firstRetry, lastRetry = 100 * time.Millisecond, 10 * time.Second
)

// ErrStale says that a pass worked from an outdated object. It is retried without a log line.
var ErrStale = errors.New("the object has changed")

// A Controller orders the passes of one function. The zero value is ready for use.
type Controller struct {
	// Each run has a queue of its own, since a replica can lead more than once.
	queue atomic.Pointer[workqueue.TypedRateLimitingInterface[struct{}]]
}

// Enqueue asks for a pass. It does nothing unless the Controller is running.
func (c *Controller) Enqueue() {
	if queue := c.queue.Load(); queue != nil {
		(*queue).AddAfter(struct{}{}, batchDelay)
	}
}

// Run calls pass at once, after each Enqueue, and again after a failure, until ctx ends. name is for the log.
func (c *Controller) Run(ctx context.Context, name string, pass func(context.Context) error) {
	queue := workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[struct{}](firstRetry, lastRetry))
	context.AfterFunc(ctx, queue.ShutDown)
	c.queue.Store(&queue)
	queue.Add(struct{}{})
	for {
		key, shutdown := queue.Get()
		if shutdown || ctx.Err() != nil {
			return
		}
		if err := pass(ctx); err == nil {
			queue.Forget(key)
		} else {
			if ctx.Err() == nil && !errors.Is(err, ErrStale) {
				klog.FromContext(ctx).Error(err, "Controller will retry", "controller", name)
			}
			queue.AddRateLimited(key)
		}
		queue.Done(key)
	}
}

// OnChange calls notify after each add and delete that the informer sees, and after each update
// that matters. The function that it returns ends that.
func OnChange[T any](informer cache.SharedInformer, matters func(old, now T) bool, notify func()) (stop func()) {
	registration, err := informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc:    func(any) { notify() },
		DeleteFunc: func(any) { notify() },
		UpdateFunc: func(old, now any) {
			if matters(old.(T), now.(T)) {
				notify()
			}
		},
	})
	if err != nil { // the informer has stopped, and will see no change
		return func() {}
	}
	return func() { _ = informer.RemoveEventHandler(registration) }
}

// List returns the informer's objects, which are shared and must not be modified.
func List[T any](informer cache.SharedInformer) []T {
	items := informer.GetStore().List()
	objects := make([]T, len(items))
	for i, item := range items {
		objects[i] = item.(T)
	}
	return objects
}
