package fleettest

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/fleetgate/fleetgate/api/fleet"
)

const clustersPath = "/apis/cluster.karmada.io/v1alpha1/clusters"

// GatewayOptions describes a gateway.
type GatewayOptions struct {
	// Members are the contexts of its --members kubeconfig. None means that the flag is left out.
	Members []Context
	// Tunnelled are further clusters, each reached through an agent.
	Tunnelled []Context
	// Args are further flags of "fleetgate serve". They override the usual ones.
	Args []string
	// Binary is the fleetgate program of the gateway and its agents. Empty means the Fleet's.
	Binary string
	// MeasureMemory makes it collect garbage as it does for users. Otherwise a test's gateway collects less often.
	MeasureMemory bool
}

// Gateway is a "fleetgate serve" process that knows the fleet's users by their tokens.
// Start, Stop and Kill must not be called concurrently with its other methods.
type Gateway struct {
	// Address is its host and port, which stay the same across restarts.
	Address string
	// DataDir is its --data-dir.
	DataDir string
	// MembersFile is its --members kubeconfig.
	MembersFile string
	// Args are the arguments of the next Start.
	Args []string

	// Agents are those of GatewayOptions.Tunnelled.
	Agents []*Agent

	fleet   *Fleet
	binary  string
	env     []string
	log     string
	ca      []byte
	process *process
}

// StartGateway starts a gateway and waits for its /readyz. Its clusters may not be Ready yet: see AwaitClusters.
func (f *Fleet) StartGateway(ctx context.Context, o GatewayOptions) (*Gateway, error) {
	port, err := f.reservePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(f.Dir, "gateway")
	if err != nil {
		return nil, err
	}
	g := &Gateway{
		Address: port.address(), DataDir: filepath.Join(dir, "data"), MembersFile: filepath.Join(dir, "members.kubeconfig"),
		fleet: f, binary: o.Binary, log: filepath.Join(dir, "fleetgate.log"),
	}
	if g.binary == "" {
		if g.binary, err = f.Binary(ctx); err != nil {
			return nil, err
		}
	}
	if !o.MeasureMemory {
		g.env = inTests(rareCollection)
	}
	g.Args = []string{"serve", "--data-dir=" + g.DataDir, "--secure-port=" + strconv.Itoa(port.number), "--token-auth-file=" + f.file("tokens.csv")}
	if len(o.Members) > 0 {
		if err := g.SetMembers(o.Members...); err != nil {
			return nil, err
		}
		g.Args = append(g.Args, "--members="+g.MembersFile)
	}
	if o.Binary == "" {
		g.Args = append(g.Args, f.GatewayArgs...)
	}
	g.Args = append(g.Args, o.Args...)
	f.onClose(g.Kill)
	if err := g.Start(ctx); err != nil {
		return g, err
	}
	for _, m := range o.Tunnelled {
		agent, err := g.StartAgent(ctx, AgentOptions{Member: m})
		if err != nil {
			return g, err
		}
		g.Agents = append(g.Agents, agent)
	}
	return g, nil
}

// NewGateway is StartGateway for a test. If the test fails, the end of the gateway's log is shown.
func (f *Fleet) NewGateway(t testing.TB, o GatewayOptions) *Gateway {
	t.Helper()
	g, err := f.StartGateway(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		g.Kill()
		for _, agent := range g.Agents {
			agent.Kill()
		}
		if t.Failed() {
			t.Logf("the gateway's log ends:\n%s", g.LogTail())
		}
		// etcd reserves 128 MB in each, which comes to 25 GB in one run of the tests.
		_ = os.RemoveAll(g.DataDir)
	})
	return g
}

// Start starts a stopped or killed gateway again, with its port and data folder, and waits for its /readyz.
func (g *Gateway) Start(ctx context.Context) (err error) {
	if g.process, err = startLogged(g.log, g.env, g.binary, g.Args...); err != nil {
		return fmt.Errorf("start the gateway: %w", err)
	}
	err = g.process.await(ctx, startTimeout, func() error {
		cfg, err := g.IssuedConfig(fleet.GatewayContext)
		if err != nil {
			return err
		}
		g.ca = cfg.CAData
		client, err := discovery.NewDiscoveryClientForConfig(cfg)
		if err != nil {
			return err
		}
		return probe(ctx, client.RESTClient(), "/readyz")
	})
	if err != nil {
		g.Kill()
		return fmt.Errorf("start the gateway: %w\n%s", err, g.LogTail())
	}
	return nil
}

