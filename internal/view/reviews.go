package view

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query"
)

// ResolveReview is Resolve for ReviewAccess and ReviewRules. The query's names may limit the review to
// one cluster. Its type need not exist.
func (v *View) ResolveReview(ctx context.Context, caller user.Info, scope Scope, q Query) (*Request, error) {
	r := v.newRequest(ctx, caller, scope, q)
	if err := r.parse(query.Input{Namespace: q.Namespace, Name: q.Name}); err != nil {
		return nil, err
	}
	return r, r.clusters.Check(ctx)
}

// ReviewAccess says yes if any cluster does, and no only if all do. The query's namespace and name take the place of those in spec.
// The reason of a yes names the clusters. Unless waitsForAll is set, the others get only a moment once one has said yes.
func (r *Request) ReviewAccess(ctx context.Context, spec authorizationv1.SelfSubjectAccessReviewSpec, waitsForAll bool) (status authorizationv1.SubjectAccessReviewStatus, _ error) {
	spec = *spec.DeepCopy()
	if asked := spec.ResourceAttributes; asked != nil {
		asked.Namespace, asked.Name = r.query.Namespace, r.query.Name
	}
	if r.asked.isProblems() {
		return reviewProblems(ctx, r, spec.ResourceAttributes)
	}
	if refusal := member.Restricts(r.clusters.restriction, spec); refusal != nil {
		return authorizationv1.SubjectAccessReviewStatus{Denied: true, Reason: refusal.Error()}, nil //nolint:nilerr // the refusal is the answer
	}
	replies, gaps, refusal, err := reviewAll(ctx, r, outerVerbOf(spec), "SelfSubjectAccessReview",
		func(ctx context.Context, conn *member.Conn) (authorizationv1.SubjectAccessReviewStatus, bool, error) {
			reply, err := access.ReviewAccess(ctx, conn, r.caller, spec)
			return reply, reply.Allowed && !waitsForAll, err
		})
	if err != nil {
		return status, err
	}
	status.Reason = refusal
	var allowing, refusing []string
	for _, cluster := range slices.Sorted(maps.Keys(replies)) {
		switch reply := replies[cluster]; {
		case reply.Allowed:
			allowing = append(allowing, cluster)
		case access.Failed(reply):
			gaps = append(gaps, r.clusters.gap(cluster, fromNow(access.Undecided)))
		default:
			refusing = append(refusing, cluster)
			if r.query.Cluster != "" {
				status = reply
			}
		}
	}
	if len(allowing) > 0 {
		return authorizationv1.SubjectAccessReviewStatus{Allowed: true, Reason: describeAllowed(allowing, refusing, onePerCluster(gaps))}, nil
	}
	r.gaps = r.clusters.gaps(onePerCluster(gaps))
	if !r.gaps.Empty() {
		// Clients print "no" for any review that does not allow, whatever else it says.
		return status, apierrors.NewServiceUnavailable(strings.TrimSuffix("no cluster has said yes, but "+r.gaps.String()+"; "+refusal, "; "))
	}
	if r.query.Cluster != "" && r.clusters.Len() == 0 {
		status.Reason = noSuchCluster(r.query.Cluster)
	}
	return status, nil
}

func describeAllowed(allowing, refusing []string, gaps []Gap) string {
	text := "allowed in " + fleet.NameSome(allowing)
	if len(refusing) > 0 {
		text += "; not allowed in " + fleet.NameSome(refusing)
	}
	var unknown []string
	for _, gap := range gaps {
		unknown = append(unknown, gap.Cluster)
	}
	if len(unknown) > 0 {
		text += "; no answer from " + fleet.NameSome(unknown)
	}
	return text
}

