package server

import (
	"net/http"

	fleetapi "github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/registries"
	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/kubeapi"
	"github.com/fleetgate/fleetgate/internal/view"
)

// fleetView is the fleet view and the cache behind it, as the rest of the gateway uses them.
type fleetView struct {
	view    *view.View
	handler *kubeapi.Handler
	report  func() fleetapi.Report
	warm    func() bool
	// serving ends with the open streams; core after the last request.
	serving, core []worker
}

// wireView makes the fleet view. own is the gateway's own API behind its authorization.
func (g *Gateway) wireView(own http.Handler) {
	limits := g.options.Limits
	store := cache.New(g.members, cache.Options{
		Run:               g.run,
		Idle:              g.options.CacheIdle,
		MaxTypes:          limits.CachedTypes,
		MaxObjectBytes:    int(limits.ObjectBytes),
		MaxClusterBytes:   int64(limits.ClusterBytes),
		HistoryBytes:      int64(limits.HistoryBytes),
		TotalHistoryBytes: int64(limits.TotalHistoryBytes),
	})
	_, hub := g.hubAuthorizers()
	checker := access.New(store, access.Options{Hub: hub, Members: g.members, Grace: limits.AccessGrace})
	types := discovery.New(g.members)
	fleet := view.New(store, checker, types, view.Options{
		MaxSelectorBytes:  int(limits.SelectorBytes),
		MaxSelectorTerms:  limits.SelectorTerms,
		MaxExpressionCost: limits.ExpressionCost,
		MaxWatches:        limits.Watches,
		MaxUserWatches:    limits.UserWatches,
		MaxSnapshots:      limits.Snapshots,
		MaxUserSnapshots:  limits.UserSnapshots,
		SnapshotIdle:      limits.SnapshotIdle,
	})
	handler := kubeapi.New(fleet, types, kubeapi.Options{Own: own, MaxBodyBytes: int64(limits.BodyBytes), StallTimeout: limits.StallTimeout})
	controller := registries.New(registries.Options{
		Registries:    g.client.RegistryInformer(),
		Writer:        g.client.Registries(),
		Cache:         store,
		ClustersKnown: g.members.Synced,
	})
	g.controllers, g.leading = append(g.controllers, controller.Run), append(g.leading, controller.Lead)
	g.view = fleetView{
		view:    fleet,
		handler: handler,
		report:  store.Report,
		warm:    store.Warm,
		serving: []worker{fleet.Run},
		core:    []worker{store.Run, checker.Run},
	}
}
