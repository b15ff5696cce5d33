package fleettest

import (
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
)

// NewConnectProxy returns the URL of an HTTP proxy that leads to target. It takes only a CONNECT
// request that names the address asked and has the given header.
func NewConnectProxy(t testing.TB, asked, target, header, value string) string {
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		if req.Method != http.MethodConnect || req.Host != asked || req.Header.Get(header) != value {
			w.WriteHeader(http.StatusProxyAuthRequired)
			return
		}
		upstream, err := new(net.Dialer).DialContext(req.Context(), "tcp", target)
		if err != nil {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		defer func() { _ = upstream.Close() }()
		client, _, err := http.NewResponseController(w).Hijack()
		if err != nil {
			return
		}
		_, _ = io.WriteString(client, "HTTP/1.1 200 OK\r\n\r\n")
		var wg sync.WaitGroup
		wg.Go(func() {
			_, _ = io.Copy(client, upstream)
			_ = client.Close()
		})
		_, _ = io.Copy(upstream, client)
		_ = upstream.Close()
		wg.Wait()
	}))
	t.Cleanup(proxy.Close)
	return proxy.URL
}
