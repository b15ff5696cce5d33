package view

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/problems"
)

// read is a get, a list or a watch, with what the members allow its caller.
type read struct {
	*Request
	verb access.Verb
	from position
	// resuming says that the read carries on a list or a watch that was accepted before.
	resuming bool

	// authorize sets these. judged is the fleet that permissions are about.
	check       check
	permissions *access.Permissions
	judged      *cache.MemberList

	// stale holds the clusters among the gaps whose objects are out of date.
	stale sets.Set[string]
}

// check is an access.Check or an access.CombinedCheck.
type check interface {
	Wait(ctx context.Context, deadline time.Time, members func() []*cache.Member, allowed func()) *access.Permissions
	Peek(members func() []*cache.Member) *access.Permissions
	KeepFromResuming(before int64)
	Close()
}

// authorize finds out what the caller may read. Unless it returns an error, the caller closes rd.check.
// The permissions can still be empty, where a cluster has not answered.
func (rd *read) authorize(ctx context.Context) error {
	q := rd.query
	attributes := access.Attributes{Caller: rd.caller, Resource: rd.resource, Verb: rd.verb, Namespace: q.Namespace, Name: q.Name}
	if rd.resource.Kind == "" {
		return errNoSuchPath()
	}
	if len(q.Namespace)+len(q.Name) > maxNameBytes {
		return errNameTooLong()
	}
	if rd.is("namespaces") && rd.asked.Name != "" { // to RBAC, a Namespace lies in itself
		attributes.Namespace = q.Name
	}
	// A right to the objects that a selector matches now says nothing about those that it matched once.
	if rd.verb != access.Get && !rd.Scope.isPast() {
		attributes.LabelSelector, attributes.FieldSelector = q.MemberLabelSelector(), q.MemberFieldSelector("")
	}
	return rd.authorizeAs(ctx, attributes)
}

func (rd *read) authorizeAs(ctx context.Context, attributes access.Attributes) error {
	clusters := &rd.clusters
	// The check uses a hub's answers, but does not wait for them.
	attributes.AskHub = rd.view.access.AsksHub(ctx, rd.caller)
	if attributes.AskHub {
		if _, err := clusters.usable(ctx, "get", clusters.selected()); err != nil {
			return err
		}
	}
	rd.check = rd.openCheck(attributes)
	rd.permissions, rd.judged = rd.check.Wait(ctx, clusters.waitUntil(), clusters.selected, func() { startCaching(rd) }), clusters.all
	var err error
	switch {
	case !rd.permissions.Nothing():
		err = rd.scopeRefusal()
	case rd.verb == access.List && rd.resuming && clusters.Len() == 0: // an informer learns that its last cluster has gone
	case clusters.all.Synced && !slices.ContainsFunc(rd.permissions.Unknown(), func(u access.Unknown) bool { return u.Cause != access.Refused }):
		err = rd.forbidden(attributes)
	case attributes.Verb != access.List:
		err = rd.refuse("", clusters.gaps(rd.withUnreviewed(nil)))
	}
	if err != nil {
		rd.check.Close()
	}
	return err
}

// forbidden answers a caller whom every member has refused, or has refused to review. Asking again will
// not help, so the answer quotes such a member. It is worded as an API server words it.
func (rd *read) forbidden(attributes access.Attributes) error {
	gaps, refusal := rd.withUnreviewed(nil), rd.permissions.Refusal()
	if len(gaps) > 0 && (rd.Scope.needsWhole() || member.IsImpersonationFault(refusal)) {
		return apistatus.Unavailable("%s: %v", rd.clusters.gaps(gaps), refusal)
	}
	rd.note(gaps)
	scope := "at the cluster scope"
	if attributes.Namespace != "" {
		scope = fmt.Sprintf("in the namespace %q", attributes.Namespace)
	}
	gvr := rd.resource.GVR
	message := fmt.Sprintf("User %q cannot %s resource %q in API group %q %s", rd.caller.GetName(), attributes.Verb, gvr.Resource, gvr.Group, scope)
	if rd.asked.isProblems() {
		message += ": a problem needs the right to list what it is made from, such as pods and deployments"
	}
	if refusal != nil {
		message += ": " + refusal.Error()
	} else if rd.query.Cluster != "" && rd.clusters.Len() == 0 {
		message += ": " + noSuchCluster(rd.query.Cluster)
	}
	return apierrors.NewForbidden(gvr.GroupResource(), rd.askedName(), errors.New(message))
}

// checkNamedIsUp fails a read at once if it names a member that is down, and would not take old objects.
func (rd *read) checkNamedIsUp(ctx context.Context) error {
	if !rd.clusters.health(rd.query.Cluster).Down() || rd.Scope.isPast() || rd.asked.isProblems() || rd.Scope.LastKnown && !rd.Scope.needsWhole() {
		return nil
	}
	members, err := rd.clusters.usable(ctx, "get", rd.clusters.selected())
	if err != nil || len(members) == 0 {
		return err
	}
	gap := unreachable(members[0])
	if t := rd.view.cache.Find(rd.resource); t != nil && t.Status(members[0], rd.query.Namespace).State == fleet.Stale {
		gap.State = fleet.Stale
	}
	return rd.refuse("", Gaps{Items: []Gap{gap}})
}

// concerns reports whether the query selects a cluster, and the cluster allows the caller something.
func (rd *read) concerns(cluster *store.Cluster) bool {
	return rd.clusters.selects(cluster) && rd.permissions.Reaches(cluster)
}

// readable returns the members that concern the read. The caller must not change the result.
func (rd *read) readable() []*cache.Member {
	if rd.permissions.Everything() {
		return rd.inReach(rd.clusters.selected())
	}
	return slices.DeleteFunc(slices.Clone(rd.clusters.selected()), func(m *cache.Member) bool { return !rd.permissions.Reaches(m.Cluster) || rd.outOfReach(m) })
}

// withUnreviewed adds the clusters that have not said what the caller may see.
func (rd *read) withUnreviewed(gaps []Gap) []Gap {
	if rd.permissions.Complete() {
		return gaps
	}
	for _, u := range rd.permissions.Unknown() {
		gap := rd.clusters.gap(u.Cluster.Name, cache.Status{State: u.Cause, Since: u.Since})
		gap.Partial = gap.State != access.Unreviewed && gap.State != fleet.Refused && rd.permissions.Reaches(u.Cluster)
		gaps = append(gaps, gap)
	}
	return onePerCluster(gaps)
}

// permissionsStale reports whether the caller's rights or the fleet's members may have changed since they were read.
func (rd *read) permissionsStale() bool {
	return rd.permissions.Stale() || rd.judged != rd.view.cache.Members()
}

// renewPermissions brings the members and the rights of a list or watch up to date, without waiting for any member.
func (rd *read) renewPermissions() {
	if rd.permissionsStale() {
		rd.clusters.all = rd.view.cache.Members()
		rd.permissions, rd.judged = rd.check.Peek(rd.clusters.selected), rd.clusters.all
	}
}

// item shows an entry. One that was read live has no version of the gateway's.
func (rd *read) item(e *store.Entry) Item {
	return Item{Object: &e.Object, Style: object.Style{Naming: rd.query.Naming, Version: e.Version}, Stale: rd.isStale(e), cluster: e.Cluster}
}

// isStale reports whether an entry is only the last known state of its object.
func (rd *read) isStale(e *store.Entry) bool {
	return rd.stale.Has(e.Cluster.Name) && (!rd.asked.isProblems() || !problems.IsOfCluster(&e.Object))
}
