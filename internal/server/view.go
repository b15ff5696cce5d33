package server

import (
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"

	fleetapi "github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/registries"
	"github.com/fleetgate/fleetgate/internal/fleet/discovery"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/route"
)

// view is the fleet view and the cache behind it, as the rest of the gateway uses them.
type view struct {
	handler http.Handler
	report  func() fleetapi.Report
	warm    func() bool
	// serving ends with the open streams; core after the last request.
	serving, core []worker
}

// wireView makes the cache, and a fleet view that serves discovery. own is the gateway's own API behind its authorization.
func (g *Gateway) wireView(own http.Handler) {
	limits := g.options.Limits
	store := cache.New(g.members, cache.Options{
		Run:               g.run,
		Idle:              g.options.CacheIdle,
		MaxTypes:          limits.CachedTypes,
		MaxObjectBytes:    int(limits.ObjectBytes),
		HistoryBytes:      int64(limits.HistoryBytes),
		TotalHistoryBytes: int64(limits.TotalHistoryBytes),
	})
	merged := discovery.New(g.members, discovery.Options{Own: own})
	handler := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if caller, _ := request.UserFrom(req.Context()); !member.IsAdministrator(caller) {
			route.WriteError(w, apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("the fleet view is for administrators")))
			return
		}
		merged.Serve(w, req, route.From(req.Context()).Inner, g.members.List())
	})
	controller := registries.New(registries.Options{
		Registries:    g.client.RegistryInformer(),
		Writer:        g.client.Registries(),
		Cache:         store,
		ClustersKnown: g.members.Synced,
	})
	g.controllers = append(g.controllers, controller.Run, controller.Lead)
	g.view = view{
		handler: handler,
		report:  store.Report,
		warm:    store.Warm,
		core:    []worker{store.Run},
	}
}
