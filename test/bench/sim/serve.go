package sim

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/version"

	"github.com/fleetgate/fleetgate/test/bench/workload"
)

const (
	rbacPath = "/apis/rbac.authorization.k8s.io/v1/"
	// fixedVersion is the resource version of all objects but pods, which never change.
	fixedVersion = "1"
	readerRole   = "pod-reader"
)

// ServeHTTP serves /NAME/... as that cluster's API server.
func (f *Fleet) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	name, path, _ := strings.Cut(strings.TrimPrefix(req.URL.Path, "/"), "/")
	c, query := f.clusters[name], req.URL.Query()
	w.Header().Set("Content-Type", "application/json")
	path = "/" + path
	switch {
	case req.Header.Get("Authorization") != "Bearer "+f.token:
		refuse(w, http.StatusUnauthorized, "the token is wrong")
	case c == nil:
		refuse(w, http.StatusNotFound, "no simulated cluster is named "+name)
	case path == "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews" && req.Method == http.MethodPost:
		f.review(w, req, c)
	case path == "/apis/authentication.k8s.io/v1/selfsubjectreviews" && req.Method == http.MethodPost:
		reviewSelf(w, req)
	case path == "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews" && req.Method == http.MethodPost:
		w.WriteHeader(http.StatusCreated)
		send(w, authorizationv1.SelfSubjectRulesReview{})
	case req.Method != http.MethodGet, query.Has("labelSelector"), query.Has("fieldSelector"), !isPrivileged(req):
		refuse(w, http.StatusBadRequest, "writes, selectors and reads as a restricted user are not simulated")
	case f.bulk != nil && path == "/openapi/v2":
		f.serveOpenAPI(w, req, c)
	case f.bulk != nil && path == "/api/v1/secrets":
		f.serveSecrets(w, req)
	case f.bulk != nil && path == "/api/v1/configmaps":
		f.serveConfigMaps(w, req, c)
	default:
		f.get(w, req, c, path)
	}
}

func isPrivileged(req *http.Request) bool {
	return req.Header.Get(authenticationv1.ImpersonateUserHeader) == "" || slices.Contains(req.Header.Values(authenticationv1.ImpersonateGroupHeader), "system:masters")
}

func (f *Fleet) get(w http.ResponseWriter, req *http.Request, c *cluster, path string) {
	switch path {
	case "/readyz":
		_, _ = w.Write([]byte("ok"))
	case "/version":
		send(w, version.Info{Major: "1", Minor: "34", GitVersion: "v1.34.0-simulated"})
	case "/api":
		core := []apidiscoveryv2.APIResourceDiscovery{resource("pods", "Pod", true), resource("namespaces", "Namespace", false)}
		if f.bulk != nil {
			core = append(core, resource("secrets", "Secret", true), resource("configmaps", "ConfigMap", true))
		}
		discover(w, group("", core...))
	case "/apis":
		groups := []apidiscoveryv2.APIGroupDiscovery{group(rbacv1.GroupName, resource("roles", "Role", true), resource("rolebindings", "RoleBinding", true),
			resource("clusterroles", "ClusterRole", false), resource("clusterrolebindings", "ClusterRoleBinding", false))}
		if f.bulk != nil {
			groups = append(groups, group(c.ownGroup(), resource("widgets", "Widget", true)))
		}
		discover(w, groups...)
	case "/api/v1/pods":
		if isWatch(req) {
			f.watchPods(w, req, c)
		} else {
			f.listPods(w, req, c)
		}
	case "/api/v1/namespaces":
		serveFixed(w, req, f.namespaces)
	case rbacPath + "rolebindings":
		serveFixed(w, req, func() []metav1.Object { return f.bindings(c) })
	case rbacPath + "clusterroles":
		serveFixed(w, req, func() []metav1.Object {
			return []metav1.Object{&rbacv1.ClusterRole{
				TypeMeta: rbacType("ClusterRole"), ObjectMeta: fixedMeta("", readerRole),
				Rules: []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods"}, Verbs: readVerbs()}},
			}}
		})
	case rbacPath + "roles", rbacPath + "clusterrolebindings":
		serveFixed(w, req, func() []metav1.Object { return nil })
	default:
		refuse(w, http.StatusNotFound, path+" is not simulated")
	}
}

