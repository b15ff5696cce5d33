package member

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
)

// slotWait lets a burst queue for the in-flight limit before it is refused.
const slotWait = 500 * time.Millisecond

// errClosed ends the requests of a Conn that went out of use.
var errClosed = errors.New("the connection was closed because the cluster was changed or removed")

// Conn is the pooled connection set of one member.
//
// Its methods take a request whose URL holds only the inner path and query, and leave that request
// unchanged. They follow no redirect and never send a write twice.
type Conn struct {
	name         string
	opts         *Options
	stored       *link
	impersonator *link     // nil without an impersonator Secret
	storedAs     user.Info // a kubeconfig's built-in impersonation, or nil
	// namesAdministrators is Spec.ImpersonateAdministrators.
	namesAdministrators bool
	sockets             *sockets
	slots               chan struct{}
	tunnelled           bool

	server   server
	expected atomic.Pointer[expectation] // nil if any cluster will do
	shownUID atomic.Pointer[string]      // the first that the cluster has shown and that was not unexpected
	proofs   [allParts + 1]proof
	doubts   atomic.Uint64
	// rebuild has the member replace c by a new Conn.
	rebuild func()

	life context.Context
	end  context.CancelFunc

	hints     chan struct{}
	refreshes chan chan struct{}        // each is closed after the check that it asks for
	checking  atomic.Pointer[time.Time] // when the running check began
}

func newConn(spec Spec, opts *Options) (*Conn, error) {
	switch {
	case spec.Err != nil:
		return nil, spec.Err
	case spec.Config == nil:
		return nil, errors.New("the cluster has no connection settings")
	}
	c := &Conn{
		name:                spec.Cluster.Name,
		opts:                opts,
		namesAdministrators: spec.ImpersonateAdministrators,
		slots:               make(chan struct{}, opts.MaxInFlight),
		tunnelled:           spec.Tunnelled,
		server:              serverOf(spec),
		hints:               make(chan struct{}, 1),
		refreshes:           make(chan chan struct{}, 1),
	}
	for parts := range c.proofs {
		c.proofs[parts].confirmation = newConfirmation()
	}
	c.life, c.end = context.WithCancel(context.Background())
	c.sockets = &sockets{life: c.life, limit: opts.MaxConnections, open: map[*socket]struct{}{}}

	var err error
	if c.stored, err = newLink(c, spec.Config); err == nil && spec.Impersonator != nil {
		c.impersonator, err = newLink(c, spec.Impersonator)
	}
	if as := spec.Config.Impersonate; as.UserName != "" {
		c.storedAs = &user.DefaultInfo{Name: as.UserName, UID: as.UID, Groups: as.Groups, Extra: as.Extra}
	} else if err == nil && (as.UID != "" || len(as.Groups) > 0 || len(as.Extra) > 0) {
		err = errors.New("as-uid, as-groups and as-user-extra need a user name in as")
	}
	if err != nil {
		c.end()
		return nil, err
	}
	return c, nil
}

// fits reports whether c goes to the place, and impersonates in the way, that spec asks for.
func (c *Conn) fits(spec Spec) bool {
	return spec.Err == nil && spec.Config != nil && spec.Config.Host == c.stored.config.Host && serverOf(spec) == c.server &&
		(spec.Impersonator != nil) == (c.impersonator != nil)
}

// close ends every request, stream, dial and plugin of c, which may be nil.
func (c *Conn) close() {
	if c == nil {
		return
	}
	c.end()
	c.sockets.closeAll()
	c.stored.wait()
	if c.impersonator != nil {
		c.impersonator.wait()
	}
}

func (c *Conn) hint() {
	select {
	case c.hints <- struct{}{}:
	default:
	}
}

