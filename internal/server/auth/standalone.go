package auth

import (
	"context"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/compat/kubevela"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/restriction"
)

// Standalone is the authorizer.AuthorizerFunc of a gateway without a hub. Administrators
// may do anything, also before Recognize has run; other callers what Rules lists.
func (g AdminGroups) Standalone(_ context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
	caller := g.recognize(a.GetUser())
	switch {
	case caller == nil:
		return authorizer.DecisionDeny, "the caller is unknown", nil
	// Such a caller has no reserved name, and must not get one in the members by asking for it.
	case member.IsNamedAdministrator(caller) && isImpersonation(a) && impersonatesReserved(a):
		return authorizer.DecisionDeny, "only the group " + user.SystemPrivilegedGroup + " may impersonate service accounts, " + ReservedNames, nil
	case member.IsAdministrator(caller):
		return authorizer.DecisionAllow, "", nil
	// Before any rule that admits: the library asks this same authorizer about --as.
	case isImpersonation(a):
		return authorizer.DecisionDeny, "only " + administrators + " may impersonate", nil
	}

	if everybodyMay(a) {
		return authorizer.DecisionAllow, "", nil
	}
	return authorizer.DecisionDeny, "the gateway's own API is for " + administrators + "; others may only read Clusters", nil
}

// everybodyMay reports whether Standalone allows a request even to a caller who is no administrator.
func everybodyMay(a authorizer.Attributes) bool {
	resources, paths := commonRules(a.GetUser())
	if a.IsResourceRequest() {
		return a.GetSubresource() == "" && slices.ContainsFunc(resources, func(rule authorizationv1.ResourceRule) bool {
			return slices.Contains(rule.Verbs, a.GetVerb()) && slices.Contains(rule.APIGroups, a.GetAPIGroup()) && slices.Contains(rule.Resources, a.GetResource())
		})
	}
	return slices.ContainsFunc(paths, func(rule authorizationv1.NonResourceRule) bool {
		return slices.Contains(rule.Verbs, a.GetVerb()) && slices.ContainsFunc(rule.NonResourceURLs, func(pattern string) bool {
			prefix, wildcard := strings.CutSuffix(pattern, "*")
			return a.GetPath() == pattern || wildcard && strings.HasPrefix(a.GetPath(), prefix)
		})
	})
}

// Rules lists all that Standalone lets caller do, but for what a read-only administrator may read beyond others.
func Rules(caller user.Info) ([]authorizationv1.ResourceRule, []authorizationv1.NonResourceRule) {
	if member.IsAdministrator(caller) && !restriction.Of(caller).Any() {
		all := []string{"*"}
		return []authorizationv1.ResourceRule{{Verbs: all, APIGroups: all, Resources: all}},
			[]authorizationv1.NonResourceRule{{Verbs: all, NonResourceURLs: all}}
	}
	return commonRules(caller)
}

func commonRules(caller user.Info) ([]authorizationv1.ResourceRule, []authorizationv1.NonResourceRule) {
	paths := []authorizationv1.NonResourceRule{{
		Verbs:           []string{"get", "head"},
		NonResourceURLs: []string{"/healthz", "/healthz/*", "/livez", "/livez/*", "/readyz", "/readyz/*"},
	}}
	if IsAnonymous(caller) {
		return nil, paths
	}
	paths = append(paths, authorizationv1.NonResourceRule{
		Verbs:           []string{"get"},
		NonResourceURLs: []string{"/api", "/api/*", "/apis", "/apis/*", "/openapi/*", "/version", "/version/"},
	})
	return []authorizationv1.ResourceRule{
		{Verbs: []string{"get", "list", "watch"}, APIGroups: []string{clusterv1alpha1.SchemeGroupVersion.Group}, Resources: []string{"clusters"}},
		{Verbs: []string{"get", "list"}, APIGroups: []string{kubevela.GroupName}, Resources: []string{"clustergateways", "virtualclusters"}},
		{Verbs: []string{"create"}, APIGroups: []string{authenticationv1.GroupName}, Resources: []string{"selfsubjectreviews"}},
		{Verbs: []string{"create"}, APIGroups: []string{authorizationv1.GroupName}, Resources: []string{"selfsubjectaccessreviews", "selfsubjectrulesreviews"}},
	}, paths
}
