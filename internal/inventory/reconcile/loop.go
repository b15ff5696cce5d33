// Package reconcile runs controllers that look at their whole state in each pass.
package reconcile

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

const (
	// pause lets a burst of events share one pass.
	pause = 20 * time.Millisecond

	firstRetry = 100 * time.Millisecond
	lastRetry  = 10 * time.Second

	parallelWrites = 16
	writeTimeout   = 30 * time.Second
)

// ErrStale says that a pass worked from an outdated object. It is retried without a log line.
var ErrStale = errors.New("the object has changed")

// Loop repeats a pass whenever it is woken, and after a pass that failed.
type Loop struct {
	name string
	wake chan struct{}
}

// NewLoop returns a loop that logs under name.
func NewLoop(name string) *Loop {
	return &Loop{name: name, wake: make(chan struct{}, 1)}
}

// Wake makes sure that a pass starts after this call. It never blocks.
func (l *Loop) Wake() {
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// Run makes a first pass at once, and returns when ctx has ended.
func (l *Loop) Run(ctx context.Context, pass func(context.Context) error) {
	backoff := firstRetry
	for {
		var retry <-chan time.Time
		if err := pass(ctx); err == nil {
			backoff = firstRetry
		} else {
			if ctx.Err() == nil && !errors.Is(err, ErrStale) {
				klog.FromContext(ctx).Error(err, "Controller will retry", "controller", l.name)
			}
			retry = time.After(backoff)
			backoff = min(2*backoff, lastRetry)
		}
		select {
		case <-ctx.Done():
			return
		case <-l.wake:
		case <-retry:
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// OnChange calls notify after each add and delete that the informer sees, and after each update
// that matters. The function it returns ends that.
func OnChange[T any](informer cache.SharedInformer, matters func(old, now T) bool, notify func()) (stop func(), err error) {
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
		return nil, fmt.Errorf("follow an informer: %w", err)
	}
	return func() { _ = informer.RemoveEventHandler(registration) }, nil
}

// WaitForSync reports whether the informer synced before ctx ended.
func WaitForSync(ctx context.Context, informer cache.SharedInformer) bool {
	select {
	case <-informer.HasSyncedChecker().Done():
		return true
	case <-ctx.Done():
		return false
	}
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

// WriteAll calls write for every item, a bounded number at a time, whether or not some fail.
// It returns ErrStale only if nothing else went wrong.
func WriteAll[T any](ctx context.Context, items []T, write func(context.Context, T) error) error {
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
	return Worst(errs...)
}

// Worst returns the first error other than ErrStale, else ErrStale if that is among them, else nil.
func Worst(errs ...error) error {
	var stale error
	for _, err := range errs {
		if errors.Is(err, ErrStale) {
			stale = err
		} else if err != nil {
			return err
		}
	}
	return stale
}

// WriteError names the action in err. A conflict, or an object that has come or gone, is ErrStale.
func WriteError(action, name string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsConflict(err), apierrors.IsNotFound(err), apierrors.IsAlreadyExists(err):
		return ErrStale
	}
	return fmt.Errorf("%s %q: %w", action, name, err)
}
