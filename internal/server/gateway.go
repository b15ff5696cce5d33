// Package server is the one place that wires a gateway's parts together.
package server

import (
	"context"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/compat/bcs"
	"github.com/fleetgate/fleetgate/internal/compat/karmada"
	"github.com/fleetgate/fleetgate/internal/datadir"
	"github.com/fleetgate/fleetgate/internal/inventory"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/internal/proxy"
	"github.com/fleetgate/fleetgate/internal/registry"
	"github.com/fleetgate/fleetgate/internal/replicas"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server/chain"
	"github.com/fleetgate/fleetgate/internal/server/hub"
	"github.com/fleetgate/fleetgate/internal/server/kubeconfig"
	"github.com/fleetgate/fleetgate/internal/server/listener"
	"github.com/fleetgate/fleetgate/internal/server/metrics"
	"github.com/fleetgate/fleetgate/internal/tunnel"
)

// worker runs until its context ends. An error ends the gateway.
type worker func(context.Context) error

// Gateway is one gateway: Open it, Run it once, and Close it.
type Gateway struct {
	options *Options
	closers []func()

	dir         *datadir.Dir // may be nil with an outside etcd
	listener    *listener.Listener
	address     netip.AddrPort
	etcdStopped <-chan struct{} // nil with an outside etcd
	etcd        *clientv3.Client
	run         uint32
	replicas    *replicas.Group
	authority   *pki.Authority
	hub         *rest.Config  // nil for a standalone gateway
	delegate    *hub.Delegate // likewise

	config   *genericserver.Config
	api      *genericserver.GenericAPIServer
	client   *registry.Client
	members  *member.Set
	clusters *inventory.Inventory
	tunnels  tunnel.Switchboard
	view     fleetView
	requests *metrics.Requests

	// core ends after the last request.
	core []worker
	// controllers are clients of the gateway's own API, and end before it does.
	controllers []worker
	// leading are the controllers that only one replica runs.
	leading []func(context.Context) error
	// streams ends every watch, log and upgraded connection.
	streams    context.Context
	endStreams context.CancelFunc

	started chan struct{}
	ready   atomic.Bool
}

// Open locks the data folder, binds the port, starts the embedded etcd and wires the
// gateway. Requests wait until Run. An error is one line that names what is at fault.
func Open(ctx context.Context, o *Options) (*Gateway, error) {
	g := &Gateway{options: o, started: make(chan struct{}), requests: metrics.NewRequests()}
	g.streams, g.endStreams = context.WithCancel(context.WithoutCancel(ctx))
	g.onClose(g.endStreams)
	if err := g.open(ctx); err != nil {
		g.Close()
		return nil, err
	}
	return g, nil
}

// open does first what can fail on the operator's input, before anything is slow or logs.
func (g *Gateway) open(ctx context.Context) (err error) {
	o := g.options
	if err := o.Validate(); err != nil {
		return err
	}
	if g.hub, err = o.Hub.Config(); err != nil {
		return err
	}
	sources, err := g.readSources()
	if err != nil {
		return err
	}
	callers, err := readCallers(o)
	if err != nil {
		return err
	}
	if g.delegate, err = o.Hub.Delegate(); err != nil {
		return err
	}
	if err := g.openDataDir(); err != nil {
		return err
	}

	scheme := registry.NewScheme()
	if err := g.configureLibrary(scheme); err != nil {
		return err
	}
	if err := g.listen(ctx); err != nil {
		return err
	}
	if err := g.openStorage(ctx); err != nil {
		return err
	}
	if err := g.issueServingCertificates(); err != nil {
		return fmt.Errorf("issue the serving certificate: %w", err)
	}
	if err := g.configureAccess(callers); err != nil {
		return err
	}
	g.authorizeAdminGroups()
	if err := g.wireMembers(sources); err != nil {
		return err
	}
	return g.wireAPI(ctx, scheme)
}

func (g *Gateway) configureLibrary(scheme *runtime.Scheme) error {
	o, config := g.options, genericserver.NewConfig(registry.NewCodecs(scheme))
	g.config = config
	registry.ConfigureOpenAPI(config, scheme)
	if err := o.Generic.ApplyTo(config); err != nil {
		return err
	}
	config.EffectiveVersion = libraryVersion{config.EffectiveVersion}
	config.MaxRequestBodyBytes, config.JSONPatchMaxCopyBytes = int64(o.Limits.BodyBytes), maxPatchCopyBytes
	features := *o.Features
	features.EnableProfiling, features.EnablePriorityAndFairness = features.EnableProfiling || o.Karmada.Profiling, false
	if err := features.ApplyTo(config, nil, nil); err != nil {
		return err
	}
	if err := o.Audit.ApplyTo(config); err != nil {
		return fmt.Errorf("set up audit: %w", err)
	}
	if config.AuditBackend != nil {
		config.AuditBackend = discreetAudit{config.AuditBackend}
	}
	return nil
}

