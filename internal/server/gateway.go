// Package server wires the parts of a gateway together, and runs them.
//
// Start from NewOptions, and let its Flags fill it in. Open builds the Gateway from top to bottom,
// Run serves until its context ends, and Close releases what Open took.
package server

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"net/url"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/authorization/authorizer"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/registries"
	"github.com/fleetgate/fleetgate/internal/compat/bcs"
	"github.com/fleetgate/fleetgate/internal/compat/karmada"
	"github.com/fleetgate/fleetgate/internal/compat/kubevela"
	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/history/recorder"
	"github.com/fleetgate/fleetgate/internal/inventory"
	"github.com/fleetgate/fleetgate/internal/inventory/hubsources"
	"github.com/fleetgate/fleetgate/internal/kubeapi"
	"github.com/fleetgate/fleetgate/internal/kubeconfig"
	"github.com/fleetgate/fleetgate/internal/logs"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/proxy"
	"github.com/fleetgate/fleetgate/internal/registry"
	"github.com/fleetgate/fleetgate/internal/replicas"
	"github.com/fleetgate/fleetgate/internal/report"
	"github.com/fleetgate/fleetgate/internal/reportapi"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/server/agents"
	"github.com/fleetgate/fleetgate/internal/server/auth"
	"github.com/fleetgate/fleetgate/internal/server/chain"
	"github.com/fleetgate/fleetgate/internal/server/clientconfig"
	"github.com/fleetgate/fleetgate/internal/server/credentialapi"
	"github.com/fleetgate/fleetgate/internal/server/hub"
	"github.com/fleetgate/fleetgate/internal/server/listener"
	"github.com/fleetgate/fleetgate/internal/server/metrics"
	"github.com/fleetgate/fleetgate/internal/tunnel"
	"github.com/fleetgate/fleetgate/internal/view"
)

// Gateway is one gateway: Open it, Run it once, and Close it.
type Gateway struct {
	// URL is the address that admin.kubeconfig leads to. KubeconfigPath is where that file is once the
	// gateway has Started, or "" without a data folder.
	URL            *url.URL
	KubeconfigPath string
	// Started is closed when the gateway serves, knows its clusters and has written its kubeconfig.
	Started chan struct{}
	// Report describes the clusters, their duplicates, and what the cache holds of them.
	Report func() fleet.Report
	// Routes are all that the gateway serves.
	Routes route.Table

	members       *member.Set
	api           *genericserver.GenericAPIServer
	listener      *listener.Listener
	shutdownGrace time.Duration
	// controllers are clients of the gateway's own API, and end before it does.
	controllers []worker
	// endStreams ends every watch, log and upgraded connection. The serving workers end with them.
	endStreams context.CancelFunc
	serving    []worker
	// core ends after the last request.
	core []worker

	closers []func()
}