// ActsAsStored reports whether a caller has at least the rights of the stored credential. As then sends
// its requests as that credential, unless the member impersonates administrators.
func (c *Conn) ActsAsStored(caller user.Info) bool {
	if c.namesAdministrators && IsNamedAdministrator(caller) && !IsStored(caller) {
		return false // the member is told the caller's own name and groups
	}
	return !c.opts.AlwaysImpersonate && (IsStored(caller) || c.impersonator == nil && IsAdministrator(caller))
}

// Own sends a request as the stored credential, outside the in-flight limit. Unless the request
// sets Accept-Encoding, the reply is compressed on the way from a remote member.
func (c *Conn) Own(req *http.Request) (*http.Response, error) {
	resp, err := sendConfirmed(req, c.stored.confirmCluster, c.own)
	if err == nil && resp.StatusCode == http.StatusUnauthorized {
		c.hint()
	}
	return resp, err
}

func (c *Conn) own(req *http.Request) (*http.Response, error) {
	header := outboundHeader(req.Header)
	if err := c.beStored(header); err != nil {
		closeBody(req)
		return nil, err
	}
	unzip := c.stored.compress && header.Get("Accept-Encoding") == ""
	if unzip {
		header.Set("Accept-Encoding", "gzip")
	}
	resp, err := c.stored.send(req, header)
	if err == nil && unzip && resp.Header.Get("Content-Encoding") == "gzip" {
		resp.Header.Del("Content-Encoding")
		resp.Header.Del("Content-Length")
		resp.Body, resp.ContentLength, resp.Uncompressed = &gzipBody{ReadCloser: resp.Body}, -1, true
	}
	return resp, err
}

func (c *Conn) beStored(header http.Header) error {
	if c.storedAs == nil {
		return nil
	}
	return impersonate(header, c.storedAs, true)
}

// As sends a request on behalf of a caller, whose own credentials and impersonation are left out.
//
// Every error is a StatusError: 429 past the in-flight limit, 502 if the member rejects the
// gateway's credential, 503 if it cannot be reached, is another cluster or would not see who the
// caller is, 504 past the request's deadline. Only the 429 invites a retry, since nothing was sent.
// The reply to an accepted upgrade has the code 101 and an io.ReadWriteCloser as its body.
func (c *Conn) As(caller user.Info, req *http.Request) (*http.Response, error) {
	header := outboundHeader(req.Header)
	via, err := c.identify(header, caller)
	if err == nil && !IsStream(req) {
		// The slot is given back once the reply begins, so that slow readers cannot hold them all.
		if err = c.acquire(req.Context()); err == nil {
			defer func() { <-c.slots }()
		}
	}
	if err != nil {
		closeBody(req)
		return nil, err
	}
	if ip, _, err := net.SplitHostPort(req.RemoteAddr); err == nil {
		header["X-Forwarded-For"] = []string{strings.Join(append(header["X-Forwarded-For"], ip), ", ")}
	}

	parts, needsProof := c.proofFor(caller)
	confirm := func(ctx context.Context, recent bool) error {
		err := c.stored.confirmCluster(ctx, recent)
		if err != nil && !isRefutation(err) && isHealthCheck(req.URL) {
			err = nil // it shows no object, and says why the cluster does not answer
		}
		if err == nil && via != c.stored {
			err = via.confirmCluster(ctx, recent)
		}
		if err == nil && needsProof {
			if err = c.confirmImpersonation(ctx, parts, recent); err == nil {
				c.proofs[parts].use()
			}
		}
		return err
	}
	resp, err := sendConfirmed(req, confirm, func(req *http.Request) (*http.Response, error) { return via.send(req, header) })
	if err != nil {
		return nil, c.failure(req, err)
	}
	if rejectsCredential(req.URL, resp) {
		_ = resp.Body.Close()
		return nil, c.failure(req, errRejected)
	}
	return resp, nil
}