// wireAPI makes the API server, with the proxy and the fleet view in front of its own API.
func (g *Gateway) wireAPI(ctx context.Context, scheme *runtime.Scheme) (err error) {
	limits, agents := g.options.Limits, g.wireAgents(ctx)
	g.config.AddReadyzChecks(g.readiness())
	g.config.BuildHandlerChainFunc = func(api http.Handler, c *genericserver.Config) http.Handler {
		memory := budget.New(int64(limits.RequestMemory))
		api = g.options.AdminGroups.Recognize(limits.guard(limits.meter(api, memory, scheme)))
		forwarding := proxy.Options{StallTimeout: limits.StallTimeout}
		own, cluster := chain.Authorized(api, c), proxy.New(g.members, forwarding)
		g.wireView(own)
		hubRights, _ := g.hubAuthorizers()
		single := route.Route{Name: "cluster", Path: route.ClusterPrefix + "{cluster}/...", Handler: cluster, AllowAnonymous: true, Unmetered: true}
		o := karmada.Options{View: g.view.view, API: g.view.handler, Cluster: cluster, Own: own, SharedIdentity: g.options.Hub.SharedIdentity}
		if g.hub != nil {
			forwarder := hub.NewForwarder(g.hub, member.Options{MaxInFlight: limits.MemberRequests, MaxConnections: limits.MemberConnections}, forwarding)
			o.Hub, g.core = forwarder, append(g.core, forwarder.Run)
		}
		service := func(path string, handler http.HandlerFunc) route.Route {
			return chain.Restricted(path, limits.guard(handler), c)
		}
		signer := &kubeconfig.Signer{
			Authority: g.authority, AdminGroups: g.options.AdminGroups, Authorizer: c.Authorization.Authorizer,
			MaxLife: g.options.MaxCertificateTTL, Log: klog.FromContext(ctx),
		}
		return chain.New(g.streams, c, chain.Options{
			Routes: slices.Concat(
				route.Table{g.view.handler.Route(), single, g.kubeVela().Route(single)},
				karmada.New(o).Routes(g.options.Karmada, single, g.view.handler.Route()),
				bcs.New(g.members, bcs.Options{Proxy: forwarding, MaxBodyBytes: int64(limits.BodyBytes), SharedIdentity: g.options.Hub.SharedIdentity}).Routes(),
				route.Table{
					agents.Route(),
					service(fleet.ReportPath, g.serveReport),
					service(fleet.CheckPath, g.serveCheck),
					service(fleet.CertificatePath, signer.ServeHTTP),
					service(fleet.InvitationPath, agents.ServeInvitations),
					{Name: "own", Path: "/...", Handler: genericserver.DefaultBuildHandlerChain(api, c), Unfiltered: true},
				}),
			Hub:              hubRights,
			Budget:           memory,
			Recognize:        g.options.AdminGroups.Recognize,
			Observe:          g.requests.Observe,
			MaxSelectorBytes: int(limits.SelectorBytes),
			MaxSelectorTerms: limits.SelectorTerms,
		})
	}
	if g.api, err = g.config.Complete(nil).New("fleetgate", genericserver.NewEmptyDelegate()); err != nil {
		return err
	}
	// Run closes the connections after the grace. The library's own limit must not come first.
	g.api.ShutdownTimeout = g.options.ShutdownGrace + time.Second
	g.installEndpoints()
	if err := g.kubeVela().Install(g.api, g.config); err != nil {
		return err
	}
	stored := registry.Options{
		Scheme:          scheme,
		RESTOptions:     g.config.RESTOptionsGetter,
		Authorizer:      g.config.Authorization.Authorizer,
		RecordRemoval:   registry.Removals(g.etcd, g.options.Etcd.StorageConfig.Prefix),
		Secrets:         g.hub == nil,
		NoDefaultModels: g.options.Karmada.DisableModeling,
		MaxClusters:     limits.Clusters,
	}
	if g.hub != nil {
		stored.Extra = registry.Routes(!g.options.Karmada.DisableSearch, !g.options.Karmada.DisableProxy)
	}
	return registry.Install(g.api, stored)
}

// KubeconfigPath returns where the administrator's kubeconfig is once the gateway has Started, or
// "" if the gateway has no data folder.
func (g *Gateway) KubeconfigPath() string {
	if g.dir == nil {
		return ""
	}
	return g.dir.Path(kubeconfig.AdminFile)
}

// Started is closed when the gateway serves, knows its clusters and has written its kubeconfig.
func (g *Gateway) Started() <-chan struct{} { return g.started }

// HasClusters reports whether the fleet has a member. Unlike Report, it does not wait for the cache to learn of it.
func (g *Gateway) HasClusters() bool { return len(g.members.List()) > 0 }

func (g *Gateway) onClose(release func()) { g.closers = append(g.closers, release) }

// Close releases what Open took. Run must have returned.
func (g *Gateway) Close() {
	for _, release := range slices.Backward(g.closers) {
		release()
	}
	g.closers = nil
}
