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

// searchTime bounds a round's search through the namespaces that nothing points to. It leaves the
// answer time to arrive before it is void.
const searchTime = 5 * time.Second

// round asks one member one topic's question.
type round struct {
	topic     *topic
	member    *cache.Member
	reviewer  *reviewer
	withWatch bool
	// allowed are the namespaces that the member has allowed, in the last answer or since. They are
	// always reviewed, so that only the member can take one away.
	allowed []string
	// searchFrom is where the last round's search ran out of time.
	searchFrom string
	// interim takes the answer as it is before a search.
	interim func(answer)

	answer answer
	// reviewed are the namespaces that the answer covers, and searching says that others may allow more.
	reviewed  []string
	searching bool
	undecided atomic.Bool
}

func (r *round) ask(ctx context.Context) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	r.answer = answer{asked: time.Now(), hasWatch: r.withWatch}
	err := r.review(ctx)
	// An authorizer that has just failed is not asked about every namespace.
	if err == nil && r.searching && !r.undecided.Load() {
		r.interim(r.answer)
		r.search(ctx)
	}
	if r.undecided.Load() {
		r.answer.cause, r.answer.passing = Undecided, true
	}
	refused := answer{asked: r.answer.asked, hasWatch: r.withWatch, refusal: fmt.Errorf("cluster %q: %w", r.member.Name, err)}
	switch code := statusCode(err); {
	case code == http.StatusForbidden && !r.member.Link.State().Health.Ready:
		// A starting API server refuses everything.
	case code == http.StatusForbidden, code == http.StatusUnauthorized, code == http.StatusBadRequest, member.IsImpersonationFault(err):
		// The gateway cannot ask for the caller, which says nothing of the caller's rights.
		refused.cause, refused.passing = Refused, true
		return refused, nil
	}
	return r.answer, err
}

// review asks about the whole question, and then about the namespaces that are likely to allow it.
// It changes the answer's grants only if it succeeds.
func (r *round) review(ctx context.Context) (err error) {
	var read, watch Grant
	// Watch goes first: a change after the list that it continues then shows in the second answer.
	if r.withWatch {
		watch, err = r.grant(ctx, Watch)
	}
	for settled := false; err == nil && !settled; {
		before := watch
		read, err = r.grant(ctx, r.topic.question.Verb)
		// A difference may be a change between the two, and a watch would then pass over what its list showed.
		if err == nil && r.withWatch && !read.equal(before) {
			watch, err = r.grant(ctx, Watch)
		}
		settled = watch.equal(before)
	}
	if err == nil {
		r.answer.read, r.answer.watch = read, watch
	}
	return err
}

func (r *round) grant(ctx context.Context, verb Verb) (Grant, error) {
	q := r.topic.question
	all, err := r.allows(ctx, verb, q.Namespace)
	// Which authorizers there are matters where a name could narrow the answer, or something else widen it.
	if err == nil && r.answer.authorizers == notAsked && (verb == Get && all && q.isGeneral() || verb != Get && !all) {
		r.answer.authorizers, err = r.reviewer.authorizersFor(ctx, q.Caller)
	}
	if err != nil || all || !q.spansNamespaces() {
		return Grant{All: all}, err
	}
	bound, watched := r.topic.checker.rbac.boundNamespaces(ctx, r.member, r.topic.subjects)
	r.reviewed, r.searching = sortedSet(bound, r.allowed), r.searching || !watched || r.answer.authorizers == beyondRBAC
	found, _, err := r.allowedAmong(ctx, r.reviewed, time.Time{}, verb)
	r.allowed = sortedSet(r.allowed, found)
	return Grant{Namespaces: found}, err
}

// search adds to the answer what the member's other namespaces allow, or why that is not known.
func (r *round) search(ctx context.Context) {
	q := r.topic.question
	others, complete := r.topic.checker.rbac.allNamespaces(ctx, r.member, q.Resource)
	others = slices.DeleteFunc(sortedSet(others), func(namespace string) bool {
		_, reviewed := slices.BinarySearch(r.reviewed, namespace)
		return reviewed
	})
	first, _ := slices.BinarySearch(others, r.searchFrom)
	others = slices.Concat(others[first:], others[:first])
	var verbs []Verb
	if !r.answer.read.All {
		verbs = append(verbs, q.Verb)
	}
	if r.withWatch && !r.answer.watch.All {
		verbs = append(verbs, Watch)
	}
	until := r.answer.asked.Add(searchTime)
	late := time.Until(until) < searchTime/2
	found, begun, err := r.allowedAmong(ctx, others, until, verbs...)
	if len(found) > 0 {
		r.allowed = sortedSet(r.allowed, found)
		err = errors.Join(err, r.review(ctx))
	}
	if begun < len(others) {
		r.answer.searchFrom = others[begun]
	}
	if err != nil || begun < len(others) {
		r.answer.cause, r.answer.passing = Unfinished, err != nil || late
	} else if !complete {
		r.answer.cause, r.answer.passing = Unenumerated, true
	}
}

// allowedAmong returns the namespaces that allow any of the verbs, in their order, and how many it began
// to review. It begins none after until, unless that is zero.
func (r *round) allowedAmong(ctx context.Context, namespaces []string, until time.Time, verbs ...Verb) (found []string, begun int, err error) {
	allowed := make([]bool, len(namespaces))
	reviews, failing := errgroup.WithContext(ctx)
	reviews.SetLimit(maxRoundReviews)
	for ; begun < len(namespaces) && failing.Err() == nil && (until.IsZero() || time.Now().Before(until)); begun++ {
		i := begun
		reviews.Go(func() (err error) {
			for _, verb := range verbs {
				if allowed[i], err = r.allows(failing, verb, namespaces[i]); allowed[i] || err != nil {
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

// allows makes one review. Where an authorizer fails, it says no, and marks the round undecided.
func (r *round) allows(ctx context.Context, verb Verb, namespace string) (bool, error) {
	q := r.topic.question
	gvr := q.Resource.GVR
	asked := &authorizationv1.ResourceAttributes{
		Verb: string(verb), Group: gvr.Group, Version: gvr.Version, Resource: gvr.Resource, Namespace: namespace, Name: q.Name,
	}
	if q.LabelSelector != "" {
		asked.LabelSelector = &authorizationv1.LabelSelectorAttributes{RawSelector: q.LabelSelector}
	}
	if q.FieldSelector != "" {
		asked.FieldSelector = &authorizationv1.FieldSelectorAttributes{RawSelector: q.FieldSelector}
	}
	status, err := r.reviewer.review(ctx, q.Caller, asked)
	if Failed(status) {
		r.undecided.Store(true)
	}
	return status.Allowed && !status.Denied, err
}

func sortedSet(lists ...[]string) []string {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}
