package access

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// membersPause lets a burst of changes to the members share one pass.
const membersPause = 10 * time.Millisecond

// Options configure a Checker.
type Options struct {
	// Members is the set that the cache follows. It is required.
	Members *member.Set
	// Grace is how long an unreachable member's last decision stays valid. Zero means 5 minutes.
	Grace time.Duration
	// Hub says who may use each cluster, and must not cache its decisions. Nil means that everybody may.
	Hub authorizer.UnconditionalAuthorizer
}

// Checker decides what callers may read. Its methods are safe for concurrent use.
type Checker struct {
	cache     *cache.Cache
	opts      Options
	clock     clock
	rbac      *rbacWatcher
	scheduler *scheduler
	hub       *hubAuthorizer // nil without a hub
	// versions paces those that additions reserve.
	versions *rate.Limiter
	// allowed and refused are the decisions that most gets share.
	allowed, refused publication
	// stopped means that Run has ended, so that timers do nothing.
	stopped atomic.Bool

	summary   atomic.Pointer[memberSummary]
	summaryMu sync.Mutex // held while a new summary is made

	// grown is the weight that has been added since the last eviction.
	grown atomic.Int64
	weigh chan struct{}

	mu      sync.Mutex // guards callers; taken before any caller's
	callers map[Identity]*caller

	reviewersMu sync.Mutex // guards reviewers; taken after any caller's
	reviewers   map[*store.Cluster]*reviewer
}

// New returns a Checker over a cache. Members are asked only while Run runs.
func New(c *cache.Cache, opts Options) *Checker {
	opts.Grace = cmp.Or(opts.Grace, 5*time.Minute)
	clock := newClock()
	checker := &Checker{
		cache: c, opts: opts, clock: clock, scheduler: newScheduler(clock), versions: rate.NewLimiter(versionsPerSecond, versionsBurst),
		allowed: publication{read: Grant{All: true}}, weigh: make(chan struct{}, 1),
		callers: map[Identity]*caller{}, reviewers: map[*store.Cluster]*reviewer{},
	}
	checker.rbac = &rbacWatcher{
		cache: c, clock: clock, ruleSets: newRuleSets(), notify: checker.applyRBAC, wake: make(chan struct{}, 1), clusters: map[*store.Cluster]*clusterRBAC{},
	}
	if opts.Hub != nil {
		checker.hub = &hubAuthorizer{
			delegate: opts.Hub, slots: semaphore.NewWeighted(maxHubReviews), queued: make(chan struct{}, 1), callers: map[hubKey]*hubDecisions{},
		}
	}
	return checker
}

// Run sends the reviews and renews the decisions behind open watches. It returns when ctx has ended
// and all its goroutines have stopped.
func (c *Checker) Run(ctx context.Context) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	defer c.stopped.Store(true)
	workers.Go(func() { c.rbac.run(ctx) })
	workers.Go(func() { c.scheduler.run(ctx) })
	if c.hub != nil {
		workers.Go(func() { c.hub.run(ctx) })
	}
	evictionDue := time.Tick(evictionPeriod)
	for {
		statesChanged, members := c.opts.Members.Changed(), c.cache.Members()
		c.followMembers()
		select {
		case <-ctx.Done():
		case <-statesChanged:
		case <-members.Changed():
		case <-evictionDue:
			c.evict()
		case <-c.weigh:
			c.evict()
		}
		if !wakeup.Sleep(ctx, membersPause) {
			return nil
		}
	}
}

// acquire returns what is known about a caller. That is not evicted until release is called.
func (c *Checker) acquire(info user.Info) *caller {
	identity := IdentityOf(info)
	c.mu.Lock()
	defer c.mu.Unlock()
	who := c.callers[identity]
	if who == nil {
		who = newCaller(c, info, identity)
		c.callers[identity] = who
		c.rbac.setNeeded(true)
		c.grow(setWeight + 2*len(identity)/bytesPerWeight)
	}
	who.checks++
	return who
}

func (c *Checker) release(who *caller) {
	c.mu.Lock()
	defer c.mu.Unlock()
	who.checks--
}

// reviewerOf returns the reviewer of a member's current connection.
func (c *Checker) reviewerOf(link *cache.Member) *reviewer {
	c.reviewersMu.Lock()
	defer c.reviewersMu.Unlock()
	old, state := c.reviewers[link.Cluster], link.Link.State()
	if old != nil && old.conn == state.Conn {
		return old
	}
	r := &reviewer{
		checker: c, member: link, conn: state.Conn, rbac: c.rbac.of(link.Cluster), queue: newMemberQueue(),
		callers: map[*caller]struct{}{}, health: state.Health,
	}
	if old != nil {
		r.replaces = true
		for _, who := range old.allCallers() {
			r.callers[who] = struct{}{}
		}
	}
	c.reviewers[link.Cluster] = r
	return r
}

// followMembers tells the callers of each member whose connection or health has changed, or that has been removed.
func (c *Checker) followMembers() {
	c.reviewersMu.Lock()
	reviewers := slices.Collect(maps.Values(c.reviewers))
	c.reviewersMu.Unlock()
	members := c.cache.Members()
	for _, r := range reviewers {
		link := r.member
		if members.Get(link.Name) != link {
			c.reviewersMu.Lock()
			r = c.reviewers[link.Cluster]
			delete(c.reviewers, link.Cluster)
			c.reviewersMu.Unlock()
			for _, who := range r.allCallers() {
				who.forget(link)
			}
			continue
		}
		r = c.reviewerOf(link)
		if health := link.Link.State().Health; r.noteHealth(health) {
			if health.Ready {
				c.scheduler.resume(r.queue)
			}
			r.refreshCallers()
		}
	}
}

// applyRBAC tells a cluster's callers of a change to its RBAC, or to how well that is watched.
func (c *Checker) applyRBAC(cluster *store.Cluster, change rbacChange) {
	c.reviewersMu.Lock()
	r := c.reviewers[cluster]
	c.reviewersMu.Unlock()
	if r == nil {
		return
	}
	for _, who := range r.allCallers() {
		if change.subjects == nil || change.concerns(who.subjects) {
			who.refresh(r.member, change)
		}
	}
}
