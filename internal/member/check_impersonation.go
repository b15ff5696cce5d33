package member

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
)

const (
	namesRule  = `{verbs: [impersonate], apiGroups: [""], resources: [users, groups, serviceaccounts]}`
	extrasRule = `{verbs: [impersonate], apiGroups: [authentication.k8s.io], resources: ["*"]}` // RBAC has no pattern for all extras

	fixMastersGroup = `in the cluster, run "kubectl create clusterrolebinding fleetgate-masters --clusterrole cluster-admin --group ` + MastersGroup + `"`
)

// checkImpersonation tests that callers' identities arrive, that the credential may state them, and that
// administrators have their rights. The version may be nil.
func (ls *links) checkImpersonation(ctx context.Context, v *version.Info) fleet.Finding {
	found := ls.checkCallers(ctx)
	if found.Outcome == fleet.Failed {
		return found
	}
	switch masters := ls.checkMasters(ctx); {
	case masters.Outcome == fleet.Failed:
		return masters
	case masters.Outcome == fleet.Warned && found.Outcome == fleet.Passed:
		found = warned(found.Message+"; "+masters.Message, masters.Fix)
	case masters.Message != "":
		found.Message += "; " + masters.Message
	}
	if v != nil && strings.Contains(v.GitVersion, "-eks-") {
		found.Message += "; EKS access policies do not apply to an impersonated caller, who needs RBAC bindings"
	}
	return found
}

func (ls *links) checkCallers(ctx context.Context) fleet.Finding {
	const fix = "reach the API server directly or through an agent, or have the proxy pass the Impersonate headers on"
	switch _, err := ls.confirmImpersonation(ctx, withoutGroups, true); {
	case isRefuted(err):
		return failed(err.Error()+"; only administrators can use the cluster", fix)
	case err != nil:
		return unanswered(err)
	}
	via := ls.impersonating()
	plain, err := via.reviewSelf(ctx, probeHeader(0))
	if err != nil {
		return unanswered(err)
	}
	full, err := via.reviewSelf(ctx, probeHeader(withUID))
	if err != nil && !isRefuted(err) {
		return unanswered(err)
	}
	if plain.isTeleports() || full.isTeleports() {
		return warned("Teleport passes on only the users and groups that the login's roles list, and no extras",
			"list every caller in kubernetes_users, and all their groups in kubernetes_groups; or run an agent in the cluster")
	}
	if ls.impersonator == nil {
		if _, err := ls.confirmImpersonation(ctx, withUID|withExtra, true); isRefuted(err) {
			return failed(err.Error()+"; callers whose extras may narrow their rights are refused", fix)
		}
	}
	found, err := ls.checkRightToImpersonate(ctx, plain.refusesImpersonation())
	if err != nil {
		return unanswered(err)
	}
	return found
}

// checkRightToImpersonate names the credential's rights. refused says that the member has refused a made-up user.
func (ls *links) checkRightToImpersonate(ctx context.Context, refused bool) (fleet.Finding, error) {
	via, fix := ls.impersonating(), bindRules+"["+namesRule+"]"
	if ls.impersonator == nil {
		fix = bindRules + "[" + namesRule + ", " + extrasRule + "]"
	}
	names, err := via.may(ctx, http.Header{}, onEach("impersonate", "", "users", "groups", "serviceaccounts")...)
	switch {
	case err != nil:
		return fleet.Finding{}, err
	case names && refused:
		return warned("may impersonate by its rules, but the cluster or a proxy refuses a made-up user", `try a real one with "kubectl --as"`), nil
	case names && ls.impersonator != nil:
		if taken, err := via.takesExtras(ctx); taken || err != nil {
			return passing("may impersonate users, groups and serviceaccounts, with extras"), err
		}
		return passing("may impersonate users, groups and serviceaccounts, and the cluster's policies see no extra but OpenShift's scopes"), nil
	case names:
		all, err := via.may(ctx, http.Header{}, onEach("impersonate", authenticationv1.GroupName, "*")...)
		if all {
			return passing("may impersonate users, groups and serviceaccounts, with UIDs and extras"), nil
		}
		return warned("may impersonate users, groups and serviceaccounts, but not every extra, so a caller whose extras may narrow their rights can be refused", fix), err
	}

	constrained, err := via.may(ctx, http.Header{}, onEach("impersonate:user-info", authenticationv1.GroupName, "users", "groups")...)
	if err != nil {
		return fleet.Finding{}, err
	}
	if constrained {
		return ls.checkConstrained(ctx, refused, fix)
	}

	// A right that is limited to names shows only in the list of rules.
	review := authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: "default"}}
	if err := via.review(ctx, http.Header{}, "selfsubjectrulesreviews", &review); err != nil {
		return fleet.Finding{}, err
	}
	grants := func(verb string) bool {
		return slices.ContainsFunc(review.Status.ResourceRules, func(r authorizationv1.ResourceRule) bool {
			return slices.Contains(r.Verbs, verb) && slices.Contains(r.Resources, "users")
		})
	}
	switch {
	case grants("impersonate"):
		return warned("may impersonate only some callers", fix), nil
	case grants("impersonate:user-info"):
		return warned("may impersonate only some callers, with constraints", bindRules+constrainedRules()), nil
	case ls.impersonator != nil:
		return failed("may not impersonate users, so no caller can use the cluster", fix), nil
	}
	return failed("may not impersonate users, so only administrators can use the cluster", fix), nil
}

