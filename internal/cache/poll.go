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
func (f *feed) hasVersions() bool {
	return f.versioned.Load() || scheme.Scheme.IsGroupRegistered(f.typ.Resource.GVR.Group)
}

// poll follows a type that has no version to watch from, by listing it again and again.
func (f *feed) poll(ctx context.Context) error {
	pace := f.joinPace()
	defer pace.leave()
	for {
		f.following()
		f.doubt(nil)
		pause := pace.interval()
		if f.room.lacking() {
			pause = max(pause, time.Until(f.room.notUntil))
		}
		if !sleep(ctx, pause) {
			return ctx.Err()
		}

		began, named := f.writeCount(), make(chan struct{})
		overdue := time.AfterFunc(listInterval, func() {
			defer close(named)
			f.doubt(errListOverdue)
		})
		version, err := f.list(ctx)
		if !overdue.Stop() {
			<-named
		}
		if err == nil && version != "" {
			return errors.New("the type has gained resource versions")
		}
		if err == nil {
			err = f.settleOwed(ctx, began)
		}
		if err != nil {
			return fmt.Errorf("list: %w", err)
		}
	}
}
