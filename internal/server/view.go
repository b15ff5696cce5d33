package server

import (
	"errors"
	"net/http"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/fleet/discovery"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/route"
)

// view is the fleet view, as the rest of the gateway uses it.
type view struct {
	handler http.Handler
	report  func() fleet.Report
	warm    func() bool
	// serving ends with the open streams; core after the last request.
	serving, core []worker
}

// wireView makes a fleet view that has discovery and no objects. own is the gateway's own API behind its authorization.
func (g *Gateway) wireView(own http.Handler) {
	merged := discovery.New(g.members, discovery.Options{Own: own})
	g.view.warm = g.members.Synced
	g.view.handler = http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if caller, _ := request.UserFrom(req.Context()); !member.IsAdministrator(caller) {
			route.WriteError(w, apierrors.NewForbidden(schema.GroupResource{}, "", errors.New("the fleet view is for administrators")))
			return
		}
		merged.Serve(w, req, route.From(req.Context()).Inner, g.members.List())
	})
	g.view.report = func() (report fleet.Report) {
		for _, m := range g.members.List() {
			state := m.State()
			cluster := fleet.ClusterReport{Name: m.Name(), Ready: state.Health.Ready, Message: state.Health.Message, Since: state.Health.Since}
			if state.Version != nil {
				cluster.Version = state.Version.GitVersion
			}
			report.Clusters = append(report.Clusters, cluster)
		}
		return report
	}
}
