package report

import (
	"context"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/view"
)

// identity returns the person as the gateway would take them for a caller.
func (a *accessReview) identity(who standing) user.Info {
	info := &user.DefaultInfo{Name: who.name, Groups: sets.List(who.groupsHere)}
	if slices.ContainsFunc(info.Groups, a.people.MakesAdministrator) {
		return member.AsAdministrator(info)
	}
	return info
}

// widenings returns why the person may have more rights in a member than its bindings give.
func (a *accessReview) widenings(ctx context.Context, m *memberReader, state *member.State, who standing) (caveats []fleet.Caveat) {
	add := func(reason fleet.CaveatReason, message string) {
		caveats = append(caveats, fleet.Caveat{Reason: reason, Message: message})
	}
	if identity := a.identity(who); member.IsAdministrator(identity) {
		var groups []rbacv1.Subject
		for _, group := range identity.GetGroups() {
			if a.people.MakesAdministrator(group) {
				groups = append(groups, rbacv1.Subject{Kind: groupKind, Name: group})
			}
		}
		limit := ""
		if who.onlyReads(groups) {
			limit = " (with read-only credentials)"
		}
		switch conn := state.Conn; {
		case conn == nil:
			a.addGap(m.member.Name(), "", fleet.GapUnavailable, lostConnection)
		case conn.StandsInFor(identity):
			add(fleet.CaveatStoredCredential, "as an administrator"+limit+", acts as the gateway's stored credential and has its rights, whatever the bindings say")
		case member.IsNamedAdministrator(identity):
			add(fleet.CaveatAdministrator, "is seen under their own name, but is also in a group that administers the gateway"+limit)
		case conn.UsesMastersGroup():
			add(fleet.CaveatAdministrator, "as an administrator"+limit+", is seen in the group "+member.MastersGroup+" in place of "+user.SystemPrivilegedGroup)
		default:
			add(fleet.CaveatMasters, "as an administrator"+limit+", is in "+user.SystemPrivilegedGroup+", which may do everything without a binding")
		}
	}
	if a.hasOtherAuthorizer(ctx, m, state.Scope) {
		add(fleet.CaveatAuthorizer, "the cluster has an authorizer beside RBAC, which may allow more or less than the bindings")
	} else if strings.HasPrefix(who.name, "system:node:") && who.groupsHere.Has(user.NodesGroup) {
		add(fleet.CaveatAuthorizer, "the Node authorizer gives a node rights without a binding")
	}
	if a.people.SharedIdentity {
		add(fleet.CaveatSharedIdentity, "with --legacy-shared-identity, whoever the hub admits to other systems' routes acts there as the stored credential")
	}
	if who.groupsFrom == fleet.GroupsUnknown {
		add(fleet.CaveatGroups, "the bindings of the user's groups are left out; name the groups with --group")
	}
	return caveats
}

// hasOtherAuthorizer asks for the caller's own rules: a webhook can list nobody's, and so makes every such list incomplete.
// A member that does not say is a gap.
func (a *accessReview) hasOtherAuthorizer(ctx context.Context, m *memberReader, scope *member.Scope) bool {
	const what = "selfsubjectrulesreviews.authorization.k8s.io"
	if m.gaveUp.Load() != nil { // it is a gap already
		return false
	}
	q := view.Query{Cluster: m.member.Name(), Namespace: metav1.NamespaceDefault}
	if scope != nil && len(scope.Namespaces) == 0 {
		a.addGap(q.Cluster, what, fleet.GapUnavailable, "the cluster's entry has no namespace in which to ask for its authorizers")
		return false
	} else if scope != nil { // about any other namespace, the gateway answers in the member's place
		q.Namespace = scope.Namespaces[0]
	}
	request, err := a.view.ResolveReview(ctx, a.Caller, view.Scope{Naming: a.scope.Naming, Intent: view.Decide}, q)
	if err == nil {
		status, reviewErr := request.ReviewRules(ctx)
		if err = reviewErr; err == nil {
			return status.Incomplete
		}
	}
	_ = m.noteFailure(what, err) // only a visit of objects ends the report
	return false
}

// narrowings returns why the gateway lets the person use less in a member than its bindings give.
func (a *accessReview) narrowings(ctx context.Context, m *memberReader, state *member.State, who standing) (caveats []fleet.Caveat) {
	add := func(reason fleet.CaveatReason, format string, args ...any) {
		caveats = append(caveats, fleet.Caveat{Reason: reason, Message: fmt.Sprintf(format, args...)})
	}
	if state.Scope != nil {
		add(fleet.CaveatScope, "the cluster's entry limits the gateway to %s; bindings elsewhere are not read", state.Scope)
	}
	if who.groupsFrom == fleet.GroupsOfCredentials {
		if elsewhere := sets.List(sets.New(who.groups...).Difference(who.groupsHere)); len(who.usable) == 0 {
			add(fleet.CaveatCredentials, "the user's active credentials are all limited to other clusters, so their groups do not count")
		} else if len(elsewhere) > 0 {
			add(fleet.CaveatCredentials, "only credentials for other clusters have these groups, so they do not count: %s", fleet.NameSome(elsewhere))
		}
	}
	switch allowed, refused, err := a.askHub(ctx, a.identity(who), m.member.Name()); {
	case err != nil:
		a.addGap(m.member.Name(), "", fleet.GapUnavailable, "the hub has not said whether the user may use the cluster: "+err.Error())
	case len(refused) > 0 && len(allowed) == 0:
		add(fleet.CaveatHub, "the hub allows the user no verb of clusters/proxy, which /fleet and /clusters/NAME need")
	case len(refused) > 0:
		add(fleet.CaveatHub, "the hub allows the user to %s clusters/proxy, but not to %s it", strings.Join(allowed, ", "), strings.Join(refused, ", "))
	}
	return caveats
}

// askHub sorts the verbs of clusters/proxy by what the hub says of a user. It returns none if no hub is asked about that user.
func (a *accessReview) askHub(ctx context.Context, who user.Info, cluster string) (allowed, refused []string, _ error) {
	if a.people.Hub == nil || member.IsAdministrator(who) {
		return nil, nil, nil
	}
	for _, verb := range []string{"get", "create", "update", "patch", "delete"} {
		// The authorizer remembers the answer about all clusters, so a right to those costs one review for the whole fleet.
		decision, _, err := a.people.Hub.Authorize(ctx, access.UseOfCluster(who, verb, ""))
		if decision != authorizer.DecisionAllow {
			decision, _, err = a.people.Hub.Authorize(ctx, access.UseOfCluster(who, verb, cluster))
		}
		switch {
		case decision == authorizer.DecisionAllow:
			allowed = append(allowed, verb)
		case err != nil:
			return nil, nil, err
		default:
			refused = append(refused, verb)
		}
	}
	return allowed, refused, nil
}
