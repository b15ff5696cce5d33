package view

import (
	"context"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
)

// GetOptions configure Get and Find.
type GetOptions struct {
	// ResourceVersion is as in Kubernetes. One of a member's own needs the query to name that member.
	ResourceVersion string
}

// Get returns the one object of the query's name. If several clusters have it, that is a conflict.
// Get says "not found" only if every cluster has said so, and gives a last known object only to a
// scope that asks for it. Gaps tells afterwards which clusters may have another object of a bare name.
func (r *Request) Get(ctx context.Context, opts GetOptions) (Item, error) {
	if err := r.checkOneObject(); err != nil {
		return Item{}, err
	}
	rd, found, err := r.findChecked(ctx, opts)
	if err != nil {
		return Item{}, err
	}
	// A Namespace is read to see whether it exists, and nothing is derived from it.
	if r.Scope.Intent.Acts() && r.query.Naming == object.Bare && len(found) > 0 && !r.is("namespaces") {
		if cluster, err := r.clusters.Sole(); err != nil {
			return Item{}, err
		} else if cluster == "" {
			return Item{}, refuseBare(r, found)
		}
	}
	e, err := oneOf(rd, found)
	if err != nil {
		return Item{}, err
	}
	r.target.Cluster = e.Cluster.Name
	item := rd.item(e)
	if e.Version == 0 && rd.from.member == "" && r.Scope.Intent.decides() && !r.Scope.isPast() { // "kubectl diff" compares it with the reply to a write
		item.Style.Version = cachedVersion(r, r.clusters.all.Get(e.Cluster.Name), &e.Object)
	}
	return item, nil
}

func (r *Request) findChecked(ctx context.Context, opts GetOptions) (_ *read, _ rows, err error) {
	if err := r.clusters.Check(ctx); err != nil {
		return nil, nil, err
	}
	rd := &read{Request: r, verb: access.Get}
	if rd.from, err = parsePosition(r.view.cache.Clock(), opts.ResourceVersion); err != nil {
		return nil, nil, err
	}
	found, err := find(ctx, rd)
	return rd, found, err
}

// lookUp is the get behind a write or a stream.
func lookUp(ctx context.Context, r *Request) (*store.Entry, error) {
	rd := &read{Request: r, verb: access.Get}
	found, err := find(ctx, rd)
	if err != nil {
		return nil, err
	}
	return oneOf(rd, found)
}

// find returns the objects of the query's name that the caller may get, and records the gaps.
func find(ctx context.Context, rd *read) (rows, error) {
	if err := rd.checkNamedIsUp(ctx); err != nil {
		return nil, err
	}
	if err := rd.authorize(ctx); err != nil {
		if !rd.clusters.health(rd.query.Cluster).Down() || !apierrors.IsServiceUnavailable(err) || !authorizeLastKnown(ctx, rd) {
			return nil, err
		}
	}
	rd.check.Close()
	if rd.from.member != "" && !rd.clusters.isFixed() {
		return nil, errMemberVersion(rd.from.member)
	}
	s, err := openSource(rd)
	if err != nil {
		return nil, err
	}
	defer s.close()
	found, gaps, err := s.find(ctx)
	if err != nil {
		return nil, err
	}
	return found, rd.admit(rd.withUnreviewed(gaps))
}

// authorizeLastKnown is for a get from a member that is down, and has never said whether the caller may
// make it. A list of the object's namespace, or of all, would show the object too.
func authorizeLastKnown(ctx context.Context, rd *read) bool {
	for _, namespace := range []string{rd.query.Namespace, ""} {
		if rd.authorizeAs(ctx, access.Attributes{Caller: rd.caller, Resource: rd.resource, Verb: access.List, Namespace: namespace}) != nil {
			continue
		}
		if grant := rd.permissions.Grant(rd.clusters.all.Get(rd.query.Cluster).Cluster); grant.All || slices.Contains(grant.Namespaces, rd.query.Namespace) {
			return true
		}
		rd.check.Close()
	}
	return false
}

func oneOf(rd *read, found rows) (*store.Entry, error) {
	switch {
	case len(found) > 1:
		return nil, ambiguous(rd.Request, found)
	case len(found) == 1 && rd.isStale(found[0]) && !rd.Scope.LastKnown:
		own := slices.DeleteFunc(slices.Clone(rd.gaps.Items), func(g Gap) bool { return g.Cluster != found[0].Cluster.Name })
		return nil, rd.refuse("", rd.clusters.gaps(own))
	case len(found) == 1:
		return found[0], nil
	case !rd.gaps.Empty():
		return nil, rd.refuse(fmt.Sprintf("%s %.300q is not known to exist, but ", rd.Resource(), rd.askedName()), rd.gaps)
	}
	return nil, notFound(rd.Request)
}

func notFound(r *Request) error {
	err := apierrors.NewNotFound(r.Resource(), r.askedName())
	missing := r.query.Cluster
	if missing == "" {
		missing = r.names().UnknownCluster(r.query.Name)
	} else if r.clusters.Len() > 0 {
		missing = ""
	}
	switch {
	case missing == "":
	case r.Scope.Intent == Await:
		return apistatus.BadRequest("%s", noSuchCluster(missing))
	default:
		err.ErrStatus.Message += ": " + noSuchCluster(missing)
	}
	return err
}

// ambiguous returns a 409 that lists the candidates, if objects of one name share a namespace. It sorts them.
func ambiguous(r *Request, objects rows) error {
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
		advice, gvr := fleet.NameSome(names), r.resource.GVR
		if !r.Scope.NeedsOne && !r.Scope.Intent.decides() {
			advice += fmt.Sprintf(", or read them all as '%s'", object.Join(o.Name(), fleet.AllClusters))
		}
		err := apistatus.Errorf(409, metav1.StatusReasonConflict, "%s %q exists in %d clusters; ask for one of %s", gvr.GroupResource(), o.Name(), len(names), advice)
		err.ErrStatus.Details = &metav1.StatusDetails{Name: o.Name(), Group: gvr.Group, Kind: gvr.Resource}
		return err
	}
	return nil
}

// cachedVersion returns the version under which cached reads show a member's object in this state, or zero.
func cachedVersion(r *Request, m *cache.Member, o *object.Object) int64 {
	t := r.view.cache.Find(r.resource)
	if t == nil {
		return 0
	}
	if state := t.Status(m, r.query.Namespace).State; state != fleet.Synced && state != fleet.Partial && state != fleet.Stale {
		return 0
	}
	return t.Store.VersionOf(object.NewKey(r.query.Namespace, o.Name(), m.Name), o.MemberVersion())
}
