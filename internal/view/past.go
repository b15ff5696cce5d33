package view

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

// The rules that all reads of the history share. A caller sees the past of what they may read now, in the clusters
// that are in the fleet now, as their labels are now.

// removedSince is the cause of the gap for a cluster that has left the fleet.
const removedSince = "removed since, so it cannot be asked what you may see"

func (v *View) recorded() (*history.Store, error) {
	if v.history == nil {
		return nil, apistatus.BadRequest("this gateway records no history; start it with a data folder or --history-url, and without --record 0")
	}
	return v.history, nil
}

func (v *View) moment(ctx context.Context, at time.Time) (*history.Moment, error) {
	store, err := v.recorded()
	if err != nil {
		return nil, err
	}
	return store.At(ctx, at)
}

// RecordedTypes returns the members' types of which the history has objects by a time. It fails if there are none.
func (v *View) RecordedTypes(ctx context.Context, at time.Time) (types []member.Resource, _ error) {
	moment, err := v.moment(ctx, at)
	if err != nil {
		return nil, err
	}
	for _, t := range moment.Types() {
		if states, err := moment.States(ctx, t, nil); err != nil {
			return nil, err
		} else if len(states) > 0 && !history.IsSecret(t.Resource) && !isClusters(t) && !IsProblems(t.GVR.GroupResource()) {
			types = append(types, t.Resource)
		}
	}
	if len(types) == 0 {
		return nil, apistatus.Unavailable("nothing had been recorded of any cluster by that time; ask about a later one")
	}
	return types, nil
}

// errNotRecorded refuses a type that is not among the recorded ones.
func (v *View) errNotRecorded(r member.Resource, recorded []*history.Type) error {
	resource := r.GVR.GroupResource()
	for _, t := range slices.Backward(recorded) {
		if t.GVR.GroupResource() == resource && t.GVR != r.GVR {
			return apistatus.BadRequest("%s are recorded in the version %s; ask for %s.%[2]s.%[4]s", resource, t.GVR.Version, resource.Resource, resource.Group)
		}
	}
	if v.records(resource) {
		return apistatus.Retry("the recording of %s has yet to begin; try again, and see \"fleetgate status\" if this lasts", resource)
	}
	return apistatus.BadRequest("%s are not recorded, so they have no past; \"fleetgate serve --record-types %[1]s\" records them from then on", resource)
}

// findRecordedResource is for a type that no member is known to serve now.
func (r *Request) findRecordedResource(ctx context.Context) error {
	moment, err := r.view.moment(ctx, r.Scope.At)
	if err != nil {
		return err
	}
	for _, t := range moment.Types() {
		if t.GVR == r.asked.Resource && !isClusters(t) {
			r.resource = t.Resource
			return nil
		}
	}
	return r.view.errNotRecorded(member.Resource{GVR: r.asked.Resource}, moment.Types())
}

// CheckPresent refuses a request that makes no sense in the past, if its scope is there.
func (r *Request) CheckPresent() error {
	if r.Scope.isPast() {
		return apistatus.NotAllowed("the past can only be got and listed; use the view without /at/, or \"fleetgate changes --watch\" to follow changes")
	}
	return nil
}

// mayShowPast reports whether a read may show what a member had in a namespace.
func (rd *read) mayShowPast(m *cache.Member, namespace string) bool {
	grant := rd.permissions.Grant(m.Cluster)
	return (grant.All || slices.Contains(grant.Namespaces, namespace)) && m.Link.State().Scope.Reaches(rd.resource, namespace)
}

// refusesNow returns the gap of a member that no longer lets the gateway read the type. Its past is hidden as its cached objects are.
func (rd *read) refusesNow(m *cache.Member) (Gap, bool) {
	if t := rd.view.cache.Find(rd.resource); t != nil {
		if status := t.Status(m, rd.query.Namespace); status.State == fleet.Refused {
			return rd.clusters.gap(m.Name, status), true
		}
	}
	return Gap{}, false
}

// hasLeft reports whether a recorded cluster is no longer in the fleet, and the read would be about it. A hub has no word on such a
// cluster, so its name is then kept from the caller.
func (rd *read) hasLeft(ctx context.Context, c *history.Cluster) bool {
	all := rd.clusters.all
	if m := all.Get(c.Name); !all.Synced || c.Name == "" || m != nil && (m.Link.State().APIs == nil || c.Same(m.Link.Identity())) {
		return false
	}
	return rd.query.MatchesCluster(c.Name, c.Labels) && !rd.view.access.AsksHub(ctx, rd.caller)
}

// pastGap describes a cluster that was in some incomplete state at a time.
func pastGap(cluster string, state history.State, at time.Time) Gap {
	gap := Gap{Cluster: cluster, Status: cache.Status{State: fleet.Unsynced}, Then: "not recorded then"}
	if state.State != "" {
		gap.Then = describeState(cache.Status{State: state.State}) + " for " + duration.HumanDuration(at.Sub(state.Since)) + " by then, since " + state.Since.Format(time.RFC3339)
	}
	if state.State.Partly() {
		gap.State, gap.Partial = state.State, true
	} else if state.Listed {
		gap.State = fleet.Stale
	}
	return gap
}

// PastClusters returns the JSON of the gateway's own Clusters at a scope's time, as far as the caller's credential reaches them.
// Whether the caller may read Clusters is for the gateway's own API to say.
func (v *View) PastClusters(ctx context.Context, caller user.Info, scope Scope) (clusters [][]byte, _ error) {
	moment, err := v.moment(ctx, scope.At)
	if err != nil {
		return nil, err
	}
	typ := moment.Type(history.Clusters())
	if typ == nil {
		return nil, v.errNotRecorded(history.Clusters(), nil)
	}
	states, err := moment.States(ctx, typ, nil)
	if err != nil {
		return nil, err
	}
	if state := states[moment.Cluster(member.Identity{})]; state.State != fleet.Synced && (!state.Listed || !scope.LastKnown || scope.Strict) {
		return nil, apistatus.Unavailable("the Clusters were not recorded at that time; the view with /last-known shows the last ones before it")
	}
	fleetNow := v.Clusters(ctx, caller, Scope{})
	for found, err := range moment.Objects(ctx, typ, history.Selection{}) {
		if err != nil {
			return nil, err
		} else if fleetNow.restriction.Reaches(found.Name(), fleetNow.labelsOfOwn(&found.Object)) {
			clusters = append(clusters, Item{Object: &found.Object, Style: object.Style{Naming: object.Unchanged}}.JSON())
		}
	}
	return clusters, nil
}
