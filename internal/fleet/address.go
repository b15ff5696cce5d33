package fleet

import (
	"net/http"
	"strconv"

	authenticationv1 "k8s.io/api/authentication/v1"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/object/refs"
	"github.com/fleetgate/fleetgate/internal/object/strip"
)

// staleVersion stands in for a version of the gateway's that is not the object's current one. It
// is older than any object, so the member refuses the write as it would any stale one, after it has
// judged the caller's rights.
const staleVersion = "1"

// address finds the write's member and the object's name there, and returns the body for it.
func (x *exchange) address(b body) (_ []byte, err error) {
	s := &strip.Stripper{
		Names: x.names(), Kind: x.kind().GroupKind(), Fields: refs.Of(x.bodyKind()),
		Patch:   b.mediaType == string(types.MergePatchType) || b.mediaType == string(types.StrategicMergePatchType),
		Literal: x.naming == object.InNamespace,
		Version: x.memberVersion, RefusesSeparator: x.refusesSeparator, Stored: x.stored,
	}
	derived, err := x.place(s, b)
	if err != nil {
		return nil, err
	}
	if derived != "" {
		if x.name, err = s.OwnName(derived); err != nil {
			return nil, err
		}
		x.naming = object.Qualified
	}
	switch {
	case b.text == nil:
		return nil, nil
	case b.mediaType == string(types.JSONPatchType):
		return s.JSONPatch(b.text, x.lacksLabels)
	}
	return s.Object(b.text)
}

// place sets the member, and the Stripper's cluster. It returns the name in the path if that was
// derived from a qualified one, such as api@east-5d4f.
func (x *exchange) place(s *strip.Stripper, b body) (derived string, err error) {
	// A path may have a derived name only if the body is a whole object, which then tells the cluster.
	asked := x.route.Info.Name
	isWhole := x.req.Method == http.MethodPut || b.mediaType == string(types.ApplyYAMLPatchType)
	if _, suffix := x.names().SplitAny(asked); isWhole && !s.Literal && s.ClusterAtStart(suffix) != "" && x.roster.Get(suffix) == nil {
		derived = asked
	} else {
		s.Cluster = x.query.Cluster
	}
	if b.text != nil && b.mediaType != string(types.JSONPatchType) {
		if err := s.Place(b.text); err != nil {
			return "", err
		}
	}
	named := s.Cluster
	switch _, suffix := object.Split(derived); {
	case x.plain != nil:
		x.member, err = x.locate()
		return "", err
	case derived != "" && named == s.ClusterAtStart(suffix), x.name == "" && named != "":
	case x.query.Cluster != "":
		s.Cluster, derived = x.query.Cluster, ""
	case x.name == "":
		s.Cluster, err = x.placeNew(b.text)
	default:
		derived = ""
		if s.Cluster, err = x.placeBare(named); err == nil && named != "" {
			s.Cluster = named // it is the view's, or target refuses it
		}
	}
	if err == nil {
		s.Implied = named == ""
		x.member, err = x.target(s.Cluster)
	}
	return derived, err
}

// placeNew returns the cluster of a new object that names none, which only a view of one cluster has.
func (x *exchange) placeNew(body []byte) (string, error) {
	name := jsonscan.FindString(body, "metadata", "name")
	if unknown := x.names().UnknownCluster(name); unknown != "" {
		return "", badRequest("%s; if a client adds to the name, give the cluster in the namespace: NAMESPACE@CLUSTER", noSuchCluster(unknown))
	}
	if cluster, err := x.viewCluster(); cluster != "" || err != nil {
		return cluster, err
	}
	return "", badRequest("the new object names no cluster; call it NAME@CLUSTER, put it in the namespace NAMESPACE@CLUSTER, label it %s=CLUSTER, "+
		"or use a view of one cluster (/fleet/write/only/%s=CLUSTER)", fleet.ClusterLabel, fleet.ClusterNameKey)
}

// bodyKind returns the kind of the request's body.
func (c *call) bodyKind() schema.GroupVersionKind {
	switch subresource := c.route.Info.Subresource; {
	case c.req.Method == http.MethodDelete:
		return corev1.SchemeGroupVersion.WithKind("DeleteOptions")
	case subresource == "scale":
		return autoscalingv1.SchemeGroupVersion.WithKind("Scale")
	case c.resource.GVR.Group != corev1.GroupName:
	case subresource == "eviction":
		return policyv1.SchemeGroupVersion.WithKind("Eviction")
	case subresource == "binding":
		return corev1.SchemeGroupVersion.WithKind("Binding")
	case subresource == "token":
		return authenticationv1.SchemeGroupVersion.WithKind("TokenRequest")
	}
	return c.kind()
}

// memberVersion maps a version that the gateway issued back to the member's.
func (x *exchange) memberVersion(text string, own bool) string {
	version, err := strconv.ParseInt(text, 10, 64)
	switch {
	case err != nil || !store.IsGatewayVersion(version):
		return text
	case !own:
		return ""
	}
	for _, t := range x.cache.Versions(x.resource) {
		for _, e := range t.Store.Named(x.query.Namespace, x.name, x.member.Name) {
			if e.Version == version {
				return e.MemberVersion()
			}
		}
	}
	return staleVersion
}

// stored returns the object that the write changes, or nil if the caller cannot get it.
func (x *exchange) stored() []byte {
	if x.name == "" {
		return nil
	}
	e, err := x.resolve()
	if err != nil {
		return nil
	}
	var u object.Unpacked
	u.Unpack(&e.Object)
	return u.Whole()
}

// lacksLabels reports whether the view shows labels on the object, which is known to have none in its member.
func (x *exchange) lacksLabels() bool {
	if x.plain != nil {
		return false
	}
	if t := x.cache.Find(x.resource); t != nil {
		for _, e := range t.Store.Named(x.query.Namespace, x.name, x.member.Name) {
			return e.Labels().Empty()
		}
	}
	e, err := x.resolve()
	return err == nil && e.Labels().Empty()
}
