package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/view"
)

const (
	// onsetSlack is added to when a problem began. A cluster tells that in whole seconds, and the gateway sees a change a moment late.
	onsetSlack = 2 * time.Second
	// maxPassedOver bounds the changes of one object that are read only to find that a controller has made them.
	maxPassedOver = 16
)

// onset returns the time up to which a change counts as being before a problem.
func onset(p *problem) time.Time { return p.Since.Add(onsetSlack) }

// changeFinder finds what people, and programs that act for them, have changed in single objects.
type changeFinder struct{ *view.ChangeFinder }

func (s *Service) findChanges(ctx context.Context, r *run, o view.FindOptions) (changeFinder, error) {
	if now := time.Now(); o.Through.After(now) {
		o.Through = now
	}
	o.MayReadClusters = func(ctx context.Context) error { return s.people.MayListClusters(ctx, r.Caller) }
	finder, err := s.view.FindChanges(ctx, r.Caller, view.Scope{}, o)
	return changeFinder{finder}, err
}

// backward yields the changes of an object after one time and up to another, the newest first. A type that is not recorded has none.
func (f changeFinder) backward(ctx context.Context, id view.ObjectID, after, until time.Time) iter.Seq2[*fleet.Change, error] {
	return func(yield func(*fleet.Change, error) bool) {
		if !f.Records(id.Resource) {
			return
		}
		passedOver := 0
		for recorded, err := range f.Backward(ctx, id, after, until) {
			var change *fleet.Change
			if err == nil {
				change, err = describeChange(ctx, recorded, ChangeOptions{settingsOnly: true})
			}
			if err == nil && (change == nil || isTaintOfController(change)) {
				if passedOver++; passedOver < maxPassedOver {
					continue
				}
				err = history.ErrBuried
			}
			if !yield(change, err) || err != nil {
				return
			}
		}
	}
}

// isTaintOfController reports whether a change only follows a node's conditions. It would pass for their cause.
func isTaintOfController(c *fleet.Change) bool {
	return c.Kind == "Node" && c.Action == fleet.Updated && c.User == "" && (c.Manager == "kube-controller-manager" || c.Manager == "") &&
		!slices.ContainsFunc(c.Fields, func(f fleet.FieldChange) bool {
			return !strings.HasPrefix(f.Path, "spec.taints") && !strings.Contains(f.Path, "node.alpha.kubernetes.io/ttl")
		})
}

// last returns the last change to any of some objects up to a time, or nil. With an error, a later one may have been missed.
func (f changeFinder) last(ctx context.Context, ids []view.ObjectID, until time.Time) (last *fleet.Change, failure error) {
	var after time.Time
	for _, id := range ids {
		for change, err := range f.backward(ctx, id, after, until) {
			switch {
			case err == nil:
				last, after = change, change.Time
			case apierrors.IsForbidden(err):
				failure = cmp.Or(failure, fmt.Errorf("you may not list %s there", id.Resource))
			case errors.Is(err, history.ErrBuried):
				failure = cmp.Or(failure, errors.New("an object has changed too often to look further back"))
			default:
				failure = cmp.Or(failure, err)
			}
			break
		}
	}
	return last, failure
}
