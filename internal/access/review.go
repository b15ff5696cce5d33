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
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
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

func (r *reviewer) allows(ctx context.Context, caller user.Info, asked *authorizationv1.ResourceAttributes) (bool, error) {
	select {
	case r.slots <- struct{}{}:
		defer func() { <-r.slots }()
	case <-ctx.Done():
		return false, ctx.Err()
	}
	attempt, cancel := context.WithTimeout(ctx, reviewTimeout)
	defer cancel()
	overdue := time.AfterFunc(cache.FirstWait, func() {
		r.slowUntil.Store(new(time.Now().Add(slowMemory)))
		r.silentUntil.Store(new(time.Now().Add(reviewTimeout)))
	})
	reply, err := Review(attempt, r.conn, caller, "selfsubjectaccessreviews", &authorizationv1.SelfSubjectAccessReview{
		TypeMeta: metav1.TypeMeta{APIVersion: authorizationv1.SchemeGroupVersion.String(), Kind: "SelfSubjectAccessReview"},
		Spec:     authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: asked},
	})
	prompt := overdue.Stop()
	switch code := statusCode(err); {
	case ctx.Err() != nil:
	case code == http.StatusBadGateway || code == http.StatusServiceUnavailable || code == http.StatusGatewayTimeout:
		r.silentUntil.Store(new(time.Now().Add(silentMemory)))
	default:
		if r.silentUntil.Store(nil); prompt {
			r.slowUntil.Store(nil)
		}
	}
	return err == nil && reply.Status.Allowed && !reply.Status.Denied, err
}

func statusCode(err error) int32 {
	if status, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return status.ErrStatus.Code
	}
	return 0
}

// round asks one member one topic's question.
type round struct {
	topic     *topic
	member    *cache.Member
	reviewer  *reviewer
	withWatch bool
	// allowed are the namespaces of the last answer. They are always reviewed, so that only the
	// member can take one away.
	allowed []string
}

func (r *round) ask(ctx context.Context) (answer, error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	a := answer{asked: time.Now(), hasWatch: r.withWatch}
	var err error
	// Watch goes first: a change after the list that it continues then shows in the second answer.
	if r.withWatch {
		a.watch, err = r.grant(ctx, Watch, &a.partial)
	}
	for settled := false; err == nil && !settled; {
		watch := a.watch
		a.read, err = r.grant(ctx, r.topic.question.Verb, &a.partial)
		// A difference may be a change between the two, and a watch would then pass over what its list showed.
		if err == nil && r.withWatch && !a.read.equal(watch) {
			a.watch, err = r.grant(ctx, Watch, &a.partial)
		}
		settled = a.watch.equal(watch)
	}
	switch code := statusCode(err); {
	case code == http.StatusForbidden && !r.member.Link.State().Health.Ready:
		// A starting API server refuses everything.
	case code == http.StatusForbidden, code == http.StatusUnauthorized, code == http.StatusBadRequest:
		// The member will not take the caller's identity, and would refuse any request made in it.
		return answer{asked: a.asked, hasWatch: r.withWatch, refusal: fmt.Errorf("cluster %q: %w", r.member.Name, err)}, nil
	}
	return a, err
}

func (r *round) grant(ctx context.Context, verb Verb, partial *bool) (Grant, error) {
	q := r.topic.question
	allows := func(ctx context.Context, namespace string) (bool, error) {
		gvr := q.Resource.GVR
		return r.reviewer.allows(ctx, q.Caller, &authorizationv1.ResourceAttributes{
			Verb: string(verb), Group: gvr.Group, Version: gvr.Version, Resource: gvr.Resource, Namespace: namespace, Name: q.Name,
		})
	}
	if all, err := allows(ctx, q.Namespace); err != nil || all || !q.spansNamespaces() {
		return Grant{All: all}, err
	}
	candidates, complete := r.topic.checker.rbac.candidates(ctx, r.member, r.topic.subjects, q.Resource)
	*partial = *partial || !complete
	candidates = append(candidates, r.allowed...)
	slices.Sort(candidates)
	candidates = slices.Compact(candidates)

	allowed := make([]bool, len(candidates))
	reviews, ctx := errgroup.WithContext(ctx)
	reviews.SetLimit(maxRoundReviews)
	for i, namespace := range candidates {
		reviews.Go(func() (err error) {
			if err = ctx.Err(); err == nil {
				allowed[i], err = allows(ctx, namespace)
			}
			return err
		})
	}
	if err := reviews.Wait(); err != nil {
		return Grant{}, err
	}
	var grant Grant
	for i, namespace := range candidates {
		if allowed[i] {
			grant.Namespaces = append(grant.Namespaces, namespace)
		}
	}
	return grant, nil
}
