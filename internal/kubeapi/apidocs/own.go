package apidocs

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apiserver/pkg/endpoints/request"
	clientdiscovery "k8s.io/client-go/discovery"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/member"
)

// ownGroups returns the gateway's own groups. They do not change while it runs.
func (h *Handler) ownGroups(ctx context.Context) ([]apiGroup, error) {
	if known := h.knownOwn.Load(); known != nil {
		return *known, nil
	}
	resp, err := h.askOwn(ctx, member.Request{Path: "/apis", Header: http.Header{"Accept": {clientdiscovery.AcceptV2}}})
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	if resp.StatusCode != http.StatusOK {
		return nil, apistatus.Unavailable(
			"the gateway's own discovery answered with status %d; check its /apis", resp.StatusCode)
	}
	var list apidiscoveryv2.APIGroupDiscoveryList
	if err := json.NewDecoder(resp.Body).Decode(&list); err != nil {
		return nil, fmt.Errorf("decode the gateway's own discovery: %w", err)
	}
	groups := slices.DeleteFunc(list.Items, func(g apiGroup) bool { return !discovery.IsOwnGroup(g.Name) })
	for _, g := range groups {
		for _, v := range g.Versions {
			for i := range v.Resources {
				makeReadOnly(&v.Resources[i])
			}
		}
	}
	h.knownOwn.Store(&groups)
	return groups, nil
}

// OwnVerbs returns what the fleet view lets callers do with the gateway's own kinds.
func OwnVerbs() []string { return []string{"get", "list", "watch"} }

// makeReadOnly also takes away the short names and categories, which are left to the members' types.
func makeReadOnly(r *apidiscoveryv2.APIResourceDiscovery) {
	r.Verbs, r.ShortNames, r.Categories = readVerbs(r.Verbs), nil, nil
	for i := range r.Subresources {
		r.Subresources[i].Verbs = readVerbs(r.Subresources[i].Verbs)
	}
}

func readVerbs(verbs []string) []string {
	return slices.DeleteFunc(verbs, func(verb string) bool { return !slices.Contains(OwnVerbs(), verb) })
}

// askOwn gets the Path of r with its Header from the gateway's own API, in process and as the caller in ctx.
func (h *Handler) askOwn(ctx context.Context, r member.Request) (*http.Response, error) {
	req := &http.Request{Method: http.MethodGet, URL: &url.URL{Path: r.Path}, RequestURI: r.Path, Header: r.Header, Body: http.NoBody}
	// The own API authorizes by the RequestInfo, which still describes the client's request.
	req = req.WithContext(request.WithRequestInfo(ctx, &request.RequestInfo{Path: r.Path, Verb: "get"}))

	reply := &bufferedReply{header: http.Header{}, status: http.StatusOK}
	if r.Path == v3Path+"/"+indexKey(fleetv1.SchemeGroupVersion) {
		serveProblemSchema(reply, req)
	} else {
		h.own.ServeHTTP(reply, req)
	}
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
