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
	"k8s.io/apimachinery/pkg/util/sets"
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
	editResources(groups, func(r *apiResource) bool {
		r.Verbs, r.ShortNames, r.Categories = readVerbs(r.Verbs), nil, nil
		for i := range r.Subresources {
			r.Subresources[i].Verbs = readVerbs(r.Subresources[i].Verbs)
		}
		return true
	})
	o.known.Store(&groups)
	return groups, nil
}

// OwnVerbs returns what the fleet view lets callers do with the gateway's own kinds.
func OwnVerbs() []string { return []string{"get", "list", "watch"} }

func readVerbs(verbs []string) []string {
	return slices.DeleteFunc(verbs, func(verb string) bool { return !slices.Contains(OwnVerbs(), verb) })
}

// withoutShortNamesOf returns the gateway's own groups without the resources whose names a member
// uses as short names. Clients prefer a full name to a short one, whatever the order of the groups.
func withoutShortNamesOf(members, own []apiGroup) []apiGroup {
	taken := sets.New[string]()
	for _, g := range members {
		for _, v := range g.Versions {
			for _, r := range v.Resources {
				taken.Insert(r.ShortNames...)
			}
		}
	}
	own = (&apidiscoveryv2.APIGroupDiscoveryList{Items: own}).DeepCopy().Items
	editResources(own, func(r *apiResource) bool { return !taken.HasAny(r.Resource, r.SingularResource) })
	return own
}

// editResources calls edit for each resource, and removes those for which it returns false.
func editResources(groups []apiGroup, edit func(*apiResource) (keep bool)) {
	for _, g := range groups {
		for i, v := range g.Versions {
			g.Versions[i].Resources = nil
			for _, r := range v.Resources {
				if edit(&r) {
					g.Versions[i].Resources = append(g.Versions[i].Resources, r)
				}
			}
		}
	}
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
