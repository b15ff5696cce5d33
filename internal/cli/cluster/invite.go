package cluster

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"text/template"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/privatefile"
)

// TokenVariable is the environment variable from which an agent takes its token.
const TokenVariable = "FLEETGATE_TOKEN"

//go:embed agent.yaml
var agentManifest string

// InviteOptions describe an invitation.
type InviteOptions struct {
	Labels map[string]string
	TTL    time.Duration
	// Gateway is the URL that the agent dials. Empty means the one that the gateway reports.
	Gateway string
	// Image and Namespace go into the manifest.
	Image, Namespace string
	// TokenOnly prints the token in place of the command and the manifest.
	TokenOnly bool
}

// ParseGatewayURL reads the value of --gateway.
func ParseGatewayURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "https" || u.Hostname() == "" || u.User != nil || u.RawQuery != "" || strings.Trim(u.Path, "/") != "" {
		return nil, errors.New("--gateway must be the gateway's URL, as in https://fleet.example.com:8443")
	}
	return &url.URL{Scheme: u.Scheme, Host: u.Host}, nil
}

// Invite creates a cluster that waits for an agent, unless it exists, and prints how to start one.
func (g *Gateway) Invite(ctx context.Context, name string, o InviteOptions) error {
	if _, set := o.Labels[fleet.SourceLabel]; set {
		return errSourceLabel
	}
	if len(validation.IsDNS1123Label(o.Namespace)) > 0 {
		return fmt.Errorf("--agent-namespace is %q; it must be the name of a namespace", o.Namespace)
	}
	if _, err := ParseGatewayURL(o.Gateway); o.Gateway != "" && err != nil {
		return err
	}
	if err := privatefile.Restrict(g.out); err != nil {
		return err
	}
	existing, err := g.lookUp(ctx, name)
	if err != nil {
		return err
	}
	c := existing
	if c == nil {
		c = &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: o.Labels}, Spec: clusterv1alpha1.ClusterSpec{SyncMode: clusterv1alpha1.Pull}}
		if c, err = g.Clusters.Create(ctx, c, metav1.CreateOptions{}); err != nil {
			return fmt.Errorf("create cluster %q: %w", name, err)
		}
	} else if len(o.Labels) > 0 {
		return fmt.Errorf(`cluster %q exists; leave out --labels, and use "fleetgate cluster label"`, name)
	}
	var invitation fleet.Invitation
	if err := g.Call(ctx, fleet.InvitationPath, "", fleet.InvitationRequest{Cluster: name, ExpirationSeconds: int64(o.TTL / time.Second)}, &invitation); err != nil {
		if existing == nil {
			err = errors.Join(err, g.Clusters.Delete(ctx, name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(c.UID))}))
		}
		return fmt.Errorf("invite an agent: %w", err)
	}
	if o.TokenOnly {
		return write(g.out, invitation.Token+"\n")
	}
	o.Gateway = cmp.Or(o.Gateway, invitation.Gateway)
	return template.Must(template.New("agent").Parse(agentManifest)).Execute(g.out, struct {
		InviteOptions
		Name, Token, Expires string
	}{o, name, invitation.Token, invitation.Expires.Format(time.RFC3339)})
}
