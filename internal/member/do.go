package member

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/restriction"
)

// slotWait lets a burst queue for the in-flight limit before it is refused.
const slotWait = 500 * time.Millisecond

// attributes describe a request to the rules in admit, which may use nothing else.
type attributes struct {
	*request.RequestInfo
	// caller is nil for the gateway's own requests.
	caller user.Info
	// check marks the gateway's reads of the member's health, APIs and identity. Other requests
	// wait for those, so no rule may make them wait for other requests.
	check  bool
	stream bool
	// budgeted marks what the gateway sends of its own accord, other than checks.
	budgeted bool
	// direct is Request.Direct. The rest is set for a caller's request.
	direct      bool
	restriction restriction.Restriction
	effect      effect
	isDryRun    func() (bool, error)
}

func (c *Conn) attributesOf(r *Request, m *message) attributes {
	a := attributes{RequestInfo: m.info, caller: r.Caller, check: r.via != nil, stream: m.isStream()}
	a.budgeted = r.Budgeted || r.AsGateway && !a.check && (a.Verb == "list" || a.Verb == "watch")
	if r.Caller != nil {
		a.direct, a.restriction, a.effect = r.Direct, restriction.Of(r.Caller), effectOf(m.info, m.isUpgrade())
		if a.effect < opensSession && !m.isRead() && a.Verb != "create" { // a path that starts with watch/ has that verb whatever the method
			a.effect = changes
		}
		a.isDryRun = func() (bool, error) { return c.isDryRun(m) }
	}
	return a
}

func (a attributes) resource() schema.GroupResource {
	return schema.GroupResource{Group: a.APIGroup, Resource: a.Resource}
}

// Do sends a request to the member. It is the only way there: every request passes it, this
// package's own checks included. It follows no redirect and never sends a write twice. Any reply
// is returned, and its body must be closed. That of an accepted upgrade is an io.ReadWriteCloser.
//
// For a caller, every error is a StatusError: 400 for a name that no path can hold, 403 outside the scope or against a guard, 429 past the
// in-flight limit or the request budget, 502 if the member rejects the gateway's credential, 503 if it
// cannot be reached, is another cluster or would not see who the caller is, and 504 past the deadline
// of ctx. It is also a 429 if the member is too busy to say which cluster it is. Only a 429 invites a retry,
// since nothing was changed.
//
// For the gateway itself, errors are returned as they arose.
//
// From a remote member, replies to the gateway and to callers' lists are compressed on the way, and the
// body undoes that. Watches are not, nor is a request that is passed through or sets Accept-Encoding.
func (c *Conn) Do(ctx context.Context, r Request) (*http.Response, error) {
	m := r.message()
	named, err := c.setIdentity(m, &r)
	if err != nil {
		m.discard()
		return nil, err
	}
	a := c.attributesOf(&r, m)
	if resp, err := c.answerReview(m, a, r.passed != nil); resp != nil || err != nil {
		return resp, err
	}
	if a.stream && (a.effect > entersWorkload || len(a.restriction.Clusters) > 0) {
		return c.whileGuardsAllow(ctx, a, r.Cut, func(ctx context.Context) (*http.Response, error) { return c.send(ctx, &r, m, a, named) })
	}
	if a.effect == changes && !a.stream && c.opts.Writes != nil && c.opts.Writes.Observes(a.resource()) {
		return c.observed(ctx, m, func() (*http.Response, error) { return c.send(ctx, &r, m, a, named) })
	}
	return c.send(ctx, &r, m, a, named)
}

// send admits the message of a request, and chooses its link. named is the result of setIdentity.
func (c *Conn) send(ctx context.Context, r *Request, m *message, a attributes, named *user.DefaultInfo) (resp *http.Response, err error) {
	holdsSlot, err := c.admit(ctx, a)
	if err != nil {
		m.discard()
		return nil, err
	}
	if holdsSlot {
		// The slot is given back once the reply begins, so that slow readers cannot hold them all.
		defer func() { <-c.slots }()
	}
	if a.budgeted && c.budget != nil {
		sent := time.Now()
		defer func() { c.budget.record(a.resource(), sent, resp) }()
	}
	if r.Admitted != nil {
		r.Admitted()
	}
	if a.check {
		return r.via.sendForGateway(ctx, m, true)
	}
	ls := c.links.Load()
	via := ls.stored
	if named == nil && !r.AsGateway {
		if named, err = ls.nameIfCredentialMayNot(ctx, m, r.Caller); err != nil {
			m.discard()
			return nil, err
		}
	}
	if named != nil {
		via = ls.impersonating()
	}
	if r.AsGateway {
		resp, err = via.sendForGateway(ctx, m, false)
	} else {
		resp, err = via.sendForCaller(ctx, m, named)
	}
	if err == nil && resp.StatusCode < http.StatusInternalServerError && !c.served.Load() {
		c.served.Store(true)
	}
	return resp, err
}

