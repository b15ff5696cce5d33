package server

import (
	"fmt"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"

	"github.com/fleetgate/fleetgate/internal/server/auth"
)

// callers are the ways to authenticate that the operator added to the gateway's own authority.
type callers struct {
	authorities []dynamiccertificates.CAContentProvider
	tokens      []authenticator.Token
	issuers     *auth.Issuers // nil without --authentication-config
}

func readCallers(o *Options) (callers, error) {
	var c callers
	if o.ClientCAFile != "" {
		authorities, err := dynamiccertificates.NewDynamicCAContentFromFile("client-ca", o.ClientCAFile)
		if err != nil {
			return callers{}, fmt.Errorf("--client-ca-file %s: %w", o.ClientCAFile, err)
		}
		c.authorities = append(c.authorities, authorities)
	}
	if o.TokenAuthFile != "" {
		tokens, err := auth.ReadTokenFile(o.TokenAuthFile)
		if err != nil {
			return callers{}, fmt.Errorf("--token-auth-file: %w", err)
		}
		c.tokens = append(c.tokens, tokens)
	}
	if o.AuthenticationConfig != "" {
		var err error
		if c.issuers, err = auth.ReadIssuers(o.AuthenticationConfig); err != nil {
			return callers{}, fmt.Errorf("--authentication-config: %w", err)
		}
		c.tokens = append(c.tokens, c.issuers)
	}
	return c, nil
}

// configureAccess sets who callers are and what they may do with the gateway's own API.
func (g *Gateway) configureAccess(c callers) error {
	own, err := dynamiccertificates.NewStaticCAContent("fleetgate-ca", g.authority.Bundle())
	if err != nil {
		return err
	}
	authorities := dynamiccertificates.NewUnionCAContentProvider(append(c.authorities, own)...)
	g.config.SecureServing.ClientCA = authorities
	open := auth.IsHealthPath
	if c.issuers != nil {
		open = c.issuers.AdmitsAnonymous
		g.core = append(g.core, c.issuers.Run)
	}
	g.config.Authentication.Authenticator = auth.NewAuthenticator(authorities.VerifyOptions, open, c.tokens...)
	g.config.Authorization.Authorizer = authorizer.AuthorizerFunc(auth.Standalone)
	if hub := g.delegate; hub != nil {
		if err := g.config.Authentication.ApplyClientCert(hub.Authorities, g.config.SecureServing); err != nil {
			return err
		}
		g.config.Authentication.Authenticator = auth.WithHub(g.config.Authentication.Authenticator, hub.Authentication)
		g.config.Authentication.RequestHeaderConfig = hub.Authentication.RequestHeaderConfig
		g.config.Authorization.Authorizer = hub.Authorizer
	}
	return nil
}

// hubAuthorizers returns the hub's authorizer with and without its cache. Both are nil for a standalone gateway.
func (g *Gateway) hubAuthorizers() (cached, fresh authorizer.UnconditionalAuthorizer) {
	if g.delegate == nil {
		return nil, nil
	}
	return g.delegate.Authorizer, g.delegate.Reviewer
}
