package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/test/bench/sim"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	guardReason       = "the benchmark"
	clustersPath      = "/apis/cluster.karmada.io/v1alpha1/clusters"
	credentialSeconds = 24 * 3600
)

// administered is a gateway that issues, revokes and guards through its API.
type administered struct {
	*gateway
	api rest.Interface
	// callers are one user with each kind of credential that the gateway issues.
	callers map[fleet.CredentialKind]*server
}

// administer has the gateway cache pods, and issue the callers' credentials.
func administer(ctx context.Context, g *gateway) (*administered, error) {
	client, err := discovery.NewDiscoveryClientForConfig(g.config)
	if err != nil {
		return nil, err
	}
	if err := g.awaitCached(ctx, allPods); err != nil {
		return nil, err
	}
	a := &administered{gateway: g, api: client.RESTClient(), callers: map[fleet.CredentialKind]*server{}}
	// A simulated member serves objects to no other group. Revocations and guards bind this one too.
	const name, group = "caller", user.SystemPrivilegedGroup
	token, err := a.issueToken(ctx, name, group)
	if err != nil {
		return nil, err
	}
	if a.callers[fleet.TokenCredential], err = a.as(token); err != nil {
		return nil, err
	}
	request, key, err := pki.NewRequest(name, []string{group})
	if err != nil {
		return nil, err
	}
	var signed fleet.Certificate
	if err := a.post(ctx, fleet.CertificatePath, fleet.CertificateRequest{Request: string(request), ExpirationSeconds: credentialSeconds}, &signed); err != nil {
		return nil, err
	}
	config := g.Config("", fleettest.Admin)
	config.BearerToken, config.CertData, config.KeyData = "", []byte(signed.Certificate), key
	a.callers[fleet.CertificateCredential], err = g.bench.newServer(config)
	return a, err
}

func (a *administered) post(ctx context.Context, path string, request, result any) error {
	body, err := json.Marshal(request)
	if err == nil {
		body, err = a.api.Post().AbsPath(path).SetHeader("Content-Type", "application/json").Body(body).DoRaw(ctx)
	}
	if err != nil {
		return fmt.Errorf("POST %s: %w: %.300s", path, err, body)
	}
	return json.Unmarshal(body, result)
}

func (a *administered) issueToken(ctx context.Context, name string, groups ...string) (token fleet.Token, err error) {
	err = a.post(ctx, fleet.TokenPath, fleet.TokenRequest{User: name, Groups: groups, ExpirationSeconds: credentialSeconds}, &token)
	return token, err
}

func (a *administered) as(token fleet.Token) (*server, error) {
	config := a.Config("", fleettest.Admin)
	config.BearerToken = token.Token
	return a.bench.newServer(config)
}

// revoke makes n revocations, in turn of a token that it issues and of a user. It checks that the gateway lists
// all of them, and refuses the first.
func (a *administered) revoke(ctx context.Context, n int) error {
	began := time.Now()
	var first fleet.Token
	err := inParallel(ctx, n, func(ctx context.Context, i int) error {
		asked := fleet.RevocationRequest{User: fmt.Sprint("leaver-", i), Force: true}
		if i%2 == 0 {
			token, err := a.issueToken(ctx, asked.User)
			if err != nil {
				return err
			}
			if i == 0 {
				first = token
			}
			asked = fleet.RevocationRequest{ID: token.Credential.ID}
		}
		return a.post(ctx, fleet.RevocationsPath, asked, new(fleet.RevocationResult))
	})
	if err != nil {
		return err
	}
	progress("  the revocations took %s", time.Since(began).Round(time.Second))
	var list fleet.CredentialList
	if err := a.decode(ctx, http.MethodGet, fleet.CredentialsPath, &list); err != nil {
		return err
	}
	listed := len(list.RevokedUsers)
	for _, c := range list.Items {
		if c.Revocation != nil && c.Revocation.ID != "" {
			listed++
		}
	}
	if listed != n {
		return fmt.Errorf("the gateway lists %d of %d revocations", listed, n)
	}
	revoked, err := a.as(first)
	if err != nil {
		return err
	}
	return expectRefusal(ctx, revoked, http.MethodGet, "/fleet"+allPods, "was revoked")
}

// guard freezes and protects the first n clusters in turn, and checks that the gateway lists them so.
func (a *administered) guard(ctx context.Context, n int) error {
	err := inParallel(ctx, n, func(ctx context.Context, i int) error {
		key, guard := fleet.FreezeAnnotation, fleet.Guard{Reason: guardReason, For: "1d"}
		if i%2 == 1 {
			key, guard.For = fleet.ProtectAnnotation, ""
		}
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, key, guard.Encode())
		return a.api.Patch(types.MergePatchType).AbsPath(clustersPath, sim.Name(i)).Body(patch).Do(ctx).Error()
	})
	if err != nil {
		return err
	}
	var clusters metav1.PartialObjectMetadataList
	if err := a.decode(ctx, http.MethodGet, clustersPath, &clusters); err != nil {
		return err
	}
	listed := 0
	for _, c := range clusters.Items {
		if fleet.GuardsOf(c.Annotations).AnyHoldsAt(time.Now()) {
			listed++
		}
	}
	if listed != n {
		return fmt.Errorf("the gateway lists %d of %d guards", listed, n)
	}
	return nil
}

// expectRefusal returns an error unless a request fails with some words.
func expectRefusal(ctx context.Context, s *server, method, path, words string) error {
	switch err := s.decode(ctx, method, path, new(any)); {
	case err == nil:
		return fmt.Errorf("%s %s succeeded, want a refusal with %q", method, path, words)
	case !strings.Contains(err.Error(), words):
		return fmt.Errorf("want a refusal with %q: %w", words, err)
	}
	return nil
}
