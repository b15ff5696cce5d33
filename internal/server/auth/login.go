package auth

import (
	"cmp"
	"slices"

	"github.com/spf13/pflag"
	"k8s.io/apiserver/pkg/apis/apiserver"
	"k8s.io/client-go/util/cert"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/route"
)

// LoginOptions say what "fleetgate login" is told beyond the AuthenticationConfiguration.
type LoginOptions struct {
	// Issuer is the URL of the issuer for people. Empty means the only one.
	Issuer string
	// ClientID is the client that is registered there. Empty means the issuer's only audience.
	ClientID string
	// The others are as in fleet.LoginIssuer.
	ClientSecret string
	Scopes       []string
	CallbackPort uint16
}

// AddFlags adds the flags that fill o.
func (o *LoginOptions) AddFlags(fs *pflag.FlagSet) {
	fs.StringVar(&o.Issuer, "login-issuer", o.Issuer, `The URL of the issuer at which "fleetgate login" signs people in. Needed if --authentication-config has several.`)
	fs.StringVar(&o.ClientID, "login-client-id", o.ClientID, "The client that is registered at that issuer. Needed if the issuer has several audiences.")
	fs.StringVar(&o.ClientSecret, "login-public-client-secret", o.ClientSecret, "That client's secret, for an issuer that demands one of a desktop program, as Google does. Anyone who can reach the gateway can read it.")
	fs.StringSliceVar(&o.Scopes, "login-scopes", o.Scopes, "The scopes to ask for beside openid. The default is those of email, profile, groups and offline_access that the issuer offers.")
	fs.Uint16Var(&o.CallbackPort, "login-callback-port", o.CallbackPort, "The port in the redirect to http://127.0.0.1:PORT/callback, for an issuer that allows only a registered one. The default is any free port.")
}

// Route returns the route of fleet.LoginPath, which needs no credential. issuers is nil without --authentication-config.
func (o *LoginOptions) Route(issuers *Issuers) route.Route {
	return route.Public(fleet.LoginPath, func() fleet.Login {
		if issuers == nil {
			return o.describe(nil)
		}
		return o.describe(issuers.current.Load().config.JWT)
	})
}

// describe chooses anew for each request, since the file is followed live. Anyone can read the result, so it
// names no other issuer or audience.
func (o *LoginOptions) describe(entries []apiserver.JWTAuthenticator) fleet.Login {
	chosen := slices.IndexFunc(entries, func(entry apiserver.JWTAuthenticator) bool { return o.Issuer == "" || entry.Issuer.URL == o.Issuer })
	switch {
	case len(entries) == 0:
		return fleet.Login{Unavailable: `it has no OIDC issuer; its administrator can name one in --authentication-config, or give you a certificate with "fleetgate kubeconfig --user"`}
	case len(entries) > 1 && o.Issuer == "":
		return fleet.Login{Unavailable: "it has several OIDC issuers; its administrator must name the one for people with --login-issuer"}
	case chosen < 0:
		return fleet.Login{Unavailable: "its --login-issuer is not in its --authentication-config; its administrator must write the same URL in both"}
	}
	issuer := entries[chosen].Issuer
	if len(issuer.Audiences) > 1 && o.ClientID == "" {
		return fleet.Login{Unavailable: "its issuer has several audiences; its administrator must name the client with --login-client-id"}
	}
	// Encoded afresh, because what was pasted into the file may hold a private key as well.
	certs, _ := cert.ParseCertsPEM([]byte(issuer.CertificateAuthority)) // the file was validated, so this fails only if there is none
	authority, _ := cert.EncodeCertificates(certs...)                   // it writes to memory
	return fleet.Login{Issuer: &fleet.LoginIssuer{
		URL: issuer.URL, DiscoveryURL: issuer.DiscoveryURL, CertificateAuthority: string(authority),
		ClientID: cmp.Or(o.ClientID, issuer.Audiences[0]), ClientSecret: o.ClientSecret, Scopes: o.Scopes, CallbackPort: o.CallbackPort,
	}}
}
