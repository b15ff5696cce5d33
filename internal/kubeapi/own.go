package kubeapi

import (
	"net/http"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
)

// readOwnKind serves a request about the gateway's own kinds. The fleet view only reads them: a client that
// says "clusters" there may well mean a member's type.
func (c *Call) readOwnKind() error {
	if c.req.Method != http.MethodGet && c.req.Method != http.MethodHead {
		return errOwnKindsReadOnly()
	}
	if c.route.Info.Verb != "watch" && c.scope.Clusters != nil {
		clusters := c.handler.view.Clusters(c.req.Context(), c.caller, c.scope)
		if err := clusters.Check(c.req.Context()); err != nil {
			return err
		}
	}
	return c.serveOwn()
}

func errOwnKindsReadOnly() error {
	return apistatus.NotAllowed("this is one of the gateway's own kinds, which the fleet view only reads; change it with --context %s, or give a member's type with its group", fleet.GatewayContext)
}

// serveOwn hands the request to the gateway's own API.
func (c *Call) serveOwn() error {
	if params := c.route.Inner.Query(); params.Has(fleet.WhereParameter) || params.Has(fleet.OrderByParameter) || params.Has(fleet.CountByParameter) {
		return apistatus.BadRequest("the gateway's own kinds cannot be searched; select them by label")
	}
	c.handler.opts.Own.ServeHTTP(c.w, c.route.InnerRequest(c.req))
	return nil
}
