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
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// scanPeriod is how often the decisions behind open watches are checked for their age.
	scanPeriod = 500 * time.Millisecond
	// decisionIdle is how long unused decisions are kept, unless the grace is longer.
	decisionIdle = 10 * time.Minute
	// maxWeight bounds the memory of all decisions. Past it, the least recently used ones are evicted.
	maxWeight = 1 << 18
	// A decision weighs 1. This many bytes of attributes, or this many allowed namespaces, weigh 1 more.
	bytesPerWeight, namespacesPerWeight = 256, 8
)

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
	cache *cache.Cache
	opts  Options
	rbac  *rbacWatcher
	hub   *hubAuthorizer // nil without a hub

	summary   atomic.Pointer[memberSummary]
	summaryMu sync.Mutex // held while a new summary is made

	mu   sync.Mutex // guards sets; taken before any decisionSet's
	sets map[attributesKey]*decisionSet

	workMu    sync.Mutex // guards the fields below; no other lock is taken under it
	reviewers map[*member.Conn]*reviewer
	queue     []func(context.Context)
	queued    chan struct{}
}

// New returns a Checker over a cache. Members are asked only while Run runs.
func New(c *cache.Cache, opts Options) *Checker {
	opts.Grace = cmp.Or(opts.Grace, 5*time.Minute)
	checker := &Checker{
		cache: c, opts: opts,
		rbac: &rbacWatcher{
			cache: c, memory: opts.Grace + longTTL, clusters: map[*store.Cluster]*clusterRBAC{},
			wake: make(chan struct{}, 1), changed: make(chan struct{}, 1), updated: make(chan struct{}),
		},
		sets: map[attributesKey]*decisionSet{}, reviewers: map[*member.Conn]*reviewer{}, queued: make(chan struct{}, 1),
	}
	if opts.Hub != nil {
		checker.hub = &hubAuthorizer{delegate: opts.Hub, spawn: checker.spawn, slots: semaphore.NewWeighted(maxReviews), callers: map[hubKey]*hubDecisions{}}
	}
	return checker
}

// Run sends the reviews and renews the decisions behind open watches. It returns when ctx has ended
// and all its goroutines have stopped.
func (c *Checker) Run(ctx context.Context) error {
	var workers sync.WaitGroup
	defer workers.Wait()
	workers.Go(func() { c.rbac.run(ctx) })
	workers.Go(func() { c.maintain(ctx) })
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-c.queued:
		}
		c.workMu.Lock()
		queue := c.queue
		c.queue = nil
		c.workMu.Unlock()
		for _, work := range queue {
			workers.Go(func() { work(ctx) })
		}
	}
}

// spawn runs work on a goroutine of Run, so that it outlives the request that caused it. It never blocks.
func (c *Checker) spawn(work func(context.Context)) {
	c.workMu.Lock()
	c.queue = append(c.queue, work)
	c.workMu.Unlock()
	wakeup.Signal(c.queued)
}

func (c *Checker) reviewerOf(conn *member.Conn) *reviewer {
	c.workMu.Lock()
	defer c.workMu.Unlock()
	if c.reviewers[conn] == nil {
		c.reviewers[conn] = &reviewer{conn: conn, slots: semaphore.NewWeighted(maxReviews)}
	}
	return c.reviewers[conn]
}

func (c *Checker) maintain(ctx context.Context) {
	tick := time.Tick(scanPeriod)
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick:
			c.evict()
		case <-c.rbac.changed:
		}
		for _, set := range c.watched() {
			set.refreshWatched()
		}
	}
}

// acquire returns the decisions about some attributes. They are not evicted until release is called.
func (c *Checker) acquire(attrs Attributes) *decisionSet {
	key := attrs.key()
	c.mu.Lock()
	defer c.mu.Unlock()
	set := c.sets[key]
	if set == nil {
		set = newDecisionSet(c, attrs)
		c.sets[key] = set
		c.rbac.setNeeded(true)
	}
	set.users++
	if attrs.Verb == Watch {
		set.watchers.Add(1)
	}
	return set
}

func (c *Checker) release(set *decisionSet, verb Verb) {
	c.mu.Lock()
	defer c.mu.Unlock()
	set.users, set.lastUsed = set.users-1, time.Now()
	if verb == Watch {
		set.watchers.Add(-1)
	}
}

func (c *Checker) watched() (sets []*decisionSet) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, set := range c.sets {
		if set.watchers.Load() > 0 {
			sets = append(sets, set)
		}
	}
	return sets
}

// evict drops the decisions that are idle or over the bound, and the reviewers of closed connections.
func (c *Checker) evict() {
	c.mu.Lock()
	cutoff, weight := time.Now().Add(-max(decisionIdle, c.opts.Grace)), 0
	for key, set := range c.sets {
		if set.users == 0 && set.lastUsed.Before(cutoff) {
			delete(c.sets, key)
		} else {
			weight += set.weight()
		}
	}
	if weight > maxWeight {
		for _, key := range slices.SortedFunc(maps.Keys(c.sets), func(a, b attributesKey) int { return c.sets[a].lastUsed.Compare(c.sets[b].lastUsed) }) {
			if set := c.sets[key]; set.users == 0 && weight > maxWeight*3/4 {
				weight -= set.weight()
				delete(c.sets, key)
			}
		}
	}
	c.rbac.setNeeded(len(c.sets) > 0)
	c.mu.Unlock()

	if c.hub != nil {
		c.hub.evict()
	}
	c.workMu.Lock()
	defer c.workMu.Unlock()
	if members := c.opts.Members.List(); len(c.reviewers) > len(members) {
		current := make(map[*member.Conn]bool, len(members))
		for _, m := range members {
			current[m.State().Conn] = true
		}
		maps.DeleteFunc(c.reviewers, func(conn *member.Conn, _ *reviewer) bool { return !current[conn] })
	}
}
