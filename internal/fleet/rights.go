package fleet

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
)

const (
	// unreviewed is the state of a cluster that has not said what the caller may see.
	unreviewed fleet.SyncState = "Unreviewed"
	// unenumerated is that of one which cannot be asked about all its namespaces.
	unenumerated fleet.SyncState = "Unenumerated"
	// undecided is that of one whose authorizer fails.
	undecided fleet.SyncState = "Undecided"
	// unfinished is that of one with more namespaces than can be reviewed in time.
	unfinished fleet.SyncState = "Unfinished"
	// maxNameBytes bounds the names that answers are kept under.
	maxNameBytes = 4096
)

// rights is what the caller of a read may see.
type rights struct {
	inquiry *access.Check
	sight   *access.Permissions
	// judged is the roster that sight is about.
	judged *cache.MemberList
	veil   access.Veil
}

// authorize finds out what the caller may read with a verb. Unless it returns an error, the caller
// closes c.inquiry. The sight can still be empty, where a cluster has not answered.
func (c *call) authorize(verb access.Verb) error {
	q := access.Attributes{Caller: c.caller, Resource: c.resource, Verb: verb, Namespace: c.query.Namespace, Name: c.query.Name}
	if len(q.Namespace)+len(q.Name) > maxNameBytes {
		return badRequest("the namespace and name have more than %d bytes; no object has such a name", maxNameBytes)
	}
	if c.resource.GVR.GroupResource() == (schema.GroupResource{Resource: "namespaces"}) && c.route.Info.Namespace != "" {
		q.Namespace = q.Name
	}
	if verb != access.Get {
		q.LabelSelector, q.FieldSelector = c.query.MemberLabelSelector(), c.query.MemberFieldSelector("")
	}
	return c.inquire(q)
}

// authorizeLastKnown is for a get from a member that is down, and has never said whether the caller may
// make it. A list of the object's namespace, or of all, would show the object too.
func (c *call) authorizeLastKnown() bool {
	for _, namespace := range []string{c.query.Namespace, ""} {
		if c.inquire(access.Attributes{Caller: c.caller, Resource: c.resource, Verb: access.List, Namespace: namespace}) != nil {
			continue
		}
		if grant := c.sight.Grant(c.roster.Get(c.named()).Cluster); grant.All || slices.Contains(grant.Namespaces, c.query.Namespace) {
			return true
		}
		c.inquiry.Close()
	}
	return false
}

func (c *call) inquire(q access.Attributes) error {
	// The inquiry uses the hub's answers, but does not wait for them.
	if q.Gated = c.opts.Access.Gates(c.ctx, c.caller); q.Gated {
		if _, err := c.usable("get", c.members()); err != nil {
			return err
		}
	}
	c.inquiry = c.opts.Access.Open(q)
	c.sight, c.judged = c.inquiry.Await(c.ctx, c.members), c.roster
	var err error
	switch {
	case !c.sight.Nothing():
	case q.Verb == access.List && c.resuming && len(c.members()) == 0: // an informer learns that its last cluster has gone
	case c.roster.Synced && !slices.ContainsFunc(c.sight.Unknown, func(u access.Unknown) bool { return u.Cause != access.Refused }):
		err = c.refuse(q)
	case q.Verb != access.List:
		err = c.refuseGaps(c.withUnreviewed(nil))
	}
	if err != nil {
		c.inquiry.Close()
	}
	return err
}

// usable returns the members to which a hub, if there is one, lets the caller send an outer verb.
func (c *call) usable(verb string, members []*cache.Member) ([]*cache.Member, error) {
	return c.opts.Access.Usable(c.ctx, c.caller, verb, members)
}

// refuse answers a caller whom every member has refused, or has refused to review. Asking again will
// not help, so the answer quotes such a member.
func (c *call) refuse(q access.Attributes) error {
	gaps := c.withUnreviewed(nil)
	if len(gaps) > 0 && (c.needsWhole() || member.IsImpersonationFault(c.sight.Refusal)) {
		return apierrors.NewServiceUnavailable(fmt.Sprintf("%s: %v", c.gapMessage(gaps), c.sight.Refusal))
	}
	c.warnOfGaps(gaps)
	return c.forbidden(q)
}

