package member

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"sync"
	"sync/atomic"
	"time"
)

const (
	handshakeTimeout = 10 * time.Second
	// firstDialWait is how long requests wait for another's dial before they dial themselves.
	firstDialWait = time.Second
	// streamWindow is all that a stream's stalled reader can make the gateway hold. The window of
	// the connection stays at net/http's 1 GiB, so stalled streams do not use it up.
	streamWindow = 1 << 20
	// smallWindow is streamWindow for a Request with SmallWindow.
	smallWindow = 64 << 10
)

// pool holds the connections that were made with one set of certificates.
type pool struct {
	transport *http.Transport
	requests  http.RoundTripper
	unpooled  func() http.RoundTripper // makes an HTTP/1.1 connection for each request

	// withSmallWindow returns the pool for requests with SmallWindow, which small holds once it has been made.
	withSmallWindow func() *pool
	small           atomic.Pointer[pool]

	open      atomic.Int32
	connected atomic.Bool
	firstDial atomic.Pointer[chan struct{}]
}

func newPool(l *link, cred credential) (*pool, error) {
	tlsConfig, err := newTLSConfig(l, cred)
	if err != nil {
		return nil, err
	}
	p := newPoolWithWindow(l, tlsConfig, cred.ca, streamWindow)
	p.withSmallWindow = sync.OnceValue(func() *pool {
		p.small.Store(newPoolWithWindow(l, tlsConfig, cred.ca, smallWindow))
		return p.small.Load()
	})
	return p, nil
}

func newPoolWithWindow(l *link, tlsConfig *tls.Config, ca []byte, window int) *pool {
	p := &pool{}
	opts := l.conn.opts
	p.transport = newTransport(l, tlsConfig, ca, func(delta int32) {
		if p.open.Add(delta) == 0 {
			p.connected.Store(false)
		}
	})
	p.transport.ForceAttemptHTTP2 = true
	p.transport.MaxIdleConnsPerHost = opts.MaxInFlight
	p.transport.HTTP2 = &http.HTTP2Config{
		SendPingTimeout:           opts.PingInterval,
		PingTimeout:               opts.PingInterval,
		MaxReceiveBufferPerStream: window,
		MaxReadFrameSize:          16 << 10, // each connection keeps a buffer as large as its largest frame
	}
	p.requests = l.wrap(p.transport)
	p.unpooled = sync.OnceValue(func() http.RoundTripper {
		t := newTransport(l, tlsConfig, ca, func(int32) {})
		t.TLSClientConfig.NextProtos = []string{"http/1.1"}
		t.DisableKeepAlives = true
		return l.wrap(t)
	})
	return p
}

func (p *pool) closeIdle() {
	p.transport.CloseIdleConnections()
	if small := p.small.Load(); small != nil {
		small.closeIdle()
	}
}

func (l *link) wrap(rt http.RoundTripper) http.RoundTripper {
	if l.config.WrapTransport != nil {
		rt = l.config.WrapTransport(rt)
	}
	return rt
}

func newTLSConfig(l *link, cred credential) (*tls.Config, error) {
	config := &tls.Config{MinVersion: tls.VersionTLS12, ServerName: l.config.ServerName, InsecureSkipVerify: l.config.Insecure}
	if len(cred.ca) > 0 {
		if l.config.Insecure {
			return nil, errors.New("a certificate authority and insecure-skip-tls-verify exclude each other; remove one")
		}
		config.RootCAs = x509.NewCertPool()
		if !config.RootCAs.AppendCertsFromPEM(cred.ca) {
			return nil, errors.New("the certificate authority holds no PEM certificate")
		}
	}
	if len(cred.cert) > 0 || len(cred.key) > 0 {
		cert, err := tls.X509KeyPair(cred.cert, cred.key)
		if err != nil {
			return nil, fmt.Errorf("load the client certificate: %w", err)
		}
		// Offered whichever authorities the member names, so that a wrong one fails as a 401.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert, nil }
	}
	return config, nil
}

