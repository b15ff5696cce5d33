package cachetest

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/transport"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// Member is an API server in memory. It serves health, discovery, self reviews, its start time, the
// identities of CRDs, and the verbs get, list, watch, create, update and delete. It sends JSON, with
// whole objects and no tables. Its methods are safe for concurrent use.
type Member struct {
	Name string
	uid  types.UID

	mu         sync.Mutex // guards the fields below
	served     []member.Resource
	aggregated []schema.GroupVersion
	objects    map[objectKey]stored
	events     []event
	changed    chan struct{} // closed when a watch may have something to do
	watches    sets.Set[*watchBody]
	held, down bool
	allows     func(Request) bool
	hooks      []*Hook
	requests   []Request

	restarts int
	edits    map[string]int64 // of each CRD, by name
	// A page and a watch cannot be of a version with fewer events than these.
	compacted, oldestWatch int
}

// Request is what a Member is asked to do, or is asked about in an access review.
type Request struct {
	request.RequestInfo
	// User and Groups are impersonated. They are empty for the gateway's own credential.
	User   string
	Groups []string
	HTTP   *http.Request
}

// NewMember returns a member that serves the resources which this package declares, and has no objects.
func NewMember(name string) *Member {
	return &Member{
		Name: name, uid: uuid.NewUUID(), objects: map[objectKey]stored{}, changed: make(chan struct{}), watches: sets.New[*watchBody](),
		served: []member.Resource{Pods, ConfigMaps, Secrets, Namespaces, Roles, RoleBindings, ClusterRoles, ClusterRoleBindings},
		edits:  map[string]int64{},
		allows: func(Request) bool { return false },
	}
}

// Authorize sets the rule for impersonated users, who at first may do nothing. It judges both their
// requests and their access reviews. A rules review says that it is incomplete, as with a webhook.
func (m *Member) Authorize(allows func(Request) bool) {
	m.update(func() { m.allows = allows })
}

// Requests returns the matching requests that have reached the member, oldest first.
func (m *Member) Requests(match func(Request) bool) []Request {
	m.mu.Lock()
	all := slices.Clone(m.requests)
	m.mu.Unlock()
	return slices.DeleteFunc(all, func(r Request) bool { return !match(r) })
}

// update makes a change, and lets the watches look at it.
func (m *Member) update(change func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	change()
	m.notifyLocked()
}

func (m *Member) notifyLocked() { wakeup.Broadcast(&m.changed) }

// RoundTrip answers a request.
func (m *Member) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		defer func() { _ = req.Body.Close() }()
	}
	parser := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	info, err := parser.NewRequestInfo(req)
	if err != nil {
		return nil, err
	}
	r := Request{RequestInfo: *info, User: req.Header.Get(transport.ImpersonateUserHeader), Groups: req.Header[transport.ImpersonateGroupHeader], HTTP: req}
	m.mu.Lock()
	m.requests = append(m.requests, r)
	down, hooks, rule := m.down, slices.Clone(m.hooks), m.allows
	m.mu.Unlock()
	if down {
		return nil, errDown
	}
	if err := announceConn(req); err != nil {
		return nil, err
	}
	// No hook sees this, so that a fault of the type Namespace does not make the member another cluster.
	if r.Path == "/api/v1/namespaces/kube-system" && r.User == "" {
		return Reply(http.StatusOK, metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: r.Name, UID: m.uid}}), nil
	}
	for _, hook := range slices.Backward(hooks) {
		if resp, err := (*hook)(r); resp != nil || err != nil { //nolint:bodyclose // it is returned
			return resp, err
		}
	}

	allows := func(r Request) bool { return r.User == "" || rule(r) }
	switch {
	case r.Path == "/readyz":
		return Reply(http.StatusOK, "ok"), nil
	case r.Path == "/version":
		return Reply(http.StatusOK, version.Info{Major: "1", Minor: "34", GitVersion: "v1.34.0"}), nil
	case r.Path == "/api", r.Path == "/apis":
		return m.discovery(r.Path == "/api"), nil
	case r.Resource == "apiservices":
		return m.apiServices(), nil
	case r.Path == "/metrics/slis":
		return m.healthMetrics(), nil
	case r.Resource == "customresourcedefinitions" && r.Verb == "get" && r.User == "":
		return m.definition(r), nil
	case r.Resource == "selfsubjectreviews":
		return reviewSelf(r), nil
	case r.Resource == "selfsubjectaccessreviews":
		return reviewAccess(r, allows), nil
	case r.Resource == "selfsubjectrulesreviews":
		return Reply(http.StatusCreated, authorizationv1.SelfSubjectRulesReview{Status: authorizationv1.SubjectRulesReviewStatus{Incomplete: true}}), nil
	case !allows(r):
		return failure(apierrors.NewForbidden(r.groupResource(), r.Name, errors.New("the member's rule denies it"))), nil
	}
	return m.serveObjects(r), nil
}

// announceConn does what a transport does before it sends. A member.Conn holds other requests back
// until then, and may close the connection to keep this one from being sent.
func announceConn(req *http.Request) error {
	conn, _ := net.Pipe()
	if trace := httptrace.ContextClientTrace(req.Context()); trace != nil && trace.GotConn != nil {
		trace.GotConn(httptrace.GotConnInfo{Conn: conn})
	}
	return conn.SetDeadline(time.Time{}) // fails if it is closed
}

func (r Request) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: r.APIGroup, Resource: r.Resource}
}

// reviewSelf repeats the impersonated identity, which proves to a member.Conn that it arrives.
func reviewSelf(r Request) *http.Response {
	who := authenticationv1.UserInfo{
		Username: r.User, Groups: r.Groups, UID: r.HTTP.Header.Get(transport.ImpersonateUIDHeader), Extra: map[string]authenticationv1.ExtraValue{},
	}
	for name, values := range r.HTTP.Header {
		if key, ok := strings.CutPrefix(name, transport.ImpersonateUserExtraHeaderPrefix); ok {
			who.Extra[key] = values
		}
	}
	return Reply(http.StatusCreated, authenticationv1.SelfSubjectReview{Status: authenticationv1.SelfSubjectReviewStatus{UserInfo: who}})
}

func reviewAccess(r Request, allows func(Request) bool) *http.Response {
	var review authorizationv1.SelfSubjectAccessReview
	if err := json.NewDecoder(r.HTTP.Body).Decode(&review); err != nil || review.Spec.ResourceAttributes == nil {
		return failure(apierrors.NewBadRequest("the review is not about a resource"))
	}
	a := review.Spec.ResourceAttributes
	r.RequestInfo = request.RequestInfo{
		IsResourceRequest: true, Verb: a.Verb, APIGroup: a.Group, APIVersion: a.Version,
		Resource: a.Resource, Subresource: a.Subresource, Namespace: a.Namespace, Name: a.Name,
	}
	review.Status.Allowed = allows(r)
	return Reply(http.StatusCreated, review)
}

// Reply returns a response whose body is a value in JSON.
func Reply(code int, body any) *http.Response {
	return respond(code, io.NopCloser(bytes.NewReader(mustMarshal(body))))
}

func respond(code int, body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {"application/json"}}, Body: body, ContentLength: -1}
}

func failure(err *apierrors.StatusError) *http.Response {
	return Reply(int(err.ErrStatus.Code), statusOf(err))
}

func statusOf(err *apierrors.StatusError) metav1.Status {
	status := err.ErrStatus
	status.APIVersion, status.Kind = "v1", "Status"
	return status
}

// mustMarshal panics on a value that JSON cannot hold, which is a mistake in the test.
func mustMarshal(value any) []byte {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}
