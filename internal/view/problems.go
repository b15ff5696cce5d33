package view

import (
	"context"
	"fmt"
	"slices"

	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/problems"
)

// Problems are read as a cached type is. No member serves them, so the rights are those to what each is made from.

// IsProblems reports whether a resource is that of Problems, which the gateway derives from the members' objects.
func IsProblems(resource schema.GroupResource) bool {
	return resource == fleetv1.Resource(fleetv1.ResourcePluralProblem)
}

func (q *Query) isProblems() bool { return IsProblems(q.Resource.GroupResource()) }

// checkProblems refuses Problems where the gateway has none to show.
func (v *View) checkProblems(q *Query) error {
	if q.isProblems() && v.problems == nil {
		return apistatus.BadRequest("this gateway looks for no problems; start it without --problems=false")
	}
	return nil
}

// checkInMembers refuses a verb that would send a request about Problems to a member.
func (q *Query) checkInMembers() error {
	if q.isProblems() {
		return apistatus.NotAllowed("a problem can only be got, listed and watched, and goes when its cause does; \"fleetgate why\" shows the evidence")
	}
	return nil
}

// openCheck begins to find out what the members allow.
func (rd *read) openCheck(attributes access.Attributes) check {
	if !rd.asked.isProblems() {
		return rd.view.access.Open(attributes)
	}
	index := rd.view.problems
	derivation := access.Derivation{Sources: index.Sources, MadeFrom: index.MadeFrom}
	if rd.Scope.isPast() {
		sources := index.PastSources()
		derivation.Sources = func() []member.Resource { return sources }
	}
	return rd.view.access.OpenCombined(attributes, derivation)
}

// problemSource is the cachedSource of Problems.
type problemSource struct{ *cachedSource }

func openProblems(rd *read) (source, error) {
	if rd.from.member != "" || rd.from.memberPages {
		return nil, apistatus.Expired("problems have only the gateway's own versions; list again")
	}
	rd.warnOfWithheld()
	return problemSource{&cachedSource{read: rd, storedType: storedType{typ: rd.view.problems, store: rd.view.problems.Store}}}, nil
}

func (s problemSource) find(ctx context.Context) (found rows, gaps []Gap, _ error) {
	snap, gaps := s.snapshot(ctx, 0)
	return slices.Collect(snap.After("")), gaps, nil
}

// warnOfWithheld keeps a caller from taking the problems that they may see for all.
func (rd *read) warnOfWithheld() {
	if rd.permissions.Everything() {
		return
	}
	withheld, unknown := sets.New[string](), sets.New[*store.Cluster]()
	for _, u := range rd.permissions.Unknown() {
		unknown.Insert(u.Cluster)
	}
	var closed []string
	for _, m := range rd.readable() {
		if grant := rd.permissions.Grant(m.Cluster); unknown.Has(m.Cluster) {
			continue
		} else if !grant.All && len(grant.Namespaces) == 0 {
			closed = append(closed, m.Name)
		} else {
			withheld.Insert(rd.permissions.Withheld(m.Cluster)...)
		}
	}
	if len(closed) > 0 {
		rd.warn(fmt.Sprintf("you may list nothing in %s that problems are made from, so none is shown there", fleet.NameSome(closed)))
	}
	var names []string
	for _, source := range rd.view.problems.Sources() { // the most telling come first
		if withheld.Has(source.GVR.GroupResource().String()) {
			names = append(names, source.GVR.Resource)
		}
	}
	if len(names) > 0 {
		rd.warn(fmt.Sprintf("you may not list all %s, so the problems that are made from those are left out", fleet.NameFirst(names, namedSources)))
	}
}

// namedSources is how many types a warning names.
const namedSources = 5

// reviewProblems answers an access review by the checks that the read would pass.
func reviewProblems(ctx context.Context, r *Request, asked *authorizationv1.ResourceAttributes) (status authorizationv1.SubjectAccessReviewStatus, _ error) {
	r.resource = problems.Resource()
	rd, err := &read{Request: r, verb: access.Verb(asked.Verb)}, r.view.checkProblems(&r.asked)
	if !slices.Contains(r.resource.Verbs, asked.Verb) || asked.Subresource != "" {
		err = r.asked.checkInMembers()
	}
	if err == nil {
		if err = rd.authorize(ctx); err != nil && !apierrors.IsForbidden(err) {
			return status, err
		}
	}
	if err != nil {
		return authorizationv1.SubjectAccessReviewStatus{Reason: err.Error()}, nil //nolint:nilerr // the refusal is the answer
	}
	rd.check.Close()
	return authorizationv1.SubjectAccessReviewStatus{Allowed: true, Reason: "you see the problems that are made from what you may list"}, nil
}
