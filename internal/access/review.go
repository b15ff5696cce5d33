package access

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
)

const (
	// maxReviews bounds the reviews that one member has under way. maxEvaluationReviews bounds those of
	// one evaluation, so that a caller with many namespaces leaves room for others.
	maxReviews, maxEvaluationReviews = 32, 8
	// maxEvaluations bounds the evaluations under way for one member. Past it, requests get no new decision.
	maxEvaluations = 2048
	reviewTimeout  = 10 * time.Second
	maxReviewBytes = 4 << 20
	// slowFor is how long requests do not wait for a member that was slow, unless it answers quickly again.
	slowFor = time.Minute
	// unreachableFor is how long a member counts as unreachable after a review did not reach it. It is
	// longer than retryPause, so that the grace holds between attempts.
	unreachableFor = 5 * time.Second
)

// ReviewAccess asks a member whether it allows a caller a request. It asks as the caller, so the member
// authorizes exactly the identity that the caller's forwarded requests have.
func ReviewAccess(ctx context.Context, conn *member.Conn, caller user.Info, spec authorizationv1.SelfSubjectAccessReviewSpec) (authorizationv1.SubjectAccessReviewStatus, error) {
	return postReview[authorizationv1.SubjectAccessReviewStatus](ctx, conn, caller, "SelfSubjectAccessReview", spec)
}

// ReviewRules asks a member, as a caller, for the caller's rules in a namespace.
func ReviewRules(ctx context.Context, conn *member.Conn, caller user.Info, namespace string) (authorizationv1.SubjectRulesReviewStatus, error) {
	return postReview[authorizationv1.SubjectRulesReviewStatus](ctx, conn, caller, "SelfSubjectRulesReview", authorizationv1.SelfSubjectRulesReviewSpec{Namespace: namespace})
}

func postReview[Status, Spec any](ctx context.Context, conn *member.Conn, caller user.Info, kind string, spec Spec) (none Status, _ error) {
	gv := authorizationv1.SchemeGroupVersion
	text, _ := json.Marshal(map[string]any{"apiVersion": gv.String(), "kind": kind, "spec": spec}) // a spec always encodes
	var reply struct{ Status Status }
	request := member.Request{Caller: caller, Verb: "create", Resource: gv.WithResource(strings.ToLower(kind) + "s"), Body: text}
	if err := conn.ReadJSON(ctx, request, maxReviewBytes, &reply); err != nil {
		return none, err
	}
	return reply.Status, nil
}

// reviewer sends the access reviews of one connection, and remembers whether the member was slow or unreachable.
type reviewer struct {
	conn                        *member.Conn
	slots                       *semaphore.Weighted
	evaluations                 atomic.Int32
	slowUntil, unreachableUntil atomic.Pointer[time.Time]
}

func (r *reviewer) isSlow(now time.Time) bool {
	until := r.slowUntil.Load()
	return until != nil && now.Before(*until)
}

// isUnreachable reports whether reviews do not reach the member. Waiting at the gateway's own limits does
// not count, or a caller could stretch a right to the whole grace by flooding them.
func (r *reviewer) isUnreachable(now time.Time) bool {
	until := r.unreachableUntil.Load()
	return until != nil && now.Before(*until)
}

// missingRoles matches what RBAC says of bindings whose roles do not exist.
var missingRoles = regexp.MustCompile(`^(RBAC: )?\[?((cluster)?role\.rbac\.authorization\.k8s\.io "[^"]*" not found(, )?)+\]?$`)

// Failed reports whether a review says neither yes nor no, because an authorizer failed.
// A binding without a role grants nothing, so an error about that alone is a no.
func Failed(status authorizationv1.SubjectAccessReviewStatus) bool {
	return !status.Allowed && status.EvaluationError != "" && !missingRoles.MatchString(status.EvaluationError)
}

// RefusesGateway reports whether a member refused a caller's request because the gateway's credential
// may not act for the caller. The caller's own rights were then never judged.
func RefusesGateway(err error) bool {
	return apierrors.IsForbidden(err) && strings.Contains(err.Error(), " cannot impersonate")
}

// authorizers says which kinds of authorizer decide about a caller in a member.
type authorizers int8

const (
	notAsked authorizers = iota
	onlyRBAC
	beyondRBAC
)

// authorizersFor tells a member's authorizers by whether it lists the caller's rules completely. A webhook
// makes the list incomplete in every namespace, and the Node authorizer does so for a node. A member that
// refuses to list rules may have any authorizer.
func (r *reviewer) authorizersFor(ctx context.Context, caller user.Info) (authorizers, error) {
	var rules authorizationv1.SubjectRulesReviewStatus
	err := r.send(ctx, func(ctx context.Context) (err error) {
		rules, err = ReviewRules(ctx, r.conn, caller, metav1.NamespaceDefault)
		return err
	})
	switch {
	case err == nil && !rules.Incomplete:
		return onlyRBAC, nil
	case err != nil && ctx.Err() != nil, apierrors.IsTooManyRequests(err), unreached(err), member.IsImpersonationFault(err):
		return notAsked, err
	}
	return beyondRBAC, nil
}

// send waits for a free slot and posts a review. A member that takes longer than cache.FirstWait is
// marked as slow, and as unreachable until it replies.
func (r *reviewer) send(ctx context.Context, post func(context.Context) error) error {
	if err := r.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	defer r.slots.Release(1)
	attempt, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	overdue := time.AfterFunc(cache.FirstWait, func() {
		r.slowUntil.Store(new(time.Now().Add(slowFor)))
		r.unreachableUntil.Store(new(time.Now().Add(reviewTimeout)))
	})
	err := post(attempt)
	prompt := overdue.Stop()
	switch {
	case ctx.Err() != nil:
	case unreached(err):
		r.unreachableUntil.Store(new(time.Now().Add(unreachableFor)))
	default:
		r.unreachableUntil.Store(nil)
		if prompt {
			r.slowUntil.Store(nil)
		}
	}
	return err
}

// unreached reports whether a review got no answer from the member, and may get one later.
func unreached(err error) bool {
	code := statusCode(err)
	return (code == http.StatusBadGateway || code == http.StatusServiceUnavailable || code == http.StatusGatewayTimeout) && !member.IsImpersonationFault(err)
}

func statusCode(err error) int32 {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return status.ErrStatus.Code
	}
	return 0
}
