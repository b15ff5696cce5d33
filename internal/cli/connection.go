package cli

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/cluster"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/kubeconfig"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server"
	"github.com/fleetgate/fleetgate/internal/server/clientconfig"
)

const (
	defaultTimeout = 30 * time.Second
	// viewTimeout is longer, since a type's first list waits for the members.
	viewTimeout = 2 * time.Minute
)

// connection holds the flags that say which gateway a command talks to.
type connection struct {
	kubeconfig, dataDir string
	overrides           clientcmd.ConfigOverrides
	// at is zero for the present.
	at pastFlag
}

func (c *connection) addFlags(fs *pflag.FlagSet) {
	fs.StringVar(&c.kubeconfig, "kubeconfig", "", "A kubeconfig that leads to the gateway. Any of its contexts for the gateway will do.")
	fs.StringVar(&c.dataDir, "data-dir", "", "The gateway's data folder, whose admin.kubeconfig is used.")
	names := clientcmd.RecommendedConfigOverrideFlags("")
	names.ClusterOverrideFlags.APIServer.ShortName = "s"
	names.Timeout.Description = fmt.Sprintf("How long to wait for one answer. 0 means %v, or %v for a search and %v for a report.", defaultTimeout, viewTimeout, reportTimeout)
	names.ContextOverrideFlags.Namespace.LongName = "" // leaves the flag out
	if fs.Lookup(clientcmd.FlagAuthInfoName) != nil {  // the command has a --user of its own
		names.ContextOverrideFlags.AuthInfoName.LongName = ""
	}
	clientcmd.BindOverrideFlags(&c.overrides, fs, names)
}

// addViewFlags adds the flags of a command that reads the fleet view.
func (c *connection) addViewFlags(cmd *cobra.Command) {
	c.addFlags(cmd.Flags())
	cmd.Flags().StringVarP(&c.overrides.Context.Namespace, "namespace", "n", "", "The namespace. The default is the context's.")
	completeFlag(cmd, "namespace", c.completeNamespaces)
	completeFlag(cmd, clientcmd.FlagContext, c.completeContexts)
}

// load returns the client configuration for the place that address makes of the context's server.
func (c *connection) load(address func(string) string, timeout time.Duration) (_ *rest.Config, namespace string, _ error) {
	rules, err := c.loadingRules()
	if err != nil {
		return nil, "", err
	}
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &c.overrides)
	config, err := kubeconfig.ClientConfig(loader)
	if err == nil {
		namespace, _, err = loader.Namespace()
	}
	if err != nil {
		return nil, "", fmt.Errorf("load the kubeconfig: %w", err)
	}
	config.Host, config.Timeout = address(config.Host), cmp.Or(config.Timeout, timeout)
	return config, namespace, nil
}

// viewClient returns a client of the part of the fleet that the context stands for: its view, its one
// cluster, or else all.
func (c *connection) viewClient(timeout time.Duration) (_ *viewclient.Client, namespace string, _ error) {
	config, namespace, err := c.load(viewAddress, timeout)
	if err != nil {
		return nil, "", err
	}
	client, err := viewclient.New(config)
	if err == nil && !c.at.IsZero() {
		client = client.At(c.at.Time)
	}
	return client, namespace, err
}

// loadingRules picks the kubeconfig: the one named, else kubectl's own if that is meant for
// a gateway, else that of the default data folder. kubectl's own mostly leads to a member.
func (c *connection) loadingRules() (*clientcmd.ClientConfigLoadingRules, error) {
	switch {
	case c.kubeconfig != "" && c.dataDir != "":
		return nil, errors.New("--kubeconfig and --data-dir both name a kubeconfig; give one of them")
	case c.kubeconfig != "":
		return &clientcmd.ClientConfigLoadingRules{ExplicitPath: c.kubeconfig}, nil
	case c.dataDir != "":
		return adminRules(c.dataDir)
	}
	ambient := clientcmd.NewDefaultClientConfigLoadingRules()
	ambient.MigrationRules = nil // loading would otherwise write files
	if c.overrides.ClusterInfo.Server != "" || c.meansGateway(ambient) {
		return ambient, nil
	}
	rules, err := adminRules(server.DefaultDataDir())
	if err != nil && (c.overrides.CurrentContext != "" || os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != "") {
		return ambient, nil
	}
	return rules, err
}

// meansGateway reports whether the rules hold the context that --context names, or have a
// current context like those that a gateway issues.
func (c *connection) meansGateway(rules *clientcmd.ClientConfigLoadingRules) bool {
	config, err := rules.Load()
	if err != nil {
		// A broken file that the person chose must be reported, and not passed over for another gateway.
		return c.overrides.CurrentContext != "" || os.Getenv(clientcmd.RecommendedConfigPathEnvVar) != ""
	}
	if c.overrides.CurrentContext != "" {
		return config.Contexts[c.overrides.CurrentContext] != nil
	}
	current := config.Contexts[config.CurrentContext]
	if current == nil || config.Clusters[current.Cluster] == nil {
		return false
	}
	address := config.Clusters[current.Cluster].Server
	return config.CurrentContext == fleet.GatewayContext || clientconfig.IsIssued(current) || gatewayRoot(address) != address
}

func adminRules(dataDir string) (*clientcmd.ClientConfigLoadingRules, error) {
	path := filepath.Join(dataDir, clientconfig.AdminFile)
	if _, err := os.Stat(path); err != nil {
		return nil, fmt.Errorf("find the gateway: %w; start it with \"fleetgate serve\", or name it with --data-dir or --kubeconfig", err)
	}
	return &clientcmd.ClientConfigLoadingRules{ExplicitPath: path}, nil
}

// gatewayRoot takes the path of a view or a cluster off a server address.
func gatewayRoot(address string) string {
	u, err := url.Parse(address)
	if err != nil {
		return address
	}
	if path := u.Path + "/"; strings.HasPrefix(path, route.FleetPrefix+"/") || strings.HasPrefix(path, route.ClusterPrefix) {
		u.Path, u.RawPath = "", ""
		return u.String()
	}
	return address
}

// viewAddress returns the address of the fleet view that has the same clusters as a server address.
func viewAddress(address string) string {
	root := strings.TrimSuffix(gatewayRoot(address), "/")
	path := strings.TrimPrefix(address, root)
	if name, ok := strings.CutPrefix(path, route.ClusterPrefix); ok {
		return root + route.FleetPrefix + "/only/" + fleet.ClusterNameKey + "=" + strings.TrimSuffix(name, "/")
	}
	if strings.HasPrefix(path+"/", route.FleetPrefix+"/") {
		return address
	}
	return root + route.FleetPrefix
}

// connect returns a client of the gateway's own API that prints to the command's output.
func (c *connection) connect(cmd *cobra.Command) (*cluster.Gateway, error) {
	config, _, err := c.load(gatewayRoot, defaultTimeout)
	if err != nil {
		return nil, err
	}
	return cluster.New(config, cmd.OutOrStdout())
}
