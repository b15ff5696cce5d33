// Package auth says who a caller is, and what the caller may do with the gateway's own API.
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
// tokens that one of tokens knows. Without either, it admits only health checks.
func NewAuthenticator(authorities x509.VerifyOptionFunc, tokens ...authenticator.Token) authenticator.Request {
	certificates := group.NewAuthenticatedGroupAdder(x509.NewDynamic(authorities, x509.CommonNameUserConversion))
	methods := []authenticator.Request{newConnectionMemory(certificates)}
	for _, t := range tokens {
		methods = append(methods, group.NewAuthenticatedGroupAdder(union.New(bearertoken.New(t), websocket.NewProtocolAuthenticator(t))))
	}
	return union.NewFailOnError(union.New(methods...), authenticator.RequestFunc(anonymousHealthCheck))
}

func anonymousHealthCheck(req *http.Request) (*authenticator.Response, bool, error) {
	if !isHealthPath(req.URL.Path) {
		return nil, false, nil
	}
	return &authenticator.Response{User: &user.DefaultInfo{Name: user.Anonymous, Groups: []string{user.AllUnauthenticated}}}, true, nil
}

func isHealthPath(path string) bool {
	return under(path, "/readyz") || under(path, "/livez") || under(path, "/healthz")
}

// under reports whether path is root or lies below it.
func under(path, root string) bool {
	rest, ok := strings.CutPrefix(path, root)
	return ok && (rest == "" || rest[0] == '/')
}
