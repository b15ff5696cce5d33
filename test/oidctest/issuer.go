// Package oidctest simulates OIDC issuers that follow Dex's rule: a refresh token works once. An Issuer only
// renews the logins in members' kubeconfigs. A Provider signs people in, with tokens that a gateway can verify.
package oidctest

import (
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
)

// Issuer serves discovery and refreshes. Its ID tokens are not signed: ask Subject about them.
type Issuer struct {
	*httptest.Server
	// KeepsTokens makes a refresh token work any number of times. OnRefresh is called before each
	// answer. Set both before the first request.
	KeepsTokens bool
	OnRefresh   func()

	mu                 sync.Mutex
	subjects           map[string]string // by valid token, of either kind
	refreshes, refused int
}

// NewIssuer starts an issuer that ends with the test.
func NewIssuer(t testing.TB) *Issuer {
	i := &Issuer{subjects: map[string]string{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /.well-known/openid-configuration", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprintf(w, `{"token_endpoint":%q}`, i.URL+"/token")
	})
	mux.HandleFunc("POST /token", i.refresh)
	i.Server = httptest.NewTLSServer(mux)
	t.Cleanup(i.Close)
	return i
}

func (i *Issuer) refresh(w http.ResponseWriter, r *http.Request) {
	if i.OnRefresh != nil {
		i.OnRefresh()
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	token := r.PostFormValue("refresh_token")
	subject, valid := i.subjects[token]
	if !valid {
		i.refused++
		w.WriteHeader(http.StatusBadRequest)
		_, _ = fmt.Fprintf(w, `{"error":"invalid_request","error_description":"%s was claimed before"}`, token)
		return
	}
	i.refreshes++
	reply := map[string]string{"access_token": "unused", "token_type": "bearer", "id_token": IDToken(subject, time.Hour)}
	i.subjects[reply["id_token"]] = subject
	if !i.KeepsTokens {
		delete(i.subjects, token)
		reply["refresh_token"] = "refresh-" + rand.Text()
		i.subjects[reply["refresh_token"]] = subject
	}
	_ = json.NewEncoder(w).Encode(reply)
}

// IDToken returns a token that was good for an hour, of which some time is left.
func IDToken(subject string, left time.Duration) string {
	end := time.Now().Add(left).Unix()
	claims := fmt.Appendf(nil, `{"sub":%q,"iat":%d,"exp":%d,"jti":%q}`, subject, end-3600, end, rand.Text())
	return "e30." + base64.RawURLEncoding.EncodeToString(claims) + ".unsigned"
}

// Login returns a kubeconfig's user whose ID token has expired, and whose refresh token is new.
func (i *Issuer) Login(subject string) *clientcmdapi.AuthInfo {
	i.mu.Lock()
	defer i.mu.Unlock()
	token := "refresh-" + rand.Text()
	i.subjects[token] = subject
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: i.Certificate().Raw})
	return &clientcmdapi.AuthInfo{AuthProvider: &clientcmdapi.AuthProviderConfig{Name: "oidc", Config: map[string]string{
		"idp-issuer-url": i.URL, "idp-certificate-authority-data": base64.StdEncoding.EncodeToString(ca),
		"client-id": "kubernetes", "client-secret": "client-s3cret", "id-token": IDToken(subject, -time.Minute), "refresh-token": token,
	}}}
}

// Subject returns whose valid token that is, or "".
func (i *Issuer) Subject(token string) string {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.subjects[token]
}

// Counts returns how many refreshes have succeeded, and how many requests for one were refused.
func (i *Issuer) Counts() (refreshes, refused int) {
	i.mu.Lock()
	defer i.mu.Unlock()
	return i.refreshes, i.refused
}
