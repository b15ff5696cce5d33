package fleet

import (
	"context"
	"net/http"
	"strconv"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/fleet/reply"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/object/strip"
)

// staleVersion stands in for a version of the gateway's that is not the object's current one. It
// is older than any object, so the member refuses the write as it would any stale one, after it has
// judged the caller's rights.
const staleVersion = "1"

func (c *call) write() error {
	if err := c.checkWrite(); err != nil {
		return err
	}
	format, err := c.negotiate(reply.One)
	if err != nil {
		return err
	}
	b, err := c.readBody()
	if err != nil {
		return err
	}
	x := c.newExchange(format)
	if b.text, err = x.address(b); err != nil {
		return err
	}
	isCreate, dryRun := x.name == "", c.params.Has("dryRun") || len(jsonscan.Find(b.text, "dryRun")) > len("null")
	c.auditSent(b.text)
	before := c.cache.Before(c.resource, x.member, c.query.Namespace, x.name)
	if err = x.send(b); isCreate {
		if err != nil {
			c.auditCreated(x.member.Name, b.text, b.text)
		} else {
			c.auditCreated(x.member.Name, x.reply, b.text)
			x.name = jsonscan.FindString(x.reply, "metadata", "name")
		}
	}
	if err != nil {
		return err
	}
	if !dryRun && x.name != "" {
		// The write is done, so the cache must catch up even if the caller has gone.
		c.cache.CatchUp(context.WithoutCancel(c.ctx), c.resource, x.member, c.query.Namespace, x.name, x.outcome(before))
	}
	return x.answer()
}

// checkWrite refuses what no body could make right.
func (c *call) checkWrite() error {
	info := c.route.Info
	isCreate := info.Verb == "create" && info.Subresource == ""
	if err := c.refuseUnlessWritable(); err != nil {
		return err
	}
	switch {
	case info.Verb == "deletecollection":
		return c.refuseAcrossClusters("deleting a whole collection")
	case info.Verb == "delete" && c.plain == nil && c.req.Header.Get("Kubectl-Command") == "kubectl apply":
		// Pruning deletes what is not in the manifest, which is every other cluster's copy.
		return c.refuseAcrossClusters("a deletion by \"kubectl apply\" (--prune or --force)")
	case info.Verb == "" || isCreate != (c.query.Name == "") || c.resource.Namespaced && c.query.Namespace == "":
		return statusError(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "the server does not allow this method on the requested resource")
	}
	return nil
}

// address finds the write's member and the object's name there, and returns the body for it.
func (x *exchange) address(b body) (text []byte, err error) {
	s := &strip.Stripper{Names: x.names(), BuiltIn: x.hasBuiltInBody(), Cluster: x.query.Cluster, Version: x.memberVersion}
	if x.plain != nil {
		if x.member, err = x.locate(); err != nil {
			return nil, err
		}
		s.Cluster = x.member.Name
	}
	isCreate := x.name == ""
	if _, asked, _ := splitProxyName(x.route.Info); s.Cluster != "" && x.roster.Get(s.Cluster) == nil && strings.HasSuffix(asked, fleet.Separator+s.Cluster) {
		// The name may be a derived one, such as api@east-5d4f, whose cluster something else tells.
		// A cluster's name has no dot, so api@east.17f0 tells it by itself.
		x.name = asked
		if s.Cluster, _, _ = strings.Cut(s.Cluster, "."); x.roster.Get(s.Cluster) == nil {
			s.Cluster = ""
		}
	} else if s.Cluster == "" && !isCreate {
		return nil, x.refuseBare()
	}
	named := s.Cluster
	x.name = strip.DropCluster(x.name, x.derivedFrom(named))
	switch {
	case b.mediaType == string(types.JSONPatchType) && named != "":
		text, err = s.JSONPatch(b.text, func() bool { return x.plain == nil && x.lacksLabels(named) })
	case b.mediaType != string(types.JSONPatchType) && b.text != nil:
		text, err = s.Object(b.text)
	}
	if err != nil {
		return nil, err
	}
	x.name = strip.DropCluster(x.name, x.derivedFrom(s.Cluster))
	if _, unknown := x.names().Split(x.name); unknown != "" && !x.names().MayHoldSeparator() {
		return nil, badRequest("%s", noSuchCluster(unknown))
	}
	if s.Cluster == "" {
		return nil, x.refuseUnplaced(b.text)
	}
	if _, cluster := x.names().Split(jsonscan.FindString(b.text, "metadata", "name")); isCreate && cluster != "" && x.naming == object.InNamespace {
		x.naming = object.InNamespaceQualified
	}
	x.member, err = x.target(s.Cluster)
	return text, err
}

