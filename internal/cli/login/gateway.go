// Package login signs a person in at a gateway's OIDC issuer, and keeps that login alive for kubectl.
//
// Connect verifies a Gateway, which names its issuer. SignIn obtains a Session there, and a Cache keeps one for each
// gateway. Cache.Credential answers kubectl. It never calls the gateway, so only a new login can change where a token goes.
package login

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/authentication/user"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
)

const (
	requestTimeout = 15 * time.Second
	maxReplyBytes  = 64 << 20
)

// ErrForbidden means that the gateway knows the caller, and refuses the request.
var ErrForbidden = errors.New("forbidden")

// Gateway is a gateway whose certificate has been verified.
type Gateway struct {
	Address Address
	// Trusted holds the PEM certificates that verify it. Empty means the system's roots.
	Trusted []byte
	// Login is what it has said about signing in.
	Login fleet.Login

	http *http.Client
}

// newGatewayClient follows no redirect, which could take a token to another server.
func newGatewayClient(config *tls.Config) *http.Client {
	return &http.Client{
		Timeout: requestTimeout, Transport: newTransport(config),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
}

func newTransport(config *tls.Config) *http.Transport {
	return &http.Transport{Proxy: http.ProxyFromEnvironment, TLSClientConfig: config, DisableKeepAlives: true}
}

// open verifies the server at address with the PEM certificates given, and makes sure that it is a gateway.
func open(ctx context.Context, address Address, trusted []byte) (*Gateway, error) {
	config := &tls.Config{}
	if len(trusted) > 0 {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(trusted)
	}
	g := &Gateway{Address: address, Trusted: trusted, http: newGatewayClient(config)}
	answer, err := g.call(ctx, fleet.LoginPath, "", "", &g.Login)
	switch {
	case answer.code == 0:
		return nil, err
	case answer.code >= http.StatusInternalServerError || answer.code == http.StatusTooManyRequests:
		return nil, fmt.Errorf("%w; try again later", err)
	case err != nil || g.Login == fleet.Login{}:
		return nil, fmt.Errorf("%s is not a gateway, or one too old for logins: it answered %s with status %d and no login; check the address", address, fleet.LoginPath, answer.code)
	}
	return g, nil
}

// answer describes a reply. It is zero if none came.
type answer struct {
	code int
	// message is that of a Status, if the reply is one.
	message string
	tls     tls.ConnectionState
}

// call gets a path, or posts a body that is not empty. It decodes a successful reply, and any other is an error.
func (g *Gateway) call(ctx context.Context, path, token, body string, reply any) (answer, error) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, string(g.Address)+path, strings.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	req.Header = http.Header{"Accept": {"application/json"}, "Content-Type": {"application/json"}}
	if token != "" {
		req.Header.Set("Authorization", "Bearer "+token)
	}
	resp, err := g.http.Do(req)
	if err != nil {
		return answer{}, fmt.Errorf("no answer from %s; check the address, and that the gateway is running: %w", g.Address, err)
	}
	defer func() { _ = resp.Body.Close() }()
	got := answer{code: resp.StatusCode, tls: *resp.TLS}
	if got.code != http.StatusOK && got.code != http.StatusCreated {
		var status metav1.Status
		_ = json.NewDecoder(io.LimitReader(resp.Body, maxReplyBytes)).Decode(&status) // a balancer's answer is none
		got.message = status.Message
		return got, fmt.Errorf("%s answered %s with status %d", g.Address, path, got.code)
	}
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxReplyBytes)).Decode(reply); err != nil {
		return got, fmt.Errorf("%s did not answer %s like a gateway: %w", g.Address, path, err)
	}
	return got, nil
}

// WhoAmI returns the user for whom the gateway takes a token.
func (g *Gateway) WhoAmI(ctx context.Context, token string) (authenticationv1.UserInfo, error) {
	var review authenticationv1.SelfSubjectReview
	answer, err := g.call(ctx, "/apis/authentication.k8s.io/v1/selfsubjectreviews", token, `{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`, &review)
	who := review.Status.UserInfo
	if answer.code == http.StatusUnauthorized && answer.message != "" && answer.message != string(metav1.StatusReasonUnauthorized) {
		err = fmt.Errorf("%s does not accept the token, so nothing was saved: %.400s", g.Address, answer.message)
	} else if answer.code == http.StatusUnauthorized || err == nil && (who.Username == "" || who.Username == user.Anonymous) {
		err = fmt.Errorf("%s does not accept the token, so nothing was saved; the gateway's log says why: often the token has expired, or its audience or claims do not fit --authentication-config", g.Address)
	}
	return who, err
}

// Clusters returns the names of the gateway's clusters. It fails with ErrForbidden if the caller may not list them.
func (g *Gateway) Clusters(ctx context.Context, token string) ([]string, error) {
	var list metav1.PartialObjectMetadataList
	answer, err := g.call(ctx, "/apis/"+clusterv1alpha1.SchemeGroupVersion.String()+"/clusters", token, "", &list)
	if answer.code == http.StatusForbidden {
		return nil, ErrForbidden
	} else if err != nil {
		return nil, err
	}
	var names []string
	for _, cluster := range list.Items {
		// The name goes into a kubeconfig, and from there to terminals.
		if len(validation.IsDNS1123Label(cluster.Name)) > 0 {
			return nil, fmt.Errorf("%s did not answer like a gateway: %.80q is not a cluster's name", g.Address, cluster.Name)
		}
		names = append(names, cluster.Name)
	}
	return names, nil
}