func send(w http.ResponseWriter, reply any) { _ = json.NewEncoder(w).Encode(reply) }

func refuse(w http.ResponseWriter, code int, message string) {
	w.WriteHeader(code)
	send(w, metav1.Status{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}, Status: metav1.StatusFailure, Code: int32(code), Message: message})
}

func readVerbs() []string { return []string{"get", "list", "watch"} }

func resource(name, kind string, namespaced bool) apidiscoveryv2.APIResourceDiscovery {
	r := apidiscoveryv2.APIResourceDiscovery{
		Resource: name, SingularResource: strings.ToLower(kind), Scope: apidiscoveryv2.ScopeCluster,
		ResponseKind: &metav1.GroupVersionKind{Version: "v1", Kind: kind}, Verbs: readVerbs(),
	}
	if namespaced {
		r.Scope = apidiscoveryv2.ScopeNamespace
	}
	return r
}

func group(name string, resources ...apidiscoveryv2.APIResourceDiscovery) apidiscoveryv2.APIGroupDiscovery {
	for _, r := range resources {
		r.ResponseKind.Group = name
	}
	return apidiscoveryv2.APIGroupDiscovery{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Versions:   []apidiscoveryv2.APIVersionDiscovery{{Version: "v1", Resources: resources, Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent}},
	}
}

func discover(w http.ResponseWriter, groups ...apidiscoveryv2.APIGroupDiscovery) {
	w.Header().Set("Content-Type", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList")
	send(w, apidiscoveryv2.APIGroupDiscoveryList{
		TypeMeta: metav1.TypeMeta{APIVersion: apidiscoveryv2.SchemeGroupVersion.String(), Kind: "APIGroupDiscoveryList"}, Items: groups,
	})
}

func fixedMeta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(namespace + "." + name), ResourceVersion: fixedVersion}
}

func rbacType(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
}

func (f *Fleet) namespaces() (objects []metav1.Object) {
	for n := range f.layout.Namespaces {
		objects = append(objects, &corev1.Namespace{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}, ObjectMeta: fixedMeta("", workload.Namespace(n))})
	}
	return objects
}

// readers returns the users who may read the pods of a namespace.
func (f *Fleet) readers(c *cluster, namespace string) []string {
	users := []string{namespace + "-owner"}
	if slices.Contains(f.layout.Granted(c.number), namespace) {
		users = append(users, f.layout.User)
	}
	return users
}

func (f *Fleet) bindings(c *cluster) (objects []metav1.Object) {
	for n := range f.layout.Namespaces {
		binding := &rbacv1.RoleBinding{
			TypeMeta: rbacType("RoleBinding"), ObjectMeta: fixedMeta(workload.Namespace(n), "readers"),
			RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: readerRole},
		}
		for _, user := range f.readers(c, binding.Namespace) {
			binding.Subjects = append(binding.Subjects, rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: rbacv1.UserKind, Name: user})
		}
		objects = append(objects, binding)
	}
	return objects
}

func (f *Fleet) review(w http.ResponseWriter, req *http.Request, c *cluster) {
	var review authorizationv1.SelfSubjectAccessReview
	if err := json.NewDecoder(req.Body).Decode(&review); err != nil || review.Spec.ResourceAttributes == nil {
		refuse(w, http.StatusBadRequest, "a review must be JSON with resourceAttributes")
		return
	}
	f.reviews.Add(1)
	asked, user := review.Spec.ResourceAttributes, req.Header.Get("Impersonate-User")
	review.Status.Allowed = isPrivileged(req) || asked.Group == "" && asked.Resource == "pods" && asked.Subresource == "" &&
		slices.Contains(readVerbs(), asked.Verb) && slices.Contains(f.readers(c, asked.Namespace), user)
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
	send(w, authenticationv1.SelfSubjectReview{Status: authenticationv1.SelfSubjectReviewStatus{UserInfo: who}})
}
