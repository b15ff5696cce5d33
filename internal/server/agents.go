package server

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net"
	"net/http"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/klog/v2"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/registry"
	"github.com/fleetgate/fleetgate/internal/server/agents"
	"github.com/fleetgate/fleetgate/internal/tunnel"
)

const peerTimeout = 3 * time.Second

// wireAgents makes the server of the agents' paths. The members must be wired.
func (g *Gateway) wireAgents(ctx context.Context) *agents.Server {
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(g.authority.Bundle())
	return &agents.Server{
		Key:          g.authority.Secret("agents"),
		Trust:        g.trust,
		URL:          g.URL().String(),
		IdentityLife: g.options.AgentIdentityTTL,
		Clusters:     g.client.Clusters(),
		Redeem: func(ctx context.Context, nonce, claim string, expires time.Time) (bool, error) {
			return registry.Redeem(ctx, g.etcd, g.options.Etcd.StorageConfig.Prefix, nonce, claim, expires)
		},
		Members:  g.members,
		Tunnels:  &g.tunnels,
		Replicas: g.replicas,
		Peers: &http.Transport{
			DialContext:         (&net.Dialer{Timeout: peerTimeout}).DialContext,
			TLSClientConfig:     &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: roots, ServerName: genericserver.LoopbackClientServerNameOverride},
			TLSHandshakeTimeout: peerTimeout,
			DisableKeepAlives:   true,
		},
		Log: klog.FromContext(ctx),
	}
}

func (g *Gateway) trust() (tunnel.Trust, error) {
	endpoint, err := g.endpoint()
	id := sha256.Sum256(g.authority.Bundle())
	trust := tunnel.Trust{Gateway: fmt.Sprintf("%x", id[:8]), Certificates: string(endpoint.Trusted), ServerName: endpoint.ServerName}
	switch {
	case g.options.Serving.ServerCert.CertKey.CertFile == "":
		trust.ServerName = "localhost" // in every replica's certificate, and this authority certifies no other server
	case trust.ServerName == "":
		trust.ServerName = g.URL().Hostname()
	}
	return trust, err
}

// awaitsAgents reports whether a cluster that was Ready when this replica first read it has yet to be reached through its agent.
func (g *Gateway) awaitsAgents() bool {
	return slices.ContainsFunc(g.members.List(), func(m *member.Member) bool {
		state := m.State()
		return state.Cluster.UsesAgent() && !state.Health.Ready && meta.IsStatusConditionTrue(state.Cluster.Status.Conditions, clusterv1alpha1.ClusterConditionReady)
	})
}
