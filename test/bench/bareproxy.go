package main

import (
	"net/http"
	"net/http/httputil"
	"net/url"

	"k8s.io/client-go/rest"
)

const bareProxyName = "ReverseProxy"

// upstream is the member behind the bare proxy.
type upstream struct {
	URL string
	TLS rest.TLSClientConfig
}

// startBareProxy starts an httputil.ReverseProxy before a member. It passes the member's token on as it comes.
func (b *bench) startBareProxy(m *member) (_ *server, stop func(), err error) {
	proxy, stop, err := b.startChild(bareProxyRole, childConfig{Upstream: upstream{m.config.Host, m.config.TLSClientConfig}})
	if err != nil {
		return nil, nil, err
	}
	proxy.config.BearerToken = m.config.BearerToken
	if proxy, err = b.newServer(proxy.config); err != nil {
		stop()
	}
	return proxy, stop, err
}

// bareProxyHandler speaks only HTTP/2 to the member, as the gateway does.
func bareProxyHandler(member upstream) (http.Handler, error) {
	target, err := url.Parse(member.URL)
	if err != nil {
		return nil, err
	}
	trust, err := rest.TLSConfigFor(&rest.Config{TLSClientConfig: member.TLS})
	transport := &http.Transport{TLSClientConfig: trust, DisableCompression: true, Protocols: new(http.Protocols)}
	transport.Protocols.SetHTTP2(true)
	return &httputil.ReverseProxy{Rewrite: func(r *httputil.ProxyRequest) { r.SetURL(target) }, Transport: transport}, err
}
