package sim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/test/bench/workload"
)

// rbac is the only authorizer of each cluster. Its objects and its answers come from the same roles.
type rbac struct {
	layout Layout
	// bound are the roles that a ClusterRoleBinding of the same name gives to a group.
	bound []clusterRole
	// reader is what the binding in each namespace gives.
	reader clusterRole
}

type clusterRole struct {
	name, group string
	rules       []rbacv1.PolicyRule
}

func readVerbs() []string { return []string{"get", "list", "watch"} }

func newRBAC(layout Layout) rbac {
	all, get, create := []string{"*"}, []string{"get"}, []string{"create"}
	public := []string{"/healthz", "/livez", "/readyz", "/version", "/version/"}
	return rbac{
		layout: layout,
		reader: clusterRole{name: "reader", rules: []rbacv1.PolicyRule{{Verbs: readVerbs(), APIGroups: []string{""}, Resources: GrantedResources()}}},
		bound: []clusterRole{
			{"cluster-admin", user.SystemPrivilegedGroup, []rbacv1.PolicyRule{{Verbs: all, APIGroups: all, Resources: all}, {Verbs: all, NonResourceURLs: all}}},
			{"system:basic-user", user.AllAuthenticated, []rbacv1.PolicyRule{
				{Verbs: create, APIGroups: []string{authorizationv1.GroupName}, Resources: []string{"selfsubjectaccessreviews", "selfsubjectrulesreviews"}},
				{Verbs: create, APIGroups: []string{authenticationv1.GroupName}, Resources: []string{"selfsubjectreviews"}},
			}},
			{"system:discovery", user.AllAuthenticated, []rbacv1.PolicyRule{
				{Verbs: get, NonResourceURLs: append([]string{"/api", "/api/*", "/apis", "/apis/*", "/openapi", "/openapi/*"}, public...)},
			}},
			{"system:public-info-viewer", user.AllAuthenticated, []rbacv1.PolicyRule{{Verbs: get, NonResourceURLs: public}}},
		},
	}
}

func (a rbac) resources() []*resource {
	of := func(plural, kind string, namespaced bool, list func(*resource, *cluster) objects) *resource {
		r := &resource{group: rbacv1.GroupName, plural: plural, kind: kind, namespaced: namespaced, columns: columns()}
		r.objects = func(c *cluster, _ int) objects { return list(r, c) }
		return r
	}
	roles := append(slices.Clip(a.bound), a.reader)
	roleName := func(i int) (string, string) { return "", roles[i].name }
	return []*resource{
		of("roles", "Role", true, func(*resource, *cluster) objects { return objects{} }),
		of("clusterroles", "ClusterRole", false, func(r *resource, c *cluster) objects {
			return r.fixed(c, len(roles), roleName, func(b []byte, i int) []byte { return fmt.Appendf(b, `"rules":%s`, encode(roles[i].rules)) })
		}),
		of("clusterrolebindings", "ClusterRoleBinding", false, func(r *resource, c *cluster) objects {
			return r.fixed(c, len(a.bound), roleName, func(b []byte, i int) []byte { return appendBinding(b, roles[i].name, rbacv1.GroupKind, roles[i].group) })
		}),
		of("rolebindings", "RoleBinding", true, func(r *resource, c *cluster) objects {
			readers := map[string][]string{}
			for n, name := range a.layout.Users {
				for _, namespace := range a.layout.Granted(c.number, n) {
					readers[namespace] = append(readers[namespace], name)
				}
			}
			name := func(i int) (string, string) { return workload.Namespace(i), "readers" }
			return r.fixed(c, a.layout.Namespaces, name, func(b []byte, i int) []byte {
				return appendBinding(b, a.reader.name, rbacv1.UserKind, append(readers[workload.Namespace(i)], ownerOf(workload.Namespace(i)))...)
			})
		}),
	}
}

func ownerOf(namespace string) string { return namespace + "-owner" }

func appendBinding(b []byte, role, kind string, subjects ...string) []byte {
	b = append(b, `"subjects":[`...)
	for _, name := range subjects {
		b = fmt.Appendf(b, `{"kind":"%s","apiGroup":"%s","name":"%s"},`, kind, rbacv1.GroupName, name)
	}
	return fmt.Appendf(b[:len(b)-1], `],"roleRef":{"apiGroup":"%s","kind":"ClusterRole","name":"%s"}`, rbacv1.GroupName, role)
}

