package access

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
)

const (
	// maxReviews bounds the reviews that one member has under way, and maxRoundReviews those of one
	// question, so that a caller with many namespaces leaves room for others.
	maxReviews, maxRoundReviews = 32, 8
	// maxRounds bounds the questions that wait for one member. Further ones get no answer.
	maxRounds      = 2048
	reviewTimeout  = 10 * time.Second
	roundTimeout   = time.Minute
	maxReviewBytes = 4 << 20
	// A member that was slow is not waited for during this time, unless it answers quickly again.
	slowMemory = time.Minute
	// A member that could not be reached counts as such for this long, which outlasts a retry.
	silentMemory = 5 * time.Second
)

// Review posts a self review of the group authorization.k8s.io to a member as a caller, and decodes
// the reply. The member so judges exactly the identity that the caller's forwarded requests have.
func Review[T authorizationv1.SelfSubjectAccessReview | authorizationv1.SelfSubjectRulesReview](
	ctx context.Context, conn *member.Conn, caller user.Info, resource string, review *T,
) (*T, error) {
	text, err := json.Marshal(review)
	if err != nil {
		return nil, err
	}
	req := &http.Request{
		Method: http.MethodPost, URL: &url.URL{Path: "/apis/" + authorizationv1.SchemeGroupVersion.String() + "/" + resource},
		Header: http.Header{"Accept": {"application/json"}, "Content-Type": {"application/json"}},
		Body:   io.NopCloser(bytes.NewReader(text)), ContentLength: int64(len(text)),
	}
	body, err := conn.AsBody(caller, req.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()
	reply := new(T)
	if text, err = io.ReadAll(io.LimitReader(body, maxReviewBytes)); err == nil {
		err = json.Unmarshal(text, reply)
	}
	if err != nil {
		return nil, fmt.Errorf("read the reply to a review: %w", err)
	}
	return reply, nil
}

// reviewer sends the access reviews of one connection, and knows how the member takes them.
type reviewer struct {
	conn                   *member.Conn
	slots                  chan struct{}
	rounds                 atomic.Int32
	slowUntil, silentUntil atomic.Pointer[time.Time]
}

func newReviewer(conn *member.Conn) *reviewer {
	return &reviewer{conn: conn, slots: make(chan struct{}, maxReviews)}
}

func (r *reviewer) admit() bool {
	if r.rounds.Add(1) > maxRounds {
		r.leave()
		return false
	}
	return true
}

func (r *reviewer) leave() { r.rounds.Add(-1) }

func (r *reviewer) isSlow(now time.Time) bool {
	until := r.slowUntil.Load()
	return until != nil && now.Before(*until)
}

// isSilent reports whether reviews do not reach the member. Waiting at the gateway's own limits does
// not count, or a caller could stretch a right to the whole grace by flooding them.
func (r *reviewer) isSilent(now time.Time) bool {
	until := r.silentUntil.Load()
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

func (r *reviewer) review(ctx context.Context, caller user.Info, asked *authorizationv1.ResourceAttributes) (authorizationv1.SubjectAccessReviewStatus, error) {
	reply, err := send(ctx, r, caller, "selfsubjectaccessreviews", &authorizationv1.SelfSubjectAccessReview{
		TypeMeta: metav1.TypeMeta{APIVersion: authorizationv1.SchemeGroupVersion.String(), Kind: "SelfSubjectAccessReview"},
		Spec:     authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: asked},
	})
	if err != nil {
		return authorizationv1.SubjectAccessReviewStatus{}, err
	}
	return reply.Status, nil
}

// authorizers says what decides about a caller in a member.
type authorizers int8

const (
	notAsked authorizers = iota
	onlyRBAC
	beyondRBAC
)

// authorizersFor asks for the caller's rules. A webhook makes them incomplete in every namespace, and
// the Node authorizer does so only for a node. A member that will not list them may have anything.
func (r *reviewer) authorizersFor(ctx context.Context, caller user.Info) (authorizers, error) {
	reply, err := send(ctx, r, caller, "selfsubjectrulesreviews", &authorizationv1.SelfSubjectRulesReview{
		TypeMeta: metav1.TypeMeta{APIVersion: authorizationv1.SchemeGroupVersion.String(), Kind: "SelfSubjectRulesReview"},
		Spec:     authorizationv1.SelfSubjectRulesReviewSpec{Namespace: metav1.NamespaceDefault},
	})
	switch {
	case err == nil && !reply.Status.Incomplete:
		return onlyRBAC, nil
	case err != nil && ctx.Err() != nil, apierrors.IsTooManyRequests(err), unreached(err), member.IsImpersonationFault(err):
		return notAsked, err
	}
	return beyondRBAC, nil
}

// send posts a review in its turn, and notes how the member takes it.
func send[T authorizationv1.SelfSubjectAccessReview | authorizationv1.SelfSubjectRulesReview](
	ctx context.Context, r *reviewer, caller user.Info, resource string, review *T,
) (*T, error) {
	select {
	case r.slots <- struct{}{}:
		defer func() { <-r.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	attempt, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	overdue := time.AfterFunc(cache.FirstWait, func() {
		r.slowUntil.Store(new(time.Now().Add(slowMemory)))
		r.silentUntil.Store(new(time.Now().Add(reviewTimeout)))
	})
	reply, err := Review(attempt, r.conn, caller, resource, review)
	prompt := overdue.Stop()
	switch {
	case ctx.Err() != nil:
	case unreached(err):
		r.silentUntil.Store(new(time.Now().Add(silentMemory)))
	default:
		if r.silentUntil.Store(nil); prompt {
			r.slowUntil.Store(nil)
		}
	}
	return reply, err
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
