package access

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// anyCluster stands for a review without a name, which only a right to all clusters passes.
	anyCluster = ""
	// hubIdle is how long a caller's unused hub decisions are kept.
	hubIdle = time.Minute
	// A decision is renewed after hubRefresh, and expires after hubTTL.
	hubRefresh, hubTTL = 4 * time.Second, 8 * time.Second
	hubRetryPause      = time.Second
	// hubPeriod is how often the decisions behind open watches are looked up, which renews them.
	hubPeriod = 500 * time.Millisecond
	// maxHubReviews bounds the hub's reviews that are under way.
	maxHubReviews = 32
)

var errHubForbids = errors.New("one or more clusters in view need the hub's right to get clusters/proxy")

// OuterVerb returns the verb that a hub authorizes for an HTTP method on a proxy subresource, or "" if there is none.
func OuterVerb(method string) string {
	switch method {
	case http.MethodGet, http.MethodHead:
		return "get"
	case http.MethodPost:
		return "create"
	case http.MethodPut:
		return "update"
	case http.MethodPatch, http.MethodDelete:
		return strings.ToLower(method)
	}
	return ""
}

// UseOfCluster returns the attributes by which a hub decides whether a caller may use an outer verb on a cluster.
func UseOfCluster(caller user.Info, verb, cluster string) authorizer.AttributesRecord {
	return authorizer.AttributesRecord{
		User: caller, ResourceRequest: true, Verb: verb, Name: cluster,
		APIGroup: clusterv1alpha1.GroupName, APIVersion: clusterv1alpha1.SchemeGroupVersion.Version,
		Resource: clusterv1alpha1.ResourcePluralCluster, Subresource: "proxy",
	}
}

type admittedKey struct{}

// Admitted marks a request that the hub has allowed as a whole, so that it is not asked about each cluster.
func Admitted(ctx context.Context) context.Context {
	return context.WithValue(ctx, admittedKey{}, true)
}

// AsksHub reports whether a hub decides which clusters a request may use.
func (c *Checker) AsksHub(ctx context.Context, caller user.Info) bool {
	return c.hub != nil && !member.IsAdministrator(caller) && ctx.Value(admittedKey{}) == nil
}

// Usable returns the members on which the hub lets a caller use an outer verb. It waits for the hub's
// decisions, and returns a 503 if one is missing. The caller must not change the result.
func (c *Checker) Usable(ctx context.Context, caller user.Info, verb string, members []*cache.Member) ([]*cache.Member, error) {
	if !c.AsksHub(ctx, caller) {
		return members, nil
	}
	ctx, cancel := context.WithTimeout(ctx, hubTTL)
	defer cancel()
	decisions := c.hub.decisionsOf(hubKey{IdentityOf(caller), verb}, caller)
	for {
		now := time.Now()
		if all, _ := decisions.lookup(anyCluster, now); all.allowed {
			return members, nil
		}
		var pending []<-chan struct{}
		var failure error
		usable := slices.DeleteFunc(slices.Clone(members), func(m *cache.Member) bool {
			d, valid := decisions.lookup(m.Name, now)
			if !valid && d.pending != nil {
				pending = append(pending, d.pending)
			} else if !valid {
				failure = d.err
			}
			return !d.allowed
		})
		if failure == nil && len(pending) == 0 {
			return usable, nil
		}
		for i := 0; i < len(pending) && failure == nil; i++ {
			select {
			case <-pending[i]:
			case <-ctx.Done():
				failure = ctx.Err()
			}
		}
		if failure != nil {
			return nil, apistatus.Unavailable("the hub has not said which clusters you may use; try again: %v", failure)
		}
	}
}

// hubAuthorizer caches the hub's decisions about who may use which cluster. They are renewed after
// hubRefresh and expire after hubTTL, and get no grace.
type hubAuthorizer struct {
	delegate authorizer.UnconditionalAuthorizer
	queued   chan struct{}
	slots    *semaphore.Weighted // bounds the reviews under way

	mu      sync.Mutex // guards callers; taken after any caller's, and before any hubDecisions'
	callers map[hubKey]*hubDecisions

	queueMu sync.Mutex // guards queue; no other lock is taken under it
	queue   []func(context.Context)
}

