package bcs

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/budget/decoding"
	"github.com/fleetgate/fleetgate/internal/member"
)

// replyFactor is the memory that a byte of a reply takes while it is read.
const replyFactor = 2

// readBody returns the request's body, which is a JSON object. Only a delete may have none.
func (c *call) readBody() ([]byte, error) {
	body, err := decoding.Read(c.w, c.req, c.MaxBodyBytes, "--max-body-bytes")
	body = bytes.TrimSpace(body)
	switch {
	case err != nil:
		return nil, err
	case len(body) == 0 && c.req.Method == http.MethodDelete:
		return nil, nil
	case len(body) == 0:
		return nil, apistatus.BadRequest("the body is empty; send the object as JSON")
	case body[0] != '{' || !json.Valid(body):
		return nil, apistatus.BadRequest("the body is not a JSON object; this API takes no other format")
	}
	return body, nil
}

// reply is a member's whole answer.
type reply struct {
	code     int
	warnings []string
	body     []byte
}

// header returns the client's headers that the member is to see, and asks for plain JSON.
func (c *call) header() http.Header {
	header := http.Header{"Accept": {runtime.ContentTypeJSON}}
	for _, name := range []string{"User-Agent", "X-Forwarded-For", auditinternal.HeaderAuditID} {
		for _, value := range c.req.Header.Values(name) {
			header.Add(name, value)
		}
	}
	return header
}

// passthrough returns the client's request to the member, with another body.
func (c *call) passthrough(body []byte) member.Request {
	out := &http.Request{Method: c.req.Method, URL: c.inner, RemoteAddr: c.req.RemoteAddr, Header: c.header()}
	if body != nil {
		out.Header.Set("Content-Type", runtime.ContentTypeJSON)
		out.Body, out.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	}
	return member.Passthrough(c.caller, out)
}

// request returns a further request for the caller, which the client has not made itself.
func (c *call) request(verb string, resource schema.GroupVersionResource, name string) member.Request {
	return member.Request{Caller: c.caller, Verb: verb, Resource: resource, Name: name, Header: c.header(), RemoteAddr: c.req.RemoteAddr}
}

// send returns the member's whole reply. A refusal comes back as an error with the member's Status.
func (c *call) send(r member.Request) (reply, error) {
	ctx, account := c.req.Context(), budget.From(c.req.Context())
	r.Direct = true
	resp, err := c.state.Conn.Open(ctx, r)
	if err != nil {
		return reply{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(account.Meter(ctx, io.LimitReader(resp.Body, account.Limit()), replyFactor))
	if err != nil {
		return reply{}, c.badReply(err)
	}
	return reply{code: resp.StatusCode, warnings: resp.Header.Values("Warning"), body: body}, nil
}

func (c *call) badReply(err error) error {
	if apierrors.IsTooManyRequests(err) && c.req.Method == http.MethodGet { // a write must not be repeated
		return err
	}
	return apistatus.Errorf(http.StatusBadGateway, metav1.StatusReasonUnknown, "cluster %q got the request, but its reply cannot be read: %v", c.member.Name(), err)
}

func (c *call) write(r reply) {
	c.w.Header()["Warning"] = r.warnings
	c.w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	c.w.WriteHeader(r.code)
	_, _ = c.w.Write(r.body) // fails only if the client has gone
}
