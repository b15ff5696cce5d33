// Package auth says who a caller is, and what the caller may do with the gateway's own API.
//
// NewAuthenticator combines client certificates with the tokens of ReadTokenFile and ReadIssuers, and
// WithHub adds a hub's callers. AdminGroups gives the authorizer: Standalone without a hub, and Before
// with one. Rights to a member's objects are not decided here, but by that member.
package auth

import (
	"net/http"
	"strings"

	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/group"
	"k8s.io/apiserver/pkg/authentication/request/bearertoken"
	"k8s.io/apiserver/pkg/authentication/request/union"
	"k8s.io/apiserver/pkg/authentication/request/websocket"
	"k8s.io/apiserver/pkg/authentication/request/x509"
	"k8s.io/apiserver/pkg/authentication/user"
)

// NewAuthenticator accepts client certificates that verify under authorities, and bearer
// tokens that one of tokens knows. Without either, it admits only the paths that
// are open, as IsHealthPath or Issuers.AdmitsAnonymous says.
func NewAuthenticator(authorities x509.VerifyOptionFunc, open func(path string) bool, tokens ...authenticator.Token) authenticator.Request {
	certificates := group.NewAuthenticatedGroupAdder(x509.NewDynamic(authorities, x509.UserConversionFunc(certifiedUser)))
	methods := []authenticator.Request{newConnectionCache(certificates)}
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
	return under(path, "/readyz") || under(path, "/livez") || under(path, "/healthz")
}

// under reports whether path is root or lies below it.
func under(path, root string) bool {
	rest, ok := strings.CutPrefix(path, root)
	return ok && (rest == "" || rest[0] == '/')
}
