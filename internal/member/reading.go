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

// Body takes the results of a Conn's call. It returns the body of a successful reply, for the
// caller to close, and turns any other reply into its StatusError.
func Body(resp *http.Response, err error) (io.ReadCloser, error) {
	if err != nil {
		return nil, err
	}
	if resp.StatusCode/100 == 2 {
		return resp.Body, nil
	}
	defer func() { _ = resp.Body.Close() }()
	var status metav1.Status
	if json.NewDecoder(io.LimitReader(resp.Body, maxStatusBytes)).Decode(&status) == nil && status.Kind == "Status" {
		status.Code = int32(resp.StatusCode)
		return nil, &apierrors.StatusError{ErrStatus: status}
	}
	if resp.StatusCode < http.StatusBadRequest {
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("the cluster answered with HTTP status %d, and redirects are not followed", resp.StatusCode))
	}
	return nil, apierrors.NewGenericServerResponse(resp.StatusCode, http.MethodGet, schema.GroupResource{}, "", "", 0, false)
}
