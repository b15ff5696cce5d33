package report

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/member"
)

// noteNames looks in a binding for a name of which the gateway has no record, and for those near it.
func (a *accessReview) noteNames(binding *rbacObject) {
	if a.person.isKnown() || a.named.Load() {
		return
	}
	for _, subject := range binding.Subjects {
		switch name := userOf(subject, binding.Metadata.Namespace); {
		case name == a.person.name:
			a.named.Store(true)
		case subject.Kind == groupKind && subject.Name == a.person.name:
			a.namesGroup.Store(true)
		default:
			a.near.offer(name)
		}
	}
}

// seekNameElsewhere keeps a user who is bound only in other namespaces than the report's from being taken for a mistake.
func (a *accessReview) seekNameElsewhere(ctx context.Context) error {
	if a.namespace == "" || a.person.isKnown() || a.named.Load() || !a.complete() {
		return nil
	}
	return a.eachMember(ctx, "looking for the name in other namespaces", func(ctx context.Context, m *memberReader) error {
		if a.named.Load() {
			return nil
		}
		_, err := (&bindingReader{memberReader: m, state: m.member.State()}).each(ctx, roleBindings, func(binding *rbacObject, _ int) error {
			a.noteNames(binding)
			return nil
		})
		return err
	})
}

// checkInput refuses a namespace or a user that seems to be mistyped, and notes such groups. What a gap hides may have any name.
func (a *accessReview) checkInput(ctx context.Context, result *fleet.UserAccess) error {
	if left := a.person.groupsLeftOut(); len(left) > 0 {
		a.addNote("the user's active credentials also have the groups %s, which this report leaves out", fleet.NameSome(left))
	}
	if !a.complete() {
		return nil
	}
	// A scope hides the namespaces outside it.
	scoped := slices.ContainsFunc(a.members, func(m *member.Member) bool { return m.State().Scope != nil })
	if !scoped && !slices.ContainsFunc(result.Items, func(g fleet.Grant) bool { return g.Namespace != "" }) {
		if err := a.checkNamespaceExists(ctx, a.namespace); err != nil {
			return err
		}
	}
	where := "in these clusters"
	if a.namespace != "" {
		where = "for the namespace " + a.namespace + " in these clusters"
	}
	unbound := slices.DeleteFunc(slices.Clone(a.person.given), func(group string) bool {
		return a.boundGroups.Has(group) || a.people.MakesAdministrator(group)
	})
	if len(unbound) > 0 {
		a.addNote("no binding %s names these groups: %s", where, fleet.NameSome(unbound))
	}
	if a.named.Load() || a.person.isKnown() {
		return nil
	}
	// Groups that bring rights make the report an answer, as for somebody who has yet to sign in.
	byGroup := result.Administrator || slices.ContainsFunc(result.Items, func(g fleet.Grant) bool { return !isForAllUsers(g.Subjects) })
	if byGroup {
		a.addNote("the gateway knows no credential of %q, and no binding in these clusters names that user, so these are only the rights of the groups%s",
			a.person.name, a.suggestions())
		return nil
	}
	doubt := ""
	if slices.ContainsFunc(result.Clusters, func(c fleet.ClusterAccess) bool { return hasCaveat(c.Caveats, fleet.CaveatAuthorizer) }) {
		doubt = " (though an authorizer beside RBAC may know it)"
	}
	return apistatus.NotFound("the gateway knows no credential of %q, and no binding in these clusters names that user, so the name is probably mistyped%s%s",
		a.person.name, doubt, cmp.Or(a.suggestions(), "; for somebody who has not signed in yet, give their groups with --group"))
}

// suggestions continues a sentence about a name that nothing has. It is empty if no other name is near.
func (a *accessReview) suggestions() (text string) {
	for _, c := range a.people.Credentials("").Items {
		a.near.offer(c.User)
	}
	if names := a.near.quoted(); len(names) > 0 {
		text = "; you may mean " + strings.Join(names, " or ")
	}
	if a.namesGroup.Load() {
		text = "; a group has that name, and goes after --group" + text
	}
	return text
}
