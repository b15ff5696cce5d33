package server

import "k8s.io/apiserver/pkg/authorization/authorizer"

// authorizeAdminGroups gives the callers of --admin-groups their rights on the gateway's own API. Access must be configured.
func (g *Gateway) authorizeAdminGroups() {
	switch groups := g.options.AdminGroups; {
	case len(groups) == 0:
	case g.delegate == nil:
		g.config.Authorization.Authorizer = authorizer.AuthorizerFunc(groups.Standalone)
	default:
		g.delegate.Authorizer = groups.Before(g.delegate.Authorizer)
		g.config.Authorization.Authorizer = g.delegate.Authorizer
	}
}
