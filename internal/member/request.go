package member

import (
	"bytes"
	"cmp"
	"io"
	"maps"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/internal/apistatus"
)

// Request is what Conn.Do sends. Fill it in for a request that the gateway makes up, and call
// Passthrough for one that a client has made. Do changes none of its maps.
type Request struct {
	// Caller is whom the request is sent for. Exactly one of Caller and AsGateway must be set, so
	// that a forgotten caller never gets the rights of the stored credential.
	Caller user.Info
	// AsGateway marks the gateway's own request, which is sent as the stored credential.
	AsGateway bool
	// Budgeted marks a request that the gateway sends of its own accord, such as an access review that it
	// makes up. It waits for the member's request budget, and takes no part in the in-flight limit, so its
	// sender must bound how many it has under way. Lists and watches AsGateway are budgeted without it.
	Budgeted bool
	// Direct says that the caller has addressed this very cluster, and not the fleet. Only such a change passes a protection.
	Direct bool
	// SmallWindow is for one of many streams whose reader may stall. Such streams have connections of their own, on which
	// the member can send only a little ahead.
	SmallWindow bool
	// Cut, if set, is told why, just before a guard ends the request's stream.
	Cut func(cause error)
	// Admitted, if set, is called when the gateway's own limits have let the request go. The time from then on is the member's.
	Admitted func()

	// Verb is get, list, watch, create, update, patch, delete or deletecollection. Empty means get.
	Verb     string
	Resource schema.GroupVersionResource
	// Namespace is empty for all namespaces, and for a resource that has none.
	Namespace, Name, Subresource string
	// Subpath holds the segments that follow Subresource, which some aggregated APIs have.
	Subpath []string
	// Path, such as "/version", takes the place of Resource. It is not escaped and has no query.
	Path string
	// Query holds the parameters. The verb watch adds its own.
	Query url.Values

	// Accept and ContentType, if empty, are taken from Header, or else are JSON.
	Accept, ContentType string
	// Header holds further fields. Those that state an identity or belong to one hop are left out.
	Header http.Header
	Body   []byte
	// RemoteAddr is the address of the caller's client, which the member sees in X-Forwarded-For.
	RemoteAddr string

	// passed is set by Passthrough, and takes the place of all from Verb on.
	passed *message
	// via is set on this package's own checks of a link. They are sent without waiting for the
	// link's confirmation, because they provide it.
	via *link
	// identity, if not nil, is the impersonation that a check sends in place of the kubeconfig's.
	identity http.Header
}

// Passthrough returns the Request that sends req on unchanged, but for its identity. The URL of req
// holds only the path and query that the member is to see. Conn.Do closes the body.
func Passthrough(caller user.Info, req *http.Request) Request {
	m := &message{
		method: cmp.Or(req.Method, http.MethodGet), header: req.Header, remoteAddr: req.RemoteAddr,
		url:  url.URL{Path: req.URL.Path, RawPath: req.URL.RawPath, RawQuery: req.URL.RawQuery},
		body: req.Body, length: req.ContentLength,
	}
	m.info, m.err = ParseRequestInfo(m.method, &m.url)
	return Request{Caller: caller, passed: m}
}

// IsStream reports whether the request may last for as long as the client likes.
func (r Request) IsStream() bool {
	m := r.passed
	if m == nil {
		m = r.message()
	}
	return m.err == nil && m.isStream()
}

// message is a request in the form in which it is sent. Its info is always parsed from its own
// method and URL, so what is judged cannot differ from what the member gets.
type message struct {
	info *request.RequestInfo
	err  error // why the request cannot be sent; info is then not valid

	method     string
	url        url.URL
	header     http.Header
	body       io.ReadCloser // nil for none
	length     int64
	remoteAddr string
	// compressible says that the reply may be compressed on the way, without its reader's knowledge.
	compressible bool
	smallWindow  bool
}

var methods = map[string]string{
	"get": http.MethodGet, "list": http.MethodGet, "watch": http.MethodGet, "create": http.MethodPost,
	"update": http.MethodPut, "patch": http.MethodPatch, "delete": http.MethodDelete, "deletecollection": http.MethodDelete,
}

func (r *Request) message() *message {
	if r.passed != nil {
		m := *r.passed
		m.header = outboundHeader(m.header) // a copy, since sending writes the identity into it
		return &m
	}
	verb, query := cmp.Or(r.Verb, "get"), r.Query
	if verb == "watch" {
		query = url.Values{}
		maps.Copy(query, r.Query)
		query.Set("watch", "true")
	}
	m := &message{method: methods[verb], url: url.URL{RawQuery: query.Encode()}, header: outboundHeader(r.Header), remoteAddr: r.RemoteAddr, smallWindow: r.SmallWindow}
	m.header.Set("Accept", cmp.Or(r.Accept, m.header.Get("Accept"), runtime.ContentTypeJSON))
	if len(r.Body) > 0 {
		m.header.Set("Content-Type", cmp.Or(r.ContentType, m.header.Get("Content-Type"), runtime.ContentTypeJSON))
		m.body, m.length = io.NopCloser(bytes.NewReader(r.Body)), int64(len(r.Body))
	}
	// An idle watch would hold a decompressor of 40 KB.
	m.compressible = (r.AsGateway && verb != "watch" || verb == "list") && m.header.Get("Accept-Encoding") == ""
	if m.url.Path, m.err = r.path(); m.err != nil {
		return m
	}
	// Parsing the path again finds what would mean something else to the member, such as a
	// delete without a name, which deletes the whole collection.
	m.info, m.err = ParseRequestInfo(m.method, &m.url)
	if m.err == nil && (m.method == "" || m.info.Verb != verb || m.info.Resource != r.Resource.Resource || m.info.Subresource != r.Subresource) {
		m.err = apistatus.BadRequest("a cluster would not take the path %.200q for the %s that is meant; check the resource and the name", m.url.Path, verb)
	}
	return m
}

