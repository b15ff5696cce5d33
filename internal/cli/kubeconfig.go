package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/cluster"
	"github.com/fleetgate/fleetgate/internal/cli/privatefile"
	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/internal/restriction"
	"github.com/fleetgate/fleetgate/internal/server/clientconfig"
	"github.com/fleetgate/fleetgate/internal/timespan"
)

// ownUser starts the name of the caller's own credential in a printed kubeconfig.
const ownUser = "fleetgate"

type kubeconfigOptions struct {
	gateway      connection
	user         string
	groups       []string
	ttl          time.Duration
	restrictions fleet.Restrictions
	selector     string
	prefix       string
	merge        bool

	// discard, once a certificate has been issued, revokes it.
	discard func()
}

func newKubeconfigCommand() *cobra.Command {
	o := kubeconfigOptions{ttl: 24 * time.Hour}
	cmd := &cobra.Command{
		Use:   "kubeconfig",
		Short: "Print a kubeconfig for a running gateway, or add it to yours",
		Long: `Print a kubeconfig with the contexts fleet, fleet-write, gateway and one for each cluster.

With --user it holds a new key, which the gateway certifies for that user; this needs an
administrator's credential. --read-only and --clusters are then part of the certificate, so editing
the file does not lift them. Without --user it holds your own credential.

With --merge it adds the contexts to your own kubeconfig: the file of --kubeconfig, or else the one
that kubectl uses. It changes no entry that is there, nor the current context. If a name is taken
it adds nothing; --prefix gives the contexts other names.

It finds the gateway as "fleetgate status" does.`,
		Example: `  # For a colleague, whose rights are those that each cluster gives her
  fleetgate kubeconfig --user ann --group dev --ttl 8h > ann.kubeconfig

  # For an auditor, who can change nothing and sees only production
  fleetgate kubeconfig --user eve --group audit --read-only --clusters env=prod > eve.kubeconfig

  # For yourself, with the staging clusters only
  fleetgate kubeconfig -l env=staging > staging.kubeconfig

  # Add the contexts work-fleet, work-east and so on to your own kubeconfig
  fleetgate kubeconfig --merge --prefix work`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// Each of these would hand out the caller's own credential where a lesser one was meant.
			given := cmd.Flags().Changed
			switch {
			case o.user != "":
			case given("user"):
				return errors.New("--user is empty; name a user, or leave the flag out to use your own credential")
			case given("group"), given("ttl"), given("read-only"), given("clusters"):
				return errors.New("--group, --ttl, --read-only and --clusters describe a new certificate; add --user NAME")
			case given("as"), given("as-group"), given("as-uid"):
				return errors.New("with --as the kubeconfig would still hold your own credential; use --user NAME")
			}
			if err := checkRestrictions(cmd, o.restrictions); err != nil {
				return err
			}
			if given("prefix") {
				var err error
				if o.prefix, err = clientconfig.ParsePrefix(o.prefix); err != nil {
					return err
				}
			}
			if o.merge {
				return o.runMerge(cmd)
			}
			if err := privatefile.Restrict(cmd.OutOrStdout()); err != nil {
				return err
			}
			contents, err := o.build(cmd.Context())
			if err != nil {
				return err
			}
			data, err := clientcmd.Write(*contents.Config())
			if err == nil {
				_, err = cmd.OutOrStdout().Write(data)
			}
			return err
		},
	}
	fs := cmd.Flags()
	fs.StringVar(&o.user, "user", "", "The user to issue a client certificate for.")
	fs.StringArrayVar(&o.groups, "group", nil, "A group of that user. Repeatable. system:masters, or one of the gateway's --admin-groups, makes an administrator.")
	fs.Var((*timespan.Flag)(&o.ttl), "ttl", "How long the certificate lasts.")
	addRestrictionFlags(cmd, &o.restrictions)
	fs.StringVarP(&o.selector, "selector", "l", "", "A label selector for the clusters. It shapes the contexts and, unlike --clusters, takes no rights away.")
	fs.StringVar(&o.prefix, "prefix", "", `Start the name of each context with this: "work" makes work-fleet.`)
	fs.BoolVar(&o.merge, "merge", false, "Add the contexts to your own kubeconfig instead of printing them.")
	o.gateway.addFlags(fs)
	return cmd
}

func (o *kubeconfigOptions) runMerge(cmd *cobra.Command) error {
	target, err := o.gateway.takeMergeTarget()
	if err != nil {
		return err
	}
	contents, err := o.build(cmd.Context())
	if err != nil {
		return err
	}
	add, err := target.missing(*contents)
	if err = target.explain(err); err == nil && add.Reused != nil {
		if refusal := tryCredential(cmd.Context(), *contents, add.Reused); apierrors.IsUnauthorized(refusal) {
			err = fmt.Errorf("nothing was changed: your user %q no longer works: %w; to replace it, %s", add.User, refusal, target.renewal(add.User))
		}
	}
	if o.discard != nil && (err != nil || add.Reused != nil) {
		o.discard()
	}
	if err != nil {
		return err
	}
	return target.merge(cmd.Context(), *contents, cmd.OutOrStdout(), cmd.ErrOrStderr())
}

// tryCredential makes one request to the gateway of contents with another credential.
func tryCredential(ctx context.Context, contents clientconfig.Contents, credential *clientcmdapi.AuthInfo) error {
	contents.Credential, contents.Clusters = credential, nil
	config, err := clientcmd.NewDefaultClientConfig(*contents.Config(), &clientcmd.ConfigOverrides{CurrentContext: contents.Prefix + fleet.GatewayContext}).ClientConfig()
	if err != nil {
		return err
	}
	config.Timeout = defaultTimeout
	g, err := cluster.New(config, io.Discard)
	if err == nil {
		_, err = g.Clusters.List(ctx, metav1.ListOptions{Limit: 1})
	}
	return err
}

