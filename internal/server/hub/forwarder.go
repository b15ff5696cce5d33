package hub

import (
	"context"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/proxy"
	"github.com/fleetgate/fleetgate/internal/route"
)

// NewForwarder returns a handler that sends a route's inner request to the hub. It impersonates every caller,
// administrators too. Its connection pool is like a member's, and run keeps that until its context ends.
func NewForwarder(config *rest.Config, pool member.Options, forwarding proxy.Options) (_ http.Handler, run func(context.Context) error) {
	pool.AlwaysImpersonate = true
	set := member.NewSet(pool)
	set.Apply(member.Spec{Cluster: &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "(hub)"}}, Config: config})
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		caller, _ := request.UserFrom(req.Context())
		forwarding.Forward(w, req, set.List()[0], route.From(req.Context()).Inner, caller)
	}), set.Run
}
