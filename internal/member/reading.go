package member

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
)

const maxStatusBytes = 1 << 20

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

// Watchable reports whether the resource can be listed and watched.
func (r Resource) Watchable() bool {
	return slices.Contains(r.Verbs, "list") && slices.Contains(r.Verbs, "watch")
}

// NewGet returns a request in the form that a Conn takes.
func NewGet(ctx context.Context, path string, query url.Values, accept string) *http.Request {
	req := &http.Request{Method: http.MethodGet, URL: &url.URL{Path: path, RawQuery: query.Encode()}, Header: http.Header{"Accept": {accept}}}
	return req.WithContext(ctx)
}

// OwnBody is Own for a caller that wants only a successful reply's body, which it must close.
// Any other reply is returned as its StatusError.
func (c *Conn) OwnBody(req *http.Request) (io.ReadCloser, error) { return bodyOf(req, c.Own) }

// AsBody is to As what OwnBody is to Own.
func (c *Conn) AsBody(caller user.Info, req *http.Request) (io.ReadCloser, error) {
	return bodyOf(req, func(req *http.Request) (*http.Response, error) { return c.As(caller, req) })
}

func bodyOf(req *http.Request, send func(*http.Request) (*http.Response, error)) (io.ReadCloser, error) {
	resp, err := send(req)
	if err != nil {
		return nil, err
	}
	if err := Failure(resp); err != nil {
		_ = resp.Body.Close()
		return nil, err
	}
	return resp.Body, nil
}

// Failure reads the StatusError of a reply, or returns nil for a successful one.
func Failure(resp *http.Response) error {
	if resp.StatusCode/100 == 2 {
		return nil
	}
	var status metav1.Status
	if json.NewDecoder(io.LimitReader(resp.Body, maxStatusBytes)).Decode(&status) == nil && status.Kind == "Status" {
		status.Code = int32(resp.StatusCode)
		return &apierrors.StatusError{ErrStatus: status}
	}
	if resp.StatusCode < http.StatusBadRequest {
		return apierrors.NewServiceUnavailable(fmt.Sprintf("the cluster answered with HTTP status %d, and redirects are not followed", resp.StatusCode))
	}
	return apierrors.NewGenericServerResponse(resp.StatusCode, http.MethodGet, schema.GroupResource{}, "", "", 0, false)
}