// forbidden words a refusal as an API server does.
func (c *call) forbidden(q access.Attributes) error {
	scope := "at the cluster scope"
	if q.Namespace != "" {
		scope = fmt.Sprintf("in the namespace %q", q.Namespace)
	}
	gvr := q.Resource.GVR
	message := fmt.Sprintf("User %q cannot %s resource %q in API group %q %s", c.caller.GetName(), q.Verb, gvr.Resource, gvr.Group, scope)
	if c.sight.Refusal != nil {
		message += ": " + c.sight.Refusal.Error()
	} else if c.query.Cluster != "" && len(c.members()) == 0 {
		message += ": " + noSuchCluster(c.query.Cluster)
	}
	return apierrors.NewForbidden(gvr.GroupResource(), cmp.Or(c.route.Info.Name, q.Name), errors.New(message))
}

// listNothing answers a caller whom no cluster has allowed anything so far, and caches nothing for it.
func (c *call) listNothing(l listing) error {
	if l.Continue != "" || l.from != (position{}) && l.exact() {
		return errRightsChanged()
	}
	if err := c.reportGaps(c.withUnreviewed(nil)); err != nil {
		return err
	}
	// The version is before any later answer, so that a watch from it cannot skip what that allows.
	return c.writeList(l.format, nil, metav1.ListMeta{ResourceVersion: formatVersion(max(c.sight.Since, l.from.own))}, slices.Values(rows{}))
}

func errRightsChanged() error {
	return expired("what you may see in this view has changed; list again")
}

// concerns reports whether a cluster is in view and allows the caller something.
func (c *call) concerns(cluster *store.Cluster) bool {
	return c.inView(cluster) && c.sight.Reaches(cluster)
}

// readable returns the members that concern the caller. The caller must not change the result.
func (c *call) readable() []*cache.Member {
	if c.sight.Everything() {
		return c.members()
	}
	return slices.DeleteFunc(slices.Clone(c.members()), func(m *cache.Member) bool { return !c.sight.Reaches(m.Cluster) })
}

// shows reports whether the caller may see a cached object that is in view.
func (r rights) shows(e *store.Entry) bool { return r.sight.Allows(e) && !r.veil.Hides(e.Cluster) }

// withUnreviewed adds the clusters that have not said what the caller may see.
func (c *call) withUnreviewed(gaps []cache.Gap) []cache.Gap {
	if len(c.sight.Unknown) == 0 {
		return gaps
	}
	for _, u := range c.sight.Unknown {
		gaps = append(gaps, cache.Gap{Cluster: u.Cluster, Status: cache.Status{State: stateOf(u.Cause), Since: u.Since}})
	}
	return onePerCluster(gaps)
}

// onePerCluster sorts gaps by name, and keeps each cluster's first.
func onePerCluster(gaps []cache.Gap) []cache.Gap {
	slices.SortStableFunc(gaps, func(a, b cache.Gap) int { return strings.Compare(a.Cluster.Name, b.Cluster.Name) })
	return slices.CompactFunc(gaps, func(a, b cache.Gap) bool { return a.Cluster == b.Cluster })
}

func stateOf(cause access.Cause) fleet.SyncState {
	switch cause {
	case access.Refused:
		return fleet.Refused
	case access.Undecided:
		return undecided
	case access.Unenumerated:
		return unenumerated
	case access.Unfinished:
		return unfinished
	}
	return unreviewed
}

func (c *call) sightOutdated() bool { return c.sight.Stale() || c.judged != c.cache.Members() }

// renewSight brings the sight of a list or watch up to date, without waiting for any member.
func (c *call) renewSight() {
	if c.sightOutdated() {
		c.roster = c.cache.Members()
		c.sight, c.judged = c.inquiry.Peek(c.members), c.roster
	}
}

// steadily calls read until neither the view nor the caller's rights changed meanwhile. Any version
// that read takes from the clock is then after the last such change, and before the next.
func (c *call) steadily(s *source, read func()) {
	for {
		before := c.cache.Clock().Now()
		c.renewSight()
		c.veil = c.opts.Access.Veil(s.Type, c.cachedNamespace())
		if read(); !c.relabelled(before) && !c.sightOutdated() && !c.veil.Stale() {
			return
		}
	}
}

// rightsSince returns the version at which what the caller can see last changed.
func (c *call) rightsSince() int64 {
	if c.veil.Empty() {
		return c.sight.Since
	}
	return max(c.sight.Since, c.veil.Since(c.concerns))
}