// AwaitClusters waits until each named Cluster has the condition Ready.
func (g *Gateway) AwaitClusters(ctx context.Context, names ...string) error {
	for _, name := range names {
		err := Await(ctx, Timeout, func() error {
			ready, err := g.ReadyCondition(ctx, name)
			if err == nil && ready.Status != metav1.ConditionTrue {
				return fmt.Errorf("not Ready: %s: %s", ready.Reason, ready.Message)
			}
			return err
		})
		if err != nil {
			return fmt.Errorf("cluster %q: %w", name, err)
		}
	}
	return nil
}

// ReadyCondition returns the Ready condition of a Cluster, or an error if it has none.
func (g *Gateway) ReadyCondition(ctx context.Context, cluster string) (*metav1.Condition, error) {
	client, err := discovery.NewDiscoveryClientForConfig(g.Config("", Admin))
	if err != nil {
		return nil, err
	}
	data, err := client.RESTClient().Get().AbsPath(clustersPath, cluster).DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	var object struct {
		Status struct {
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}
	if err := json.Unmarshal(data, &object); err != nil {
		return nil, err
	}
	if ready := meta.FindStatusCondition(object.Status.Conditions, "Ready"); ready != nil {
		return ready, nil
	}
	return nil, fmt.Errorf("cluster %q has no Ready condition", cluster)
}

// LabelCluster sets a label on a Cluster.
func (g *Gateway) LabelCluster(ctx context.Context, cluster, key, value string) error {
	client, err := discovery.NewDiscoveryClientForConfig(g.Config("", Admin))
	if err != nil {
		return err
	}
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:%q}}}`, key, value)
	return client.RESTClient().Patch(types.MergePatchType).AbsPath(clustersPath, cluster).Body(patch).Do(ctx).Error()
}

// SetMembers replaces the contexts of the gateway's --members kubeconfig.
func (g *Gateway) SetMembers(contexts ...Context) error {
	return WriteKubeconfig(g.MembersFile, contexts...)
}

// Kill ends the gateway with SIGKILL.
func (g *Gateway) Kill() { g.process.kill() }

// Stop ends the gateway with SIGTERM. It returns an error unless the exit status is zero.
func (g *Gateway) Stop() error { return g.process.stop() }

// Exited is closed when the gateway's current process has ended.
func (g *Gateway) Exited() <-chan struct{} { return g.process.exited }

// PID returns the gateway's process id.
func (g *Gateway) PID() int { return g.process.cmd.Process.Pid }

// URL returns the gateway's base URL.
func (g *Gateway) URL() string { return "https://" + g.Address }

// Kubeconfig returns the path of the administrator's kubeconfig that the gateway wrote.
func (g *Gateway) Kubeconfig() string { return filepath.Join(g.DataDir, "admin.kubeconfig") }

// Config returns a client configuration for a path such as "/fleet" or "/clusters/east", as user.
// The empty path is the gateway's own API.
func (g *Gateway) Config(path, user string) *rest.Config {
	return clientConfig(g.URL()+path, g.ca, g.fleet.Token(user))
}

// IssuedConfig returns the client configuration of one context of Kubeconfig.
func (g *Gateway) IssuedConfig(contextName string) (*rest.Config, error) {
	cfg, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{ExplicitPath: g.Kubeconfig()},
		&clientcmd.ConfigOverrides{CurrentContext: contextName}).ClientConfig()
	if err != nil {
		return nil, err
	}
	cfg.QPS = -1
	return cfg, rest.LoadTLSFiles(cfg)
}

// Log returns all that the gateway has printed, over all its runs.
func (g *Gateway) Log() (string, error) {
	data, err := os.ReadFile(g.log)
	return string(data), err
}

// LogTail returns the end of Log, for a failure report.
func (g *Gateway) LogTail() string { return tail(g.log, 60) }
