package access

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
)

// With a hub, a caller needs its right to clusters/proxy before any member is asked.

const (
	// anyCluster stands for a review without a name, which only a right to all clusters passes.
	anyCluster = ""
	// passIdle is how long a caller's unused answers are kept.
	passIdle = time.Minute
)

var errBarred = errors.New("one or more clusters in view need the hub's right to get clusters/proxy")

// OuterVerb returns the verb that a hub finds in a request to a proxy subresource.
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

// UseOfCluster is the question to a hub whether a caller may send a cluster requests of an outer verb.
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

// Gates reports whether a hub decides which clusters a request may use.
func (c *Checker) Gates(ctx context.Context, caller user.Info) bool {
	return c.gate != nil && !member.IsAdministrator(caller) && ctx.Value(admittedKey{}) == nil
}

// Usable returns the members to which a request may send an outer verb, or a 503 if the hub does not say.
// The caller must not change the result.
func (c *Checker) Usable(ctx context.Context, caller user.Info, verb string, members []*cache.Member) ([]*cache.Member, error) {
	if !c.Gates(ctx, caller) {
		return members, nil
	}
	ctx, cancel := context.WithTimeout(ctx, shortLife)
	defer cancel()
	p := c.gate.pass(caller, verb)
	for {
		if wide := p.judge(anyCluster, time.Now()); wide.allowed {
			return members, nil
		}
		var pending []<-chan struct{}
		var failure error
		now := time.Now()
		usable := slices.DeleteFunc(slices.Clone(members), func(m *cache.Member) bool {
			j := p.judge(m.Name, now)
			if j.pending != nil {
				pending = append(pending, j.pending)
			} else if !j.known {
				failure = j.err
			}
			return !j.allowed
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
			return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("the hub has not said which clusters you may use; try again: %v", failure))
		}
	}
}

// gate keeps the hub's answers. They are renewed and void at the same ages as a member's short-lived ones.
type gate struct {
	hub   authorizer.UnconditionalAuthorizer
	spawn func(func(context.Context))
	slots chan struct{}

	mu     sync.Mutex // guards passes; taken before any pass's, and after any topic's
	passes map[passKey]*pass
}

type passKey struct {
	identity Identity
	verb     string
}

// pass holds the answers for one caller and verb.
type pass struct {
	gate   *gate
	caller user.Info
	verb   string

	mu       sync.Mutex // guards the fields below and the verdicts
	verdicts map[string]*verdict
	used     time.Time
}

type verdict struct {
	allowed      bool
	asked, retry time.Time
	err          error // of the last review
	flight       chan struct{}
}

// judgement is what a pass says of a cluster now. Unless it is known, it has a review to wait for or an error.
type judgement struct {
	allowed, known bool
	pending        <-chan struct{}
	err            error
}

func (g *gate) pass(caller user.Info, verb string) *pass {
	return g.passOf(passKey{IdentityOf(caller), verb}, caller)
}

func (g *gate) passOf(key passKey, caller user.Info) *pass {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.passes[key] == nil {
		g.passes[key] = &pass{gate: g, caller: caller, verb: key.verb, verdicts: map[string]*verdict{}, used: time.Now()}
	}
	return g.passes[key]
}

func (g *gate) forget() {
	g.mu.Lock()
	defer g.mu.Unlock()
	cutoff := time.Now().Add(-passIdle)
	maps.DeleteFunc(g.passes, func(_ passKey, p *pass) bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		return p.used.Before(cutoff)
	})
}

// judge never waits. It asks about one cluster only once the hub has refused them as a whole. A nil pass allows all.
func (p *pass) judge(cluster string, now time.Time) judgement {
	if p == nil {
		return judgement{allowed: true, known: true}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used = now
	if wide := p.judgeLocked(anyCluster, now); wide.allowed || !wide.known {
		return wide
	}
	return p.judgeLocked(cluster, now)
}

func (p *pass) judgeLocked(cluster string, now time.Time) judgement {
	v := p.verdicts[cluster]
	if v == nil {
		v = &verdict{}
		p.verdicts[cluster] = v
	}
	age := now.Sub(v.asked)
	if age >= shortRefresh && v.flight == nil && !now.Before(v.retry) {
		v.flight = make(chan struct{})
		p.gate.spawn(func(ctx context.Context) { p.review(ctx, cluster, v) })
	}
	if age < shortLife {
		return judgement{allowed: v.allowed, known: true}
	}
	return judgement{pending: v.flight, err: v.err}
}

func (p *pass) review(ctx context.Context, cluster string, v *verdict) {
	ctx, cancel := context.WithTimeout(ctx, shortLife)
	defer cancel()
	var decision authorizer.Decision
	var asked time.Time
	var err error
	select {
	case p.gate.slots <- struct{}{}:
		asked = time.Now()
		decision, _, err = p.gate.hub.Authorize(ctx, UseOfCluster(p.caller, p.verb, cluster))
		<-p.gate.slots
	case <-ctx.Done():
		err = ctx.Err()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	close(v.flight)
	if v.flight, v.err = nil, err; err != nil {
		v.retry = time.Now().Add(retryPause)
		return
	}
	v.allowed, v.asked = decision == authorizer.DecisionAllow, asked
}
