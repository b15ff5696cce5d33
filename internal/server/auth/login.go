package auth

import (
	"net/http"

	"github.com/spf13/pflag"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/route"
)

// LoginOptions say what "fleetgate login" is told beyond the AuthenticationConfiguration.
type LoginOptions struct{}

// AddFlags adds the flags that fill o.
func (o *LoginOptions) AddFlags(*pflag.FlagSet) {}

// Route returns the route of fleet.LoginPath, which needs no credential. issuers is nil without --authentication-config.
func (o *LoginOptions) Route(issuers *Issuers) route.Route {
	r := route.Service(fleet.LoginPath, route.HandlerFunc(func(w http.ResponseWriter, req *http.Request) error {
		if req.Method != http.MethodGet {
			return apistatus.NotAllowed("%s can only be read; use GET", fleet.LoginPath)
		}
		login := fleet.Login{Issuers: []fleet.LoginIssuer{}}
		if issuers != nil {
			for _, entry := range issuers.current.Load().config.JWT {
				login.Issuers = append(login.Issuers, fleet.LoginIssuer{URL: entry.Issuer.URL, CertificateAuthority: entry.Issuer.CertificateAuthority, Audiences: entry.Issuer.Audiences})
			}
		}
		route.WriteJSON(w, http.StatusOK, login)
		return nil
	}))
	r.Unfiltered = true
	return r
}
