package faults

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/transport"

	"github.com/fleetgate/fleetgate/test/faults/history"
)

var errWatchCut = errors.New("the watch was cut")

// front is the last step of the gateway's way to a member. It records the gateway's own requests, and
// lets a fault answer in the member's place.
type front struct {
	run     *run
	cluster string

	mu      sync.Mutex // guards the fields below
	rule    rule
	watches map[*http.Request]context.CancelCauseFunc
	// token is that of the latest request.
	token string
}

// rule may change a request, and reports whether it has answered it. The question is zero for a caller's request.
type rule func(http.ResponseWriter, *http.Request, history.Question) bool

// setRule replaces the rule. Nil lets everything through.
func (f *front) setRule(r rule) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.rule = r
}

// endWatches ends the gateway's own watches as a server does, and leaves their connections open.
func (f *front) endWatches() {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, end := range f.watches {
		end(errWatchCut)
	}
}

func (f *front) latestToken() string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.token
}

func (f *front) serve(w http.ResponseWriter, req *http.Request, member http.Handler) {
	start, question := f.run.now(), f.questionOf(req)
	ctx, end := context.WithCancelCause(req.Context())
	defer end(nil)
	req = req.WithContext(ctx)
	reply := &reply{ResponseWriter: w, watch: question.Purpose == history.Watch}

	f.mu.Lock()
	rule := f.rule
	f.token = strings.TrimPrefix(req.Header.Get("Authorization"), "Bearer ")
	if reply.watch {
		f.watches[req] = end
	}
	f.mu.Unlock()
	defer func() {
		f.mu.Lock()
		delete(f.watches, req)
		f.mu.Unlock()
		if question.Purpose != "" {
			seconds, _ := strconv.Atoi(w.Header().Get("Retry-After")) // none is zero
			call := history.Call{Span: f.run.since(start), Question: question, Code: reply.code}
			if call.Code == http.StatusTooManyRequests {
				call.RetryAfter = time.Duration(seconds) * time.Second
			}
			f.run.record(func(h *history.History) { h.Calls = append(h.Calls, call) })
		}
		if errors.Is(context.Cause(ctx), errWatchCut) && reply.code != 0 {
			_ = recover() // the proxy panics to break its reply off
		}
	}()
	if rule == nil || !rule(reply, req, question) {
		member.ServeHTTP(reply, req)
	}
}

// questionOf returns the zero Question for a request that the gateway sends for a caller. An administrator's
// live read bears no mark of that. But here each names a namespace, and the gateway's own lists and watches name none.
func (f *front) questionOf(req *http.Request) history.Question {
	parser := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	info, _ := parser.NewRequestInfo(req) // it returns what it could read
	q, query := history.Question{Cluster: f.cluster, Resource: info.Resource, Custom: info.APIGroup == widgetGroup}, req.URL.Query()
	user, metadata := req.Header.Get(transport.ImpersonateUserHeader), strings.Contains(req.Header.Get("Accept"), "PartialObjectMetadata")
	switch {
	case info.APIGroup == "authorization.k8s.io":
		body, _ := io.ReadAll(req.Body) // the member refuses a part
		req.Body = io.NopCloser(bytes.NewReader(body))
		q.Purpose, q.Detail = history.Review, " for "+user+" "+string(body)
	case info.Resource == "selfsubjectreviews", info.Resource == "namespaces" && info.Name == "kube-system":
		q.Purpose, q.Resource = history.Check, req.URL.Path
	case user != "", info.Namespace != "", req.Header.Get("X-Forwarded-For") != "":
		return history.Question{}
	case req.URL.Path == "/readyz":
		q.Purpose, q.Resource = history.Probe, req.URL.Path
	case !info.IsResourceRequest:
		q.Purpose, q.Resource = history.Check, req.URL.Path
	case info.Verb == "get" && !metadata: // a whole CRD, for a caller's write
		return history.Question{}
	case info.Verb == "get":
		q.Purpose, q.Detail = history.MetadataGet, " "+info.Name
	case info.Verb == "watch":
		q.Purpose = history.Watch
	case metadata:
		q.Purpose, q.Detail = history.MetadataList, " with limit "+cmp.Or(query.Get("limit"), "0")
	case query.Has("continue"):
		q.Purpose = history.Page
	default:
		q.Purpose = history.FullList
	}
	return q
}

// reply notes the status of an answer.
type reply struct {
	http.ResponseWriter
	watch bool
	code  int
}

func (r *reply) WriteHeader(code int) {
	if code == http.StatusBadGateway {
		panic(http.ErrAbortHandler) // this is the proxy's, for a member that is down and would not answer at all
	}
	r.code = code
	r.ResponseWriter.WriteHeader(code)
}

func (r *reply) Write(data []byte) (int, error) {
	if r.watch && bytes.Contains(data, []byte(`"code":410`)) {
		r.code = http.StatusGone
	}
	return r.ResponseWriter.Write(data)
}

// Unwrap lets the proxy flush.
func (r *reply) Unwrap() http.ResponseWriter { return r.ResponseWriter }
