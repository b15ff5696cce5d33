package member

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// errClosed ends the requests of a Conn that went out of use.
var errClosed = errors.New("the connection was closed because the cluster was changed or removed")

// Conn is the pooled connections to one member. Requests go through Do.
type Conn struct {
	name         string
	opts         *Options
	stored       *link     // with the credential of Spec.Config
	impersonator *link     // nil without an impersonator Secret
	storedAs     user.Info // a kubeconfig's built-in impersonation, or nil
	// namesAdministrators is Spec.ImpersonateAdministrators.
	namesAdministrators bool
	sockets             *sockets
	slots               chan struct{} // holds one value for each request in flight
	budget              *budget       // nil if Options.QPS is negative
	tunnelled           bool

	server   server
	expected atomic.Pointer[expectation] // nil if any cluster will do
	shownUID atomic.Pointer[string]      // the first UID of kube-system that the cluster has shown, unless another was expected
	proofs   [allParts + 1]proof
	resets   atomic.Uint64 // counts the calls of Reconfirm
	// rebuild has the member replace c by a new Conn.
	rebuild func()

	life context.Context // ends when the Conn goes out of use
	end  context.CancelFunc

	checkRequests chan struct{}
	refreshes     chan chan struct{}        // each is closed after the check that it asks for
	checking      atomic.Pointer[time.Time] // when the running check began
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
		checkRequests:       make(chan struct{}, 1),
		refreshes:           make(chan chan struct{}, 1),
	}
	if opts.QPS > 0 {
		c.budget = newBudget(c.name, opts)
	}
	for parts := range c.proofs {
		c.proofs[parts].confirmation = newConfirmation()
	}
	c.life, c.end = context.WithCancel(context.Background())
	c.sockets = &sockets{life: c.life, limit: opts.MaxConnections, open: map[*socket]struct{}{}}

	var err error
	c.stored, err = newLink(c, spec.Config)
	if err == nil && spec.Impersonator != nil {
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
	c.impersonating().wait()
}

// requestCheck asks the monitor to check health and discovery soon. It never blocks.
func (c *Conn) requestCheck() { wakeup.Signal(c.checkRequests) }

// ActsAsStored reports whether a caller has at least the rights of the stored credential. Do then sends
// its requests as that credential, unless the member impersonates administrators.
func (c *Conn) ActsAsStored(caller user.Info) bool {
	if c.namesAdministrators && IsNamedAdministrator(caller) && !IsStored(caller) {
		return false // the member is told the caller's own name and groups
	}
	return !c.opts.AlwaysImpersonate && (IsStored(caller) || c.impersonator == nil && IsAdministrator(caller))
}
