package route

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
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

// Parse resolves the path of req. Its errors are Statuses.
func Parse(req *http.Request) (*Request, error) {
	// A member's path prefix, or a proxy before it, would resolve dot segments
	// and serve another request than the one that was judged here.
	for segment := range strings.SplitSeq(req.URL.Path, "/") {
		if segment == "." || segment == ".." {
			return nil, badRequest("the path %.200q has a %q segment; send the resolved path", req.URL.Path, segment)
		}
	}

	path := escapedPath(req.URL)
	r := &Request{upgrade: req.Header.Get("Upgrade") != ""}
	base, inner := "", path
	var err error
	switch first, rest := cutSegment(path); {
	case first == "fleet":
		r.Kind = Fleet
		r.View, inner, err = parseView(rest)
	case first == "clusters" && len(rest) > 1:
		r.Kind = Cluster
		if r.Cluster, inner = cutSegment(rest); r.Cluster == "" {
			err = badRequest("the path %.200q names no cluster; write /clusters/NAME/...", req.URL.Path)
		}
	case first == "mesosdriver", first == "bcsapi":
		base, inner, err = r.parseBCS(path)
	case first == "apis":
		if foreign, ok, foreignErr := r.parseForeign(rest); ok {
			inner, err = foreign, foreignErr
			r.completeOuter(req.Method, req.URL)
		}
	}
	if err != nil {
		return nil, err
	}
	r.Prefix = path[:len(path)-len(inner)]
	if r.Inner, err = innerURL(base+inner, req.URL.RawQuery); err != nil {
		return nil, err
	}
	if r.Info, err = requestInfo(req.Method, r.Inner); err != nil {
		return nil, err
	}
	return r, nil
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

func parseView(path string) (view View, inner string, err error) {
	var only []labels.Requirement
	for {
		option, rest := cutSegment(path)
		switch option {
		case "write":
			view.Write = true
		case "strict":
			view.Strict = true
		case "last-known":
			view.LastKnown = true
		case "only":
			var selector string
			selector, rest = cutSegment(rest)
			terms, err := labels.ParseToRequirements(selector)
			if err != nil {
				return View{}, "", badRequest("the cluster selector %.200q after /only/ is not a label selector: %.400v", selector, err)
			}
			if len(terms) == 0 {
				return View{}, "", badRequest("/only needs a label selector as its next segment, as in /fleet/only/env=staging")
			}
			only = append(only, terms...)
		default:
			if only != nil {
				view.Only = labels.NewSelector().Add(only...)
			}
			return view, path, nil
		}
		path = rest
	}
}

func innerURL(escaped, query string) (*url.URL, error) {
	if escaped == "" {
		escaped = "/"
	}
	path, err := url.PathUnescape(escaped)
	if err != nil || escaped[0] != '/' {
		return nil, badRequest("%.200q is not an absolute, correctly escaped path", escaped)
	}
	u := &url.URL{Path: path, RawQuery: query}
	if path != escaped {
		u.RawPath = escaped
	}
	return u, nil
}

// requestInfo reads the query itself. The library would also parse the label selector,
// and log an error and drop the name for one that holds NAME@CLUSTER.
func requestInfo(method string, inner *url.URL) (*request.RequestInfo, error) {
	factory := request.RequestInfoFactory{
		APIPrefixes:          sets.NewString("api", "apis"),
		GrouplessAPIPrefixes: sets.NewString("api"),
	}
	info, err := factory.NewRequestInfo(&http.Request{Method: method, URL: &url.URL{Path: inner.Path}})
	if err != nil {
		return nil, badRequest("the path %.200q names no resource", inner.Path)
	}
	if inner.RawQuery == "" || !info.IsResourceRequest || info.Verb != "list" && info.Verb != "deletecollection" {
		return info, nil
	}

	query := inner.Query()
	info.LabelSelector, info.FieldSelector = query.Get("labelSelector"), query.Get("fieldSelector")
	if info.Verb != "list" {
		return info, nil
	}
	if watch := query["watch"]; len(watch) > 0 && watch[0] != "0" && !strings.EqualFold(watch[0], "false") {
		info.Verb = "watch"
	}
	if selector, err := fields.ParseSelector(info.FieldSelector); err == nil {
		if name, ok := selector.RequiresExactMatch("metadata.name"); ok && len(content.IsPathSegmentName(name)) == 0 {
			info.Name = name
		}
	}
	return info, nil
}

func badRequest(format string, args ...any) error {
	return apierrors.NewBadRequest(fmt.Sprintf(format, args...))
}
