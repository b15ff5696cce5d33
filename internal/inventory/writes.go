package inventory

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/controller"
)

const (
	parallelWrites = 16
	writeTimeout   = 30 * time.Second
)

// writeAll calls write for every item, a bounded number at a time, whether or not some fail.
// It returns controller.ErrStale only if nothing else went wrong.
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

// worstError returns the first error other than controller.ErrStale, else controller.ErrStale if that is among them, else nil.
func worstError(errs ...error) error {
	var stale error
	for _, err := range errs {
		if errors.Is(err, controller.ErrStale) {
			stale = err
		} else if err != nil {
			return err
		}
	}
	return stale
}

// writeError names the action in err. A conflict, or an object that has come or gone, is controller.ErrStale.
func writeError(action, name string, err error) error {
	switch {
	case err == nil:
		return nil
	case apierrors.IsConflict(err), apierrors.IsNotFound(err), apierrors.IsAlreadyExists(err):
		return controller.ErrStale
	}
	return fmt.Errorf("%s %q: %w", action, name, err)
}