func (o *kubeconfigOptions) build(ctx context.Context) (*clientconfig.Contents, error) {
	if o.ttl < time.Second {
		return nil, fmt.Errorf("--ttl is %v; it must be at least 1s", o.ttl)
	}
	selection, err := clientconfig.ParseSelection(o.selector)
	if err != nil {
		return nil, err
	}
	config, _, err := o.gateway.load(gatewayRoot, defaultTimeout)
	if err != nil {
		return nil, err
	}
	if flags := o.gateway.overrides.AuthInfo; flags.Token != "" && flags.ClientCertificate == "" {
		// The file's certificate would win over --token, and be printed beside it.
		config.CertFile, config.CertData, config.KeyFile, config.KeyData = "", nil, "", nil
		config.ExecProvider, config.AuthProvider = nil, nil
	}
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, fmt.Errorf("load the kubeconfig: %w", err)
	}

	g, err := cluster.New(config, io.Discard)
	if err != nil {
		return nil, err
	}
	clusters, err := g.Find(ctx, "")
	if err != nil {
		return nil, err
	}
	contents := &clientconfig.Contents{
		Endpoint: clientconfig.Endpoint{URL: config.Host, Trusted: config.CAData, ServerName: config.ServerName, Insecure: config.Insecure},
		Only:     selection.String(),
		Prefix:   o.prefix,
	}
	if contents.Clusters, err = selection.Match(clusters); err != nil {
		return nil, err
	}

	if err := followRotation(ctx, g, contents); err != nil {
		return nil, err
	}

	if o.user != "" {
		contents.User = o.user
		return contents, o.certify(ctx, g, contents, clusters)
	}
	if config.AuthProvider != nil { // the request above may have spent its refresh token
		saved, _, err := o.gateway.load(gatewayRoot, defaultTimeout)
		if err != nil {
			return nil, err
		}
		config.AuthProvider = saved.AuthProvider
	}
	contents.User, contents.Credential = ownUser, ownCredential(config)
	// A proxy's address may hold a password, so only the caller's own kubeconfig gets it.
	if config.Proxy != nil {
		proxy, _ := config.Proxy(nil) // it returns the kubeconfig's proxy-url for any request
		contents.Endpoint.Proxy = proxy.String()
	}
	return contents, nil
}

// followRotation has contents trust the gateway's new authority in place of its former, which will not last. Any other stays.
func followRotation(ctx context.Context, g *cluster.Gateway, contents *clientconfig.Contents) error {
	var authority fleet.Authority
	if err := g.Call(ctx, fleet.AuthorityPath, "", nil, &authority); errors.Is(err, cluster.ErrNoGateway) || apierrors.IsForbidden(err) {
		return nil // a hub passes only the gateway's kinds on
	} else if err != nil || authority.Former == nil {
		return err
	}
	if trusted := string(contents.Endpoint.Trusted); trusted == authority.Former.Certificate || trusted == authority.Certificate {
		contents.Endpoint.Trusted, contents.Replaced = []byte(authority.Certificate), []byte(authority.Former.Certificate)
	}
	return nil
}

// certify makes a key, has the gateway sign its public half, and leaves contents only the clusters that it can use.
func (o *kubeconfigOptions) certify(ctx context.Context, g *cluster.Gateway, contents *clientconfig.Contents, clusters []clusterv1alpha1.Cluster) error {
	request, key, err := pki.NewRequest(o.user, o.groups)
	if err != nil {
		return err
	}
	body := fleet.CertificateRequest{Request: string(request), ExpirationSeconds: int64(o.ttl / time.Second), Restrictions: o.restrictions}
	var signed fleet.Certificate
	if err := g.Call(ctx, fleet.CertificatePath, "", body, &signed); err != nil {
		return err
	}
	contents.Credential = &clientcmdapi.AuthInfo{ClientCertificateData: []byte(signed.Certificate), ClientKeyData: key}
	o.discard = func() {
		// Its key ends with this process, so a failure leaves only a row in the list.
		_ = g.Call(ctx, fleet.RevocationsPath, "", fleet.RevocationRequest{ID: signed.Credential.ID, Reason: "a merge did not use it"}, new(fleet.RevocationResult))
	}
	limit := restriction.Parse(signed.Credential.Restrictions)
	contents.Clusters = slices.DeleteFunc(contents.Clusters, func(name string) bool {
		return slices.ContainsFunc(clusters, func(c clusterv1alpha1.Cluster) bool { return c.Name == name && !limit.Reaches(name, c.Labels) })
	})
	return nil
}

// ownCredential returns the credential of config as a kubeconfig's user. A plugin or a token file stays as it
// is, so that the credential is still renewed.
func ownCredential(config *rest.Config) *clientcmdapi.AuthInfo {
	credential := &clientcmdapi.AuthInfo{
		ClientCertificateData: config.CertData,
		ClientKeyData:         config.KeyData,
		TokenFile:             config.BearerTokenFile,
		Exec:                  config.ExecProvider,
		AuthProvider:          config.AuthProvider,
		Impersonate:           config.Impersonate.UserName,
		ImpersonateUID:        config.Impersonate.UID,
		ImpersonateGroups:     config.Impersonate.Groups,
		ImpersonateUserExtra:  config.Impersonate.Extra,
	}
	if credential.TokenFile == "" {
		credential.Token = config.BearerToken
	}
	return credential
}
