package agent

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/proxy"
)

const (
	// The gateway applies the limits. These only have to be above them.
	maxRequests  = 1 << 14
	stallTimeout = time.Hour
)

// api serves the requests that come through a tunnel. It sends each to the agent's own cluster, whatever host it names.
type api struct {
	set    *member.Set
	member *member.Member
	spec   member.Spec
}

func newAPI(config *rest.Config, impersonateAdministrators bool) (*api, error) {
	// The set is never run: the gateway checks the member's health, through the tunnel.
	a := &api{
		set:  member.NewSet(member.Options{MaxInFlight: maxRequests, MaxConnections: maxRequests}),
		spec: member.Spec{Cluster: &clusterv1alpha1.Cluster{}, Config: config, ImpersonateAdministrators: impersonateAdministrators},
	}
	return a, a.connectAs("of this agent")
}

// connectAs gives the cluster the name that shows in messages. No request may be under way.
func (a *api) connectAs(name string) error {
	a.close()
	a.spec.Cluster = &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name}}
	a.set.Apply(a.spec)
	a.member, _ = a.set.Get(name)
	if state := a.member.State(); state.Conn == nil {
		return fmt.Errorf("the cluster's credential cannot be used: %s", state.Health.Message)
	}
	return nil
}

func (a *api) close() { a.set.Remove(a.spec.Cluster.Name) }

func (a *api) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	req.RemoteAddr = "" // the gateway has noted the client's
	inner := &url.URL{Path: req.URL.Path, RawPath: req.URL.RawPath, RawQuery: req.URL.RawQuery}
	proxy.Options{StallTimeout: stallTimeout}.Forward(w, req, a.member, inner, callerOf(req.Header))
}

// callerOf returns whom the gateway impersonates. Its own requests act as the agent's credential.
func callerOf(header http.Header) user.Info {
	caller := &user.DefaultInfo{
		Name: header.Get(transport.ImpersonateUserHeader), UID: header.Get(transport.ImpersonateUIDHeader),
		Groups: header.Values(transport.ImpersonateGroupHeader), Extra: map[string][]string{},
	}
	if len(header.Values(transport.ImpersonateUserHeader)) == 0 {
		return member.AsStored(caller)
	}
	for name, values := range header {
		if key, ok := strings.CutPrefix(name, transport.ImpersonateUserExtraHeaderPrefix); ok {
			key = strings.ToLower(key)
			if plain, err := url.PathUnescape(key); err == nil {
				key = plain
			}
			caller.Extra[key] = values
		}
	}
	return caller
}

// clusterID returns what tells the cluster from all others: the UID of kube-system, or for a
// credential that may not read it, a hash of the address.
func (a *api) clusterID(ctx context.Context) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	resp, err := a.member.State().Conn.Do(ctx, member.Request{AsGateway: true, Resource: corev1.SchemeGroupVersion.WithResource("namespaces"), Name: metav1.NamespaceSystem})
	if err != nil {
		return "", fmt.Errorf("reach the cluster's API server: %w", err)
	}
	defer func() { _ = resp.Body.Close() }()
	var namespace metav1.PartialObjectMetadata
	switch {
	case resp.StatusCode == http.StatusForbidden:
		return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q %q", a.spec.Config.Host, a.spec.Config.CAData))), nil
	case json.NewDecoder(io.LimitReader(resp.Body, maxReplyBytes)).Decode(&namespace) != nil || namespace.UID == "":
		return "", fmt.Errorf("read the namespace %s, which identifies the cluster: its API server answered %s", metav1.NamespaceSystem, resp.Status)
	}
	a.spec.ClusterUID = string(namespace.UID) // the next connection serves no other cluster
	return a.spec.ClusterUID, nil
}
