package member

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
)

// errClosed ends the requests of a Conn that went out of use.
var errClosed = errors.New("the connection was closed because the cluster was changed or removed")

// Conn is the pooled connections to one member. Requests go through Do.
type Conn struct {
	name     string
	opts     *Options
	links    atomic.Pointer[links] // replaced when the credentials are
	storedAs *user.DefaultInfo     // a kubeconfig's built-in impersonation, or nil
	// namesAdministrators is Spec.ImpersonateAdministrators.
	namesAdministrators bool
	namesMasters        bool // Spec.ImpersonateMasters
	hasImpersonator     bool
	tunnelled           bool
	sockets             *sockets
	slots               chan struct{} // holds one value for each request in flight
	budget              *budget       // nil if Options.QPS is negative

	scope *Scope
	// apis returns the member's last known APIs.
	apis func() *APIs
	// guardedBy is the member whose guards and labels callers' requests are judged by.
	guardedBy atomic.Pointer[Member]

	server   server
	expected atomic.Pointer[expectation] // nil if any cluster will do
	resets   atomic.Uint64               // counts the calls of Reconfirm
	// rebuild has the member replace c by a new Conn.
	rebuild func()

	life context.Context // ends when the Conn goes out of use
	end  context.CancelFunc

	checks    checkRequests
	refreshes chan chan struct{}        // each is closed after the check that it asks for
	checking  atomic.Pointer[time.Time] // when the running check began
	answered  atomic.Pointer[time.Time] // when the last check began that found the member ready or busy
	served    atomic.Bool               // set by each reply, other than to a check, that shows the member at work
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
		namesMasters:        spec.ImpersonateMasters,
		hasImpersonator:     spec.Impersonator != nil,
		tunnelled:           spec.Tunnelled,
		scope:               spec.Scope,
		slots:               make(chan struct{}, opts.MaxInFlight),
		server:              serverOf(spec),
		checks:              checkRequests{wake: make(chan struct{}, 1)},
		refreshes:           make(chan chan struct{}, 1),
	}
	if opts.QPS > 0 {
		c.budget = newBudget(c.name, opts)
	}
	c.life, c.end = context.WithCancel(context.Background())
	c.sockets = &sockets{life: c.life, limit: opts.MaxConnections, open: map[*socket]struct{}{}}

	ls, err := newLinks(c, spec)
	if as := spec.Config.Impersonate; as.UserName != "" {
		c.storedAs = &user.DefaultInfo{Name: as.UserName, UID: as.UID, Groups: statedGroups(as.Groups), Extra: as.Extra}
	} else if err == nil && (as.UID != "" || len(as.Groups) > 0 || len(as.Extra) > 0) {
		err = errors.New("as-uid, as-groups and as-user-extra need a user name in as")
	}
	if err != nil {
		c.end()
		return nil, err
	}
	c.links.Store(ls)
	return c, nil
}

// fits reports whether c goes to the place, and impersonates in the way, that spec asks for.
func (c *Conn) fits(spec Spec) bool {
	return spec.Err == nil && spec.Config != nil && spec.Config.Host == c.links.Load().stored.config.Host && serverOf(spec) == c.server &&
		(spec.Impersonator != nil) == c.hasImpersonator && spec.ImpersonateAdministrators == c.namesAdministrators &&
		spec.ImpersonateMasters == c.namesMasters && c.scope.Equal(spec.Scope)
}

// close ends every request, stream, dial and plugin of c, which may be nil.
func (c *Conn) close() {
	if c == nil {
		return
	}
	c.end()
	c.sockets.closeAll()
	c.links.Load().wait()
}

// ActsAsStored reports whether a caller has at least the rights of the stored credential. Do then sends
// its requests as that credential, unless the member impersonates administrators.
func (c *Conn) ActsAsStored(caller user.Info) bool {
	if c.namesAdministrators && IsNamedAdministrator(caller) && !IsStored(caller) {
		return false // the member is told the caller's own name and groups
	}
	return !c.opts.AlwaysImpersonate && (IsStored(caller) || !c.hasImpersonator && IsAdministrator(caller))
}
