package member

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

const (
	// DefaultQPS and DefaultBurst are a member's request budget, unless Options set another.
	DefaultQPS, DefaultBurst = 100, 200

	// maxQueued bounds each queue of a budget. A further request gets a 429.
	maxQueued = 4096
	// judgedEvery is how often a rate is halved or doubled, by the replies since the last time.
	judgedEvery = time.Second
	// forgottenAfter is how long a rate stays low when there are no replies to judge by.
	forgottenAfter = 15 * time.Second
	// timedOutAfter is how long a request must have gone without a reply for its failure to count as a timeout.
	timedOutAfter = 3 * time.Second
	// The least part of the budget that is left for all requests, and for those of one resource.
	leastShare, leastResourceShare = 1.0 / 8, 1.0 / 32
)

// budget limits the rate of the requests that the gateway sends to one member of its own accord.
//
// A resource whose requests fail for overload gets a lower rate of its own. The rate of all requests
// falls only while several resources fail, so that a single one cannot hold up the others.
type budget struct {
	cluster string
	// The queues take turns, so none can starve another. RBAC has its own, since its watches bring revocations.
	reviews, rbac, others queue

	mu      sync.Mutex // guards failing, and the adaptiveRates but for their limiters
	all     adaptiveRate
	failing map[schema.GroupResource]*failingResource
}

type failingResource struct {
	adaptiveRate
	queue queue
	// countedIn is the start of the last period of budget.all in which a failure of the resource was counted.
	countedIn time.Time
}

func newBudget(cluster string, opts *Options) *budget {
	return &budget{
		cluster: cluster, reviews: newQueue(), rbac: newQueue(), others: newQueue(),
		all: newAdaptiveRate(rate.Limit(opts.QPS), opts.Burst, leastShare, 2),
	}
}

// wait returns once the request may be sent. It returns a 429 if its queue is full, or if ctx or life ends first.
func (b *budget) wait(ctx, life context.Context, a attributes) error {
	b.mu.Lock()
	b.judgeLocked(time.Now())
	failing := b.failing[a.resource()]
	b.mu.Unlock()

	q := &b.others
	switch {
	case a.caller != nil:
		q = &b.reviews
	case a.APIGroup == rbacv1.GroupName:
		q = &b.rbac
	}
	if (failing == nil || failing.queue.wait(ctx, life, failing.limiter)) && q.wait(ctx, life, b.all.limiter) {
		return nil
	}
	return apierrors.NewTooManyRequests(fmt.Sprintf(
		"the gateway has used up its request budget for cluster %q (--cluster-api-qps); try again later", b.cluster), 1)
}

// record takes the outcome of a request that wait has let go at the time sent. resp is nil if there was no reply.
func (b *budget) record(resource schema.GroupResource, sent time.Time, resp *http.Response) {
	now := time.Now()
	if resp == nil && now.Sub(sent) < timedOutAfter {
		return // a refused connection, or a sender that has left, says nothing about the member's load
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.judgeLocked(now)
	failing := b.failing[resource]
	if resp != nil && !isOverload(resp.StatusCode) {
		b.all.served++
		if failing != nil {
			failing.served++
		}
		return
	}
	if failing == nil {
		failing = &failingResource{adaptiveRate: newAdaptiveRate(b.all.qps, b.all.burst, leastResourceShare, 1), queue: newQueue()}
		if b.failing == nil {
			b.failing = map[schema.GroupResource]*failingResource{}
		}
		b.failing[resource] = failing
	}
	failing.failed++
	if !failing.countedIn.Equal(b.all.since) {
		failing.countedIn = b.all.since
		b.all.failed++
	}
}

func isOverload(code int) bool {
	return code == http.StatusTooManyRequests || code == http.StatusServiceUnavailable || code == http.StatusGatewayTimeout
}

func (b *budget) judgeLocked(now time.Time) {
	if now.Sub(b.all.since) < judgedEvery {
		return
	}
	b.all.judge(now)
	maps.DeleteFunc(b.failing, func(_ schema.GroupResource, r *failingResource) bool {
		r.judge(now)
		return r.share == 1
	})
}

// BudgetUse describes a member's request budget at one moment.
type BudgetUse struct {
	// QPS is the present rate, which is below Options.QPS while the member is overloaded.
	QPS float64
	// Waiting counts the requests that wait for the budget.
	Waiting int
}

// Budget returns the state of the request budget, or false if there is none.
func (c *Conn) Budget() (BudgetUse, bool) {
	if c == nil || c.budget == nil {
		return BudgetUse{}, false
	}
	b := c.budget
	b.mu.Lock()
	defer b.mu.Unlock()
	b.judgeLocked(time.Now())
	waiting := b.reviews.length.Load() + b.rbac.length.Load() + b.others.length.Load()
	for _, r := range b.failing {
		waiting += r.queue.length.Load()
	}
	return BudgetUse{QPS: float64(b.all.limiter.Limit()), Waiting: int(waiting)}, true
}

// adaptiveRate is a token bucket that is halved after a period in which over a quarter of the outcomes
// were failures, and doubled after any other in which something was served.
type adaptiveRate struct {
	limiter *rate.Limiter
	// qps and burst are the limiter's when share is 1.
	qps               rate.Limit
	burst             int
	share, leastShare float64
	// leastFailures is how many failures a period must have for the rate to fall.
	leastFailures int

	since          time.Time // the start of the period
	served, failed int
	lastFailure    time.Time // the start of the last period that lowered the rate
}

func newAdaptiveRate(qps rate.Limit, burst int, leastShare float64, leastFailures int) adaptiveRate {
	return adaptiveRate{
		limiter: rate.NewLimiter(qps, burst), qps: qps, burst: burst,
		share: 1, leastShare: leastShare, leastFailures: leastFailures, since: time.Now(),
	}
}

// judge ends a period.
func (r *adaptiveRate) judge(now time.Time) {
	if r.failed >= r.leastFailures && 3*r.failed > r.served {
		r.share, r.lastFailure = max(r.share/2, r.leastShare), r.since
	} else if r.served > 0 {
		r.share = min(r.share*2, 1)
	}
	if now.Sub(r.lastFailure) >= forgottenAfter {
		r.share = 1
	}
	r.since, r.served, r.failed = now, 0, 0
	r.limiter.SetLimitAt(now, r.qps*rate.Limit(r.share))
	r.limiter.SetBurstAt(now, max(1, int(float64(r.burst)*r.share)))
}

// queue lets requests take tokens in the order of their arrival. Only the first reserves one, so
// queues that share a limiter take turns, and a new rate applies to those that wait already.
type queue struct {
	first  chan struct{} // held by the request whose turn it is
	length atomic.Int32
}

func newQueue() queue { return queue{first: make(chan struct{}, 1)} }

// wait reports whether it got a token.
func (q *queue) wait(ctx, life context.Context, limiter *rate.Limiter) bool {
	defer q.length.Add(-1)
	if q.length.Add(1) > maxQueued {
		return false
	}
	select {
	case q.first <- struct{}{}:
		defer func() { <-q.first }()
	case <-ctx.Done():
		return false
	}
	token := limiter.Reserve()
	delay := token.Delay()
	if delay == 0 {
		return true
	}
	select {
	case <-time.After(delay):
		return true
	case <-ctx.Done():
	case <-life.Done():
	}
	token.Cancel()
	return false
}
