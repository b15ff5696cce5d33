package inventory

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/util/workqueue"

	"github.com/fleetgate/fleetgate/internal/controller"
)

const (
	parallelWrites = 16
	writeTimeout   = 30 * time.Second
)

// writeAll calls write for every item, a bounded number at a time, whether or not some fail.
// It returns the error of each item.
func writeAll[T any](ctx context.Context, items []T, write func(context.Context, T) error) []error {
	errs := make([]error, len(items))
	// An item that was skipped because ctx has ended would pass for written.
	workqueue.ParallelizeUntil(context.WithoutCancel(ctx), parallelWrites, len(items), func(i int) {
		ctx, cancel := context.WithTimeout(ctx, writeTimeout)
		defer cancel()
		errs[i] = write(ctx, items[i])
	})
	return errs
}

// worstError returns the first error other than controller.ErrStale, else controller.ErrStale if that is among them, else nil.
func worstError(errs ...[]error) error {
	var stale error
	for _, err := range slices.Concat(errs...) {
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
