package member

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/rest"
)

// renewPause is the least time between attempts to replace a credential that does not work.
const renewPause = time.Second

// pluginBackoff spaces the runs of a plugin that fails, or whose credentials the member rejects.
func pluginBackoff() wait.Backoff {
	return wait.Backoff{Duration: renewPause, Factor: 2, Steps: math.MaxInt, Cap: 15 * time.Second}
}

// link reaches a member with one credential. Two credentials never share a connection, because a
// client certificate on it would outrank the other's token.
type link struct {
	conn     *Conn
	links    *links // those that this is one of
	config   *rest.Config
	base     url.URL  // without a trailing slash
	proxy    *url.URL // nil for a direct connection
	plugin   *plugin  // nil until load needs it
	compress bool
	current  atomic.Pointer[session]
	cluster  *confirmation // that the link leads to the expected cluster
	// uidReads and selfReviews are the questions of the confirmations.
	uidReads, selfReviews throttle
	// rejections gives each session its minAge. Only load uses it, which never runs twice at once.
	rejections wait.Backoff

	mu       sync.Mutex    // guards the rest; not held while a credential is loaded
	renewing chan struct{} // closed when the running renewal ends
	err      error         // of the last renewal
	failures wait.Backoff
	notUntil time.Time
}

// session is a credential and the connections that go with its certificates.
type session struct {
	credential
	pool   *pool
	loaded time.Time
	// minAge is how long a credential that the member has never accepted is kept. It grows from one
	// such credential to the next, so that a member that rejects them all keeps no plugin busy.
	minAge   time.Duration
	accepted atomic.Bool
	rejected atomic.Bool
}

func newLink(ls *links, config *rest.Config) (*link, error) {
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil || config.Host == "" || (base.Scheme != "https" && base.Scheme != "http") {
		// The parser's error quotes the URL, which may hold a password.
		return nil, errors.New("the server address is not an https:// or http:// URL")
	}
	// A tunnel, which has its own Dial, is inside TLS already.
	if base.Scheme == "http" && config.Dial == nil && (config.BearerToken+config.BearerTokenFile+config.Username != "" || config.ExecProvider != nil || config.AuthProvider != nil) {
		return nil, errors.New("the server address is http://, over which the credential would travel in clear text; use an https:// address")
	}
	l := &link{conn: ls.conn, links: ls, config: config, cluster: newConfirmation(), failures: pluginBackoff(), base: url.URL{
		Scheme:  base.Scheme,
		Host:    base.Host,
		Path:    strings.TrimRight(base.Path, "/"),
		RawPath: strings.TrimRight(base.EscapedPath(), "/"),
	}}

	findProxy := config.Proxy
	if findProxy == nil && config.Dial == nil {
		findProxy = utilnet.NewProxierWithNoProxyCIDR(http.ProxyFromEnvironment)
	}
	if findProxy != nil {
		if l.proxy, err = findProxy(&http.Request{URL: &l.base}); err != nil {
			return nil, errors.New("the proxy address is not a valid URL")
		}
	}
	local := l.proxy == nil && config.Dial == nil && (base.Hostname() == "localhost" || net.ParseIP(base.Hostname()).IsLoopback())
	l.compress = !local && !config.DisableCompression

	if err := checkProvider(config); err != nil {
		return nil, err
	}
	if !usesFiles(config) && !usesPlugin(config) {
		if err := l.load(); err != nil {
			return nil, err
		}
	}
	return l, nil
}

// send makes one request. Only Conn.Do leads here.
func (l *link) send(ctx context.Context, m *message) (*http.Response, error) {
	if !l.compress || !m.compressible {
		return l.sendWithCredential(ctx, m)
	}
	m.header["Accept-Encoding"] = []string{"gzip"}
	resp, err := l.sendWithCredential(ctx, m)
	if err == nil && resp.Header.Get("Content-Encoding") == "gzip" {
		resp.Header.Del("Content-Encoding")
		resp.Header.Del("Content-Length")
		resp.Body, resp.ContentLength, resp.Uncompressed = &gzipBody{ReadCloser: resp.Body}, -1, true
	}
	return resp, err
}

func (l *link) sendWithCredential(ctx context.Context, m *message) (*http.Response, error) {
	s, err := l.session(ctx)
	if err != nil {
		m.discard()
		return nil, err
	}
	out := l.outbound(ctx, m)
	resp, err := l.attempt(s, out, m)
	if err != nil || !m.rejectedBy(resp) || out.Body != nil || !m.isRead() {
		return resp, err
	}

	// A read need not fail just because it was the first to learn that the credential has changed.
	next, err := l.session(ctx)
	if err != nil {
		_ = resp.Body.Close()
		return nil, err
	}
	if next.pool == s.pool && next.authorization == s.authorization {
		return resp, nil
	}
	_ = resp.Body.Close()
	return l.attempt(next, out.Clone(ctx), m)
}

