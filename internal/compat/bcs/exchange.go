package bcs

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
)

// maxReplyBytes bounds a reply that is read whole. The list of all definitions is the largest.
const maxReplyBytes = 256 << 20

// readBody returns the request's body, which is a JSON object. Only a delete may have none.
func (c *call) readBody() ([]byte, error) {
	body, err := io.ReadAll(http.MaxBytesReader(c.w, c.req.Body, c.MaxBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("the limit is %d bytes (--max-body-bytes)", c.MaxBodyBytes))
	}
	switch body = bytes.TrimSpace(body); {
	case err != nil:
		return nil, badRequest("the body could not be read: %v", err)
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
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, maxReplyBytes))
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
	return failure(http.StatusBadGateway, metav1.StatusReasonUnknown, "cluster %q got the request, but its reply cannot be read: %v", c.member.Name(), err)
}

func (c *call) write(r reply) {
	c.w.Header()["Warning"] = r.warnings
	c.w.Header().Set("Content-Type", runtime.ContentTypeJSON)
	c.w.WriteHeader(r.code)
	_, _ = c.w.Write(r.body) // fails only if the client has gone
}
