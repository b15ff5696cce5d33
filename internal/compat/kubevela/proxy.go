// Package kubevela serves the API of KubeVela's cluster gateway, cluster.core.oam.dev, from the
// gateway's Clusters and its pass-through. It stores nothing.
//
// A server calls AddToScheme, fills in an Adapter, installs the kinds with Install, and adds its Route to its table.
package kubevela

import (
	"net/http"
	"slices"

	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/tools/cache"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/route"
)

// GroupName is the API group of KubeVela's cluster gateway.
const GroupName = "cluster.core.oam.dev"

// Adapter serves KubeVela's routes.
type Adapter struct {
	// Clusters is the informer of the registry's Clusters. Required.
	Clusters cache.SharedInformer
	// Hub says that the gateway has a hub, which KubeVela knows as the cluster "local".
	Hub bool
	// SharedIdentity makes proxied requests act as the cluster's stored credential, unless they ask
	// for impersonation. It holds only with Hub, since nothing else limits who may use the proxy.
	SharedIdentity bool
}

// Route returns the route of clustergateways/proxy, which is a further path to the gateway's own route cluster.
func (a *Adapter) Route(cluster route.Route) route.Route {
	cluster.Path = "/apis/" + groupVersion.String() + "/clustergateways/{cluster}/proxy/..."
	cluster.Admission, cluster.AllowAnonymous = route.AdmitByPath, false
	cluster.Handler = a.withParameters(cluster.Handler)
	return cluster
}

// withParameters applies KubeVela's query parameters to a request that is authorized already.
func (a *Adapter) withParameters(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		ctx := req.Context()
		r := route.From(ctx)
		query := r.Inner.Query()
		shared := a.Hub && a.SharedIdentity && !slices.Contains(query["impersonate"], "true")
		if caller, known := request.UserFrom(ctx); known && shared {
			ctx = request.WithUser(ctx, member.AsStored(caller))
		}
		// KubeVela's gateway reads this as dryRun. A member would ignore it, and make the change.
		if len(query["__dryRun"]) > 0 {
			query["dryRun"] = append(query["dryRun"], query["__dryRun"]...)
			query.Del("__dryRun")
			restored, inner := *r, *r.Inner
			inner.RawQuery, restored.Inner = query.Encode(), &inner
			ctx = route.With(ctx, &restored)
		}
		next.ServeHTTP(w, req.WithContext(ctx))
	})
}
