// Package access finds out what each member lets a caller read, by asking the member, and keeps
// the answers for as long as they can be trusted. Without an answer, nothing is allowed.
package access

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
)

const (
	// scanPeriod is how often the answers behind open watches are looked at.
	scanPeriod = 500 * time.Millisecond
	// topicIdle is how long unused answers are kept, unless the grace is longer.
	topicIdle = 10 * time.Minute
	// maxAnswers bounds the answers kept. Past it, the unwatched ones unused longest are forgotten.
	maxAnswers = 1 << 18
	// Long questions and answers count as several, by their bytes and their namespaces.
	answerBytes, namespacesPerAnswer = 256, 8
)

// Options configure a Checker.
type Options struct {
	// Members is the set that the cache follows. It is required.
	Members *member.Set
	// Grace is how long an unreachable member's last answer stands. Zero means 5 minutes.
	Grace time.Duration
	// Hub says who may use each cluster, and must not cache its answers. Nil means that everybody may.
	Hub authorizer.UnconditionalAuthorizer
}

// Checker decides what callers may read. Its methods are safe for concurrent use.
type Checker struct {
	cache    *cache.Cache
	opts     Options
	rbac     *rbac
	gate     *gate // nil without a hub
	refusals refusals
	census   atomic.Pointer[census]
	censusMu sync.Mutex // held while a new census is taken

	mu     sync.Mutex // guards topics; taken before any topic's
	topics map[topicKey]*topic

	workMu    sync.Mutex // guards the fields below; no other lock is taken under it
	reviewers map[*member.Conn]*reviewer
	queue     []func(context.Context)
	queued    chan struct{}
}

// New returns a Checker over a cache. Members are asked only while Run runs.
func New(c *cache.Cache, opts Options) *Checker {
	opts.Grace = cmp.Or(opts.Grace, 5*time.Minute)
	checker := &Checker{
		cache: c, opts: opts, rbac: newRBAC(c, opts.Grace+longLife),
		refusals: refusals{ledgers: map[ledgerKey]ledger{}, changed: make(chan struct{})},
		topics:   map[topicKey]*topic{}, reviewers: map[*member.Conn]*reviewer{}, queued: make(chan struct{}, 1),
	}
	if opts.Hub != nil {
		checker.gate = &gate{hub: opts.Hub, spawn: checker.spawn, slots: make(chan struct{}, maxReviews), passes: map[passKey]*pass{}}
	}
	return checker
}

// Run asks members and keeps watched answers fresh until ctx ends.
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

// spawn has Run do some work, which so outlives the request that caused it.
func (c *Checker) spawn(work func(context.Context)) {
	c.workMu.Lock()
	c.queue = append(c.queue, work)
	c.workMu.Unlock()
	signal(c.queued)
}

func (c *Checker) reviewerOf(conn *member.Conn) *reviewer {
	c.workMu.Lock()
	defer c.workMu.Unlock()
	if c.reviewers[conn] == nil {
		c.reviewers[conn] = newReviewer(conn)
	}
	return c.reviewers[conn]
}

func (c *Checker) maintain(ctx context.Context) {
	tick := time.NewTicker(scanPeriod)
	defer tick.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-tick.C:
			c.forget()
		case <-c.rbac.changed:
		}
		for _, t := range c.watched() {
			t.rescan()
		}
	}
}

// use returns the topic of a question, which is kept until done is called.
func (c *Checker) use(q Attributes) *topic {
	key := q.key()
	c.mu.Lock()
	defer c.mu.Unlock()
	t := c.topics[key]
	if t == nil {
		t = newTopic(c, q)
		c.topics[key] = t
		c.rbac.need(true)
	}
	t.users++
	return t
}

func (c *Checker) done(t *topic) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t.users, t.used = t.users-1, time.Now()
}

func (c *Checker) watched() (topics []*topic) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, t := range c.topics {
		if t.watchers.Load() > 0 {
			topics = append(topics, t)
		}
	}
	return topics
}

// forget drops what is idle, over the bound, or about connections and types that are gone.
func (c *Checker) forget() {
	c.mu.Lock()
	cutoff, answers := time.Now().Add(-max(topicIdle, c.opts.Grace)), 0
	for key, t := range c.topics {
		if t.users == 0 && t.used.Before(cutoff) {
			delete(c.topics, key)
		} else {
			answers += t.weight()
		}
	}
	if answers > maxAnswers {
		for _, key := range slices.SortedFunc(maps.Keys(c.topics), func(a, b topicKey) int { return c.topics[a].used.Compare(c.topics[b].used) }) {
			if t := c.topics[key]; t.users == 0 && answers > maxAnswers*3/4 {
				answers -= t.weight()
				delete(c.topics, key)
			}
		}
	}
	c.rbac.need(len(c.topics) > 0)
	c.mu.Unlock()

	c.refusals.forget(c.cache)
	if c.gate != nil {
		c.gate.forget()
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

func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
