package auth

import (
	"context"
	"net/http"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/negotiation"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget/decoding"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/restriction"
	"github.com/fleetgate/fleetgate/internal/route"
)

// SelfReviews returns, by path, the handlers behind "kubectl auth whoami" and "kubectl auth
// can-i" for the gateway's own API. They expect an authenticated request. hub is nil for a standalone gateway.
func SelfReviews(hub authorizer.UnconditionalAuthorizer) map[string]http.Handler {
	rights, rules := hub, listNoRules
	if hub == nil {
		rights, rules = authorizer.AuthorizerFunc(AdminGroups{}.Standalone), listRules
	}
	access := func(ctx context.Context, caller user.Info, r *authorizationv1.SelfSubjectAccessReview) error {
		return canI(ctx, WithinRestrictions(rights), caller, r)
	}
	authn, authz := authenticationv1.SchemeGroupVersion, authorizationv1.SchemeGroupVersion
	return map[string]http.Handler{
		"/apis/" + authn.String() + "/selfsubjectreviews":       review(authn, whoAmI),
		"/apis/" + authz.String() + "/selfsubjectaccessreviews": review(authz, access),
		"/apis/" + authz.String() + "/selfsubjectrulesreviews":  review(authz, rules),
	}
}

func whoAmI(_ context.Context, caller user.Info, r *authenticationv1.SelfSubjectReview) error {
	r.CreationTimestamp = metav1.Now()
	r.Status.UserInfo = authenticationv1.UserInfo{
		Username: caller.GetName(),
		UID:      caller.GetUID(),
		Groups:   caller.GetGroups(),
		Extra:    map[string]authenticationv1.ExtraValue{},
	}
	for key, values := range caller.GetExtra() {
		r.Status.UserInfo.Extra[key] = values
	}
	return nil
}

func canI(ctx context.Context, rights authorizer.UnconditionalAuthorizer, caller user.Info, r *authorizationv1.SelfSubjectAccessReview) error {
	var attributes authorizer.AttributesRecord
	switch resource, path := r.Spec.ResourceAttributes, r.Spec.NonResourceAttributes; {
	case resource != nil && path == nil:
		attributes = authorizer.AttributesRecord{
			ResourceRequest: true, Verb: resource.Verb, APIGroup: resource.Group, APIVersion: resource.Version,
			Resource: resource.Resource, Subresource: resource.Subresource, Namespace: resource.Namespace, Name: resource.Name,
		}
	case resource == nil && path != nil:
		attributes = authorizer.AttributesRecord{Verb: path.Verb, Path: path.Path}
	default:
		return apistatus.BadRequest("a review needs exactly one of spec.resourceAttributes and spec.nonResourceAttributes")
	}
	attributes.User = caller
	decision, reason, err := rights.Authorize(ctx, attributes)
	r.Status = authorizationv1.SubjectAccessReviewStatus{
		Allowed: decision == authorizer.DecisionAllow,
		Denied:  decision == authorizer.DecisionDeny,
		Reason:  reason,
	}
	return err
}

func listRules(_ context.Context, caller user.Info, r *authorizationv1.SelfSubjectRulesReview) error {
	resources, paths := Rules(caller)
	r.Status = authorizationv1.SubjectRulesReviewStatus{
		ResourceRules: resources, NonResourceRules: paths, Incomplete: member.IsAdministrator(caller) && restriction.Of(caller).ReadOnly,
	}
	return nil
}

func listNoRules(_ context.Context, _ user.Info, r *authorizationv1.SelfSubjectRulesReview) error {
	r.Status = authorizationv1.SubjectRulesReviewStatus{
		ResourceRules: []authorizationv1.ResourceRule{}, NonResourceRules: []authorizationv1.NonResourceRule{},
		Incomplete: true, EvaluationError: "the rules are the hub's; ask there",
	}
	return nil
}

// review serves a kind that is posted, filled in by answer and sent back without being stored.
func review[T any, P interface {
	*T
	runtime.Object
}](gv schema.GroupVersion, answer func(context.Context, user.Info, P) error) http.Handler {
	return route.HandlerFunc(func(w http.ResponseWriter, req *http.Request) error {
		caller, ok := request.UserFrom(req.Context())
		if !ok {
			return apierrors.NewUnauthorized("a review needs an authenticated caller")
		}
		if req.Method != http.MethodPost {
			return apierrors.NewMethodNotSupported(schema.GroupResource{Resource: "self review"}, req.Method)
		}
		object := P(new(T))
		if err := decoding.Review(w, req, object); err != nil {
			return err
		}
		if err := answer(req.Context(), caller, object); err != nil {
			return err
		}
		responsewriters.WriteObjectNegotiated(scheme.Codecs.WithoutConversion(), negotiation.DefaultEndpointRestrictions,
			gv, w, req, http.StatusCreated, object, false)
		return nil
	})
}
