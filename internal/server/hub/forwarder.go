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

// Forwarder sends a route's inner request to the hub. It impersonates every caller, administrators too.
type Forwarder struct {
	set   *member.Set
	proxy proxy.Options
}

// NewForwarder returns a Forwarder with a connection pool like a member's.
func NewForwarder(config *rest.Config, pool member.Options, forwarding proxy.Options) *Forwarder {
	pool.AlwaysImpersonate = true
	f := &Forwarder{set: member.NewSet(pool), proxy: forwarding}
	f.set.Apply(member.Spec{Cluster: &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "(hub)"}}, Config: config})
	return f
}

// Run keeps the connections until ctx ends.
func (f *Forwarder) Run(ctx context.Context) error { return f.set.Run(ctx) }

func (f *Forwarder) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	caller, _ := request.UserFrom(req.Context())
	f.proxy.Forward(w, req, f.set.List()[0], route.From(req.Context()).Inner, caller)
}
