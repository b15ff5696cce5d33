package member

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// refreshWait is how long RefreshAPIs waits for members.
const refreshWait = 300 * time.Millisecond

// Options configure a Set.
type Options struct {
	// MaxInFlight bounds the callers' requests that wait for one member's answer. Zero means 200.
	MaxInFlight int
	// QPS and Burst are the budget of the requests that the gateway sends to one member of its own
	// accord: see Request.Budgeted. Zero means DefaultQPS and DefaultBurst. A negative QPS means no budget.
	QPS   float32
	Burst int
	// MaxConnections bounds the connections to one member. Each upgraded stream takes one, and
	// so does each watch if the member lacks HTTP/2. Zero means 2,048.
	MaxConnections int
	// ProbeInterval is the time between health checks of a ready member. Zero means 5 seconds.
	ProbeInterval time.Duration
	// ProbeTimeout bounds one health check, not counting the time in which the gateway waits for a
	// processor. Zero means 5 seconds.
	ProbeTimeout time.Duration
	// DiscoveryInterval is the time between reads of a member's APIs. Zero means 10 seconds.
	// It is never less than 10 ms for each member of the Set.
	DiscoveryInterval time.Duration
	// PingInterval is how long a connection may be silent before it is pinged, and how long the
	// answer may then take. Zero means 5 seconds.
	PingInterval time.Duration
	// PluginTimeout bounds one run of a credential plugin. Zero means 30 seconds.
	PluginTimeout time.Duration
	// AlwaysImpersonate lets no caller act as the stored credential.
	AlwaysImpersonate bool
	// GuardsOf returns the latest guards of a Cluster. Nil means those in its annotations.
	GuardsOf func(*clusterv1alpha1.Cluster) fleet.Guards
	// Writes, if set, is told of callers' changes.
	Writes WriteObserver

	lag     *lag
	plugins *plugins
	// observe lets tests see what each request is judged by.
	observe func(attributes)
}

// Set holds the fleet's members. Its methods are safe for concurrent use.
type Set struct {
	opts    Options
	shared  apiTable
	members atomic.Pointer[[]*Member] // sorted by name; replaced, never edited
	synced  atomic.Bool
	changed atomic.Pointer[chan struct{}]
	refresh atomic.Pointer[refresh]
	wg      sync.WaitGroup
	// firstChecks holds a value for each monitor whose turn it is to make its first check.
	firstChecks chan struct{}

	mu      sync.Mutex      // orders all changes; never held across I/O
	running context.Context // nil before Run
	stopped bool
	records map[string]Record // of an earlier run, by name, until they are claimed or the set is synced
}

// NewSet returns an empty Set. Members are checked only while Run runs.
func NewSet(opts Options) *Set {
	opts.MaxInFlight = cmp.Or(opts.MaxInFlight, 200)
	opts.QPS = cmp.Or(opts.QPS, DefaultQPS)
	opts.Burst = max(1, cmp.Or(opts.Burst, DefaultBurst))
	opts.MaxConnections = cmp.Or(opts.MaxConnections, 2048)
	opts.ProbeInterval = cmp.Or(opts.ProbeInterval, 5*time.Second)
	opts.ProbeTimeout = cmp.Or(opts.ProbeTimeout, 5*time.Second)
	opts.DiscoveryInterval = cmp.Or(opts.DiscoveryInterval, 10*time.Second)
	opts.PingInterval = cmp.Or(opts.PingInterval, 5*time.Second)
	opts.PluginTimeout = cmp.Or(opts.PluginTimeout, 30*time.Second)
	opts.lag = cmp.Or(opts.lag, newLag())
	opts.plugins = new(plugins)
	if opts.GuardsOf == nil {
		opts.GuardsOf = func(c *clusterv1alpha1.Cluster) fleet.Guards { return fleet.GuardsOf(c.Annotations) }
	}
	s := &Set{opts: opts, firstChecks: make(chan struct{}, maxFirstChecks)}
	s.members.Store(new([]*Member))
	s.changed.Store(new(make(chan struct{})))
	return s
}

// Run checks the members until ctx ends, and then ends all their connections.
func (s *Set) Run(ctx context.Context) error {
	s.mu.Lock()
	if s.running != nil {
		s.mu.Unlock()
		return errors.New("the member set has already been run")
	}
	s.running = ctx
	for _, m := range s.List() {
		s.monitorLocked(m)
	}
	s.mu.Unlock()

	s.opts.lag.run(ctx)

	s.mu.Lock()
	s.stopped = true
	s.mu.Unlock()
	for _, m := range s.List() {
		m.actual.Load().Conn.close()
	}
	s.wg.Wait()
	return nil
}

