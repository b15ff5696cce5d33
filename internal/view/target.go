package view

import (
	"cmp"
	"context"
	"fmt"

	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

// Which one cluster a write or a stream goes to. The verbs here are those that a hub judges on
// clusters/proxy: get, create, update, patch and delete.

// memberOf returns the member of the object that the query names. A bare name is looked up if mayLookUp
// is set. Otherwise only a scope of one cluster gives it a meaning.
func memberOf(ctx context.Context, r *Request, verb string, mayLookUp bool) (_ *cache.Member, err error) {
	cluster := r.query.Cluster
	switch {
	case r.query.AllCopies:
		return nil, errAllCopies(r.query.Name)
	case cluster != "":
	case mayLookUp:
		e, err := lookUp(ctx, r)
		if err != nil {
			return nil, err
		}
		cluster = e.Cluster.Name
	default:
		if cluster, err = placeBare(ctx, r, ""); err != nil {
			return nil, err
		}
	}
	return target(ctx, r, verb, cluster)
}

// target returns the member of a cluster's name, if the request may be sent there.
func target(ctx context.Context, r *Request, verb, cluster string) (*cache.Member, error) {
	m := r.clusters.all.Get(cluster)
	switch {
	case r.Scope.isPast():
		return nil, r.CheckPresent()
	case m == nil && !r.clusters.all.Synced:
		return nil, errStarting()
	case m == nil:
		// Not a 404, which a client would take for the object's absence and a delete for success.
		return nil, apistatus.BadRequest("%s", noSuchCluster(cluster))
	case !r.clusters.only.Matches(clusterOf(m)):
		return nil, apistatus.BadRequest("the cluster %q is not in this view, which has only %s; use another context", cluster, r.Scope.Clusters)
	}
	r.target.Cluster = cluster
	if err := r.clusters.checkReach(cluster); err != nil {
		return nil, err
	}
	if usable, err := r.clusters.usable(ctx, verb, []*cache.Member{m}); err != nil {
		return nil, err
	} else if len(usable) == 0 {
		return nil, responsewriters.ForbiddenStatusError(access.UseOfCluster(r.caller, verb, cluster), "")
	}
	if health := m.Link.State().Health; health.Down() && health.Reason == member.ReasonNotReachable {
		return nil, errUnreachable(m)
	}
	return m, nil
}

// placeBare returns the cluster of a write or a stream by bare name, which only a scope of one
// cluster has. named is the cluster that the request's body gives, if any.
func placeBare(ctx context.Context, r *Request, named string) (string, error) {
	name := r.query.Name
	if unknown := r.names().UnknownCluster(name); unknown != "" {
		return "", apistatus.BadRequest("%s; if %.300q is the object's own name, add its cluster: %.400s", noSuchCluster(unknown), name, object.Join(name, cmp.Or(named, "CLUSTER")))
	}
	if cluster, err := r.clusters.Sole(); cluster != "" || err != nil {
		return cluster, err
	}
	if named != "" {
		return "", errBare(r, named, "")
	}
	found, _ := find(ctx, &read{Request: r, verb: access.Get}) // only for the advice
	return "", refuseBare(r, found)
}

// refuseBare answers a request that would act on a bare name, with the full names of what it found.
func refuseBare(r *Request, found rows) error {
	switch {
	case len(found) == 0 || r.Scope.Intent == Apply: // a manifest's labels may name another cluster
		return errBare(r, "CLUSTER", "")
	case len(found) > 1:
		return ambiguous(r, found)
	}
	// The name may come from a file whose label means another cluster, so this one is a fact and no advice.
	return errBare(r, "CLUSTER", fmt.Sprintf(". The one object of that name is %s; a label in a file does not choose the cluster",
		object.Join(r.query.Name, found[0].Cluster.Name)))
}

func errBare(r *Request, cluster, more string) error {
	other := ""
	if r.resource.Namespaced {
		other = fmt.Sprintf(", the namespace %s", object.Join(r.query.Namespace, cluster))
	}
	return apistatus.BadRequest("%.300q names no cluster, and a bare name only reads; use %.400s%.400s, or a view of one cluster (/fleet/write/only/%s=%s)%s",
		r.query.Name, object.Join(r.query.Name, cluster), other, fleet.ClusterNameKey, cluster, more)
}

func checkWritable(scope Scope) error {
	if scope.Writable {
		return nil
	}
	return apistatus.NotAllowed("this view of the fleet takes no writes; use the context %q, or add /write after /fleet in the server's address", fleet.WriteContext)
}
