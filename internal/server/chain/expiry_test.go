package chain

import (
	"crypto/tls"
	"crypto/x509"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fleetgate/fleetgate/internal/route"
)

func TestAWatchEndsWithItsCertificate(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const never = 1000 * time.Hour
		watch := http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			select {
			case <-req.Context().Done():
			case <-time.After(never):
			}
		})
		ch := &chain{Options: Options{Routes: route.Table{{Path: "/...", Handler: watch, Unfiltered: true}}}}
		for life, want := range map[time.Duration]time.Duration{time.Hour: time.Hour, -time.Hour: never} {
			start, req := time.Now(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/api/v1/secrets?watch=1", nil)
			req.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{NotAfter: start.Add(life)}}}
			ch.ServeHTTP(httptest.NewRecorder(), req)
			if time.Since(start) != want {
				t.Errorf("with a certificate for %v, the watch lasted %v", life, time.Since(start))
			}
		}
	})
}
