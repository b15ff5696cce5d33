package report

import (
	"context"
	"errors"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/view"
)

const (
	// An explanation has so many changes from before its problem, and so many since. One object that changes often leaves room for the others.
	changesBefore, changesSince, changesOfOne = 4, 4, 3
	// An interruption of the history matters from so long before a problem. What happened in an earlier one was found when it ended.
	gapsMatterFor = 10 * time.Minute
)

func (w *inquiry) readChanges(ctx context.Context) {
	now, cluster, part := time.Now(), w.member.Name(), &w.result.Changes
	var began time.Time
	gapsSince := now
	if len(w.problems) > 0 {
		began = onset(w.problems[0])
		gapsSince = slices.MinFunc([]time.Time{began, now}, time.Time.Compare)
	}
	var before, since []fleet.Change
	part.Unknown = w.part(ctx, func(ctx context.Context, m *memberReader) {
		finder, err := w.service.findChanges(ctx, m.run, view.FindOptions{Through: now, ByName: true})
		if apierrors.IsBadRequest(err) {
			m.addNote("%v", err)
			return
		} else if err != nil {
			m.addGap("", "", fleet.GapUnavailable, err.Error())
			return
		}
		part.Since = finder.Since()
		gather := func(into *[]fleet.Change, id view.ObjectID, after, until time.Time) error {
			count := 0
			for change, err := range finder.backward(ctx, id, after, until) {
				if err != nil {
					return err
				} else if count++; count > changesOfOne {
					part.More++
					break
				}
				*into = append(*into, *change)
			}
			return nil
		}
		unrecorded, asked := sets.New[string](), sets.New[string]()
		for _, o := range slices.Concat([]*memberObject{w.subject}, w.owners, w.used) {
			id := view.ObjectID{Resource: o.resource.GVR.GroupResource(), Cluster: cluster, Namespace: o.Namespace, Name: o.Name}
			if made := slices.Contains([]string{"pods", "replicasets.apps"}, o.typeName()); made && o != w.workload() {
				continue // what people change is its workload
			} else if !finder.Records(id.Resource) {
				unrecorded.Insert(o.typeName())
				continue
			}
			err := errors.Join(gather(&since, id, began, now), gather(&before, id, time.Time{}, began))
			gap := ""
			if err == nil && !asked.Has(o.typeName()) {
				asked.Insert(o.typeName())
				gap, err = finder.Gap(ctx, id, gapsSince.Add(-gapsMatterFor))
			}
			switch {
			case gap != "":
				m.addGap(cluster, o.typeName(), fleet.GapUnavailable, gap)
			case errors.Is(err, history.ErrBuried):
				m.addNote("%s: %v", o.Object, history.ErrBuried)
			case apierrors.IsForbidden(err):
				m.addGap(cluster, o.typeName(), fleet.GapForbidden, forbiddenToYou)
			case err != nil:
				m.addGap(cluster, o.typeName(), fleet.GapUnavailable, err.Error())
			}
		}
		if unrecorded.Len() > 0 {
			m.addNote(`%s are not recorded; see --record-types of "fleetgate serve"`, fleet.NameSome(sets.List(unrecorded)))
		}
	})
	byTime := func(a, b fleet.Change) int { return a.Time.Compare(b.Time) }
	slices.SortFunc(before, byTime)
	slices.SortFunc(since, byTime)
	before, earlier := lastOf(before, changesBefore)
	since, between := lastOf(since, changesSince)
	part.Items, part.Before, part.More = slices.Concat(before, since), len(before), part.More+earlier+between
	if len(before) > 0 {
		w.result.Problems.Items[0].LastChange = &before[len(before)-1]
	}
}