// ReviewRules returns the union of the caller's rules in the query's namespace.
func (r *Request) ReviewRules(ctx context.Context) (union authorizationv1.SubjectRulesReviewStatus, _ error) {
	replies, missing, refusal, err := reviewAll(ctx, r, "get", "SelfSubjectRulesReview",
		func(ctx context.Context, conn *member.Conn) (authorizationv1.SubjectRulesReviewStatus, bool, error) {
			reply, err := access.ReviewRules(ctx, conn, r.caller, r.query.Namespace)
			return reply, false, err
		})
	if err != nil {
		return union, err
	}
	gaps := r.clusters.gaps(missing)
	if !gaps.Empty() && (r.Scope.needsWhole() || len(missing) == 0 && (r.query.Cluster != "" || len(r.clusters.all.Items) == 0)) {
		return union, r.refuse("", gaps)
	}
	r.gaps = gaps
	if r.query.Cluster != "" && r.clusters.Len() == 0 {
		r.warn(noSuchCluster(r.query.Cluster))
	}
	union = authorizationv1.SubjectRulesReviewStatus{
		ResourceRules: []authorizationv1.ResourceRule{}, NonResourceRules: []authorizationv1.NonResourceRule{},
		Incomplete: !gaps.Empty(), EvaluationError: cmp.Or(gaps.String(), refusal),
	}
	seen, clusters := map[string]bool{}, slices.Sorted(maps.Keys(replies))
	for _, cluster := range clusters {
		status := replies[cluster]
		union.ResourceRules = appendUnseen(union.ResourceRules, status.ResourceRules, seen)
		union.NonResourceRules = appendUnseen(union.NonResourceRules, status.NonResourceRules, seen)
		union.Incomplete = union.Incomplete || status.Incomplete
		union.EvaluationError = cmp.Or(union.EvaluationError, status.EvaluationError)
	}
	if slices.ContainsFunc(clusters, func(cluster string) bool {
		own := map[string]bool{}
		appendUnseen(nil, replies[cluster].ResourceRules, own)
		appendUnseen(nil, replies[cluster].NonResourceRules, own)
		return len(own) < len(seen)
	}) {
		r.warn(fmt.Sprintf("these are the rules of %s together, and some hold only in some of them; for one cluster's, use the namespace %.300s",
			fleet.NameSome(clusters), object.Join(r.query.Namespace, "CLUSTER")))
	}
	return union, nil
}

// reviewAll posts a review of a kind to the request's members that a hub allows a verb, until shortly after one reply is enough.
// A member that refuses the review is a gap, and its words are returned beside the replies.
func reviewAll[T any](
	ctx context.Context, r *Request, verb, kind string, post func(context.Context, *member.Conn) (_ T, enough bool, _ error),
) (replies map[string]T, gaps []Gap, refusal string, err error) {
	type answer struct {
		cluster string
		reply   T
		err     error
	}
	r.resource = member.Resource{GVR: authorizationv1.SchemeGroupVersion.WithResource(strings.ToLower(kind) + "s"), Kind: kind}
	members, err := r.clusters.usable(ctx, verb, r.clusters.selected())
	if err != nil {
		return nil, nil, "", err
	}
	if len(members) < r.clusters.Len() {
		refusal = fmt.Sprintf("one or more clusters in view need the hub's right to %s clusters/proxy", verb)
	}
	asking, cancel := context.WithCancel(ctx)
	defer cancel()
	cutOff := time.AfterFunc(liveTimeout, cancel)
	defer cutOff.Stop()
	finish := sync.OnceFunc(func() { cutOff.Reset(leastWait) })
	answers, gaps, err := gather(asking, r, members, r.Scope.needsWhole(), func(ctx context.Context, m *memberReader) (answer, error) {
		reply, enough, err := post(ctx, m.conn)
		if enough {
			finish()
		} else if apierrors.IsForbidden(err) || member.IsImpersonationFault(err) {
			return answer{cluster: m.member.Name, err: err}, nil
		}
		return answer{cluster: m.member.Name, reply: reply}, err
	})
	replies = map[string]T{}
	for _, a := range answers {
		if a.err == nil {
			replies[a.cluster] = a.reply
		} else {
			refusal = fmt.Sprintf("cluster %q: %v", a.cluster, a.err)
			gaps = append(gaps, r.clusters.gap(a.cluster, fromNow(fleet.Refused)))
		}
	}
	if asking.Err() != nil { // those that were cut off are gaps
		err = ctx.Err()
	}
	for _, m := range members {
		if _, replied := replies[m.Name]; !replied { // also one that serves no reviews
			gaps = append(gaps, unreachable(m))
		}
	}
	return replies, onePerCluster(gaps), refusal, err
}

// outerVerbOf returns what a hub must allow on clusters/proxy for the request that a review is about.
func outerVerbOf(spec authorizationv1.SelfSubjectAccessReviewSpec) string {
	if spec.ResourceAttributes == nil {
		return cmp.Or(access.OuterVerb(strings.ToUpper(spec.NonResourceAttributes.Verb)), "*")
	}
	switch verb := spec.ResourceAttributes.Verb; verb {
	case "create", "update", "patch", "delete", "*":
		return verb
	case "deletecollection":
		return "delete"
	}
	return "get"
}

func appendUnseen[R authorizationv1.ResourceRule | authorizationv1.NonResourceRule](dst, rules []R, seen map[string]bool) []R {
	for _, rule := range rules {
		if key := fmt.Sprintf("%#v", rule); !seen[key] {
			seen[key], dst = true, append(dst, rule)
		}
	}
	return dst
}