// path returns the unescaped path. Each name in it is exactly one segment.
func (r *Request) path() (string, error) {
	if r.Resource.Empty() && r.Namespace+r.Name == "" {
		return r.Path, nil
	}
	segments := []string{"api", r.Resource.Version}
	if r.Resource.Group != "" {
		segments = []string{"apis", r.Resource.Group, r.Resource.Version}
	}
	if r.Namespace != "" {
		segments = append(segments, "namespaces", r.Namespace)
	}
	segments = append(segments, r.Resource.Resource)
	if r.Subresource != "" || len(r.Subpath) > 0 {
		segments = append(append(segments, r.Name, r.Subresource), r.Subpath...)
	} else if r.Name != "" {
		segments = append(segments, r.Name)
	}
	for _, segment := range segments {
		if !isPathSegment(segment) {
			return "", apistatus.BadRequest(`%.200q cannot be a name in a cluster: it must not be empty, "." or "..", or contain "/" or "%%"`, segment)
		}
	}
	return "/" + strings.Join(segments, "/"), nil
}

func isPathSegment(name string) bool { return name != "" && len(content.IsPathSegmentName(name)) == 0 }

var infoFactory = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

// CheckPath returns a 400 for a path with dot segments. A proxy before a member may resolve them, and so serve another
// request than the one that was authorized. Behind a prefix such as /k8s/clusters/ID, they even lead to another cluster.
func CheckPath(path string) error {
	for segment := range strings.SplitSeq(path, "/") {
		if segment == "." || segment == ".." {
			return apistatus.BadRequest("the path %.200q has a %q segment; send the resolved path", path, segment)
		}
	}
	return nil
}

// ParseRequestInfo returns what an API server takes a method, path and query to mean. Its errors are Statuses.
func ParseRequestInfo(method string, u *url.URL) (*request.RequestInfo, error) {
	if err := CheckPath(u.Path); err != nil {
		return nil, err
	}
	// The library is not shown the query. It would parse the label selector, and log an error
	// and drop the name for one that holds NAME@CLUSTER.
	info, err := infoFactory.NewRequestInfo(&http.Request{Method: method, URL: &url.URL{Path: u.Path}})
	if err != nil {
		return nil, apistatus.BadRequest("the path %.200q names no resource", u.Path)
	}
	if u.RawQuery == "" || !info.IsResourceRequest || info.Verb != "list" && info.Verb != "deletecollection" {
		return info, nil
	}

	query := u.Query()
	info.LabelSelector, info.FieldSelector = query.Get("labelSelector"), query.Get("fieldSelector")
	if info.Verb != "list" {
		return info, nil
	}
	if asksToWatch(query) {
		info.Verb = "watch"
	}
	if selector, err := fields.ParseSelector(info.FieldSelector); err == nil {
		if name, ok := selector.RequiresExactMatch("metadata.name"); ok && isPathSegment(name) {
			info.Name = name
		}
	}
	return info, nil
}

func asksToWatch(query url.Values) bool {
	watch := query["watch"]
	return len(watch) > 0 && watch[0] != "0" && !strings.EqualFold(watch[0], "false")
}

func (m *message) isRead() bool {
	return m.method == http.MethodGet || m.method == http.MethodHead || m.method == http.MethodOptions
}

func (m *message) isUpgrade() bool { return upgradeProtocol(m.header) != "" }

// toWorkload reports whether the member passes the request on to a pod, Service or node.
func (m *message) toWorkload() bool { return m.info.APIGroup == "" && m.info.Subresource == "proxy" }

func (m *message) isStream() bool {
	if !m.info.IsResourceRequest { // it may still be a watch, under a prefix that the member serves
		return m.isUpgrade() || m.isRead() && asksToWatch(m.url.Query())
	}
	return m.isUpgrade() || m.info.Verb == "watch" || m.info.Subresource == "log" || m.info.Subresource == "proxy"
}

func (m *message) isHealthCheck() bool {
	return m.url.Path == "/readyz" || m.url.Path == "/livez" || m.url.Path == "/healthz"
}

// changesNothing reports whether m is a read of the API, or a review of someone's rights.
func (m *message) changesNothing() bool {
	return m.isRead() && !m.isUpgrade() && !m.toWorkload() || m.info.APIGroup == "authorization.k8s.io"
}

func (m *message) discard() {
	if m.body != nil {
		_ = m.body.Close()
	}
}
