package agent

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/tunnel"
)

const (
	callTimeout   = 15 * time.Second
	maxReplyBytes = 1 << 20
)

// join trades the token for an identity. The token is sent only to a server whose CA matches its pin.
func (a *agent) join(ctx context.Context, invitation tunnel.Claims, claim string) (notice tunnel.Notice, err error) {
	var trust tunnel.Trust
	if err := a.fetch(ctx, nil, http.MethodGet, tunnel.TrustPath, http.Header{}, &trust); err != nil {
		return notice, err
	}
	switch {
	case trust.Gateway != invitation.Gateway:
		return notice, permanentError{fmt.Errorf("the token is from another gateway than %s; check --gateway, or get a token there", a.Gateway)}
	case trust.Pin() != invitation.Pin:
		return notice, permanentError{fmt.Errorf("%s has another CA than the token pins; if its certificate or authority was replaced, get a new token", a.Gateway)}
	}
	header := http.Header{"Authorization": {"Bearer " + a.Token}, tunnel.ClaimHeader: {claim}, tunnel.MemberHeader: {a.memberID}}
	err = a.fetch(ctx, &trust, http.MethodPost, tunnel.JoinPath, header, &notice)
	if err == nil && notice.Identity == "" {
		err = errors.New("the gateway's answer has no identity")
	}
	notice.Trust = trust
	return notice, err
}

func (a *agent) fetch(ctx context.Context, trust *tunnel.Trust, method, path string, header http.Header, into any) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	resp, err := a.call(ctx, trust, method, path, header)
	if err != nil {
		return err
	}
	defer func() { _ = resp.Body.Close() }()
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxReplyBytes)).Decode(into); err != nil {
		return fmt.Errorf("%s did not answer like a gateway: %w", a.Gateway, err)
	}
	return nil
}

// dial opens a tunnel to a replica other than those named, and returns that one's name.
func (a *agent) dial(ctx context.Context, have []string, relay bool) (*tunnel.Session, string, error) {
	state := a.state.Load()
	header := http.Header{
		"Authorization": {"Bearer " + state.Identity}, "Connection": {"Upgrade"}, "Upgrade": {tunnel.Protocol},
		tunnel.MemberHeader: {a.memberID}, tunnel.ReplicaHeader: have,
	}
	if relay {
		header.Set(tunnel.RelayHeader, "true")
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout) // an upgraded connection outlives it
	defer cancel()
	resp, err := a.call(ctx, &state.Trust, http.MethodGet, tunnel.TunnelPath, header) //nolint:bodyclose // the session owns it
	if err != nil {
		return nil, "", err
	}
	conn, upgraded := resp.Body.(io.ReadWriteCloser)
	if !upgraded {
		return nil, "", errors.Join(fmt.Errorf("%s answered %s in place of a tunnel", a.Gateway, resp.Status), resp.Body.Close())
	}
	return tunnel.NewAgentSession(conn), resp.Header.Get(tunnel.ReplicaHeader), nil
}

// call makes a request on a connection of its own. Without trust, any server is accepted.
func (a *agent) call(ctx context.Context, trust *tunnel.Trust, method, path string, header http.Header) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, method, a.Gateway.JoinPath(path).String(), nil)
	if err != nil {
		return nil, permanentError{err}
	}
	req.Header = header
	proxy, err := a.Proxy(req)
	if err != nil {
		return nil, permanentError{errors.New("the proxy's address is not a valid URL")}
	}
	transport := &http.Transport{
		Proxy: http.ProxyURL(proxy), DialContext: (&net.Dialer{Timeout: callTimeout}).DialContext, TLSHandshakeTimeout: callTimeout, DisableKeepAlives: true,
		TLSClientConfig: &tls.Config{MinVersion: tls.VersionTLS12, InsecureSkipVerify: true, VerifyConnection: verifier(trust, a.Gateway)},
	}
	if proxy != nil && proxy.Scheme == "https" {
		transport.DialTLSContext = new(tls.Dialer).DialContext // a proxy is verified against the system's roots
	}
	resp, err := transport.RoundTrip(req)
	if wrong, ok := errors.AsType[permanentError](err); ok {
		return nil, wrong
	} else if err != nil {
		return nil, fmt.Errorf("reach the gateway at %s: %w", a.Gateway, err)
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return resp, nil
	}

	defer func() { _ = resp.Body.Close() }()
	status := metav1.Status{Code: int32(resp.StatusCode), Message: a.Gateway.String() + " answered " + resp.Status}
	_ = json.NewDecoder(io.LimitReader(resp.Body, maxReplyBytes)).Decode(&status) // a balancer's answer is no Status
	err = &apierrors.StatusError{ErrStatus: status}
	switch {
	case trust == nil && resp.StatusCode < http.StatusInternalServerError && resp.StatusCode != http.StatusTooManyRequests:
		return nil, permanentError{fmt.Errorf("%s is not a gateway: it answered %s; check --gateway", a.Gateway, resp.Status)}
	case apierrors.IsUnauthorized(err):
		return nil, permanentError{err}
	}
	return nil, err
}

// verifier accepts a certificate under the roots of trust, for the name dialled or for the gateway's own.
func verifier(trust *tunnel.Trust, gateway *url.URL) func(tls.ConnectionState) error {
	if trust == nil {
		return nil
	}
	return func(state tls.ConnectionState) error {
		options := x509.VerifyOptions{DNSName: gateway.Hostname(), Roots: x509.NewCertPool(), Intermediates: x509.NewCertPool()}
		options.Roots.AppendCertsFromPEM([]byte(trust.Certificates))
		leaf := state.PeerCertificates[0]
		for _, c := range state.PeerCertificates[1:] {
			options.Intermediates.AddCert(c)
		}
		if trust.ServerName != "" && leaf.VerifyHostname(options.DNSName) != nil {
			options.DNSName = trust.ServerName
		}
		if _, err := leaf.Verify(options); err != nil {
			return permanentError{fmt.Errorf("the certificate of %s does not verify under the pinned CA: %w; check --gateway, and that nothing on the way ends TLS; "+
				"if the gateway has replaced its authority while this agent was away, invite it again", gateway, err)}
		}
		return nil
	}
}