// derivedFrom returns the cluster that may stand in the middle of the type's names.
func (x *exchange) derivedFrom(cluster string) string {
	if x.names().MayHoldSeparator() || x.plain != nil {
		return ""
	}
	return cluster
}

// refuseUnplaced answers a create that names no cluster of the fleet.
func (x *exchange) refuseUnplaced(body []byte) error {
	for _, field := range []string{"name", "namespace"} {
		if _, cluster := x.names().Split(jsonscan.FindString(body, "metadata", field)); cluster != "" {
			return badRequest("%s", noSuchCluster(cluster))
		}
	}
	return badRequest("the new object names no cluster; call it NAME@CLUSTER, put it in the namespace NAMESPACE@CLUSTER, or label it %s=CLUSTER", fleet.ClusterLabel)
}

// hasBuiltInBody reports whether the body's fields are Kubernetes' own. A CRD's are, but its
// schemas hold any names and values.
func (c *call) hasBuiltInBody() bool {
	if c.req.Method == http.MethodDelete || c.route.Info.Subresource == "scale" {
		return true
	}
	return c.goTypes[c.kind()] != nil && c.resource.GVR.Group != apiextensionsv1.GroupName
}

// memberVersion maps a version that the gateway issued back to the member's.
func (x *exchange) memberVersion(cluster, text string, own bool) string {
	version, err := strconv.ParseInt(text, 10, 64)
	switch {
	case err != nil || !store.IsGatewayVersion(version):
		return text
	case !own:
		return ""
	}
	for _, t := range x.cache.Versions(x.resource) {
		for _, e := range t.Store.Named(x.query.Namespace, strip.DropCluster(x.name, x.derivedFrom(cluster)), cluster) {
			if e.Version == version {
				return e.MemberVersion()
			}
		}
	}
	return staleVersion
}

// lacksLabels reports whether the member's object is known to have no labels.
func (x *exchange) lacksLabels(cluster string) bool {
	if t := x.cache.Find(x.resource); t != nil {
		for _, e := range t.Store.Named(x.query.Namespace, x.name, cluster) {
			return e.Labels().Empty()
		}
	}
	e, err := x.resolve("")
	return err == nil && e.Labels().Empty()
}

// outcome says what the cache must come to show. before is what it held ahead of the write.
func (x *exchange) outcome(before *store.Entry) cache.Outcome {
	find := func(path ...string) []byte { return jsonscan.Find(x.reply, path...) }
	isDelete := x.req.Method == http.MethodDelete
	switch kind := x.replyKind(); {
	case kind.Kind == "Status" && isDelete:
		return cache.Removed(before, types.UID(jsonscan.Text(find("details", "uid"))))
	case kind != x.kind() && kind.Kind != "Scale":
		return cache.Outcome{}
	}
	// The version in the reply to a removal may be the object's last, which the cache has already.
	deleting, grace := len(find("metadata", "deletionTimestamp")) > len("null"), string(find("metadata", "deletionGracePeriodSeconds"))
	held := len(find("metadata", "finalizers")) > len("null") || grace != "" && grace != "0" ||
		x.resource.GVR.Resource == "namespaces" && len(find("spec", "finalizers")) > len("null")
	if deleting && !held || isDelete && !deleting {
		return cache.Removed(before, types.UID(jsonscan.Text(find("metadata", "uid"))))
	}
	return cache.Outcome{Version: string(jsonscan.Text(find("metadata", "resourceVersion")))}
}
