package fleet

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/kubeapi/reply"
	"github.com/fleetgate/fleetgate/internal/object"
)

func (c *call) get() error {
	format, err := c.negotiate(reply.One)
	if err != nil {
		return err
	}
	from, err := c.parsePosition(c.params.Get("resourceVersion"))
	if err != nil {
		return err
	}
	found, gaps, err := c.candidates(from.member)
	if err == nil {
		err = c.checkBareRead(found)
	}
	if err != nil {
		return err
	}
	e, err := c.oneOf(found, gaps)
	if err != nil {
		return err
	}
	if c.query.Cluster == "" {
		c.auditCluster(e.Cluster.Name)
	}
	out := c.replies.New(c.w, format, c.kind(), nil)
	defer out.Close()
	item := c.item(e)
	if e.Version == 0 && from.member == "" && c.decides() { // "kubectl diff" compares it with the reply to a write
		item.Style.Version = c.cachedVersion(c.roster.Get(e.Cluster.Name), &e.Object)
	}
	return out.Object(item)
}

// resolve finds the one object that the request names.
func (c *call) resolve() (*store.Entry, error) {
	found, gaps, err := c.candidates("")
	if err != nil {
		return nil, err
	}
	return c.oneOf(found, gaps)
}

// oneOf says "not found" only where that is known, and gives a last known object only to a view that asks for it.
func (c *call) oneOf(found rows, gaps []cache.Gap) (*store.Entry, error) {
	switch {
	case len(found) > 1:
		return nil, c.ambiguous(found)
	case len(found) == 1 && c.stale[found[0].Cluster.Name] && !c.route.View.LastKnown && c.plain == nil:
		return nil, c.refuseGaps(slices.DeleteFunc(gaps, func(g cache.Gap) bool { return g.Cluster != found[0].Cluster }))
	case len(found) == 1:
		return found[0], nil
	case c.incomplete(gaps):
		refusal := c.refuseGaps(gaps)
		refusal.ErrStatus.Message = fmt.Sprintf("%s %.300q is not known to exist, but %s", c.resource.GVR.GroupResource(), c.route.Info.Name, refusal.ErrStatus.Message)
		return nil, refusal
	}
	return nil, c.notFound()
}

// candidates finds the objects of the request's name, and reports the gaps: in the cache where that has the cluster,
// and otherwise in the member. A member's own version always goes to the member. It looks only
// where the caller may get the object, whatever the request's own verb.
func (c *call) candidates(memberVersion string) (rows, []cache.Gap, error) {
	if err := c.checkNamedIsUp(); err != nil {
		return nil, nil, err
	}
	if err := c.authorize(access.Get); err != nil {
		if _, down := c.down(c.named()); !down || !apierrors.IsServiceUnavailable(err) || !c.authorizeLastKnown() {
			return nil, nil, err
		}
	}
	c.inquiry.Close()
	t := c.cache.Find(c.resource)
	if c.plain != nil {
		t = c.plain.Type
	}
	if memberVersion != "" {
		if t = nil; c.query.Cluster == "" {
			return nil, nil, errMemberVersion(memberVersion)
		}
	}
	if c.bypassesCache() || c.plain == nil && c.req.Header.Get("Cache-Control") == "no-cache" || c.readsAggregated() {
		t = nil
	}
	found, ask, gaps := c.findCached(t)
	if len(ask) > 0 {
		objects, missing, err := gather(c, ask, func(ctx context.Context, r *reading) (*store.Entry, error) {
			return r.get(ctx, url.Values{"resourceVersion": {memberVersion}})
		})
		// A refusal is not the whole answer if another cluster has the object, or if it is the gateway that was refused.
		partly := len(found) > 0 || len(missing) > 0 && len(ask) < len(c.members())
		if err != nil && (!partly || !apierrors.IsForbidden(err)) {
			return nil, nil, err
		}
		found, gaps = append(found, objects...), append(gaps, missing...)
	}
	gaps = c.withUnreviewed(gaps)
	return found, gaps, c.reportGaps(gaps)
}

// findCached looks the name up in a type, which may be nil. It also returns the members that must
// be asked instead, and the gaps among the others.
func (c *call) findCached(t *cache.Type) (found rows, ask []*cache.Member, gaps []cache.Gap) {
	q := c.query
	if t == nil {
		return nil, c.readable(), nil
	}
	if c.plain == nil {
		t.Touch()
	}
	var all []cache.Gap
	if q.Cluster == "" {
		all, _ = t.Gaps(c.concerns, q.Namespace)
	} else if members := c.readable(); len(members) == 1 && c.inView(members[0].Cluster) {
		if status := t.Status(members[0], q.Namespace); !status.State.Complete() {
			all = []cache.Gap{{Cluster: members[0].Cluster, Status: status}}
		}
	}
	for _, gap := range all {
		// Asking a member that is down would only wait.
		_, down := c.down(gap.Cluster.Name)
		if m := c.roster.Get(gap.Cluster.Name); m != nil && (gap.State != fleet.Stale || gap.Behind || !down && !c.route.View.LastKnown) {
			ask = append(ask, m)
		} else {
			gaps = append(gaps, gap)
		}
	}
	if c.warnOfType(t); len(gaps) > 0 {
		c.veil = c.opts.Access.Veil(t, q.Namespace)
	}
	for _, e := range t.Store.Named(q.Namespace, q.Name, q.Cluster) {
		if c.inView(e.Cluster) && c.shows(e) && !slices.ContainsFunc(ask, func(m *cache.Member) bool { return m.Name == e.Cluster.Name }) {
			found = append(found, e)
		}
	}
	return found, ask, gaps
}

func (c *call) notFound() error {
	err := apierrors.NewNotFound(c.resource.GVR.GroupResource(), c.route.Info.Name)
	missing := c.query.Cluster
	if missing == "" {
		missing = c.names().UnknownCluster(c.query.Name)
	} else if len(c.members()) > 0 {
		missing = ""
	}
	switch {
	case missing == "":
	case c.kubectl() == "wait": // it would take a 404 for the deletion that it waits for
		return badRequest("%s", noSuchCluster(missing))
	default:
		err.ErrStatus.Message += ": " + noSuchCluster(missing)
	}
	return err
}

func noSuchCluster(name string) string {
	return fmt.Sprintf("this view has no cluster %.100q; \"fleetgate cluster list\" lists them all", name)
}

// ambiguous returns a 409 that lists the candidates, if objects of one name share a namespace.
func (c *call) ambiguous(objects rows) error {
	if c.plain != nil {
		return c.plain.Ambiguous(clustersOf(objects))
	}
	objects.sortByKey()
	for i, o := range objects {
		var names []string
		for _, other := range objects[i:] {
			if other.Namespace() != o.Namespace() {
				break
			}
			names = append(names, object.Join(other.Name(), other.Origin().Cluster))
		}
		if len(names) < 2 {
			continue
		}
		listed, gvr := strings.Join(names[:min(len(names), maxNamed)], ", "), c.resource.GVR
		if len(names) > maxNamed {
			listed += fmt.Sprintf(" and %d more", len(names)-maxNamed)
		}
		err := statusError(http.StatusConflict, metav1.StatusReasonConflict,
			"%s %q exists in %d clusters; ask for one of %s", gvr.GroupResource(), o.Name(), len(names), listed)
		err.ErrStatus.Details = &metav1.StatusDetails{Name: o.Name(), Group: gvr.Group, Kind: gvr.Resource}
		return err
	}
	return nil
}
