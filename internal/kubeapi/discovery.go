package kubeapi

import "strings"

// discover answers a request for discovery, the version or OpenAPI.
func (c *Call) discover() error {
	ctx, path := c.req.Context(), c.route.Info.Path
	clusters := c.handler.view.Clusters(ctx, c.caller, c.scope)
	if err := clusters.Check(ctx); err != nil {
		// client-go drops the message of an error in discovery. So kubectl is told of every type, and
		// gets the error with its real request, and other clients at least print the warning.
		c.Warn(err.Error())
		if c.kubectl == "" {
			return err
		}
		clusters = clusters.Unscoped()
	}
	members := clusters.Members(ctx)
	switch {
	case path == "/apis": // clients read it once for each discovery, and may then find that a type does not exist
		if _, unknown, err := clusters.Usable(ctx); err == nil && !unknown.Empty() {
			c.Warn("the types of " + unknown.Describe() + " are not known")
		}
	case strings.HasPrefix(path, "/openapi"): // its warnings name clusters
		var err error
		if members, _, err = clusters.Usable(ctx); err != nil {
			return err
		}
	}
	return c.handler.documents.Serve(c.w, c.req, c.route.Inner.Path, members)
}