// Apply adds a member or brings it up to date. It does no I/O.
func (s *Set) Apply(spec Spec) {
	s.mu.Lock()
	retire := s.applyLocked(spec)
	s.mu.Unlock()
	retire()
}

// applyLocked returns the function that ends what went out of use.
func (s *Set) applyLocked(spec Spec) (retire func()) {
	if s.stopped {
		return func() {}
	}
	list := s.List()
	i, found := search(list, spec.Cluster.Name)
	if found && list[i].State().Cluster.UID == spec.Cluster.UID {
		m := list[i]
		if identity, same := m.identity.withShownUID(m.actual.Load().Conn).withSpec(spec); same {
			m.identity = identity
			return s.updateLocked(m, spec)
		}
	}

	m := &Member{set: s, name: spec.Cluster.Name, id: rand.Text(), spec: spec}
	state := State{Cluster: spec.Cluster, CredentialFix: spec.CredentialFix, Health: Health{Since: time.Now()}}
	m.identity, _ = clusterIdentity{}.withSpec(spec)
	s.claimRecordLocked(m)
	s.connect(m, &state)
	if state.Health.Down() {
		m.fillFromRecord(&state)
	}
	m.replaceLocked(state)

	var retired *Conn
	if found {
		s.members.Store(new(slices.Concat(list[:i], []*Member{m}, list[i+1:])))
		retired = list[i].removeLocked()
	} else {
		s.members.Store(new(slices.Concat(list[:i], []*Member{m}, list[i:])))
	}
	s.monitorLocked(m)
	s.notifyLocked()
	return retired.close
}

func (s *Set) updateLocked(m *Member, spec Spec) (retire func()) {
	old, before := m.actual.Load(), m.spec
	next := *old
	m.spec, next.CredentialFix = spec, spec.CredentialFix
	if !sameDescription(old.Cluster, spec.Cluster) {
		next.Cluster = spec.Cluster
	}
	retire, kept := func() {}, old.Conn != nil && old.Conn.fits(spec)
	if kept {
		old.Conn.expect(m.identity, spec)
		old.Conn.guardedBy.Store(cmp.Or(spec.GuardedBy, m))
	}
	if kept && spec.Fingerprint != before.Fingerprint {
		replaced := old.Conn.renew(spec)
		if kept = replaced != nil; kept {
			retire, next.Health = replaced.retire, next.Health.unlessFailed()
		}
	}
	if !kept {
		s.connect(m, &next)
		retire = old.Conn.close
	}
	if spec.Withheld == before.Withheld && spec.WithheldReason == before.WithheldReason {
		s.publishLocked(m, next)
	} else {
		m.replaceLocked(next)
		s.notifyLocked()
	}
	if !kept {
		s.monitorLocked(m)
	}
	return retire
}

// rebuild replaces a member's connection by one like it, unless it has gone out of use.
func (s *Set) rebuild(m *Member, conn *Conn) {
	s.mu.Lock()
	if next := *m.actual.Load(); next.Conn == conn && !s.stopped {
		m.identity = m.identity.withShownUID(conn)
		s.connect(m, &next)
		s.publishLocked(m, next)
		s.monitorLocked(m)
	}
	s.mu.Unlock()
	conn.close()
}

// connect gives a state of m a new connection, or the reason why there is none.
func (s *Set) connect(m *Member, state *State) {
	spec := m.spec
	if !state.Scope.Equal(spec.Scope) {
		state.Scope = spec.Scope
	}
	if spec.Withheld && spec.Config == nil && spec.Err == nil {
		state.Conn, state.Health = nil, Health{Since: state.Health.Since}
		return
	}
	conn, err := newConn(spec, &s.opts)
	if err != nil {
		state.Health = state.Health.then(ReasonUnusable, err.Error())
	} else {
		state.Health = state.Health.unlessFailed()
	}
	state.Conn = conn
	if conn != nil {
		conn.rebuild = func() { s.rebuild(m, conn) }
		conn.apis = func() *APIs { return m.actual.Load().APIs }
		conn.expect(m.identity, spec)
		conn.guardedBy.Store(cmp.Or(spec.GuardedBy, m))
	}
}

// Remove drops a member and ends its requests. An unknown name is ignored.
func (s *Set) Remove(name string) {
	var retired *Conn
	s.mu.Lock()
	list := s.List()
	if i, found := search(list, name); found {
		s.members.Store(new(slices.Concat(list[:i], list[i+1:])))
		retired = list[i].removeLocked()
		s.notifyLocked()
	}
	s.mu.Unlock()
	retired.close()
}

// MarkSynced records that every inventory has been read once.
func (s *Set) MarkSynced() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records = nil
	if !s.synced.Swap(true) {
		s.notifyLocked()
	}
}

