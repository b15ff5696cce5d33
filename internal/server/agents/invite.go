package agents

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"path"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/audit"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/credential"
	"github.com/fleetgate/fleetgate/internal/etcd"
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
func (s *Server) ServeInvitations(w http.ResponseWriter, req *http.Request) error {
	// Whoever has the token gets all that callers send to the cluster.
	caller, err := auth.RequireAdministratorPost(req, fleet.InvitationPath, "invite agents")
	if err != nil {
		return err
	}
	var asked fleet.InvitationRequest
	switch err := json.NewDecoder(http.MaxBytesReader(w, req.Body, maxRequestBytes)).Decode(&asked); {
	case err != nil:
		return apistatus.BadRequest("decode the request for an invitation: %v", err)
	case len(validation.IsDNS1123Label(asked.Cluster)) > 0:
		return apistatus.BadRequest("%.100q is not a cluster's name, which is a DNS label", asked.Cluster)
	case asked.ExpirationSeconds < 1 || asked.ExpirationSeconds > int64(maxInvitationLife/time.Second):
		return apistatus.BadRequest("the token would last %d s; it must be from 1s to %v", asked.ExpirationSeconds, maxInvitationLife)
	}
	c, err := s.Clusters.Get(req.Context(), asked.Cluster, metav1.GetOptions{})
	if err != nil {
		return err
	}
	if !c.UsesAgent() {
		return apistatus.BadRequest("cluster %q is reached directly; invite an agent under another name, or remove that cluster first", c.Name)
	}
	trust, err := s.Trust()
	if err != nil {
		return err
	}
	claims := tunnel.Claims{
		Cluster: c.Name, UID: c.UID, Expires: time.Now().Unix() + asked.ExpirationSeconds,
		Nonce: rand.Text(), Gateway: trust.Gateway, Pin: trust.Pin(), By: credential.UserKey(caller.GetName()), Issued: time.Now().Unix(),
	}
	audit.AddAuditAnnotation(req.Context(), fleet.ClusterLabel, c.Name)
	s.Log.Info("Invited an agent", "by", caller.GetName(), "cluster", c.Name, "expires", claims.Expiry())
	route.WriteJSON(w, http.StatusCreated, fleet.Invitation{Token: keyOf(s.Authorities.Authorities().Current).Sign(tunnel.Invitation, claims), Expires: claims.Expiry(), Gateway: s.URL})
	return nil
}

func (s *Server) join(w http.ResponseWriter, req *http.Request) error {
	a, err := s.authenticate(req, tunnel.Invitation)
	if err != nil {
		return err
	}
	if s.Credentials.RevokedSince(a.By, time.Unix(a.Issued, 0)) {
		return unauthorized(`whoever invited this agent has been revoked; get a new token with "fleetgate cluster invite %s"`, a.Cluster)
	}
	claim := req.Header.Get(tunnel.ClaimHeader)
	if len(claim) < minClaimBytes {
		return apistatus.BadRequest("the header %s must have at least %d bytes", tunnel.ClaimHeader, minClaimBytes)
	}
	ctx, cancel := context.WithTimeout(req.Context(), registryTimeout)
	defer cancel()
	if _, err := s.getCluster(ctx, a); err != nil {
		return err
	}
	switch first, err := s.redeem(ctx, a.Nonce, claim, a.Expiry()); {
	case err != nil:
		return unavailable(err)
	case !first:
		return unauthorized(`the token has already been used; get another with "fleetgate cluster invite %s"`, a.Cluster)
	}
	identity, _ := s.identity(a)
	s.Log.Info("An agent has joined", "cluster", a.Cluster, "from", req.RemoteAddr)
	route.WriteJSON(w, http.StatusCreated, tunnel.Notice{Identity: identity})
	return nil
}

// redeem records the use of a single-use token, and reports whether it was unused or used with the
// same claim. The record goes a day after the token's expiry, which leaves room for clocks that differ.
func (s *Server) redeem(ctx context.Context, nonce, claim string, expires time.Time) (bool, error) {
	keyAt := func(t time.Time) string {
		return path.Join("/", s.EtcdPrefix, etcd.RedeemedKey, fmt.Sprintf("%012d", t.Unix()))
	}
	key, claimant := keyAt(expires)+"/"+nonce, fmt.Sprintf("%x", sha256.Sum256([]byte(claim)))
	if _, err := s.Etcd.Delete(ctx, keyAt(time.Unix(0, 0)), clientv3.WithRange(keyAt(time.Now().Add(-24*time.Hour)))); err != nil {
		return false, fmt.Errorf("drop expired tokens from etcd: %w", err)
	}
	result, err := s.Etcd.Txn(ctx).
		If(clientv3.Compare(clientv3.CreateRevision(key), "=", 0)).
		Then(clientv3.OpPut(key, claimant)).
		Else(clientv3.OpGet(key)).
		Commit()
	if err != nil {
		return false, fmt.Errorf("record the token's use in etcd: %w", err)
	}
	return result.Succeeded || string(result.Responses[0].GetResponseRange().GetKvs()[0].Value) == claimant, nil
}
