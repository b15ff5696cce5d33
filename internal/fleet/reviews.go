package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	clientscheme "k8s.io/client-go/kubernetes/scheme"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/budget/decoding"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query"
)

// Self reviews are posted, but change nothing and need no cluster.

// selfReview returns what answers the request if it is a self review, and otherwise nil.
func (c *call) selfReview() func() error {
	info := c.route.Info
	if info.Verb != "create" || info.APIVersion != "v1" || len(info.Parts) != 1 || info.Namespace != "" {
		return nil
	}
	switch (schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}) {
	case schema.GroupResource{Group: authenticationv1.GroupName, Resource: "selfsubjectreviews"}:
		return c.serveOwn
	case authorizationv1.Resource("selfsubjectaccessreviews"):
		return c.reviewAccess
	case authorizationv1.Resource("selfsubjectrulesreviews"):
		return c.reviewRules
	}
	return nil
}

// readReview decodes the body, and leaves it to be read again.
func (c *call) readReview(kind string, into runtime.Object) error {
	if err := decoding.Review(c.w, c.req, kind, into); err != nil {
		return err
	}
	into.GetObjectKind().SetGroupVersionKind(authorizationv1.SchemeGroupVersion.WithKind(kind))
	c.roster = c.awaitRoster()
	c.resource = member.Resource{GVR: authorizationv1.SchemeGroupVersion.WithResource(c.route.Info.Resource), Kind: kind}
	return nil
}

// aimReview limits the view to the cluster that the review's names give, if any.
func (c *call) aimReview(resource schema.GroupResource, namespace, name string) (err error) {
	names := object.Names{Resource: resource, IsCluster: c.names().IsCluster}
	if c.query, err = query.Parse(query.Input{Namespace: namespace, Name: name, Names: names, Only: c.only()}); err != nil {
		return err
	}
	c.auditCluster(c.query.Cluster)
	return c.checkClusters(c.only())
}

func (c *call) writeReview(review runtime.Object) {
	responsewriters.WriteObjectNegotiated(clientscheme.Codecs.WithoutConversion(), negotiation.DefaultEndpointRestrictions,
		authorizationv1.SchemeGroupVersion, c.w, c.req, http.StatusCreated, review, false)
}

// askAll posts a review to the members in view that take an outer verb, until enough is true of a reply.
// A member that refuses the review is a gap, and its words are returned beside the replies.
func askAll[T authorizationv1.SelfSubjectAccessReview | authorizationv1.SelfSubjectRulesReview](
	c *call, outerVerb string, review *T, enough func(*T) bool,
) (replies map[string]*T, gaps []cache.Gap, refusal string, err error) {
	type answer struct {
		cluster *store.Cluster
		reply   *T
		err     error
	}
	members, err := c.usable(outerVerb, c.members())
	if err != nil {
		return nil, nil, "", err
	}
	if len(members) < len(c.members()) {
		refusal = fmt.Sprintf("one or more clusters in view need the hub's right to %s clusters/proxy", outerVerb)
	}
	asking, decided := *c, errors.New("decided")
	ctx, cancel := context.WithCancelCause(c.ctx)
	defer cancel(nil)
	asking.ctx = ctx
	answers, gaps, err := gather(&asking, members, func(ctx context.Context, r *reading) (answer, error) {
		reply, err := access.Review(ctx, r.conn, c.caller, c.resource.GVR.Resource, review)
		if err == nil && enough(reply) {
			cancel(decided)
		} else if apierrors.IsForbidden(err) || member.IsImpersonationFault(err) {
			return answer{cluster: r.cluster, err: err}, nil
		}
		return answer{cluster: r.cluster, reply: reply}, err
	})
	if errors.Is(context.Cause(ctx), decided) {
		gaps, err = nil, nil
	}
	replies = map[string]*T{}
	for _, a := range answers {
		if a.err == nil {
			replies[a.cluster.Name] = a.reply
		} else {
			refusal = fmt.Sprintf("cluster %q: %v", a.cluster.Name, a.err)
			gaps = append(gaps, cache.Gap{Cluster: a.cluster, Status: cache.Status{State: fleet.Refused, Since: time.Now()}})
		}
	}
	if !errors.Is(context.Cause(ctx), decided) {
		for _, m := range members {
			if replies[m.Name] == nil { // also one that serves no reviews
				gaps = append(gaps, gapOf(m, m.Link.State()))
			}
		}
	}
	return replies, onePerCluster(gaps), refusal, err
}