// Synced reports whether every inventory has been read once.
func (s *Set) Synced() bool { return s.synced.Load() }

// Get returns the member of that name. It takes no lock.
func (s *Set) Get(name string) (*Member, bool) {
	list := s.List()
	if i, found := search(list, name); found {
		return list[i], true
	}
	return nil, false
}

// List returns the members sorted by name. It takes no lock; the slice is shared and read-only.
func (s *Set) List() []*Member { return *s.members.Load() }

// Changed returns a channel that is closed at the next change of membership, of Synced or of any
// member's State. Take it before reading, or a change in between goes unnoticed.
func (s *Set) Changed() <-chan struct{} { return *s.changed.Load() }

// refresh is one call of RefreshAPIs that got past the rate limit.
type refresh struct {
	started time.Time
	done    chan struct{}
}

// RefreshAPIs re-reads the discovery of all ready members and waits briefly for them. It does so
// at most once a second, and less often in a large fleet. It does not wait for a member that is
// already slow to answer.
func (s *Set) RefreshAPIs(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, refreshWait)
	defer cancel()
	await := func(done <-chan struct{}) {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}

	list := s.List()
	last, this := s.refresh.Load(), &refresh{started: time.Now(), done: make(chan struct{})}
	tooSoon := last != nil && time.Since(last.started) < max(time.Second, time.Duration(len(list))*10*time.Millisecond)
	if tooSoon || !s.refresh.CompareAndSwap(last, this) {
		await(s.refresh.Load().done)
		return
	}
	defer close(this.done)

	var pending []chan struct{}
	for _, m := range list {
		state := m.State()
		if !state.Health.Ready {
			continue
		}
		since := state.Conn.checking.Load()
		done := make(chan struct{})
		select {
		case state.Conn.refreshes <- done:
			if since == nil || time.Since(*since) < refreshWait {
				pending = append(pending, done)
			}
		default:
		}
	}
	for _, done := range pending {
		await(done)
	}
}

func (s *Set) monitorLocked(m *Member) {
	if conn := m.actual.Load().Conn; conn != nil && s.running != nil {
		ctx := s.running // read under the lock
		s.wg.Go(func() { (&monitor{set: s, member: m, conn: conn}).run(ctx) })
	}
}

func (s *Set) publishLocked(m *Member, next State) {
	if next != *m.actual.Load() {
		m.replaceLocked(next)
		s.notifyLocked()
	}
}

func (s *Set) notifyLocked() { close(*s.changed.Swap(new(make(chan struct{})))) }

func (m *Member) replaceLocked(next State) {
	old := m.changed
	m.changed = make(chan struct{})
	next.Changed = m.changed
	m.actual.Store(&next)
	if m.spec.Withheld {
		m.state.Store(next.withheld(m.spec.WithheldReason))
	} else {
		m.state.Store(&next)
	}
	if old != nil {
		close(old)
	}
}

// withheld returns s without all that leads to the cluster or comes from it. A failed check keeps its reason.
func (s State) withheld(reason string) *State {
	s.Conn, s.APIs, s.Version = nil, nil, nil
	switch {
	case s.Health.Down():
	case s.Health.Ready && reason != "":
		s.Health = Health{Probed: true, Reason: ReasonUnusable, Message: reason, Since: s.Health.Since}
	default:
		s.Health = Health{Message: "it has not said yet which cluster it is; try again", Since: s.Health.Since}
	}
	return &s
}

func (m *Member) removeLocked() *Conn {
	last := *m.actual.Load()
	conn := last.Conn
	last.Conn, last.Removed = nil, true
	last.Health = last.Health.then(ReasonUnusable, "the cluster was removed")
	m.replaceLocked(last)
	close(m.changed)
	return conn
}

func (h Health) then(reason, message string) Health {
	next := Health{Probed: true, Ready: reason == ReasonReady, Reason: reason, Message: message, Since: h.Since}
	if next.Ready != h.Ready {
		next.Since = time.Now()
	}
	return next
}

// unlessFailed returns the health to start from with a new connection or credential, of which an old failure says nothing.
func (h Health) unlessFailed() Health {
	if h.Ready {
		return h
	}
	return Health{Since: h.Since}
}

func search(list []*Member, name string) (int, bool) {
	return slices.BinarySearchFunc(list, name, func(m *Member, name string) int { return strings.Compare(m.name, name) })
}

func sameDescription(a, b *clusterv1alpha1.Cluster) bool {
	return a == b || maps.Equal(a.Labels, b.Labels) && maps.Equal(a.Annotations, b.Annotations) &&
		equality.Semantic.DeepEqual(&a.Spec, &b.Spec)
}
