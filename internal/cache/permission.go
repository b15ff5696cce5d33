package cache

import (
	"context"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// refusedRetry is the least time between two tests of a refused cluster-wide list, and half the most.
const refusedRetry = 5 * time.Second

// awaitPermission returns when the member allows a cluster-wide list and watch again, and tells the owner.
func (r *reflector) awaitPermission(ctx context.Context) {
	var retry backoff
	pause := wait.Jitter(refusedRetry, 1)
	if r.retry == retry {
		pause = 0 // nothing has failed since the member came back, or got a new connection
	}
	for wakeup.Sleep(ctx, pause) {
		err := r.testPermission(ctx)
		if err == nil {
			r.owner.update(func() {
				r.owner.clusterWideAllowed = true
				r.owner.wakeLocked()
			})
			return
		}
		if pause = max(wait.Jitter(refusedRetry, 1), retryAfter(err)); apierrors.IsTooManyRequests(err) {
			pause = max(pause, retry.after(err))
		}
	}
}

func (src *source) testPermission(ctx context.Context) error {
	version, err := src.currentVersion(ctx, stallTimeout)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	resp, err := src.openWatch(ctx, cancel, version, time.Second, func() {})
	if err == nil {
		_ = resp.Body.Close()
	}
	return err
}