// admit decides whether a request may be sent now. Every limit on requests to a member belongs here.
func (c *Conn) admit(ctx context.Context, a attributes) (holdsSlot bool, err error) {
	if c.opts.observe != nil {
		c.opts.observe(a)
	}
	if err := c.checkScope(a); err != nil {
		return false, err
	}
	if a.effect > entersWorkload {
		if err := c.awaitUID(ctx); err != nil {
			return false, err
		}
	}
	if err := c.checkGuards(a); err != nil {
		return false, err
	}
	if a.budgeted && c.budget != nil {
		return false, c.budget.wait(ctx, c.life, a)
	}
	// The in-flight limit counts what callers ask for. The gateway's own requests do not count, so
	// that callers cannot starve the cache, the reviews or the health checks. Nor do streams, which
	// may be silent for long before their reply begins.
	if a.caller == nil || a.budgeted || a.stream {
		return false, nil
	}
	select {
	case c.slots <- struct{}{}:
		return true, nil
	default:
	}
	ctx, cancel := context.WithTimeout(ctx, slotWait)
	defer cancel()
	select {
	case c.slots <- struct{}{}:
		return true, nil
	case <-ctx.Done():
		return false, apierrors.NewTooManyRequests(fmt.Sprintf(
			"cluster %q is at its limit of %d requests in flight (--max-member-requests); try again later", c.name, cap(c.slots)), 1)
	}
}

// setIdentity writes into m who its sender is in the member. It returns that identity if it is the caller's own. A
// kubeconfig's built-in impersonation applies to the stored credential only, never to a caller.
func (c *Conn) setIdentity(m *message, r *Request) (named *user.DefaultInfo, _ error) {
	switch caller := r.Caller; {
	case m.err != nil:
		return nil, m.err
	case r.AsGateway == (caller != nil), caller != nil && caller.GetName() == user.Anonymous:
		return nil, apierrors.NewUnauthorized("a cluster is open to authenticated callers only")
	case r.via != nil && (r.identity != nil || r.via != r.via.links.stored):
		maps.Copy(m.header, r.identity)
		return nil, nil
	case r.AsGateway, c.StandsInFor(caller):
		return nil, c.nameStored(m.header)
	case ClaimsMastersGroup(caller):
		return nil, apistatus.BadRequest("%v", ErrMastersGroup)
	default:
		named = c.statedIdentity(caller)
		return named, impersonate(m.header, named)
	}
}

// StandsInFor reports whether Do sends a caller's requests as the stored credential, so that the member never learns who
// the caller is. Unlike ActsAsStored, it is false for an administrator whose name and groups the member or its agent is told.
func (c *Conn) StandsInFor(caller user.Info) bool {
	return c.ActsAsStored(caller) && (IsStored(caller) || !c.namesAdministrators && (!c.namesMasters || IsNamedAdministrator(caller)))
}

// nameStored makes header that of a request by the stored credential.
func (c *Conn) nameStored(header http.Header) error {
	if c.storedAs == nil {
		dropImpersonation(header)
		return nil
	}
	return impersonate(header, c.storedAs)
}

// sendForGateway sends the gateway's own request. Unless that is a check, the link is confirmed first.
func (l *link) sendForGateway(ctx context.Context, m *message, isCheck bool) (resp *http.Response, err error) {
	if isCheck {
		return l.send(ctx, m)
	}
	reloads := l.links.reloads.Load()
	resp, err = l.sendConfirmed(ctx, m, l.confirmCluster)
	switch {
	case err != nil && ctx.Err() == nil && !apierrors.IsTooManyRequests(err) && !errors.Is(err, errTooManyConnections):
		l.conn.checks.request(ofFailure)
	case err != nil:
	case resp.StatusCode == http.StatusUnauthorized:
		l.conn.checks.request(ofDoubt)
	case resp.StatusCode == http.StatusOK && m.info.Verb == "watch":
		resp.Body = l.links.track(resp.Body, reloads)
	}
	return resp, err
}

// sendForCaller sends a caller's request, once it is confirmed that the link leads to the right cluster
// and that the identity named arrives there. That is nil for a caller who acts as the stored credential.
func (l *link) sendForCaller(ctx context.Context, m *message, named *user.DefaultInfo) (*http.Response, error) {
	c, ls := l.conn, l.links
	if ip, _, err := net.SplitHostPort(m.remoteAddr); err == nil {
		m.header["X-Forwarded-For"] = []string{strings.Join(append(m.header["X-Forwarded-For"], ip), ", ")}
	}
	intro := introduction{links: ls, who: named, header: m.header}
	resp, err := l.sendConfirmed(ctx, m, func(ctx context.Context, recent bool) error {
		err := ls.stored.confirmCluster(ctx, recent)
		if err != nil && !isRefuted(err) && m.isHealthCheck() {
			err = nil // it shows no object, and says why the cluster does not answer
		}
		if err == nil && l != ls.stored {
			err = l.confirmCluster(ctx, recent)
		}
		if err == nil && named != nil {
			err = intro.confirm(ctx, recent)
		}
		return err
	})
	if err != nil {
		return nil, c.failure(ctx, m, err)
	}
	if m.rejectedBy(resp) {
		_ = resp.Body.Close()
		return nil, c.failure(ctx, m, errRejected)
	}
	return resp, nil
}
