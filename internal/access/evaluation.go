package access

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
)

const (
	evaluationTimeout = time.Minute
	// searchTime is how long after the start of an evaluation its search may begin reviews. It is less than
	// shortTTL, so that the decision arrives before it expires.
	searchTime = 5 * time.Second
)

// evaluation is the series of reviews that gives one member's decision for a decisionSet.
//
// It first reviews the request as a whole. If a request across namespaces is refused, it reviews the
// namespaces in which the caller has a RoleBinding. If the bindings are not known, or a webhook could allow
// more, it then searches: it reviews all the member's other namespaces, for as long as searchTime allows.
type evaluation struct {
	// These fields never change, so waiting requests may read them.
	set       *decisionSet
	member    *cache.Member
	reviewer  *reviewer
	withWatch bool
	began     time.Time
	done      chan struct{}

	// allowed are the namespaces that the member has allowed, in its last decision or since. They are
	// always reviewed, so that only the member can take one away.
	allowed []string
	// searchFrom is the namespace at which the last search ran out of time.
	searchFrom string

	decision decision
	// reviewed are the namespaces that the decision covers before a search.
	reviewed    []string
	needsSearch bool
	undecided   atomic.Bool
}

// run returns the member's decision. Before a search, it passes the decision so far to partial.
func (e *evaluation) run(ctx context.Context, partial func(decision)) (decision, error) {
	ctx, cancel := context.WithTimeout(ctx, evaluationTimeout)
	defer cancel()
	e.decision = decision{asked: time.Now(), hasWatch: e.withWatch}
	err := e.review(ctx)
	// An authorizer that has just failed is not asked about every namespace.
	if err == nil && e.needsSearch && !e.undecided.Load() {
		partial(e.decision)
		e.search(ctx)
	}
	if e.undecided.Load() {
		e.decision.cause, e.decision.transient = Undecided, true
	}
	refused := decision{asked: e.decision.asked, hasWatch: e.withWatch, refusal: fmt.Errorf("cluster %q: %w", e.member.Name, err)}
	switch code := statusCode(err); {
	case code == http.StatusForbidden && !e.member.Link.State().Health.Ready:
		// A starting API server refuses everything, so this is only a failed attempt.
	case code == http.StatusForbidden, code == http.StatusUnauthorized, code == http.StatusBadRequest, member.IsImpersonationFault(err):
		// The gateway cannot ask for the caller, which says nothing of the caller's rights.
		refused.cause, refused.transient = Refused, true
		return refused, nil
	}
	return e.decision, err
}

// review finds the grants of the decision, without a search. It changes them only if it succeeds.
func (e *evaluation) review(ctx context.Context) (err error) {
	var read, watch Grant
	// Watch is reviewed before list. If rights have changed since the list that a watch continues, the
	// grant for list then shows that change, and the watch is refused its version.
	if e.withWatch {
		watch, err = e.grant(ctx, Watch)
	}
	for settled := false; err == nil && !settled; {
		before := watch
		read, err = e.grant(ctx, e.set.attrs.Verb)
		// If the two grants differ, rights may have changed between the reviews, and a watch would skip
		// objects that its list showed. So both are reviewed until the grant for watch stays the same.
		if err == nil && e.withWatch && !read.equal(before) {
			watch, err = e.grant(ctx, Watch)
		}
		settled = watch.equal(before)
	}
	if err == nil {
		e.decision.read, e.decision.watch = read, watch
	}
	return err
}

// grant reviews a verb for the whole request, and then for the namespaces that are likely to allow it.
func (e *evaluation) grant(ctx context.Context, verb Verb) (Grant, error) {
	attrs := e.set.attrs
	all, err := e.allows(ctx, verb, attrs.Namespace)
	// A webhook could deny one name of an allowed get, or allow a refused list in some namespace or
	// with some selector. In those cases it matters whether the member has one.
	if err == nil && e.decision.authorizers == notAsked && (verb == Get && all && attrs.isGeneral() || verb != Get && !all) {
		e.decision.authorizers, err = e.reviewer.authorizersFor(ctx, attrs.Caller)
	}
	if err != nil || all || !attrs.spansNamespaces() {
		return Grant{All: all}, err
	}
	bound, watched := e.set.checker.rbac.boundNamespaces(ctx, e.member, e.set.subjects)
	e.reviewed, e.needsSearch = sortedSet(bound, e.allowed), e.needsSearch || !watched || e.decision.authorizers == beyondRBAC
	found, _, err := e.allowedAmong(ctx, e.reviewed, time.Time{}, verb)
	e.allowed = sortedSet(e.allowed, found)
	return Grant{Namespaces: found}, err
}

