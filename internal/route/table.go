package route

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/member"
)

// The prefixes that a kubeconfig's server address ends in.
const (
	// FleetPrefix leads to the fleet view.
	FleetPrefix = "/fleet"
	// WritePrefix leads to the fleet view with changes allowed.
	WritePrefix = FleetPrefix + "/write"
	// ClusterPrefix, followed by a cluster's name, leads to that cluster.
	ClusterPrefix = "/clusters/"
)

// anyRest ends a Route.Path that matches longer paths too.
const anyRest = "/..."

// A Table holds all routes of a server. The first one that matches a path serves it.
type Table []Route

// Parse finds the route of req and resolves its path. Its errors are Statuses.
func (t Table) Parse(req *http.Request) (*Request, error) {
	if err := member.CheckPath(req.URL.Path); err != nil {
		return nil, err
	}
	path := escapedPath(req.URL)
	for i := range t {
		switch cluster, rest, ok := match(t[i].Path, path); {
		case !ok:
		case cluster == "" && strings.Contains(t[i].Path, "{cluster}"):
			return nil, apistatus.BadRequest("the path %.200q names no cluster; write %s", req.URL.Path, strings.Replace(t[i].Path, "{cluster}", "NAME", 1))
		default:
			r := &Request{Route: &t[i], Cluster: cluster, Prefix: path[:len(path)-len(rest)]}
			if err := r.resolve(req, path, rest); err != nil {
				return nil, err
			}
			return r, nil
		}
	}
	return nil, apierrors.NewNotFound(schema.GroupResource{Resource: "path"}, req.URL.Path)
}

// match compares an escaped path with a Route.Path. It allocates only to unescape a segment.
func match(pattern, path string) (cluster, rest string, ok bool) {
	for pattern != anyRest {
		if pattern == "" || len(path) < 2 {
			return cluster, "", pattern == "" && path == ""
		}
		var want, got string
		want, pattern = cutSegment(pattern)
		got, path = cutSegment(path)
		switch {
		case want == "{cluster}":
			cluster = got
		case got != want && (got == "" || !strings.HasPrefix(want, "{")):
			return "", "", false
		}
	}
	return cluster, path, true
}

// resolve completes r from rest, which is the end of the escaped path that its route left over.
func (r *Request) resolve(req *http.Request, path, rest string) (err error) {
	if r.Route.Resolve != nil {
		if rest, err = r.Route.Resolve(r, rest); err != nil {
			return err
		}
		r.Prefix = path[:len(path)-len(rest)]
	}
	if r.Inner, err = innerURL(r.Route.Base+rest, req.URL.RawQuery); err != nil {
		return err
	}
	if r.Info, err = member.ParseRequestInfo(req.Method, r.Inner); err != nil {
		return err
	}
	if r.Route.IsStream != nil {
		r.stream = r.Route.IsStream(r)
	} else {
		r.stream = req.Header.Get("Upgrade") != "" || isStream(r.Info)
	}
	return nil
}

// Outer returns the object that a hub finds in a path of the form
// /apis/GROUP/VERSION/RESOURCE/NAME/SUBRESOURCE/... The result has no user and no verb.
func Outer(u *url.URL) authorizer.AttributesRecord {
	a := authorizer.AttributesRecord{ResourceRequest: true}
	_, path := cutSegment(escapedPath(u))
	for _, segment := range []*string{&a.APIGroup, &a.APIVersion, &a.Resource, &a.Name, &a.Subresource} {
		*segment, path = cutSegment(path)
	}
	return a
}

// escapedPath returns the path as it was sent. URL.EscapedPath alone turns %2F into "/"
// as soon as the client left some other character unescaped.
func escapedPath(u *url.URL) string {
	if u.RawPath != "" {
		if path, err := url.PathUnescape(u.RawPath); err == nil && path == u.Path {
			return u.RawPath
		}
	}
	return u.EscapedPath()
}

// cutSegment splits a validly escaped path into its first segment, unescaped, and the
// rest, which is empty or starts with "/".
func cutSegment(path string) (segment, rest string) {
	segment = strings.TrimPrefix(path, "/")
	if i := strings.IndexByte(segment, '/'); i >= 0 {
		segment, rest = segment[:i], segment[i:]
	}
	if unescaped, err := url.PathUnescape(segment); err == nil {
		segment = unescaped
	}
	return segment, rest
}

func innerURL(escaped, query string) (*url.URL, error) {
	escaped = cmp.Or(escaped, "/")
	path, err := url.PathUnescape(escaped)
	if err != nil || escaped[0] != '/' {
		return nil, apistatus.BadRequest("%.200q is not an absolute, correctly escaped path", escaped)
	}
	u := &url.URL{Path: path, RawQuery: query}
	if path != escaped {
		u.RawPath = escaped
	}
	return u, nil
}
