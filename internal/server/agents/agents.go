// Package agents is the gateway's side of the agents: it invites them, lets them join and takes their tunnels.
//
// A server fills in a Server, adds its Route for the agents, and serves ServeInvitations to administrators.
package agents

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/credential"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/internal/registry"
	"github.com/fleetgate/fleetgate/internal/replicas"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/tunnel"
)

const (
	// registryTimeout bounds an agent's wait for the registry.
	registryTimeout = 10 * time.Second
	maxMemberID     = 128
)

// Server serves the paths of agents. All fields are required.
type Server struct {
	// Authorities give the keys of the tokens.
	Authorities *pki.Store
	// Credentials tell whether whoever issued an invitation has been revoked.
	Credentials *credential.Store
	// Trust returns how the gateway is recognised now.
	Trust func() (tunnel.Trust, error)
	// URL is where agents are told to find the gateway.
	URL          string
	IdentityLife time.Duration

	Clusters registry.ClusterClient
	// Etcd records the used invitations, under EtcdPrefix.
	Etcd       clientv3.KV
	EtcdPrefix string
	Members    *member.Set
	Tunnels    *tunnel.Pool
	Replicas   *replicas.Group
	// Peers reaches the other replicas.
	Peers http.RoundTripper
	Log   klog.Logger
}

// Route returns the route of the agents' paths. An agent is not a user, so the handlers check its
// token themselves.
func (s *Server) Route() route.Route {
	r := route.Service(tunnel.PathPrefix+"...", route.HandlerFunc(s.serveAgent))
	r.Unfiltered = true
	return r
}

func (s *Server) serveAgent(w http.ResponseWriter, req *http.Request) error {
	switch req.Method + " " + req.URL.Path {
	case "GET " + tunnel.TrustPath:
		trust, err := s.Trust()
		if err == nil {
			route.WriteJSON(w, http.StatusOK, trust)
		}
		return err
	case "POST " + tunnel.JoinPath:
		return s.join(w, req)
	case "GET " + tunnel.TunnelPath:
		return s.serveTunnel(w, req)
	}
	return apierrors.NewNotFound(schema.GroupResource{Resource: tunnel.PathPrefix}, strings.TrimPrefix(req.URL.Path, tunnel.PathPrefix))
}

// unauthorized returns the error on which an agent exits, since no further try can succeed.
func unauthorized(format string, args ...any) error {
	return apierrors.NewUnauthorized(fmt.Sprintf(format, args...))
}

// agent is an agent that has shown a valid token.
type agent struct {
	tunnel.Claims
	memberID string
	// signer is the ID of the authority whose key has signed the token.
	signer string
}

func (s *Server) authenticate(req *http.Request, kind tunnel.Kind) (agent, error) {
	token := strings.TrimPrefix(req.Header.Get("Authorization"), "Bearer ")
	a, err := s.verify(kind, token)
	if errors.Is(err, tunnel.ErrForeign) { // another replica may have just rotated the authority, and a refusal ends the agent
		if err := s.Authorities.CatchUp(req.Context()); err != nil {
			return a, unavailable(err)
		}
		a, err = s.verify(kind, token)
	}
	a.memberID = req.Header.Get(tunnel.MemberHeader)
	switch {
	case errors.Is(err, tunnel.ErrForeign) && !s.Authorities.Authorities().Until.IsZero():
		return a, unauthorized(`%v, or was by an authority that it has replaced; get a new token with "fleetgate cluster invite"`, err)
	case err != nil:
		return a, unauthorized("%v", err)
	case time.Now().After(a.Expiry()):
		what := "the token"
		if kind == tunnel.Identity {
			what = "the agent's identity"
		}
		return a, unauthorized(`%s expired at %s; get a new token with "fleetgate cluster invite %s"`, what, a.Expiry().Format(time.RFC3339), a.Cluster)
	case a.memberID == "" || len(a.memberID) > maxMemberID:
		return a, apistatus.BadRequest("the header %s must have 1 to %d bytes", tunnel.MemberHeader, maxMemberID)
	}
	return a, nil
}

func keyOf(authority *pki.Authority) tunnel.Key { return authority.Secret("agents") }

// verify accepts a token of any authority in force.
func (s *Server) verify(kind tunnel.Kind, token string) (a agent, err error) {
	for _, authority := range s.Authorities.Authorities().All() {
		a.signer = authority.ID()
		if a.Claims, err = keyOf(authority).Verify(kind, token); err == nil {
			break
		}
	}
	return a, err
}

// mayServe returns why the agent is not one for c, or nil.
func (a agent) mayServe(c *clusterv1alpha1.Cluster) error {
	switch {
	case c == nil || c.UID != a.UID:
		return unauthorized(`cluster %q was removed from the gateway; to add it again, use "fleetgate cluster invite %[1]s"`, a.Cluster)
	case !c.UsesAgent():
		return unauthorized("cluster %q is no longer reached through an agent", a.Cluster)
	case c.Spec.ID != "" && c.Spec.ID != a.memberID:
		return unauthorized("this agent is in another cluster than the one that joined as %q; invite it under another name, or clear spec.id if that cluster was rebuilt", a.Cluster)
	}
	return nil
}

// getCluster reads the agent's Cluster from the registry, since this replica's copy may be behind.
func (s *Server) getCluster(ctx context.Context, a agent) (*clusterv1alpha1.Cluster, error) {
	c, err := s.Clusters.Get(ctx, a.Cluster, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		c = nil
	} else if err != nil {
		return nil, unavailable(err)
	}
	return c, a.mayServe(c)
}

func unavailable(err error) error {
	return apistatus.Unavailable("the gateway's registry has failed; try again: %v", err)
}

// identity returns a new token for an agent, and the agent as that describes it.
func (s *Server) identity(a agent) (string, agent) {
	authority := s.Authorities.Authorities().Current
	a.Claims, a.signer = tunnel.Claims{Cluster: a.Cluster, UID: a.UID, Expires: time.Now().Add(s.IdentityLife).Unix()}, authority.ID()
	return keyOf(authority).Sign(tunnel.Identity, a.Claims), a
}