// run sends the reviews. It returns when ctx has ended and they have.
func (h *hubAuthorizer) run(ctx context.Context) {
	var reviews sync.WaitGroup
	defer reviews.Wait()
	for {
		select {
		case <-ctx.Done():
			return
		case <-h.queued:
		}
		h.queueMu.Lock()
		queue := h.queue
		h.queue = nil
		h.queueMu.Unlock()
		for _, review := range queue {
			reviews.Go(func() { review(ctx) })
		}
	}
}

// spawn has run send a review, so that it outlives the request that caused it. It never blocks.
func (h *hubAuthorizer) spawn(review func(context.Context)) {
	h.queueMu.Lock()
	h.queue = append(h.queue, review)
	h.queueMu.Unlock()
	wakeup.Signal(h.queued)
}

type hubKey struct {
	identity Identity
	verb     string
}

// hubDecisions holds the hub's decisions for one caller and outer verb.
type hubDecisions struct {
	hub    *hubAuthorizer
	caller user.Info
	verb   string

	mu        sync.Mutex // guards the fields below and the decisions
	byCluster map[string]*hubDecision
	lastUsed  time.Time
}

type hubDecision struct {
	allowed      bool
	asked, retry time.Time
	err          error         // why the last review failed, or nil
	pending      chan struct{} // closed when the review under way ends; nil if there is none
}

func (h *hubAuthorizer) decisionsOf(key hubKey, caller user.Info) *hubDecisions {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.callers[key] == nil {
		h.callers[key] = &hubDecisions{hub: h, caller: caller, verb: key.verb, byCluster: map[string]*hubDecision{}, lastUsed: time.Now()}
	}
	return h.callers[key]
}

func (h *hubAuthorizer) evict() {
	h.mu.Lock()
	defer h.mu.Unlock()
	cutoff := time.Now().Add(-hubIdle)
	maps.DeleteFunc(h.callers, func(_ hubKey, ds *hubDecisions) bool {
		ds.mu.Lock()
		defer ds.mu.Unlock()
		return ds.lastUsed.Before(cutoff)
	})
}

// lookup returns the decision about a cluster, and starts a review if one is due. It never waits. A decision
// that is not valid allows nothing, and has a pending review or an error.
//
// The hub is asked about a single cluster only after it has refused the right to all of them.
func (ds *hubDecisions) lookup(cluster string, now time.Time) (_ hubDecision, valid bool) {
	ds.mu.Lock()
	defer ds.mu.Unlock()
	ds.lastUsed = now
	if all, valid := ds.lookupLocked(anyCluster, now); all.allowed || !valid {
		return all, valid
	}
	return ds.lookupLocked(cluster, now)
}

func (ds *hubDecisions) lookupLocked(cluster string, now time.Time) (_ hubDecision, valid bool) {
	d := ds.byCluster[cluster]
	if d == nil {
		d = &hubDecision{}
		ds.byCluster[cluster] = d
	}
	age := now.Sub(d.asked)
	if age >= hubRefresh && d.pending == nil && !now.Before(d.retry) {
		d.pending = make(chan struct{})
		ds.hub.spawn(func(ctx context.Context) { ds.review(ctx, cluster, d) })
	}
	if age < hubTTL {
		return *d, true
	}
	return hubDecision{pending: d.pending, err: d.err}, false
}

func (ds *hubDecisions) review(ctx context.Context, cluster string, d *hubDecision) {
	ctx, cancel := context.WithTimeout(ctx, hubTTL)
	defer cancel()
	var result authorizer.Decision
	err := ds.hub.slots.Acquire(ctx, 1)
	asked := time.Now()
	if err == nil {
		result, _, err = ds.hub.delegate.Authorize(ctx, UseOfCluster(ds.caller, ds.verb, cluster))
		ds.hub.slots.Release(1)
	}
	ds.mu.Lock()
	defer ds.mu.Unlock()
	close(d.pending)
	d.pending, d.err = nil, err
	if err != nil {
		d.retry = time.Now().Add(hubRetryPause)
		return
	}
	d.allowed, d.asked = result == authorizer.DecisionAllow, asked
}

// hubVerdict says whether the hub lets a caller use a cluster.
type hubVerdict uint8

const (
	hubAllows hubVerdict = iota
	hubForbids
	hubSilent
)

func (ds *hubDecisions) verdict(cluster string, now time.Time) hubVerdict {
	switch d, valid := ds.lookup(cluster, now); {
	case d.allowed:
		return hubAllows
	case valid:
		return hubForbids
	}
	return hubSilent
}