// identify writes who a caller is in the member, and returns the link that may say so. A
// kubeconfig's built-in impersonation applies to the stored credential only, never to a caller.
func (c *Conn) identify(header http.Header, caller user.Info) (*link, error) {
	switch {
	case caller == nil || caller.GetName() == user.Anonymous:
		return nil, apierrors.NewUnauthorized("a cluster is open to authenticated callers only")
	case c.ActsAsStored(caller) && (IsStored(caller) || !c.namesAdministrators):
		return c.stored, c.beStored(header)
	case c.impersonator != nil:
		// The grants of an impersonator Secret cover users and groups only.
		return c.impersonator, impersonate(header, caller, false)
	default:
		return c.stored, impersonate(header, caller, true)
	}
}

func (c *Conn) acquire(ctx context.Context) error {
	select {
	case c.slots <- struct{}{}:
		return nil
	default:
	}
	ctx, cancel := context.WithTimeout(ctx, slotWait)
	defer cancel()
	select {
	case c.slots <- struct{}{}:
		return nil
	case <-ctx.Done():
		return apierrors.NewTooManyRequests(fmt.Sprintf(
			"cluster %q is at its limit of %d requests in flight (--max-member-requests); try again later", c.name, cap(c.slots)), 1)
	}
}

// IsStream reports whether a request for a member may last for as long as the client likes:
// an upgrade, a watch, a log or a request that the member passes on to a workload.
func IsStream(req *http.Request) bool {
	u := req.URL
	if upgradeProtocol(req.Header) != "" || strings.HasSuffix(u.Path, "/log") || strings.Contains(u.Path, "/watch/") || toWorkload(u) {
		return true
	}
	if !strings.Contains(u.RawQuery, "watch") {
		return false
	}
	watch, asked := u.Query()["watch"]
	return asked && watch[0] != "0" && !strings.EqualFold(watch[0], "false")
}

func isHealthCheck(u *url.URL) bool {
	return u.Path == "/readyz" || u.Path == "/livez" || u.Path == "/healthz"
}

// toWorkload reports whether u is under the proxy subresource of a pod, Service or node.
func toWorkload(u *url.URL) bool {
	if !strings.Contains(u.Path, "/proxy") {
		return false
	}
	rest, ok := strings.CutPrefix(u.Path, "/api/v1/")
	parts := strings.Split(rest, "/")
	if parts[0] == "namespaces" && len(parts) > 2 {
		parts = parts[2:]
	}
	return ok && len(parts) > 2 && parts[2] == "proxy"
}

// rejectsCredential reports whether a reply is the API server's own 401. A workload behind the
// proxy subresource may answer 401 too, which says nothing about the gateway's credential.
func rejectsCredential(inner *url.URL, resp *http.Response) bool {
	if resp.StatusCode != http.StatusUnauthorized || !toWorkload(inner) {
		return resp.StatusCode == http.StatusUnauthorized
	}
	if _, seen := resp.Body.(*peekedBody); !seen {
		head, _ := io.ReadAll(io.LimitReader(resp.Body, 512)) // a failure shows again on the next read
		resp.Body = &peekedBody{Reader: io.MultiReader(bytes.NewReader(head), resp.Body), Closer: resp.Body, head: head}
	}
	head := resp.Body.(*peekedBody).head
	return bytes.Contains(head, []byte("Status")) && bytes.Contains(head, []byte("Failure"))
}

type peekedBody struct {
	io.Reader
	io.Closer
	head []byte
}

// gzipBody reads the gzip header on first use, so that a quiet watch does not hold up its reply.
type gzipBody struct {
	io.ReadCloser
	plain *gzip.Reader
	err   error
}

func (b *gzipBody) Read(p []byte) (int, error) {
	if b.plain == nil && b.err == nil {
		b.plain, b.err = gzip.NewReader(b.ReadCloser)
	}
	if b.err != nil {
		return 0, b.err
	}
	return b.plain.Read(p)
}

func closeBody(req *http.Request) {
	if req.Body != nil {
		_ = req.Body.Close()
	}
}