// newTransport returns an HTTP/1.1 transport that tells count of each connection opened and closed.
func newTransport(l *link, tlsConfig *tls.Config, ca []byte, count func(delta int32)) *http.Transport {
	connect := l.config.Dial
	if connect == nil {
		ping := l.conn.opts.PingInterval
		// Keep-alives stand in for pings where there is no HTTP/2.
		dialer := &net.Dialer{KeepAliveConfig: net.KeepAliveConfig{Enable: true, Idle: 2 * ping, Interval: ping, Count: 2}}
		connect = dialer.DialContext
	}
	dial := func(ctx context.Context, network, address string) (net.Conn, error) {
		return l.conn.sockets.dial(ctx, func(ctx context.Context) (net.Conn, error) { return connect(ctx, network, address) }, count)
	}
	t := &http.Transport{
		DialContext:         dial,
		TLSClientConfig:     tlsConfig.Clone(),
		TLSHandshakeTimeout: handshakeTimeout,
		IdleConnTimeout:     90 * time.Second,
		DisableCompression:  true,
	}
	if l.config.Dial != nil {
		t.IdleConnTimeout = time.Second // a tunnel's streams cost no round trip to open, and two goroutines to keep
	}
	if l.proxy == nil {
		return t
	}
	t.Proxy = http.ProxyURL(l.proxy)
	t.OnProxyConnectResponse = func(_ context.Context, proxy *url.URL, _ *http.Request, resp *http.Response) error {
		if resp.StatusCode != http.StatusOK {
			return fmt.Errorf("the proxy %s answered CONNECT with %d %s", proxy.Host, resp.StatusCode, http.StatusText(resp.StatusCode))
		}
		return nil
	}
	if l.proxy.Scheme == "https" {
		// Left alone, net/http sends the proxy the member's server name, client certificate
		// and offer of HTTP/2.
		t.DialTLSContext = func(ctx context.Context, network, address string) (net.Conn, error) {
			raw, err := dial(ctx, network, address)
			if err != nil {
				return nil, err
			}
			return handshakeWithProxy(ctx, raw, l, ca)
		}
	}
	return t
}

// handshakeWithProxy starts TLS with a proxy, and verifies it against the system's roots and the member's CA.
func handshakeWithProxy(ctx context.Context, raw net.Conn, l *link, ca []byte) (net.Conn, error) {
	roots, err := x509.SystemCertPool()
	if err != nil {
		roots = x509.NewCertPool()
	}
	roots.AppendCertsFromPEM(ca)
	conn := tls.Client(raw, &tls.Config{
		MinVersion: tls.VersionTLS12, ServerName: l.proxy.Hostname(), RootCAs: roots, InsecureSkipVerify: l.config.Insecure,
	})
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, err
	}
	return conn, nil
}

func (p *pool) roundTrip(req *http.Request) (*http.Response, error) {
	if len(req.Header["Upgrade"]) > 0 || isSeparate(req.Context()) {
		return p.unpooled().RoundTrip(req)
	}
	if p.connected.Load() {
		return p.requests.RoundTrip(req)
	}

	// With no connection yet, net/http dials once for each waiting request, although one HTTP/2
	// connection serves them all. So one request goes ahead.
	done := make(chan struct{})
	if p.firstDial.CompareAndSwap(nil, &done) {
		release := sync.OnceFunc(func() {
			p.firstDial.Store(nil)
			close(done)
		})
		defer release()
		trace := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) {
			p.connected.Store(true)
			release()
		}}
		req = req.WithContext(httptrace.WithClientTrace(req.Context(), trace))
	} else if first := p.firstDial.Load(); first != nil {
		select {
		case <-*first:
		case <-req.Context().Done():
		case <-time.After(firstDialWait):
		}
	}
	return p.requests.RoundTrip(req)
}
