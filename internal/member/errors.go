package member

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/apistatus"
)

// credentialError says that the gateway has no credential to send.
type credentialError struct{ error }

func (e credentialError) Unwrap() error { return e.error }

// failure turns a request that got no reply into a Status for its caller.
func (c *Conn) failure(ctx context.Context, m *message, err error) error {
	if cause, ok := errors.AsType[impersonationError](err); ok {
		return c.impersonationStatus(cause)
	}
	switch status, isStatus := errors.AsType[*apierrors.StatusError](err); {
	case isStatus && apierrors.IsTooManyRequests(status):
		return apierrors.NewTooManyRequests(fmt.Sprintf("cluster %q is overloaded: %v; try again later", c.name, status), int(retryAfter(status).Seconds()))
	case isStatus:
		return status
	case isRefuted(err):
		return apistatus.Unavailable("cluster %q cannot be used: %v", c.name, err)
	case errors.Is(err, errTooManyConnections):
		return apierrors.NewTooManyRequests(fmt.Sprintf(
			"cluster %q is at its limit of %d connections (--max-member-connections); try again later", c.name, c.opts.MaxConnections), 1)
	case errors.Is(err, errRejected):
		c.checks.request(ofDoubt)
		return apistatus.Errorf(http.StatusBadGateway, metav1.StatusReasonServiceUnavailable,
			"cluster %q rejected the gateway's credential, not yours; an administrator must renew it in the cluster's Secret or kubeconfig", c.name)
	case errors.As(err, new(credentialError)):
		c.checks.request(ofDoubt)
		return apistatus.Unavailable("the gateway has no credential for cluster %q: %v", c.name, err)
	}

	if ctx.Err() == nil {
		c.checks.request(ofFailure)
	}
	text := fmt.Sprintf("cluster %q is unreachable: %s", c.name, describe(err))
	var op *net.OpError
	neverConnected := errors.As(err, &op) && (op.Op == "dial" || op.Op == "proxyconnect")
	if !m.isRead() && !neverConnected && !errors.As(err, new(unconfirmedError)) {
		text += "; the change may have been made, so check before you repeat it"
	}
	if errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return apierrors.NewTimeoutError(text, 0)
	}
	return apierrors.NewServiceUnavailable(text)
}

// describe words a failure without the local port, so that the same fault reads the same each time.
func describe(err error) string {
	if errors.Is(err, context.DeadlineExceeded) && !errors.As(err, new(credentialError)) {
		return "no answer in time"
	}
	text := err.Error()
	for ; err != nil; err = errors.Unwrap(err) {
		if op := new(net.OpError); errors.As(err, &op) && op.Source != nil {
			text = strings.Replace(text, op.Source.String()+"->", "", 1)
		}
	}
	return text
}

func isCredentialFailure(err error) bool {
	return errors.Is(err, errRejected) || errors.As(err, new(credentialError))
}