// Open locks the data folder, binds the port, starts the embedded etcd and wires the
// gateway. Requests wait until Run. An error is one line that names what is at fault.
func Open(ctx context.Context, o *Options) (_ *Gateway, err error) {
	streams, endStreams := context.WithCancel(context.WithoutCancel(ctx))
	g := &Gateway{Started: make(chan struct{}), shutdownGrace: o.ShutdownGrace, endStreams: endStreams, closers: []func(){endStreams}}
	defer func() {
		if err != nil {
			g.Close()
		}
	}()
	limits, prefix, log := o.Limits, o.Etcd.StorageConfig.Prefix, klog.FromContext(ctx)

	// The operator's input comes first, so that a mistake shows before anything is slow or logs.
	if err := o.Validate(); err != nil {
		return nil, err
	}
	logins := kubeconfig.NewLogins(nil)    // the hub and the members may share one
	hubConfig, err := o.Hub.Config(logins) // nil without a hub, as delegate is
	if err != nil {
		return nil, err
	}
	velaSplit := new(hubsources.KubeVelaSplit)
	sources, err := readSources(o, hubConfig, logins, velaSplit)
	if err != nil {
		return nil, err
	}
	authenticators, err := readAuthenticators(o)
	if err != nil {
		return nil, err
	}
	delegate, err := o.Hub.Delegate(logins)
	if err != nil {
		return nil, err
	}

	// The data folder, the port and etcd.
	dir, err := openDataDir(o)
	if err != nil {
		return nil, err
	}
	if dir != nil {
		g.closers = append(g.closers, func() { _ = dir.Close() })
		g.KubeconfigPath = dir.Path(clientconfig.AdminFile)
	}
	scheme := registry.NewScheme()
	karmada.AddToScheme(scheme)
	kubevela.AddToScheme(scheme)
	config, err := newLibraryConfig(o, scheme)
	if err != nil {
		return nil, err
	}
	socket, address, err := listen(ctx, o, config)
	if err != nil {
		return nil, err
	}
	g.closers = append(g.closers, func() { _ = socket.Close() })
	g.listener, g.URL = socket, address.url
	stored, err := openStorage(ctx, o, dir, config)
	if err != nil {
		return nil, err
	}
	g.closers = append(g.closers, stored.close)
	g.core = append(g.core, stored.keepQuota)
	group := replicas.New(stored.shared, prefix, replicas.Replica{ID: fmt.Sprint(stored.run), Address: address.forPeers})
	past, err := openHistory(ctx, o.History, dir, stored.authorities.First.ID())
	if err != nil {
		return nil, err
	}
	g.closers = append(g.closers, past.close)
	limits.Member.Writes, limits.View.History, limits.View.Records = past.writes(), past.store, past.records

	// Who the gateway is, and who its callers are.
	rotating, peers := &rotatingTLS{authorities: stored.authorities}, peerTransport{stored.authorities}
	identity, err := issueServingCertificates(config, address, rotating)
	if err != nil {
		return nil, fmt.Errorf("issue the serving certificate: %w", err)
	}
	isolation := &replicas.Isolation{Group: group, Peers: peers}
	credentials, err := stored.openCredentials(ctx, prefix, authenticators.tokenFile, isolation.Isolated)
	if err != nil {
		return nil, err
	}
	guards, err := registry.NewLatestGuards(ctx, stored.client, prefix)
	if err != nil {
		return nil, err
	}
	limits.Member.GuardsOf = guards.Of
	isolation.Positions = func() replicas.Positions {
		return replicas.Positions{"revocations": credentials.Position(), "guards": guards.Position(), "authority": stored.authorities.Position()}
	}
	if err := authenticators.applyTo(config, rotating, credentials, delegate); err != nil {
		return nil, err
	}
	g.core = append(append(g.core, authenticators.workers...), stored.authorities.Run, rotating.followRotations(), credentials.Run, guards.Run, isolation.Run)
	config.Authorization.Authorizer = newAuthorizer(o.AdminGroups, delegate)
	if scraper := authenticators.scraper; scraper != nil {
		config.Authentication.Authenticator = scraper.Admit(config.Authentication.Authenticator)
		config.Authorization.Authorizer = scraper.Authorize(config.Authorization.Authorizer)
	}
	var hubCached, hubUncached authorizer.UnconditionalAuthorizer
	if delegate != nil {
		hubCached, hubUncached = config.Authorization.Authorizer, delegate.Reviewer
	}
	config.Authorization.Authorizer = auth.WithinRestrictions(config.Authorization.Authorizer)

	// The members, from the sources and the stored Clusters.
	client, err := registry.NewClient(config.LoopbackClientConfig)
	if err != nil {
		return nil, err
	}
	secrets, err := newSecrets(hubConfig, config.LoopbackClientConfig, client.Clusters.Informer)
	if err != nil {
		return nil, err
	}
	members, tunnels := member.NewSet(limits.Member), new(tunnel.Pool)
	velaNames := kubevela.NewDirectory(limits.Member)
	g.core = append(g.core, velaNames.Run)
	clusters := inventory.New(inventory.Options{
		Clusters:        client.Clusters.Informer,
		Writer:          client.Clusters,
		Absent:          client.AbsentClusters.Informer,
		AbsentWriter:    client.AbsentClusters,
		MaxAbsent:       limits.Clusters,
		Secrets:         secrets,
		DisableStatus:   !o.ClusterStatus,
		MetricsInterval: o.MetricsInterval,
		Members:         members,
		Tunnels:         tunnels,
		Sources:         sources,
		Directory:       velaNames,
		Self:            inventory.Self{Address: address.bound, Hosts: address.hosts, IsOwnCA: rotating.isOwnBundle},
	})

	// The gateway's own API.
	api, err := config.Complete(nil).New("fleetgate", genericserver.NewEmptyDelegate())
	if err != nil {
		return nil, err
	}
	// Run closes the connections after the grace. The library's own limit must not come first.
	api.ShutdownTimeout = o.ShutdownGrace + time.Second
	for path, handler := range auth.SelfReviews(hubCached) {
		api.Handler.NonGoRestfulMux.UnlistedHandle(path, handler)
	}
	vela := &kubevela.Adapter{
		Clusters: client.Clusters.Informer, Members: members, Directory: velaNames, Split: velaSplit.Problem, Hub: hubConfig != nil, SharedIdentity: o.Hub.SharedIdentity,
	}
	if err := vela.Install(api, scheme); err != nil {
		return nil, err
	}
	kinds := registry.Options{
		Scheme:          scheme,
		RESTOptions:     config.RESTOptionsGetter,
		Authorizer:      config.Authorization.Authorizer,
		RecordRemoval:   registry.Removals(stored.client, prefix),
		LatestGuards:    guards,
		CheckEnforced:   isolation.CheckEnforced,
		History:         past,
		Log:             log,
		AdmitWrite:      stored.admitWrite,
		Secrets:         hubConfig == nil,
		NoDefaultModels: o.Karmada.DisableModeling,
		MaxClusters:     limits.Clusters,
	}
	if hubConfig != nil {
		kinds.Extra = karmada.Storage(o.Karmada)
	}
	if err := registry.Install(api, kinds); err != nil {
		return nil, err
	}
	memory := budget.New(limits.RequestMemory)
	unfiltered := o.AdminGroups.Recognize(limits.enforce(limits.reserveMemory(api.Handler.Director, memory, scheme)))
	own := chain.Authorized(unfiltered, config)

	// The pass-through to one cluster, and to the hub.
	forwarding := proxy.Options{StallTimeout: limits.StallTimeout}
	cluster := forwarding.Route(members)
	var toHub http.Handler
	if hubConfig != nil {
		forwarder, run := hub.NewForwarder(hubConfig, limits.Member, forwarding, hubInFleet(hubConfig, members, velaNames))
		toHub, g.core = forwarder, append(g.core, run)
	}

	// The fleet view.
	limits.Cache.Run, limits.Cache.Idle = stored.run, o.CacheIdle
	store := cache.New(members, limits.Cache)
	checker := access.New(store, access.Options{Hub: hubUncached, Members: members, Grace: limits.AccessGrace})
	types := discovery.New(members)
	limits.View.WatchTimeout = time.Duration(min(o.Generic.MinRequestTimeout, math.MaxInt32)) * time.Second
	troubles, findProblems := o.Problems.open(store, members)
	limits.View.Problems = troubles
	fleetView := view.New(store, checker, types, limits.View)
	fleetAPI := kubeapi.New(fleetView, types, kubeapi.Options{Own: own, MaxBodyBytes: limits.BodyBytes, StallTimeout: limits.StallTimeout})
	karmadaAPI := &karmada.Handler{View: fleetView, API: fleetAPI, Cluster: cluster.Handler, Hub: toHub, Own: own, SharedIdentity: o.Hub.SharedIdentity}
	runCache, saveCache := withCheckpoint(ctx, o, dir, members, store)
	keepHistory, leadHistory, err := past.record(recorder.Options{Cache: store, Members: members, Problems: troubles, Clusters: unlessEncrypted(ctx, config, client.Clusters.Informer)}, fleetView)
	if err != nil {
		return nil, err
	}
	g.serving = slices.Concat(saveCache, keepHistory, findProblems, []worker{fleetView.Run})
	resourceRegistries := &registries.Controller{
		Registries: client.Registries.Informer, Writer: client.Registries, Cache: store, ClustersKnown: members.Synced,
	}

	// The services, metrics and readiness.
	limits.Logs.ClusterStreams = (limits.Member.MaxConnections + 1) / 2 // through an agent, each log takes a connection
	logService := logs.New(fleetView, limits.Logs)
	status := func() fleet.Report {
		status := store.Report()
		status.Duplicates, status.History, status.Problems = clusters.Duplicates(), past.report(), countProblems(troubles)
		return status
	}
	adminFile := &clientconfig.Admin{Path: g.KubeconfigPath, Gateway: stored.authorities.First.Bundle(), Endpoint: identity.endpoint, Members: members, Written: g.Started}
	issuing := &credentialapi.Service{
		Credentials: credentials, Authorities: stored.authorities, Members: members, AdminGroups: o.AdminGroups, Authorizer: config.Authorization.Authorizer,
		MaxCertificateLife: o.MaxCertificateTTL, MaxTokenLife: o.MaxTokenTTL, RenewAdmin: adminFile.Renew,
		CheckEnforced: isolation.CheckEnforced, Log: log, AuditOwn: auditOwn(config),
	}
	adminFile.Issuer = issuing
	agentServer := &agents.Server{
		Authorities:  stored.authorities,
		Credentials:  credentials,
		Trust:        identity.trust,
		URL:          address.url.String(),
		IdentityLife: o.AgentIdentityTTL,
		Clusters:     client.Clusters,
		Etcd:         stored.client,
		EtcdPrefix:   prefix,
		Members:      members,
		Tunnels:      tunnels,
		Replicas:     group,
		Peers:        peers,
		Log:          log,
	}
	requests := metrics.NewRequests()
	api.Handler.NonGoRestfulMux.Unregister(metrics.Path)
	api.Handler.NonGoRestfulMux.Handle(metrics.Path, metrics.Handler(metrics.Sources{
		Requests: requests, Report: status, Clusters: clusters.Summaries, Leading: func() bool { return group.State().Leading }, Tunnels: tunnels.Count,
		Members: members.List, Problems: troubles,
	}))
	if err := api.AddReadyzChecks(readiness(g.Started, members, group, store.Warm, delegate), inTouch(isolation)); err != nil {
		return nil, err
	}

	// The routes, and the chain that every request enters.
	restricted := func(path string, service route.HandlerFunc) route.Route {
		return chain.Restricted(path, limits.enforce(service), config)
	}
	g.Routes = slices.Concat(
		route.Table{fleetAPI.Route(), cluster, vela.Route(cluster, forwarding)},
		karmadaAPI.Routes(o.Karmada, cluster, fleetAPI.Route()),
		bcs.New(members, bcs.Options{Proxy: forwarding, MaxBodyBytes: limits.BodyBytes, SharedIdentity: o.Hub.SharedIdentity}).Routes(),
		o.Clients,
		route.Table{
			reportapi.Route(report.New(fleetView, mayGet(config.Authorization.Authorizer, fleet.CheckPath), report.People{
				MayReview: mayGet(config.Authorization.Authorizer, fleet.CredentialsPath), Credentials: credentials.List,
				MayListClusters:    mayListClusters(config.Authorization.Authorizer),
				MakesAdministrator: o.AdminGroups.MakesAdministrator, Hub: hubCached, SharedIdentity: o.Hub.SharedIdentity,
			}), limits.View.Limits),
			reportapi.LogsRoute(logService, reportapi.LogsOptions{Parameters: limits.View.Limits, MaxBodyBytes: limits.BodyBytes, StallTimeout: limits.StallTimeout}),
			restricted(fleet.ReportPath, serveGet(func(*http.Request) (any, error) { return status(), nil })),
			restricted(fleet.CheckPath, serveCheck(members)),
			restricted(fleet.CredentialsPath, issuing.ServeList),
			restricted(fleet.CertificatePath, issuing.ServeCertificates),
			restricted(fleet.TokenPath, issuing.ServeTokens),
			restricted(fleet.RevocationsPath, issuing.ServeRevocations),
			restricted(fleet.RotationPath, issuing.ServeRotations),
			restricted(fleet.InvitationPath, agentServer.ServeInvitations),
			agentServer.Route(),
			o.Login.Route(authenticators.issuers),
			route.Public(fleet.AuthorityPath, issuing.Authority),
			route.Public(replicas.PositionsPath, isolation.Positions),
			chain.Library(unfiltered, config, credentials),
		})
	api.Handler.FullHandlerChain = chain.New(streams, config, chain.Options{
		Routes:      g.Routes,
		Credentials: credentials,
		Hub:         hubCached,
		Budget:      memory,
		Recognize:   o.AdminGroups.Recognize,
		Observe:     requests.Observe,
		Selectors:   limits.View.Limits,
	})

	// What Run starts.
	lead := func(ctx context.Context) error {
		return group.Lead(ctx, append(leadHistory, clusters.Lead, resourceRegistries.Lead)...)
	}
	g.controllers = []worker{group.Run, lead, client.Run, clusters.Run, resourceRegistries.Run, adminFile.Run}
	g.core = append(g.core, tunnels.Run, runCache, checker.Run, members.Run, stored.awaitFailure)
	g.api, g.members, g.Report = api, members, status
	return g, nil
}

// HasClusters reports whether the fleet has a member. Unlike Report, it does not wait for the cache to learn of it.
func (g *Gateway) HasClusters() bool { return len(g.members.List()) > 0 }

// Close releases what Open took. Run must have returned.
func (g *Gateway) Close() {
	for _, release := range slices.Backward(g.closers) {
		release()
	}
	g.closers = nil
}
