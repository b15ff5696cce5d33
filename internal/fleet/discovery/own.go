package discovery

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync/atomic"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/endpoints/request"
	clientdiscovery "k8s.io/client-go/discovery"
)

// IsOwnGroup reports whether the gateway serves the group itself, hiding any member's group of
// that name.
func IsOwnGroup(group string) bool {
	return group == "cluster.karmada.io" || group == "search.karmada.io"
}

// ownAPI reads the gateway's own discovery and OpenAPI in process.
type ownAPI struct {
	handler http.Handler
	known   atomic.Pointer[[]apiGroup]
}

// groups returns the gateway's own groups. They do not change while it runs.
func (o *ownAPI) groups(ctx context.Context) ([]apiGroup, error) {
	if o.handler == nil {
		return nil, nil
	}
	if known := o.known.Load(); known != nil {
		return *known, nil
	}
	resp, err := o.do(newGet(ctx, "/apis", clientdiscovery.AcceptV2))
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf(
			"the gateway's own discovery answered with status %d; check its /apis", resp.StatusCode))
	}
	var list apidiscoveryv2.APIGroupDiscoveryList
	if err := json.NewDecoder(resp.Body).Decode(&list); err != nil {
		return nil, fmt.Errorf("decode the gateway's own discovery: %w", err)
	}
	groups := slices.DeleteFunc(list.Items, func(g apiGroup) bool { return !IsOwnGroup(g.Name) })
	o.known.Store(&groups)
	return groups, nil
}

func (o *ownAPI) do(req *http.Request) (*http.Response, error) {
	// The own API authorizes by the RequestInfo, which still describes the client's request.
	info := &request.RequestInfo{Path: req.URL.Path, Verb: "get"}
	req = req.WithContext(request.WithRequestInfo(req.Context(), info))
	req.RequestURI, req.Body = req.URL.Path, http.NoBody

	reply := &bufferedReply{header: http.Header{}, status: http.StatusOK}
	o.handler.ServeHTTP(reply, req)
	return &http.Response{StatusCode: reply.status, Header: reply.header, Body: io.NopCloser(&reply.Buffer)}, nil
}

// bufferedReply is an http.ResponseWriter that keeps what it is given.
type bufferedReply struct {
	bytes.Buffer
	header http.Header
	status int
}

func (r *bufferedReply) Header() http.Header    { return r.header }
func (r *bufferedReply) WriteHeader(status int) { r.status = status }
