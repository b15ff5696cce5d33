package fleet

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/member"
)

// Who may have a body converted. This only saves work: the member still judges each write.

const (
	maxWriters = 4096
	writerLife = time.Minute
	// unjudgedBytes is the longest body that is converted while no member says yes or no.
	unjudgedBytes = 64 << 10
)

type writerKey struct {
	identity          access.Identity
	resource          schema.GroupResource
	subresource, verb string
}

// checkWriter refuses a caller whom no cluster in view allows the request's write. Which of them
// it goes to may show only in the converted body.
func (c *call) checkWriter(bodyBytes int) error {
	info, gvr := c.route.Info, c.resource.GVR
	key := writerKey{access.IdentityOf(c.caller), gvr.GroupResource(), info.Subresource, info.Verb}
	if _, known := c.writers.Get(key); known || member.IsAdministrator(c.caller) {
		return nil
	}
	asked := &authorizationv1.ResourceAttributes{
		Verb: info.Verb, Group: gvr.Group, Version: gvr.Version, Resource: gvr.Resource, Subresource: info.Subresource,
		Namespace: c.query.Namespace, Name: c.query.Name,
	}
	if key.resource == (schema.GroupResource{Resource: "namespaces"}) {
		asked.Namespace = asked.Name
	}
	if len(asked.Namespace)+len(asked.Name)+len(asked.Subresource) > maxNameBytes {
		return badRequest("the namespace and name have more than %d bytes; no object has such a name", maxNameBytes)
	}
	allowed, unanswered, err := c.reviewWrite(asked)
	// A name that was derived from a qualified one is not yet the member's, so a no may be about another.
	undecided := len(unanswered) > 0 || !c.roster.Synced || len(c.members()) == 0 || strings.Contains(asked.Name, fleet.Separator)
	switch {
	case err != nil:
		return err
	case allowed:
		c.writers.Add(key, struct{}{}, writerLife)
		return nil
	case undecided && bodyBytes <= unjudgedBytes:
		return nil
	case len(unanswered) > 0:
		return apierrors.NewServiceUnavailable("a body this long is converted only for a caller who may write it, and these clusters have not said whether you may: " +
			strings.Join(unanswered[:min(len(unanswered), maxNamed)], ", ") + "; try again, or send JSON")
	}
	return responsewriters.ForbiddenStatusError(authorizer.AttributesRecord{
		User: c.caller, ResourceRequest: true, Verb: asked.Verb, APIGroup: asked.Group, APIVersion: asked.Version,
		Resource: asked.Resource, Subresource: asked.Subresource, Namespace: asked.Namespace, Name: info.Name,
	}, "")
}

// reviewWrite asks the members in view until one says yes. It also names those that said neither yes nor no.
func (c *call) reviewWrite(asked *authorizationv1.ResourceAttributes) (allowed bool, unanswered []string, err error) {
	members, err := c.usable(access.OuterVerb(c.req.Method), c.members())
	if err != nil {
		return false, nil, err
	}
	review := &authorizationv1.SelfSubjectAccessReview{
		TypeMeta: metav1.TypeMeta{APIVersion: authorizationv1.SchemeGroupVersion.String(), Kind: "SelfSubjectAccessReview"},
		Spec:     authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: asked},
	}
	asking, granted := *c, errors.New("granted")
	ctx, cancel := context.WithCancelCause(c.ctx)
	defer cancel(nil)
	asking.ctx = ctx
	refusing, _, _ := gatherWith(&asking, members, false, func(ctx context.Context, r *reading) (string, error) {
		reply, err := access.Review(ctx, r.conn, c.caller, "selfsubjectaccessreviews", review)
		switch {
		case err != nil || !reply.Status.Allowed && reply.Status.EvaluationError != "":
			return "", nil
		case reply.Status.Allowed:
			cancel(granted)
		}
		return r.cluster.Name, nil
	})
	if errors.Is(context.Cause(ctx), granted) {
		return true, nil, nil
	}
	slices.Sort(refusing)
	for _, m := range members {
		_, refused := slices.BinarySearch(refusing, m.Name)
		if !refused && c.unserved(m, m.Link.State(), c.query.Cluster != "").State != fleet.Absent {
			unanswered = append(unanswered, m.Name)
		}
	}
	return false, unanswered, c.ctx.Err()
}
