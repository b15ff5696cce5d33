package sim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
)

// ServeHTTP serves /NAME/... as that cluster's API server.
func (f *Fleet) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	name, _, _ := strings.Cut(strings.TrimPrefix(req.URL.Path, "/"), "/")
	c, path, query := f.clusters[name], strings.TrimPrefix(req.URL.Path, "/"+name), req.URL.Query()
	w.Header().Set("Content-Type", "application/json")
	if c == nil {
		refuse(w, notFound("clusters", name))
		return
	}
	target, isResource := parsePath(path)
	kind := KindOf(req.Method, path, query, req.Header)
	c.requests[kind].Add(1)
	switch throttling := c.throttling.Load(); {
	case req.Header.Get("Authorization") != "Bearer "+f.token:
		refuse(w, apierrors.NewUnauthorized("the token is wrong"))
	case throttling.refuses(kind):
		w.Header().Set("Retry-After", strconv.Itoa(throttling.RetryAfter))
		refuse(w, apierrors.NewTooManyRequests("Too many requests, please try again later.", throttling.RetryAfter))
	case kind == Health:
		_, _ = w.Write([]byte("ok"))
	case !isResource:
		f.describe(w, req, c, path)
	case kind == Review && strings.HasSuffix(path, "/selfsubjectaccessreviews"):
		f.rbac.reviewAccess(w, req, c)
	case kind == Review && strings.HasSuffix(path, "/selfsubjectrulesreviews"):
		f.rbac.reviewRules(w, req, c)
	case kind == SelfReview:
		reviewSelf(w, req)
	case req.Method != http.MethodGet, !isPrivileged(req):
		refuse(w, apierrors.NewBadRequest("writes, and reads as a restricted user, are not simulated"))
	default:
		r := f.resources[target.list]
		if r == nil {
			refuse(w, notFound("paths", path))
			return
		}
		read{resource: r, cluster: c, target: target, query: query, form: formOf(req.Header, query)}.serve(w, req)
	}
}

func (f *Fleet) describe(w http.ResponseWriter, req *http.Request, c *cluster, path string) {
	switch {
	case path == "/version":
		send(w, version.Info{Major: "1", Minor: "34", GitVersion: "v1.34.0-simulated"})
	case path == "/metrics/slis":
		w.Header().Set("Content-Type", "text/plain; version=0.0.4")
		_, _ = fmt.Fprintf(w, "# TYPE process_start_time_seconds gauge\nprocess_start_time_seconds %g\n", float64(c.now().started.UnixMilli())/1000)
	case path == "/api":
		f.discovery.core.serve(w, req)
	case path == "/apis" && f.bulk != nil:
		f.discovery.with(&resource{group: c.ownGroup(), plural: "widgets", kind: "Widget", namespaced: true}).serve(w, req)
	case path == "/apis":
		f.discovery.named.serve(w, req)
	case path == "/openapi/v2" && f.bulk != nil:
		f.serveOpenAPI(w, req, c)
	default:
		refuse(w, notFound("paths", path))
	}
}

// target is what the path of a request for objects names.
type target struct {
	// list is the path of the type's list in all namespaces.
	list            string
	namespace, name string
}

func parsePath(path string) (t target, isResource bool) {
	parts, prefix := strings.Split(path, "/"), 3
	if strings.HasPrefix(path, "/apis/") {
		prefix = 4
	} else if !strings.HasPrefix(path, "/api/") {
		return t, false
	}
	if len(parts) <= prefix {
		return t, false
	}
	rest := parts[prefix:]
	if len(rest) > 2 && rest[0] == "namespaces" {
		t.namespace, rest = rest[1], rest[2:]
	}
	t.list, t.name = strings.Join(parts[:prefix], "/")+"/"+rest[0], strings.Join(rest[1:], "/")
	return t, true
}

func send(w http.ResponseWriter, reply any) { _ = json.NewEncoder(w).Encode(reply) }

// encode returns the JSON of a value of the API's own types, which cannot fail.
func encode(value any) []byte {
	text, _ := json.Marshal(value)
	return text
}

func notFound(resource, name string) *apierrors.StatusError {
	return apierrors.NewNotFound(schema.GroupResource{Resource: resource}, name)
}

func statusOf(err *apierrors.StatusError) metav1.Status {
	status := err.ErrStatus
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	return status
}

func refuse(w http.ResponseWriter, err *apierrors.StatusError) {
	w.WriteHeader(int(err.ErrStatus.Code))
	send(w, statusOf(err))
}
