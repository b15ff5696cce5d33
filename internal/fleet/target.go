package fleet

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

// Which one cluster a write or a stream goes to, and what cannot be right across clusters.

// target returns the member of a name that the request gave.
func (c *call) target(cluster string) (*cache.Member, error) {
	m := c.roster.Get(cluster)
	switch {
	case m == nil && !c.roster.Synced:
		return nil, unavailable(c.gapMessage(nil))
	case m == nil:
		// Not a 404, which a client would take for the object's absence and a delete for success.
		return nil, badRequest("%s", noSuchCluster(cluster))
	case !c.only().Matches(clusterOf(m)):
		return nil, badRequest("the cluster %q is not in this view, which has only %s; use another context", cluster, c.route.View.Only)
	}
	c.auditCluster(cluster)
	verb := access.OuterVerb(c.req.Method)
	if usable, err := c.usable(verb, []*cache.Member{m}); err != nil {
		return nil, err
	} else if len(usable) == 0 {
		return nil, responsewriters.ForbiddenStatusError(access.UseOfCluster(c.caller, verb, cluster), "")
	}
	if health, down := c.down(cluster); down && health.Reason == member.ReasonNotReachable {
		return nil, c.errUnreachable(m)
	}
	return m, nil
}

// viewCluster returns the cluster that a view names by selecting no other, or "".
func (c *call) viewCluster() (string, error) {
	if len(c.only()) == 0 {
		return "", nil
	}
	if !c.roster.Synced {
		return "", unavailable(c.gapMessage(nil))
	}
	if members := c.membersOf(c.only()); len(members) == 1 && c.only().Definite().Matches(clusterOf(members[0])) {
		return members[0].Name, nil
	}
	return "", nil
}

// placeBare returns the cluster of a write or a stream by bare name, which only a view of one
// cluster has. named is the cluster that the request's body gives, if any.
func (c *call) placeBare(named string) (string, error) {
	if unknown := c.names().UnknownCluster(c.query.Name); unknown != "" {
		return "", badRequest("%s; if %.300q is the object's own name, add its cluster: %.400s", noSuchCluster(unknown), c.query.Name, object.Join(c.query.Name, cmp.Or(named, "CLUSTER")))
	}
	if cluster, err := c.viewCluster(); cluster != "" || err != nil {
		return cluster, err
	}
	if named != "" {
		return "", c.errBare(named, "")
	}
	found, _, _ := c.candidates("") // only for the advice
	return "", c.refuseBare(found)
}

// refuseBare answers a request that would act on a bare name, with the full names of what it found.
func (c *call) refuseBare(found rows) error {
	switch {
	case len(found) == 0 || c.sendsManifest(): // its labels may name another cluster
		return c.errBare("CLUSTER", "")
	case len(found) > 1:
		return c.ambiguous(found)
	}
	// The name may come from a file whose label means another cluster, so this one is a fact and no advice.
	return c.errBare("CLUSTER", fmt.Sprintf(". The one object of that name is %s; a label in a file does not choose the cluster",
		object.Join(c.query.Name, found[0].Cluster.Name)))
}

func (c *call) errBare(cluster, more string) error {
	other := ""
	if c.resource.Namespaced {
		other = fmt.Sprintf(", the namespace %s", object.Join(c.query.Namespace, cluster))
	}
	return badRequest("%.300q names no cluster, and a bare name only reads; use %.400s%.400s, or a view of one cluster (/fleet/write/only/%s=%s)%s",
		c.query.Name, object.Join(c.query.Name, cluster), other, fleet.ClusterNameKey, cluster, more)
}

// takesWrites reports whether the request's route does.
func (c *call) takesWrites() bool {
	return c.route.View.Write || c.plain != nil && !c.plain.ReadOnly
}

func (c *call) refuseUnlessWritable() error {
	if c.takesWrites() {
		return nil
	}
	return statusError(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed,
		"this view of the fleet takes no writes; use the context %q, or add /write after /fleet in the server's address", fleet.WriteContext)
}

// refuseAcrossClusters is for what only makes sense in one cluster's own context.
func (c *call) refuseAcrossClusters(what string) error {
	return badRequest("%s cannot be right across clusters; use the cluster's own context (--context %s, for Helm --kube-context, or /clusters/%[2]s)", what, c.namedCluster())
}

// namedCluster returns the one cluster that the request or its view names, or else a placeholder.
func (c *call) namedCluster() string {
	ofView, _ := c.viewCluster()
	return cmp.Or(c.query.Cluster, ofView, "CLUSTER")
}

// refuseHelm keeps Helm from merging the releases of several clusters.
func (c *call) refuseHelm() error {
	resource := c.resource.GVR.GroupResource()
	if c.query.Cluster != "" || resource != (schema.GroupResource{Resource: "secrets"}) && resource != (schema.GroupResource{Resource: "configmaps"}) {
		return nil
	}
	for _, alternatives := range c.query.Terms() {
		if len(alternatives) == 1 && alternatives[0] == object.NewTerm("owner", "helm") {
			return c.refuseAcrossClusters("reading Helm's release records")
		}
	}
	return nil
}

// splitProxyName separates the object's name from the scheme and port that a proxy subresource
// may have around it: https:web@east:443.
func splitProxyName(info *request.RequestInfo) (before, name, after string) {
	parts := strings.Split(info.Name, ":")
	switch {
	case info.Subresource == "proxy" && len(parts) == 2:
		return "", parts[0], ":" + parts[1]
	case info.Subresource == "proxy" && len(parts) == 3:
		return parts[0] + ":", parts[1], ":" + parts[2]
	}
	return "", info.Name, ""
}
