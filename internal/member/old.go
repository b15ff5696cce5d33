package member

import (
	"context"
	"io"
	"net/http"
	"net/url"

	"k8s.io/apiserver/pkg/authentication/user"
)

// Path returns the path of the resource's collection in a namespace, or in all for "".
func (r Resource) Path(namespace string) string {
	path := "/apis/" + r.GVR.Group + "/" + r.GVR.Version
	if r.GVR.Group == "" {
		path = "/api/" + r.GVR.Version
	}
	if namespace != "" && r.Namespaced {
		path += "/namespaces/" + namespace
	}
	return path + "/" + r.GVR.Resource
}

// NewGet returns a request in the form that a Conn takes.
func NewGet(ctx context.Context, path string, query url.Values, accept string) *http.Request {
	req := &http.Request{Method: http.MethodGet, URL: &url.URL{Path: path, RawQuery: query.Encode()}, Header: http.Header{"Accept": {accept}}}
	return req.WithContext(ctx)
}

// Own is Do for a raw request of the gateway.
func (c *Conn) Own(req *http.Request) (*http.Response, error) {
	r := Passthrough(nil, req)
	r.AsGateway = true
	return c.Do(req.Context(), r)
}

// As is Do for a raw request of a caller.
func (c *Conn) As(caller user.Info, req *http.Request) (*http.Response, error) {
	return c.Do(req.Context(), Passthrough(caller, req))
}

// OwnBody is Open for a raw request of the gateway.
func (c *Conn) OwnBody(req *http.Request) (io.ReadCloser, error) { return bodyOf(c.Own(req)) }

// AsBody is Open for a raw request of a caller.
func (c *Conn) AsBody(caller user.Info, req *http.Request) (io.ReadCloser, error) {
	return bodyOf(c.As(caller, req))
}

func bodyOf(resp *http.Response, err error) (io.ReadCloser, error) {
	if err != nil {
		return nil, err
	}
	if err := Failure(resp); err != nil {
		_ = resp.Body.Close()
		return nil, err
	}
	return resp.Body, nil
}