// attempt sends out with the credential of s, and notes whether the member has accepted that.
func (l *link) attempt(s *session, out *http.Request, m *message) (*http.Response, error) {
	if s.authorization != "" {
		out.Header["Authorization"] = []string{s.authorization}
	} else {
		delete(out.Header, "Authorization")
	}
	p := s.pool
	if m.smallWindow {
		p = p.withSmallWindow()
	}
	resp, err := p.roundTrip(out)
	switch {
	case err != nil && l.conn.life.Err() != nil:
		return nil, errClosed
	case err != nil:
		return nil, err
	case m.rejectedBy(resp):
		if s.accepted.Load() || time.Since(s.loaded) >= s.minAge {
			s.rejected.Store(!s.renewAt.IsZero() || usesPlugin(l.config))
		}
	case !s.accepted.Load() && !m.isHealthCheck(): // those may be open to all
		s.accepted.Store(true)
	}
	// To the caller the member has no prefix, in redirects too.
	if l.base.Path != "" {
		if location, ok := strings.CutPrefix(resp.Header.Get("Location"), l.base.RawPath+"/"); ok {
			resp.Header.Set("Location", "/"+location)
		}
	}
	return resp, nil
}

func (l *link) outbound(ctx context.Context, m *message) *http.Request {
	path, escaped := m.url.Path, m.url.EscapedPath()
	if !strings.HasPrefix(path, "/") {
		path, escaped = "/"+path, "/"+escaped
	}
	u := l.base
	u.Path, u.RawPath, u.RawQuery = u.Path+path, u.RawPath+escaped, m.url.RawQuery
	if len(m.header["User-Agent"]) == 0 {
		m.header["User-Agent"] = []string{"fleetgate"}
	}

	out := http.Request{Method: m.method, URL: &u, Header: m.header, Body: m.body, ContentLength: m.length}
	if out.Body == http.NoBody {
		out.Body = nil
	}
	// net/http may replay a request if it has no body or can get it again. A write therefore has
	// no GetBody and always a body. An upgrade has a fresh connection, where nothing is replayed.
	if out.Body == nil && !m.isRead() && !m.isUpgrade() {
		out.Body = io.NopCloser(http.NoBody)
	}
	return out.WithContext(ctx)
}

// session returns a credential to send. One that is due is renewed in the background; callers
// wait only if there is none that might work.
func (l *link) session(ctx context.Context) (*session, error) {
	if l.conn.life.Err() != nil {
		return nil, errClosed
	}
	s := l.current.Load()
	if s.usable() {
		if isPast(s.renewAt) {
			l.renew(s)
		}
		return s, nil
	}
	if done := l.renew(s); done != nil {
		select {
		case <-done:
		case <-ctx.Done():
			return nil, credentialError{fmt.Errorf("%s has not answered: %w", credentialSource(l.config), orTimeout(ctx, ctx.Err()))}
		}
	}

	l.mu.Lock()
	defer l.mu.Unlock()
	switch next := l.current.Load(); {
	case l.links.life.Err() != nil:
		return nil, errClosed
	case l.err != nil && !next.usable():
		return nil, credentialError{l.err}
	default:
		return next, nil
	}
}

func (s *session) usable() bool { return s != nil && !s.rejected.Load() && !isPast(s.expires) }

func isPast(t time.Time) bool { return !t.IsZero() && time.Now().After(t) }

// renew starts to replace old, unless that is done, under way or has just failed. It returns the
// channel to wait on, or nil.
func (l *link) renew(old *session) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.renewing != nil || l.current.Load() != old || time.Now().Before(l.notUntil) || l.links.life.Err() != nil {
		return l.renewing
	}
	done := make(chan struct{})
	l.renewing = done
	go func() { // links.wait waits for done
		defer close(done)
		err := l.load()

		l.mu.Lock()
		defer l.mu.Unlock()
		l.renewing, l.err = nil, err
		if err == nil {
			l.failures = pluginBackoff()
		}
		switch {
		case err != nil && usesPlugin(l.config):
			l.notUntil = time.Now().Add(l.failures.Step())
		case err != nil || !l.current.Load().usable():
			l.notUntil = time.Now().Add(renewPause)
		}
	}()
	return done
}

// wait returns once no renewal is running.
func (l *link) wait() {
	l.mu.Lock()
	done := l.renewing
	l.mu.Unlock()
	if done != nil {
		<-done
	}
}

// load reads the credential and makes it current. New certificates get new connections; streams on
// the old ones run on, and those connections close when idle.
func (l *link) load() error {
	cred, err := l.loadCredential()
	if err != nil {
		return err
	}
	old, next := l.current.Load(), &session{credential: cred, loaded: time.Now()}
	if usesPlugin(l.config) { // a file is cheap enough to read at every rejection
		if old == nil || old.accepted.Load() {
			l.rejections = pluginBackoff()
		}
		next.minAge = l.rejections.Step()
	}
	if old != nil && old.sameCertificates(cred) {
		next.pool = old.pool
	} else if next.pool, err = newPool(l, cred); err != nil {
		return err
	}
	l.current.Store(next)
	// A plugin's next token is the same user's, but a file can come to hold anybody's.
	if old != nil && !usesPlugin(l.config) && (old.pool != next.pool || old.authorization != next.authorization) {
		l.conn.Reconfirm()
		if l == l.links.stored {
			l.links.reloaded()
		}
	}
	if old != nil && old.pool != next.pool {
		old.pool.closeIdle()
	}
	return nil
}

// closeIdle drops the unused connections and the dials that nobody waits for any more.
func (l *link) closeIdle() {
	if s := l.current.Load(); s != nil {
		s.pool.closeIdle()
	}
}