// reviewAccess says yes if any cluster in view does, and no only if all do.
func (c *call) reviewAccess() error {
	review := &authorizationv1.SelfSubjectAccessReview{}
	if err := c.readReview("SelfSubjectAccessReview", review); err != nil {
		return err
	}
	sent := &authorizationv1.SelfSubjectAccessReview{TypeMeta: review.TypeMeta, Spec: *review.Spec.DeepCopy()}
	asked := cmp.Or(sent.Spec.ResourceAttributes, &authorizationv1.ResourceAttributes{})
	if (sent.Spec.ResourceAttributes == nil) == (sent.Spec.NonResourceAttributes == nil) {
		return badRequest("a review needs exactly one of spec.resourceAttributes and spec.nonResourceAttributes")
	}
	if discovery.IsOwnGroup(asked.Group) {
		if slices.Contains(discovery.OwnVerbs(), asked.Verb) {
			return c.serveOwn()
		}
		review.Status = authorizationv1.SubjectAccessReviewStatus{Reason: errOwnKindsReadOnly().Error()}
		c.writeReview(review)
		return nil
	}
	if err := c.aimReview(schema.GroupResource{Group: asked.Group, Resource: asked.Resource}, asked.Namespace, asked.Name); err != nil {
		return err
	}
	asked.Namespace, asked.Name = c.query.Namespace, c.query.Name
	replies, gaps, refusal, err := askAll(c, outerVerbOf(sent.Spec), sent, func(r *authorizationv1.SelfSubjectAccessReview) bool { return r.Status.Allowed })
	if err != nil {
		return err
	}
	review.Status = authorizationv1.SubjectAccessReviewStatus{Reason: refusal}
	for cluster, reply := range replies {
		if reply.Status.Allowed {
			review.Status = authorizationv1.SubjectAccessReviewStatus{Allowed: true, Reason: fmt.Sprintf("allowed in cluster %q", cluster)}
			c.writeReview(review)
			return nil
		}
		if access.Failed(reply.Status) {
			gaps = append(gaps, cache.Gap{Cluster: c.roster.Get(cluster).Cluster, Status: cache.Status{State: undecided, Since: time.Now()}})
		} else if c.query.Cluster != "" {
			review.Status = reply.Status
		}
	}
	gaps = onePerCluster(gaps)
	if missing := c.gapMessage(gaps); missing != "" {
		// Clients print "no" for any review that does not allow, whatever else it says.
		c.warnOfGaps(gaps)
		return apierrors.NewServiceUnavailable(strings.TrimSuffix("no cluster has said yes, but "+missing+"; "+refusal, "; "))
	}
	if c.query.Cluster != "" && len(c.members()) == 0 {
		review.Status.Reason = noSuchCluster(c.query.Cluster)
	}
	c.writeReview(review)
	return nil
}

// outerVerbOf returns what a hub must allow on clusters/proxy for the request that a review is about.
func outerVerbOf(spec authorizationv1.SelfSubjectAccessReviewSpec) string {
	if spec.ResourceAttributes == nil {
		return cmp.Or(access.OuterVerb(strings.ToUpper(spec.NonResourceAttributes.Verb)), "*")
	}
	switch verb := spec.ResourceAttributes.Verb; verb {
	case "create", "update", "patch", "delete", "*":
		return verb
	case "deletecollection":
		return "delete"
	}
	return "get"
}

// reviewRules gives the union of the members' rules.
func (c *call) reviewRules() error {
	review := &authorizationv1.SelfSubjectRulesReview{}
	if err := c.readReview("SelfSubjectRulesReview", review); err != nil {
		return err
	}
	if err := c.aimReview(schema.GroupResource{}, review.Spec.Namespace, ""); err != nil {
		return err
	}
	sent := &authorizationv1.SelfSubjectRulesReview{TypeMeta: review.TypeMeta, Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: c.query.Namespace}}
	replies, gaps, refusal, err := askAll(c, "get", sent, func(*authorizationv1.SelfSubjectRulesReview) bool { return false })
	if err == nil {
		err = c.reportGaps(gaps)
	}
	if err != nil {
		return err
	}
	missing := c.gapMessage(gaps)
	union := authorizationv1.SubjectRulesReviewStatus{
		ResourceRules: []authorizationv1.ResourceRule{}, NonResourceRules: []authorizationv1.NonResourceRule{},
		Incomplete: missing != "", EvaluationError: cmp.Or(missing, refusal),
	}
	seen := map[string]bool{}
	for _, cluster := range slices.Sorted(maps.Keys(replies)) {
		status := replies[cluster].Status
		union.ResourceRules = appendUnseen(union.ResourceRules, status.ResourceRules, seen)
		union.NonResourceRules = appendUnseen(union.NonResourceRules, status.NonResourceRules, seen)
		union.Incomplete = union.Incomplete || status.Incomplete
		union.EvaluationError = cmp.Or(union.EvaluationError, status.EvaluationError)
	}
	review.Status = union
	c.writeReview(review)
	return nil
}

func appendUnseen[R authorizationv1.ResourceRule | authorizationv1.NonResourceRule](dst, rules []R, seen map[string]bool) []R {
	for _, rule := range rules {
		if key := fmt.Sprintf("%#v", rule); !seen[key] {
			seen[key], dst = true, append(dst, rule)
		}
	}
	return dst
}
