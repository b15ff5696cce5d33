package agents

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server/auth"
	"github.com/fleetgate/fleetgate/internal/tunnel"
)

const (
	maxInvitationLife = 7 * 24 * time.Hour
	maxRequestBytes   = 4 << 10
	minClaimBytes     = 16
)

// ServeInvitations serves fleet.InvitationPath to authenticated callers.
func (s *Server) ServeInvitations(w http.ResponseWriter, req *http.Request) {
	if invitation, err := s.invite(w, req); err != nil {
		route.WriteError(w, err)
	} else {
		writeJSON(w, http.StatusCreated, invitation)
	}
}

func (s *Server) invite(w http.ResponseWriter, req *http.Request) (*fleet.Invitation, error) {
	resource := schema.GroupResource{Resource: fleet.InvitationPath}
	// Whoever has the token gets all that callers send to the cluster, whatever an authorizer grants on this path.
	caller, _ := request.UserFrom(req.Context())
	if !member.IsAdministrator(caller) {
		return nil, apierrors.NewForbidden(resource, "", errors.New("only "+auth.Administrators+" may invite agents"))
	}
	if req.Method != http.MethodPost {
		return nil, apierrors.NewMethodNotSupported(resource, req.Method)
	}
	var asked fleet.InvitationRequest
	switch err := json.NewDecoder(http.MaxBytesReader(w, req.Body, maxRequestBytes)).Decode(&asked); {
	case err != nil:
		return nil, apierrors.NewBadRequest(fmt.Sprintf("decode the request for an invitation: %v", err))
	case len(validation.IsDNS1123Label(asked.Cluster)) > 0:
		return nil, apierrors.NewBadRequest(fmt.Sprintf("%.100q is not a cluster's name, which is a DNS label", asked.Cluster))
	case asked.ExpirationSeconds < 1 || asked.ExpirationSeconds > int64(maxInvitationLife/time.Second):
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the token would last %d s; it must be from 1s to %v", asked.ExpirationSeconds, maxInvitationLife))
	}
	c, err := s.Clusters.Get(req.Context(), asked.Cluster, metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	if !c.UsesAgent() {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("cluster %q is reached directly; invite an agent under another name, or remove that cluster first", c.Name))
	}
	trust, err := s.Trust()
	if err != nil {
		return nil, err
	}
	claims := tunnel.Claims{
		Cluster: c.Name, UID: c.UID, Expires: time.Now().Unix() + asked.ExpirationSeconds,
		Nonce: rand.Text(), Gateway: trust.Gateway, Pin: trust.Pin(),
	}
	audit.AddAuditAnnotation(req.Context(), fleet.ClusterLabel, c.Name)
	s.Log.Info("Invited an agent", "by", caller.GetName(), "cluster", c.Name, "expires", claims.Expiry())
	return &fleet.Invitation{Token: s.Key.Sign(tunnel.Invitation, claims), Expires: claims.Expiry(), Gateway: s.URL}, nil
}

// join trades an invitation for an identity.
func (s *Server) join(w http.ResponseWriter, req *http.Request) error {
	a, err := s.authenticate(req, tunnel.Invitation)
	if err != nil {
		return err
	}
	claim := req.Header.Get(tunnel.ClaimHeader)
	if len(claim) < minClaimBytes {
		return apierrors.NewBadRequest(fmt.Sprintf("the header %s must have at least %d bytes", tunnel.ClaimHeader, minClaimBytes))
	}
	ctx, cancel := context.WithTimeout(req.Context(), registryTimeout)
	defer cancel()
	if _, err := s.getCluster(ctx, a); err != nil {
		return err
	}
	switch first, err := s.Redeem(ctx, a.Nonce, claim, a.Expiry()); {
	case err != nil:
		return unavailable(err)
	case !first:
		return unauthorized(`the token has already been used; get another with "fleetgate cluster invite %s"`, a.Cluster)
	}
	identity, _ := s.identity(a)
	s.Log.Info("An agent has joined", "cluster", a.Cluster, "from", req.RemoteAddr)
	writeJSON(w, http.StatusCreated, tunnel.Notice{Identity: identity})
	return nil
}
