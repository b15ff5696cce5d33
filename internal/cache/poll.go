package cache

import (
	"context"
	"errors"
	"fmt"
	"time"

	"k8s.io/client-go/kubernetes/scheme"
)

// hasVersions reports whether a list without a resource version is malformed. Some aggregated APIs,
// such as Antrea's statistics, never have one.
func (s *clusterSync) hasVersions() bool {
	return s.versioned.Load() || scheme.Scheme.IsGroupRegistered(s.typ.Resource.GVR.Group)
}

// poll follows a type that has no version to watch from, by listing it again and again.
func (r *reflector) poll(ctx context.Context) error {
	pace := joinPace(r)
	defer pace.leave()
	for {
		r.markSynced()
		r.markOverdue(nil)
		pause := pace.interval()
		if r.overflow.any() {
			pause = max(pause, time.Until(r.overflow.nextList))
		}
		if !sleep(ctx, pause) {
			return ctx.Err()
		}

		writes, marked := r.owner.writeCount(), make(chan struct{})
		overdue := time.AfterFunc(listInterval, func() {
			defer close(marked)
			r.markOverdue(errListOverdue)
		})
		version, err := r.list(ctx)
		inTime := overdue.Stop()
		if !inTime {
			<-marked
		}
		if err == nil && version != "" {
			return errors.New("the type has gained resource versions")
		}
		if err == nil {
			err = r.resolvePendingWrites(ctx, writes)
		}
		if err != nil {
			return fmt.Errorf("list: %w", err)
		}
	}
}
