package auth

import (
	"net/http"
	"slices"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	"k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/apiserver/pkg/authentication/user"
	genericserver "k8s.io/apiserver/pkg/server"
)

// WithHub admits a hub's callers beside the gateway's own, but never its anonymous ones. The
// gateway's own come first, so that their tokens are not sent to the hub.
func WithHub(own authenticator.Request, hub genericserver.AuthenticationInfo) authenticator.Request {
	direct := union.New(own, named(hub.Authenticator))
	headers := hub.RequestHeaderConfig
	if headers == nil {
		return direct
	}
	anybody := authenticator.RequestFunc(func(*http.Request) (*authenticator.Response, bool, error) {
		return &authenticator.Response{}, true, nil
	})
	aggregator := newConnectionCache(x509.NewDynamicCAVerifier(headers.CAContentProvider.VerifyOptions, anybody, headers.AllowedClientNames))
	forwarded := named(group.NewAuthenticatedGroupAdder(
		headerrequest.NewDynamic(headers.UsernameHeaders, headers.UIDHeaders, headers.GroupHeaders, headers.ExtraHeaderPrefixes)))
	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		if slices.ContainsFunc(headers.UsernameHeaders.Value(), func(name string) bool { return req.Header.Get(name) != "" }) {
			// This result is final: no caller of the aggregator may pass as the aggregator's certificate.
			if _, ok, _ := aggregator.AuthenticateRequest(req); ok {
				return forwarded.AuthenticateRequest(req)
			}
		}
		return direct.AuthenticateRequest(req)
	})
}

// IsAnonymous reports whether nobody has vouched for a caller.
func IsAnonymous(caller user.Info) bool {
	return caller == nil || caller.GetName() == user.Anonymous || slices.Contains(caller.GetGroups(), user.AllUnauthenticated)
}

func named(method authenticator.Request) authenticator.Request {
	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		response, ok, err := method.AuthenticateRequest(req)
		if !ok || IsAnonymous(response.User) {
			return nil, false, err
		}
		return response, true, err
	})
}
