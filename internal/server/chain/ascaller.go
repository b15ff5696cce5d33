package chain

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"maps"
	"net/http"
	"strconv"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/route"
)

// replyFactor is the memory that a byte of a reply takes while it is gathered, decoded and printed.
const replyFactor = 8

// callerTransport is a route.Request's AsCaller. Each of its requests enters the chain at the top, with the
// credentials of the first one, so nothing that holds for the caller's own requests can be missed for these.
type callerTransport struct {
	chain http.Handler
	// first has the headers as they came. The filters take the credentials out of the original's.
	first *http.Request
}

func newCallerTransport(chain http.Handler, req *http.Request) *callerTransport {
	first := req.Clone(req.Context())
	for _, name := range []string{"Accept", "Accept-Encoding", "Cache-Control", "Connection", "Content-Length", "Content-Type", "Kubectl-Command", "Upgrade"} {
		first.Header.Del(name)
	}
	first.Method, first.Body, first.ContentLength, first.TransferEncoding = http.MethodGet, http.NoBody, 0, nil
	return &callerTransport{chain, first}
}

func (t *callerTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
	ctx, cancel := context.WithCancel(t.first.Context())
	defer cancel()
	defer context.AfterFunc(req.Context(), cancel)()
	inner := t.first.Clone(ctx)
	inner.URL.Path, inner.URL.RawPath, inner.URL.RawQuery, inner.RequestURI = req.URL.Path, req.URL.RawPath, req.URL.RawQuery, req.URL.RequestURI()
	maps.Copy(inner.Header, req.Header)

	account := budget.From(req.Context())
	reply := &gatheredReply{header: http.Header{}, cancel: cancel, reserve: func(bytes int) error { return account.Reserve(ctx, replyFactor*int64(bytes)) }}
	if req.Method != http.MethodGet {
		reply.refusal = apistatus.NotAllowed("this route only reads")
	} else {
		reply.gather(t.chain, inner)
	}
	if err := req.Context().Err(); err != nil {
		return nil, err
	}
	if refusal := reply.refusal; refusal != nil {
		reply = &gatheredReply{header: http.Header{}, reserve: func(int) error { return nil }}
		route.WriteError(reply, refusal)
	}
	code := cmp.Or(reply.code, http.StatusOK)
	return &http.Response{
		StatusCode: code, Status: strconv.Itoa(code) + " " + http.StatusText(code), Header: reply.header,
		Body: io.NopCloser(&reply.body), ContentLength: int64(reply.body.Len()), Request: req,
	}, nil
}

// gatheredReply holds a whole reply, as far as the memory of a request allows.
type gatheredReply struct {
	reserve func(bytes int) error
	cancel  context.CancelFunc

	code   int
	header http.Header
	body   bytes.Buffer
	// refusal is set if body is not the whole reply.
	refusal error
}

func (r *gatheredReply) gather(chain http.Handler, req *http.Request) {
	defer func() {
		if recover() != nil { // the chain lets only http.ErrAbortHandler through
			r.refusal = cmp.Or(r.refusal, apistatus.Unavailable("the answer was broken off; try again"))
		}
	}()
	chain.ServeHTTP(r, req)
}

func (r *gatheredReply) Header() http.Header { return r.header }

func (r *gatheredReply) WriteHeader(code int) { r.code = cmp.Or(r.code, code) }

func (r *gatheredReply) Write(p []byte) (int, error) {
	if r.refusal == nil {
		r.refusal = r.reserve(len(p))
	}
	if r.refusal != nil {
		r.cancel()
		return 0, r.refusal
	}
	return r.body.Write(p)
}

func (*gatheredReply) Flush() {}
