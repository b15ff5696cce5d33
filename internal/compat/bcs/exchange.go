package bcs

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"

	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/budget/decoding"
)

// replyFactor is the memory that a byte of a reply takes while it is read.
const replyFactor = 2

// readBody returns the request's body, which is a JSON object. Only a delete may have none.
func (c *call) readBody() ([]byte, error) {
	body, err := decoding.Read(c.w, c.req, c.MaxBodyBytes, "--max-body-bytes")
	switch body = bytes.TrimSpace(body); {
	case err != nil:
		return nil, err
	case len(body) == 0 && c.req.Method == http.MethodDelete:
		return nil, nil
	case len(body) == 0:
		return nil, badRequest("the body is empty; send the object as JSON")
	case body[0] != '{' || !json.Valid(body):
		return nil, badRequest("the body is not a JSON object; this API takes no other format")
	}
	return body, nil
}

// reply is a member's whole answer.
type reply struct {
	code     int
	warnings []string
	body     []byte
}

// outbound returns a request for the member that asks for plain JSON.
func (c *call) outbound(method string, target *url.URL, body []byte) *http.Request {
	out := &http.Request{Method: method, URL: target, RemoteAddr: c.req.RemoteAddr, Header: http.Header{"Accept": {runtime.ContentTypeJSON}}}
	for _, name := range []string{"User-Agent", "X-Forwarded-For", auditinternal.HeaderAuditID} {
		for _, value := range c.req.Header.Values(name) {
			out.Header.Add(name, value)
		}
	}
	if body != nil {
		out.Header.Set("Content-Type", runtime.ContentTypeJSON)
		out.Body, out.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	}
	return out.WithContext(c.req.Context())
}

// exchange makes a request as the caller. A refusal comes back as an error with the member's Status.
func (c *call) exchange(method string, target *url.URL, body []byte) (reply, error) {
	return c.fetch(c.asCaller, c.outbound(method, target, body))
}

func (c *call) asCaller(req *http.Request) (*http.Response, error) {
	return c.state.Conn.As(c.caller, req)
}

func (c *call) fetch(send func(*http.Request) (*http.Response, error), req *http.Request) (reply, error) {
	resp, err := send(req)
	if err != nil {
		return reply{}, err
	}
	defer func() { _ = resp.Body.Close() }()
	return c.readReply(resp)
}

func (c *call) readReply(resp *http.Response) (reply, error) {
	account := budget.From(c.req.Context())
	meter := account.Meter(c.req.Context(), io.LimitReader(resp.Body, account.Limit()), replyFactor)
	body, err := io.ReadAll(meter)
	if err != nil {
		return reply{}, c.badReply(err)
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return reply{code: resp.StatusCode, warnings: resp.Header.Values("Warning"), body: body}, nil
	}
	var status metav1.Status
	if json.Unmarshal(body, &status) == nil && status.Kind == "Status" {
		status.Code = int32(resp.StatusCode)
		return reply{}, &apierrors.StatusError{ErrStatus: status}
	}
	return reply{}, apierrors.NewGenericServerResponse(resp.StatusCode, c.req.Method, schema.GroupResource{}, "", fmt.Sprintf("%.200s", body), 0, false)
}

func (c *call) badReply(err error) error {
	if apierrors.IsTooManyRequests(err) && c.req.Method == http.MethodGet { // a write must not be repeated
		return err
	}
	return failure(http.StatusBadGateway, metav1.StatusReasonUnknown, "cluster %q got the request, but its reply cannot be read: %v", c.member.Name(), err)
}

func (c *call) write(r reply) {
	c.w.Header()["Warning"] = r.warnings
	c.w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	c.w.WriteHeader(r.code)
	_, _ = c.w.Write(r.body) // fails only if the client has gone
}
