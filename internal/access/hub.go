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
)

const (
	// anyCluster stands for a review without a name, which only a right to all clusters passes.
	anyCluster = ""
	// hubIdle is how long a caller's unused hub decisions are kept.
	hubIdle = time.Minute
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
	ctx, cancel := context.WithTimeout(ctx, shortTTL)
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
// shortRefresh and expire after shortTTL, and get no grace.
type hubAuthorizer struct {
	delegate authorizer.UnconditionalAuthorizer
	spawn    func(func(context.Context))
	slots    *semaphore.Weighted // bounds the reviews under way

	mu      sync.Mutex // guards callers; taken after any decisionSet's, and before any hubDecisions'
	callers map[hubKey]*hubDecisions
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
// that is not valid allows nothing, and has a pending review or an error. A nil receiver allows everything.
//
// The hub is asked about a single cluster only after it has refused the right to all of them.
func (ds *hubDecisions) lookup(cluster string, now time.Time) (_ hubDecision, valid bool) {
	if ds == nil {
		return hubDecision{allowed: true}, true
	}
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
	if age >= shortRefresh && d.pending == nil && !now.Before(d.retry) {
		d.pending = make(chan struct{})
		ds.hub.spawn(func(ctx context.Context) { ds.review(ctx, cluster, d) })
	}
	if age < shortTTL {
		return *d, true
	}
	return hubDecision{pending: d.pending, err: d.err}, false
}

func (ds *hubDecisions) review(ctx context.Context, cluster string, d *hubDecision) {
	ctx, cancel := context.WithTimeout(ctx, shortTTL)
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
		d.retry = time.Now().Add(retryPause)
		return
	}
	d.allowed, d.asked = result == authorizer.DecisionAllow, asked
}
