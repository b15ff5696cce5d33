package auth

import (
	"crypto/tls"
	"net/http"
	"runtime"
	"sync"
	"time"
	"weak"

	"k8s.io/apiserver/pkg/authentication/authenticator"
)

// reverifyAfter bounds how long an open connection outlives the removal or the expiry of
// the authority that signed its certificate.
const reverifyAfter = 10 * time.Second

// connectionCache verifies a connection's client certificate once in a while instead of
// on every request, where it would cost more than a cached get.
//
// net/http gives all requests of a connection the same *tls.ConnectionState and offers the
// API server library no hook for its end, so entries are keyed weakly by that pointer and
// go when it is collected.
type connectionCache struct {
	verify  authenticator.Request
	entries sync.Map // weak.Pointer[tls.ConnectionState] to *connectionEntry
}

type connectionEntry struct {
	response authenticator.Response
	until    time.Time
}

func (m *connectionCache) AuthenticateRequest(req *http.Request) (*authenticator.Response, bool, error) {
	if req.TLS == nil || len(req.TLS.PeerCertificates) == 0 {
		return nil, false, nil
	}
	key, now := weak.Make(req.TLS), time.Now()
	if found, ok := m.entries.Load(key); ok {
		if v := found.(*connectionEntry); now.Before(v.until) {
			response := v.response // a copy, since wrapping authenticators assign to its fields
			return &response, true, nil
		}
	}

	response, ok, err := m.verify.AuthenticateRequest(req)
	if err != nil || !ok {
		return nil, false, err
	}
	v := &connectionEntry{response: *response, until: now.Add(reverifyAfter)}
	for _, cert := range req.TLS.PeerCertificates {
		if cert.NotAfter.Before(v.until) {
			v.until = cert.NotAfter
		}
	}
	if _, known := m.entries.Swap(key, v); !known {
		runtime.AddCleanup(req.TLS, func(key weak.Pointer[tls.ConnectionState]) { m.entries.Delete(key) }, key)
	}
	return response, true, nil
}