func isPrivileged(req *http.Request) bool {
	return req.Header.Get(authenticationv1.ImpersonateUserHeader) == "" || slices.Contains(req.Header.Values(authenticationv1.ImpersonateGroupHeader), user.SystemPrivilegedGroup)
}

// rulesOf returns the caller's rules in a namespace, or with none those that hold in the whole cluster.
func (a rbac) rulesOf(req *http.Request, c *cluster, namespace string) (rules []rbacv1.PolicyRule) {
	for _, role := range a.bound {
		if role.group == user.AllAuthenticated || isPrivileged(req) {
			rules = append(rules, role.rules...)
		}
	}
	caller := req.Header.Get(authenticationv1.ImpersonateUserHeader)
	if n := slices.Index(a.layout.Users, caller); caller == ownerOf(namespace) || n >= 0 && slices.Contains(a.layout.Granted(c.number, n), namespace) {
		rules = append(rules, a.reader.rules...)
	}
	return rules
}

func (a rbac) reviewAccess(w http.ResponseWriter, req *http.Request, c *cluster) {
	var review authorizationv1.SelfSubjectAccessReview
	if err := json.NewDecoder(req.Body).Decode(&review); err != nil || review.Spec.ResourceAttributes == nil {
		refuse(w, apierrors.NewBadRequest("a review must be JSON with resourceAttributes"))
		return
	}
	asked := review.Spec.ResourceAttributes
	has := func(values []string, value string) bool {
		return slices.Contains(values, value) || slices.Contains(values, "*")
	}
	review.Status.Allowed = slices.ContainsFunc(a.rulesOf(req, c, asked.Namespace), func(r rbacv1.PolicyRule) bool {
		return has(r.Verbs, asked.Verb) && has(r.APIGroups, asked.Group) && has(r.Resources, strings.TrimSuffix(asked.Resource+"/"+asked.Subresource, "/"))
	})
	w.WriteHeader(http.StatusCreated)
	send(w, review)
}

func (a rbac) reviewRules(w http.ResponseWriter, req *http.Request, c *cluster) {
	var review authorizationv1.SelfSubjectRulesReview
	if err := json.NewDecoder(req.Body).Decode(&review); err != nil || review.Spec.Namespace == "" {
		refuse(w, apierrors.NewBadRequest("no namespace on request"))
		return
	}
	status := &review.Status
	for _, r := range a.rulesOf(req, c, review.Spec.Namespace) {
		if len(r.Resources) > 0 {
			status.ResourceRules = append(status.ResourceRules, authorizationv1.ResourceRule{Verbs: r.Verbs, APIGroups: r.APIGroups, Resources: r.Resources})
		} else {
			status.NonResourceRules = append(status.NonResourceRules, authorizationv1.NonResourceRule{Verbs: r.Verbs, NonResourceURLs: r.NonResourceURLs})
		}
	}
	review.Spec.Namespace = "" // an API server does not repeat it
	w.WriteHeader(http.StatusCreated)
	send(w, review)
}

// reviewSelf says whom a request impersonates.
func reviewSelf(w http.ResponseWriter, req *http.Request) {
	who := authenticationv1.UserInfo{
		Username: req.Header.Get(authenticationv1.ImpersonateUserHeader), UID: req.Header.Get(authenticationv1.ImpersonateUIDHeader),
		Groups: req.Header.Values(authenticationv1.ImpersonateGroupHeader), Extra: map[string]authenticationv1.ExtraValue{},
	}
	for name, values := range req.Header {
		if key, ok := strings.CutPrefix(name, authenticationv1.ImpersonateUserExtraHeaderPrefix); ok {
			who.Extra[key] = values
		}
	}
	w.WriteHeader(http.StatusCreated)
	send(w, authenticationv1.SelfSubjectReview{
		TypeMeta: metav1.TypeMeta{APIVersion: authenticationv1.SchemeGroupVersion.String(), Kind: "SelfSubjectReview"},
		Status:   authenticationv1.SelfSubjectReviewStatus{UserInfo: who},
	})
}