// checkConstrained tests a credential that may impersonate every user and group, but only for the requests that its rules name.
func (ls *links) checkConstrained(ctx context.Context, refused bool, unconstrainedFix string) (fleet.Finding, error) {
	via, fix := ls.impersonating(), bindRules+constrainedRules()
	reviews, err := via.may(ctx, http.Header{}, slices.Concat(
		onEach("impersonate-on:user-info:create", authorizationv1.GroupName, "selfsubjectaccessreviews", "selfsubjectrulesreviews"),
		onEach("impersonate-on:user-info:create", authenticationv1.GroupName, "selfsubjectreviews"))...)
	switch {
	case err != nil:
		return fleet.Finding{}, err
	case !reviews:
		return failed("may impersonate with constraints, but not to create the self reviews by which the gateway learns a caller's rights", fix), nil
	case refused:
		return failed("has rules for constrained impersonation, which the cluster does not follow",
			"use Kubernetes 1.36 or the feature gate ConstrainedImpersonation, or "+unconstrainedFix), nil
	}

	var lacking []string
	for _, verb := range resourceVerbs() {
		if all, err := via.may(ctx, http.Header{}, onEach("impersonate-on:user-info:"+verb, "*", "*")...); err != nil {
			return fleet.Finding{}, err
		} else if !all {
			lacking = append(lacking, verb)
		}
	}
	if len(lacking) > 0 {
		return warned("may impersonate with constraints, by which callers cannot "+strings.Join(lacking, ", ")+" every type", fix), nil
	}
	discovery, err := via.ask(ctx, Request{Path: "/api", identity: probeHeader(0)})
	if err != nil || discovery.refusesImpersonation() {
		return warned("may impersonate with constraints, by which callers cannot read discovery, as kubectl must", fix), err
	}
	accounts := onEach("impersonate:serviceaccount", authenticationv1.GroupName, "serviceaccounts")
	for _, verb := range resourceVerbs() {
		accounts = append(accounts, onEach("impersonate-on:serviceaccount:"+verb, "*", "*")...)
	}
	if all, err := via.may(ctx, http.Header{}, accounts...); !all {
		return warned("may impersonate users and groups with constraints, but not every service account for every request", fix), err
	}
	return passing("may impersonate users, groups and serviceaccounts, with constraints that allow every request"), nil
}

func resourceVerbs() []string {
	return []string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}
}

// constrainedRules returns the rules by which constrained impersonation allows all that callers may ask for.
func constrainedRules() string {
	var verbs []string
	for _, mode := range []string{"user-info", "serviceaccount"} {
		for _, verb := range resourceVerbs() {
			verbs = append(verbs, "impersonate-on:"+mode+":"+verb)
		}
	}
	return `[{verbs: [impersonate:user-info, impersonate:serviceaccount], apiGroups: [authentication.k8s.io], resources: ["*"]}, ` +
		`{verbs: [` + strings.Join(verbs, ", ") + `], apiGroups: ["*"], resources: ["*"]}, ` +
		`{verbs: [impersonate-on:user-info:get, impersonate-on:serviceaccount:get], nonResourceURLs: ["*"]}]`
}

func onEach(verb, group string, resources ...string) (wanted []authorizationv1.ResourceAttributes) {
	for _, resource := range resources {
		wanted = append(wanted, authorizationv1.ResourceAttributes{Verb: verb, Group: group, Resource: resource})
	}
	return wanted
}

// checkMasters sends reviews as a made-up caller in system:masters, in the way of any caller's request. It finds
// nothing where such callers act as the stored credential, or as that group.
func (ls *links) checkMasters(ctx context.Context) fleet.Finding {
	c, master := ls.conn, &user.DefaultInfo{Name: probeUser, Groups: []string{user.SystemPrivilegedGroup}}
	if c.StandsInFor(master) {
		return fleet.Finding{}
	}
	may := func(wanted authorizationv1.ResourceAttributes) (bool, error) {
		review := authorizationv1.SelfSubjectAccessReview{Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &wanted}}
		body, _ := json.Marshal(review) // a review always encodes
		reviews := authorizationv1.SchemeGroupVersion.WithResource("selfsubjectaccessreviews")
		err := c.ReadJSON(ctx, Request{Caller: master, Verb: "create", Resource: reviews, Body: body}, maxStatusBytes, &review)
		return review.Status.Allowed, err
	}
	all, err := may(everything())
	switch {
	case apierrors.IsForbidden(err) && strings.Contains(err.Error(), user.SystemPrivilegedGroup):
		return failed(fmt.Sprintf("administrators are refused: %.400s", err),
			"let the credential impersonate the group "+MastersGroup+", upgrade the cluster's agent if it has one, and "+fixMastersGroup)
	case apierrors.IsForbidden(err): // of the made-up user, which the other tests have reported
		return fleet.Finding{}
	case err != nil:
		return unanswered(err)
	}

	standsIn := c.UsesMastersGroup()
	if c.tunnelled {
		r, _ := ls.stored.reviewSelf(ctx, probeHeaderIn(user.SystemPrivilegedGroup)) // without a reply, nothing is claimed
		seen, _ := reviewedUser(r.body)
		standsIn = slices.Contains(seen.Groups, MastersGroup)
	}
	const reason = "administrators are in the group " + MastersGroup + ", since the cluster refuses " + user.SystemPrivilegedGroup
	switch {
	case !standsIn && !all && c.namesMasters:
		return warned("administrators have only the credential's rights, since the cluster refuses "+user.SystemPrivilegedGroup, fixMastersGroup)
	case !standsIn:
		return fleet.Finding{}
	case all:
		return passing(reason)
	}
	if some, err := may(authorizationv1.ResourceAttributes{Verb: "list", Resource: "pods"}); err != nil {
		return unanswered(err)
	} else if some {
		return warned(reason+", and that group lacks some rights", fixMastersGroup)
	}
	return failed(reason+", and that group may not even list pods", fixMastersGroup)
}