// search adds the member's other allowed namespaces to the decision, or else the reason why some may be missing.
func (e *evaluation) search(ctx context.Context) {
	attrs := e.set.attrs
	others, complete := e.set.checker.rbac.allNamespaces(ctx, e.member, attrs.Resource)
	others = slices.DeleteFunc(sortedSet(others), func(namespace string) bool {
		_, reviewed := slices.BinarySearch(e.reviewed, namespace)
		return reviewed
	})
	first, _ := slices.BinarySearch(others, e.searchFrom)
	others = slices.Concat(others[first:], others[:first])
	var verbs []Verb
	if !e.decision.read.All {
		verbs = append(verbs, attrs.Verb)
	}
	if e.withWatch && !e.decision.watch.All {
		verbs = append(verbs, Watch)
	}
	until := e.decision.asked.Add(searchTime)
	// A search that began late may finish at the next attempt. One that had its time would not.
	late := time.Until(until) < searchTime/2
	found, begun, err := e.allowedAmong(ctx, others, until, verbs...)
	if len(found) > 0 {
		e.allowed = sortedSet(e.allowed, found)
		err = errors.Join(err, e.review(ctx))
	}
	if begun < len(others) {
		e.decision.searchFrom = others[begun]
	}
	if err != nil || begun < len(others) {
		e.decision.cause, e.decision.transient = Unfinished, err != nil || late
	} else if !complete {
		e.decision.cause, e.decision.transient = Unenumerated, true
	}
}

// allowedAmong returns the namespaces that allow any of the verbs, in their order, and how many it began
// to review. It begins none after until, unless that is zero.
func (e *evaluation) allowedAmong(ctx context.Context, namespaces []string, until time.Time, verbs ...Verb) (found []string, begun int, err error) {
	allowed := make([]bool, len(namespaces))
	reviews, failing := errgroup.WithContext(ctx)
	reviews.SetLimit(maxEvaluationReviews)
	for ; begun < len(namespaces) && failing.Err() == nil && (until.IsZero() || time.Now().Before(until)); begun++ {
		i := begun
		reviews.Go(func() (err error) {
			for _, verb := range verbs {
				if allowed[i], err = e.allows(failing, verb, namespaces[i]); allowed[i] || err != nil {
					break
				}
			}
			return err
		})
	}
	if err = reviews.Wait(); err == nil {
		err = ctx.Err()
	}
	for i, namespace := range namespaces {
		if allowed[i] {
			found = append(found, namespace)
		}
	}
	return found, begun, err
}

// allows sends one review. If an authorizer fails, it returns false and marks the evaluation as undecided.
func (e *evaluation) allows(ctx context.Context, verb Verb, namespace string) (bool, error) {
	attrs := e.set.attrs
	gvr := attrs.Resource.GVR
	review := &authorizationv1.ResourceAttributes{
		Verb: string(verb), Group: gvr.Group, Version: gvr.Version, Resource: gvr.Resource, Namespace: namespace, Name: attrs.Name,
	}
	if attrs.LabelSelector != "" {
		review.LabelSelector = &authorizationv1.LabelSelectorAttributes{RawSelector: attrs.LabelSelector}
	}
	if attrs.FieldSelector != "" {
		review.FieldSelector = &authorizationv1.FieldSelectorAttributes{RawSelector: attrs.FieldSelector}
	}
	var status authorizationv1.SubjectAccessReviewStatus
	err := e.reviewer.send(ctx, func(ctx context.Context) (err error) {
		status, err = ReviewAccess(ctx, e.reviewer.conn, attrs.Caller, authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: review})
		return err
	})
	if Failed(status) {
		e.undecided.Store(true)
	}
	return status.Allowed && !status.Denied, err
}

func sortedSet(lists ...[]string) []string {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}
