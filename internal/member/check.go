package member

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
)

const (
	// checkTimeout bounds a whole check. It is above handshakeTimeout, whose error says more.
	checkTimeout = handshakeTimeout + 5*time.Second
	// expiryNotice is how long before its end a credential or certificate gets a warning.
	expiryNotice = 14 * 24 * time.Hour

	bindRules     = "bind the credential to a ClusterRole with the rules "
	fixEndpoint   = "correct the cluster's address or proxy, or open the network from the gateway to it"
	fixCredential = `renew it in the cluster's Secret, kubeconfig or inventory; if "fleetgate cluster add" made it, run that again`
)

var (
	errNoRights          = errors.New("the cluster lets the credential ask nothing, as if it were anonymous (403)")
	errMayNotImpersonate = errors.New("the credential may not impersonate the review's user (403)")
)

// Check tests the way to the member with the gateway's own credentials. It changes nothing there.
func (m *Member) Check(ctx context.Context) fleet.Check {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	tests := make([]fleet.Finding, 5)
	reachable, secure, credential, list, impersonate := &tests[0], &tests[1], &tests[2], &tests[3], &tests[4]

	if state := m.actual.Load(); state.Conn == nil {
		*reachable = failed("no connection can be made: "+state.Health.Message, "correct the Cluster, its Secret or its entry in the source")
	} else if ls := state.Conn.links.Load(); ls.checkConnection(ctx, reachable, secure, credential) {
		state.Conn.Reconfirm()
		*credential = ls.checkCredentials(ctx)
		if credential.Outcome != fleet.Failed {
			*list, *impersonate = ls.checkList(ctx), ls.checkImpersonation(ctx, state.Version)
			if err := errors.Join(ls.stored.confirmCluster(ctx, true), ls.impersonator.confirmCluster(ctx, true)); err != nil {
				*reachable = failed(describe(err), "make sure that the address and the credentials lead to this cluster, and that it answers a get of the namespace kube-system")
			}
		}
	}
	if shown := m.State(); shown.Conn == nil && shown.Health.Reason == ReasonUnusable && reachable.Outcome == fleet.Passed {
		*reachable = failed(shown.Health.Message, "make the cluster answer a get of the namespace kube-system")
	}
	if fix := m.actual.Load().CredentialFix; fix != "" && credential.Outcome == fleet.Failed {
		credential.Fix = fix
	}
	for i, name := range []string{"reachable", "TLS", "credential", "may list", "may impersonate"} {
		if tests[i].Outcome == "" {
			tests[i] = fleet.Finding{Outcome: fleet.Skipped, Message: "not tested"}
		}
		tests[i].Test = name
	}
	return fleet.Check{Cluster: m.name, Tests: tests}
}

func passing(message string) fleet.Finding {
	return fleet.Finding{Outcome: fleet.Passed, Message: message}
}

func warned(message, fix string) fleet.Finding {
	return fleet.Finding{Outcome: fleet.Warned, Message: message, Fix: fix}
}

func failed(message, fix string) fleet.Finding {
	return fleet.Finding{Outcome: fleet.Failed, Message: message, Fix: fix}
}

// checkConnection fills in what one request shows, and reports whether it got an answer to go on from.
func (ls *links) checkConnection(ctx context.Context, reachable, secure, credential *fleet.Finding) bool {
	resp, err := ls.conn.Do(ctx, Request{AsGateway: true, Path: "/readyz", Accept: acceptAny, via: ls.stored, identity: http.Header{}})
	answers := passing(ls.stored.base.String() + " answers")
	var op *net.OpError
	switch {
	case err == nil:
		_ = resp.Body.Close()
	case errors.As(err, new(credentialError)) && loginOf(ls.stored.config) != nil:
		*credential = failed(describe(err), "make sure that the gateway reaches the issuer, and log in again so that the kubeconfig gets new tokens")
	case errors.As(err, new(credentialError)):
		*credential = failed(describe(err), "make its files or its command work where the gateway runs")
	case errors.As(err, &op) && op.Op == "proxyconnect":
		*reachable = failed(describe(err), fixEndpoint)
	case errors.As(err, new(x509.HostnameError)):
		*reachable, *secure = answers, failed(describe(err), "use an address that the cluster's certificate names")
	case errors.As(err, new(x509.CertificateInvalidError)):
		*reachable, *secure = answers, failed(describe(err), "renew the cluster's serving certificate, or correct the gateway's clock")
	case errors.As(err, new(*tls.CertificateVerificationError)):
		*reachable, *secure = answers, failed(describe(err), "put the cluster's CA in its Secret (key caBundle), kubeconfig or inventory")
	case errors.As(err, new(tls.RecordHeaderError)), op != nil && op.Op == "remote error":
		*reachable, *secure = answers, failed(describe(err), "make sure that this is the API server's TLS port, and that it accepts the client certificate")
	default:
		*reachable = failed(describe(err), fixEndpoint)
	}
	if err != nil {
		return false
	}

	*reachable = answers
	if resp.StatusCode >= http.StatusInternalServerError {
		*reachable = failed(reply{code: resp.StatusCode}.unexpected("/readyz").Error(), `see "kubectl get --raw /readyz?verbose" in the cluster`)
	}
	switch {
	case resp.TLS == nil && ls.stored.config.Dial != nil:
		*secure = passing("the agent's tunnel is encrypted")
	case resp.TLS == nil || len(resp.TLS.PeerCertificates) == 0:
		*secure = warned("the connection is not encrypted", "use an https address")
	case ls.stored.config.Insecure:
		*secure = warned("any certificate is accepted", "give the cluster's CA, and stop skipping verification")
	default:
		*secure = expiryFinding("the certificate is trusted", resp.TLS.PeerCertificates[0].NotAfter, "renew the cluster's serving certificate")
	}
	return reachable.Outcome != fleet.Failed
}

