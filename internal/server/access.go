package server

import (
	"fmt"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/server/dynamiccertificates"

	"github.com/fleetgate/fleetgate/internal/server/auth"
	"github.com/fleetgate/fleetgate/internal/server/hub"
	"github.com/fleetgate/fleetgate/internal/server/metrics"
)

// authenticators are the ways to authenticate that the operator added to the gateway's own authority.
type authenticators struct {
	authorities []dynamiccertificates.CAContentProvider
	tokens      []authenticator.Token
	tokenFile   *auth.TokenFile    // nil without --token-auth-file
	issuers     *auth.Issuers      // nil without --authentication-config
	scraper     *metrics.TokenFile // nil without --metrics-token-file
	// workers follow the files.
	workers []worker
}

func readAuthenticators(o *Options) (a authenticators, err error) {
	if o.ClientCAFile != "" {
		authorities, err := dynamiccertificates.NewDynamicCAContentFromFile("client-ca", o.ClientCAFile)
		if err != nil {
			return authenticators{}, fmt.Errorf("--client-ca-file %s: %w", o.ClientCAFile, err)
		}
		a.authorities = append(a.authorities, authorities)
	}
	if o.TokenAuthFile != "" {
		if a.tokenFile, err = auth.ReadTokenFile(o.TokenAuthFile); err != nil {
			return authenticators{}, fmt.Errorf("--token-auth-file: %w", err)
		}
		a.tokens, a.workers = append(a.tokens, a.tokenFile), append(a.workers, a.tokenFile.Run)
	}
	if o.AuthenticationConfig != "" {
		if a.issuers, err = auth.ReadIssuers(o.AuthenticationConfig); err != nil {
			return authenticators{}, fmt.Errorf("--authentication-config: %w", err)
		}
		a.tokens, a.workers = append(a.tokens, a.issuers), append(a.workers, a.issuers.Run)
	}
	if o.MetricsTokenFile != "" {
		if a.scraper, err = metrics.OpenTokenFile(o.MetricsTokenFile); err != nil {
			return authenticators{}, fmt.Errorf("--metrics-token-file: %w", err)
		}
	}
	return a, nil
}

// applyTo makes config authenticate callers in these ways, by the gateway's own authorities and tokens, and by
// the hub if delegate is not nil.
func (a authenticators) applyTo(config *genericserver.Config, own *rotatingTLS, issued authenticator.Token, delegate *hub.Delegate) error {
	authorities := dynamiccertificates.NewUnionCAContentProvider(append(a.authorities, own)...)
	config.SecureServing.ClientCA = authorities
	open := auth.IsHealthPath
	if a.issuers != nil {
		open = a.issuers.AdmitsAnonymous
	}
	certificates := auth.Certificates{Authorities: authorities.VerifyOptions, IsOwn: own.isOwn}
	config.Authentication.Authenticator = auth.NewAuthenticator(certificates, open, append([]authenticator.Token{issued}, a.tokens...)...)
	if delegate == nil {
		return nil
	}
	config.Authentication.Authenticator = auth.WithHub(config.Authentication.Authenticator, delegate.Authentication)
	config.Authentication.RequestHeaderConfig = delegate.Authentication.RequestHeaderConfig
	return config.Authentication.ApplyClientCert(delegate.Authorities, config.SecureServing)
}

// newAuthorizer returns the authorizer of the gateway's own API. delegate is nil without a hub.
func newAuthorizer(admins auth.AdminGroups, delegate *hub.Delegate) authorizer.Authorizer {
	switch {
	case delegate == nil:
		return authorizer.AuthorizerFunc(admins.Standalone)
	case len(admins) == 0:
		return delegate.Authorizer
	}
	return admins.Before(delegate.Authorizer)
}
