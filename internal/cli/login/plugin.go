package login

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientauthenticationv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"

	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

// PluginRequest is one run of the credential plugin.
type PluginRequest struct {
	Gateway Address
	// ExecInfo is what the client has put in $KUBERNETES_EXEC_INFO, if anything.
	ExecInfo string
	// LoginCommand is what a person must run once the login is over.
	LoginCommand string
}

// Credential returns the gateway's ID token, which it renews if that is due. It asks nobody anything, so it cannot hang a script.
func (c Cache) Credential(ctx context.Context, r PluginRequest, warnings io.Writer) (*clientauthenticationv1.ExecCredential, error) {
	var info clientauthenticationv1.ExecCredential
	if err := json.Unmarshal([]byte(cmp.Or(r.ExecInfo, "{}")), &info); err != nil {
		return nil, fmt.Errorf("read $KUBERNETES_EXEC_INFO: %w", err)
	}
	if cluster := info.Spec.Cluster; cluster != nil && !r.Gateway.serves(cluster.Server) {
		return nil, fmt.Errorf("this user's token is only for %s, and the context leads to %s; sign in there, or choose another user", r.Gateway, cluster.Server)
	}

	s, err := c.load(r.Gateway)
	if err == nil && !time.Now().Before(s.Due) {
		err = withLock(ctx, c.path(r.Gateway), func() (err error) {
			s, err = c.renewLocked(ctx, r.Gateway)
			return err
		})
	}
	if errors.Is(err, errOver) {
		err = fmt.Errorf("%w; run: %s", err, r.LoginCommand)
	} else if err != nil {
		err = fmt.Errorf("the login could not be renewed now: %w; try again, or if this lasts, run: %s", err, r.LoginCommand)
	}
	if err != nil && (s == nil || !time.Now().Before(s.Expires)) {
		return nil, err
	}
	until := s.Due
	if err != nil {
		safetext.Say(warnings, "Warning: your token ends in %v, and %v", time.Until(s.Expires).Round(time.Second), err)
		until = s.Expires
	}
	return &clientauthenticationv1.ExecCredential{
		TypeMeta: metav1.TypeMeta{APIVersion: clientauthenticationv1.SchemeGroupVersion.String(), Kind: "ExecCredential"},
		Status:   &clientauthenticationv1.ExecCredentialStatus{Token: s.IDToken, ExpirationTimestamp: &metav1.Time{Time: until}},
	}, nil
}

// renewLocked returns the saved session, if there is one, even with an error.
func (c Cache) renewLocked(ctx context.Context, gateway Address) (*Session, error) {
	s, err := c.load(gateway)
	if err != nil || time.Now().Before(s.Due) { // another process has been first
		return s, err
	}
	// A full or read-only disk must show before the refresh token is spent.
	if err := c.saveLocked(s); err != nil {
		return s, err
	}
	refreshErr := s.refresh(ctx)
	if err := c.saveLocked(s); err != nil {
		return nil, err
	}
	return s, refreshErr
}
