package member

import (
	"cmp"
	"context"
	"errors"
	"io"
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/client-go/rest"
)

// ErrRenewed ends the gateway's own watches when the stored credential is replaced. Nothing was missed, so
// such a watch can be resumed at once. The member then decides whether the new credential may see it.
var ErrRenewed = errors.New("the gateway's credential for the cluster was renewed")

// links are the ways to a member with the credentials of one Spec, and all that has been confirmed
// about them. New credentials get new links, so nothing that held for the old ones is taken for granted.
type links struct {
	conn         *Conn
	stored       *link // with the credential of Spec.Config
	impersonator *link // nil without an impersonator Secret
	// renewed says that the Conn had other links before.
	renewed bool

	askedUID atomic.Bool                         // the cluster has answered awaitUID
	shownUID atomic.Pointer[string]              // the first UID of kube-system that the cluster has shown, unless another was expected
	proofs   [allParts + 1]atomic.Pointer[proof] // each is made when first needed
	masters  mastersQuestion

	life context.Context // ends with the Conn, or when these links are replaced
	end  context.CancelFunc

	// reloads counts how often a file has given the stored credential other content.
	reloads atomic.Uint64

	mu      sync.Mutex
	watches map[*ownWatch]struct{}
}

func newLinks(c *Conn, spec Spec) (_ *links, err error) {
	ls := &links{conn: c, watches: map[*ownWatch]struct{}{}}
	ls.masters.turn = make(chan struct{}, 1)
	ls.life, ls.end = context.WithCancel(c.life)
	ls.stored, err = newLink(ls, spec.Config)
	if err == nil && spec.Impersonator != nil {
		ls.impersonator, err = newLink(ls, spec.Impersonator)
	}
	if err != nil {
		ls.end()
		return nil, err
	}
	return ls, nil
}

func (ls *links) impersonating() *link { return cmp.Or(ls.impersonator, ls.stored) }

// renew has new requests use the credentials of spec, which must fit c. It returns the links to close, or
// nil if c must be rebuilt: only the UID of kube-system can show that other credentials lead to the same cluster.
func (c *Conn) renew(spec Spec) *links {
	old := c.links.Load()
	if c.expected.Load() == nil || !old.needOnlyNewCredentials(spec) {
		return nil
	}
	next, err := newLinks(c, spec)
	if err != nil {
		return nil
	}
	next.renewed = true
	for parts := range old.proofs {
		if was := old.proofs[parts].Load(); was != nil {
			p := next.proof(identityParts(parts))
			p.held.Store(was.held.Load())
			p.used.Store(was.used.Load())
			p.declined.Store(was.declined.Load())
		}
	}
	next.masters.last.Store(&mastersAnswer{way: old.masters.way()})
	c.links.Store(next)
	c.checks.request(ofRenewal)
	return old
}

// needOnlyNewCredentials reports whether spec has a new credential, and the same trust and built-in impersonation.
func (ls *links) needOnlyNewCredentials(spec Spec) bool {
	credentialOf := func(c *rest.Config) []any {
		return []any{c.BearerToken, c.BearerTokenFile, c.Username, c.Password, c.CertData, c.CertFile, c.KeyData, c.KeyFile, c.ExecProvider, c.AuthProvider}
	}
	renewed := false
	for l, next := range map[*link]*rest.Config{ls.stored: spec.Config, ls.impersonator: spec.Impersonator} {
		if l == nil {
			continue
		}
		if old := l.config; old.Insecure != next.Insecure || old.CAFile != next.CAFile || !reflect.DeepEqual(old.Impersonate, next.Impersonate) {
			return false
		}
		renewed = renewed || !reflect.DeepEqual(credentialOf(l.config), credentialOf(next))
	}
	return renewed
}

// retire ends the gateway's own watches and the plugins of links that were replaced. Callers' requests and
// streams run on, and their network connections close when idle.
func (ls *links) retire() {
	ls.end()
	ls.closeWatches()
	ls.closeIdle()
	ls.wait()
}

// reloaded ends the gateway's own watches once the stored credential's files have changed.
func (ls *links) reloaded() {
	ls.reloads.Add(1)
	ls.closeWatches()
}

func (ls *links) closeWatches() {
	ls.mu.Lock()
	watches := slices.Collect(maps.Keys(ls.watches))
	ls.mu.Unlock()
	for _, w := range watches {
		if w.outdated() {
			_ = w.Close()
		}
	}
}

func (ls *links) closeIdle() {
	ls.stored.closeIdle()
	ls.impersonating().closeIdle()
}

// wait returns once no credential is being loaded. None is after life has ended.
func (ls *links) wait() {
	ls.stored.wait()
	ls.impersonating().wait()
}

// ownWatch is the body of one of the gateway's own watches. It ends when its credential is replaced, so that
// the cache does not go on showing what only the old one may read.
type ownWatch struct {
	io.ReadCloser
	links   *links
	reloads uint64 // as of before its request
}

func (ls *links) track(body io.ReadCloser, reloads uint64) io.ReadCloser {
	w := &ownWatch{ReadCloser: body, links: ls, reloads: reloads}
	ls.mu.Lock()
	ls.watches[w] = struct{}{}
	ls.mu.Unlock()
	// It is outdated before closeWatches looks, so one of the two closes this watch.
	if w.outdated() {
		_ = w.Close()
	}
	return w
}

func (w *ownWatch) outdated() bool {
	return w.links.life.Err() != nil || w.reloads != w.links.reloads.Load()
}

func (w *ownWatch) Read(p []byte) (int, error) {
	n, err := w.ReadCloser.Read(p)
	if err != nil && (w.links != w.links.conn.links.Load() || w.reloads != w.links.reloads.Load()) {
		err = ErrRenewed
	}
	return n, err
}

func (w *ownWatch) Close() error {
	w.links.mu.Lock()
	_, open := w.links.watches[w]
	delete(w.links.watches, w)
	w.links.mu.Unlock()
	if !open {
		return nil
	}
	return w.ReadCloser.Close()
}