func expiryFinding(message string, end time.Time, fix string) fleet.Finding {
	message += ", and expires " + end.UTC().Format(time.RFC3339)
	if time.Until(end) < expiryNotice {
		return warned(message, fix)
	}
	return passing(message)
}

func (ls *links) checkCredentials(ctx context.Context) fleet.Finding {
	found := ls.stored.checkCredential(ctx)
	if ls.impersonator == nil || found.Outcome == fleet.Failed {
		return found
	}
	if second := ls.impersonator.checkCredential(ctx); second.Outcome != fleet.Passed && second != found {
		second.Message = "the impersonator's: " + second.Message
		return second
	}
	return found
}

func (l *link) checkCredential(ctx context.Context) fleet.Finding {
	_, err := l.may(ctx, http.Header{}, authorizationv1.ResourceAttributes{Verb: "list", Resource: "namespaces"})
	var end time.Time
	if s := l.current.Load(); s != nil {
		end = s.statedEnd()
	}
	switch {
	case errors.Is(err, errRejected) && isPast(end):
		return failed("expired "+end.UTC().Format(time.RFC3339), fixCredential)
	case errors.Is(err, errRejected):
		return failed("rejected by the cluster (401)", fixCredential)
	case errors.Is(err, errNoRights), isCredentialFailure(err):
		return failed(describe(err), fixCredential)
	case err != nil:
		return unanswered(err)
	case usesPlugin(l.config):
		return passing("accepted, and renewed by its plugin")
	case loginOf(l.config) != nil && loginOf(l.config).Renews():
		return passing("accepted, and renewed by its OIDC issuer")
	case end.IsZero():
		return passing("accepted, and states no expiry")
	case l.config.BearerTokenFile != "":
		return passing("accepted, and read again from its file; this one expires " + end.UTC().Format(time.RFC3339))
	}
	return expiryFinding("accepted", end, fixCredential)
}

// statedEnd returns the expiry written in the client certificate, or else in the token, or zero.
func (c credential) statedEnd() time.Time {
	if block, _ := pem.Decode(c.cert); block != nil {
		if cert, err := x509.ParseCertificate(block.Bytes); err == nil {
			return cert.NotAfter
		}
	}
	_, end := c.tokenClaims()
	return end
}

func unanswered(err error) fleet.Finding {
	return failed("the access review failed: "+describe(err), "make sure that the address leads to a healthy API server")
}

func (ls *links) checkList(ctx context.Context) fleet.Finding {
	if ls.conn.scope != nil {
		return ls.checkListInScope(ctx)
	}
	const fix = bindRules + `[{verbs: [get, list, watch], apiGroups: ["*"], resources: ["*"]}], or with those verbs on the types that the fleet should show`
	reads := func(group, resource string) (bool, error) {
		return ls.stored.may(ctx, nil,
			authorizationv1.ResourceAttributes{Verb: "list", Group: group, Resource: resource},
			authorizationv1.ResourceAttributes{Verb: "watch", Group: group, Resource: resource})
	}
	if all, err := reads("*", "*"); err != nil {
		return unanswered(err)
	} else if all {
		return passing("may list and watch every type")
	}
	if pods, err := reads("", "pods"); err != nil {
		return unanswered(err)
	} else if pods {
		return warned("may list and watch pods, but not every type", fix)
	}
	return failed("may not list and watch pods in all namespaces", fix)
}

// may reports whether the member allows all that is wanted. The identity is that of a Request.
func (l *link) may(ctx context.Context, identity http.Header, wanted ...authorizationv1.ResourceAttributes) (bool, error) {
	for _, attributes := range wanted {
		review := authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &attributes}}
		if err := l.review(ctx, identity, "selfsubjectaccessreviews", &review); err != nil || !review.Status.Allowed {
			return false, err
		}
	}
	return true, nil
}

// review posts a review, and reads the answer into it.
func (l *link) review(ctx context.Context, identity http.Header, resource string, review any) error {
	body, _ := json.Marshal(review) // a review always encodes
	r, err := l.ask(ctx, Request{Verb: "create", Resource: authorizationv1.SchemeGroupVersion.WithResource(resource), Body: body, identity: identity})
	switch {
	case err != nil:
		return err
	case r.code == http.StatusOK, r.code == http.StatusCreated:
		return json.Unmarshal(r.body, review)
	case r.refusesImpersonation() && len(identity) > 0:
		return errMayNotImpersonate
	case r.code == http.StatusForbidden:
		return errNoRights
	}
	return r.unexpected("/apis/authorization.k8s.io/v1/" + resource)
}
