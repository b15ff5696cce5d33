// Package auth says who a caller is, and what the caller may do with the gateway's own API.
//
// NewAuthenticator combines client certificates with the tokens of ReadTokenFile and ReadIssuers, and
// WithHub adds a hub's callers. AdminGroups gives the authorizer: Standalone without a hub, and Before
// with one. Rights to a member's objects are not decided here, but by that member.
package auth

import (
	"net/http"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/headerrequest"
	"k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	"k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/apiserver/pkg/authentication/user"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/client-go/transport"
)

// NewAuthenticator accepts client certificates as certificates says, and bearer
// tokens that one of tokens knows. Without either, it admits only the paths that
// are open, as IsHealthPath or Issuers.AdmitsAnonymous says.
func NewAuthenticator(certificates Certificates, open func(path string) bool, tokens ...authenticator.Token) authenticator.Request {
	methods := []authenticator.Request{&connectionCache{verify: certificates}}
	for _, t := range tokens {
		methods = append(methods, group.NewAuthenticatedGroupAdder(union.New(bearertoken.New(t), websocket.NewProtocolAuthenticator(t))))
	}
	anonymous := func(req *http.Request) (*authenticator.Response, bool, error) {
		if !open(req.URL.Path) {
			return nil, false, nil
		}
		return &authenticator.Response{User: &user.DefaultInfo{Name: user.Anonymous, Groups: []string{user.AllUnauthenticated}}}, true, nil
	}
	return union.NewFailOnError(union.New(methods...), authenticator.RequestFunc(anonymous))
}

// IsHealthPath reports whether path is a health check.
func IsHealthPath(path string) bool {
	return slices.ContainsFunc([]string{"/readyz/", "/livez/", "/healthz/"}, func(root string) bool { return strings.HasPrefix(path+"/", root) })
}

// WithHub admits a hub's callers beside the gateway's own, but never its anonymous ones. The
// gateway's own come first, so that their tokens are not sent to the hub.
func WithHub(own authenticator.Request, hub genericserver.AuthenticationInfo) authenticator.Request {
	return ofHub(withHub(own, hub))
}

func withHub(own authenticator.Request, hub genericserver.AuthenticationInfo) authenticator.Request {
	direct := union.New(own, withoutMastersGroup(withoutAnonymous(hub.Authenticator)))
	headers := hub.RequestHeaderConfig
	if headers == nil {
		return direct
	}
	anybody := authenticator.RequestFunc(func(*http.Request) (*authenticator.Response, bool, error) {
		return &authenticator.Response{}, true, nil
	})
	aggregator := &connectionCache{verify: x509.NewDynamicCAVerifier(headers.CAContentProvider.VerifyOptions, anybody, headers.AllowedClientNames)}
	forwarded := withoutAnonymous(group.NewAuthenticatedGroupAdder(
		headerrequest.NewDynamic(headers.UsernameHeaders, headers.UIDHeaders, headers.GroupHeaders, headers.ExtraHeaderPrefixes)))
	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		if slices.ContainsFunc(headers.UsernameHeaders.Value(), func(name string) bool { return req.Header.Get(name) != "" }) {
			// This result is final: no caller of the aggregator may pass as the aggregator's certificate.
			if _, ok, _ := aggregator.AuthenticateRequest(req); ok && req.Header.Get(transport.ImpersonateUserHeader) != "" {
				return withoutMastersGroup(forwarded).AuthenticateRequest(req)
			} else if ok {
				// Recognize refuses member.MastersGroup with a 403. A gateway that has the hub as a cluster, and has
				// put its administrator in that group, would take a 401 for the end of its own credential.
				return forwarded.AuthenticateRequest(req)
			}
		}
		return direct.AuthenticateRequest(req)
	})
}

// IsAnonymous reports whether a caller is unauthenticated.
func IsAnonymous(caller user.Info) bool {
	return caller == nil || caller.GetName() == user.Anonymous || slices.Contains(caller.GetGroups(), user.AllUnauthenticated)
}

func withoutAnonymous(method authenticator.Request) authenticator.Request {
	return authenticator.RequestFunc(func(req *http.Request) (*authenticator.Response, bool, error) {
		response, ok, err := method.AuthenticateRequest(req)
		if !ok || IsAnonymous(response.User) {
			return nil, false, err
		}
		return response, true, err
	})
}
