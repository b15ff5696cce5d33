package report

import (
	"context"
	"encoding/json"
	"errors"
	"net/url"
	"slices"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/view"
)

const (
	clusterRoleBindings, roleBindings = "clusterrolebindings", "rolebindings"
	clusterRoles, roles               = "clusterroles", "roles"
	// decodedCopies is about how many times its text a role takes once it is decoded.
	decodedCopies  = 4
	confirmTimeout = 20 * time.Second
	lostConnection = "the gateway has lost its connection to the cluster"
)

// rbacObject has the fields of a binding and those of a role.
type rbacObject struct {
	Metadata struct {
		Namespace string            `json:"namespace"`
		Name      string            `json:"name"`
		Labels    map[string]string `json:"labels"`
	} `json:"metadata"`
	RoleRef  rbacv1.RoleRef      `json:"roleRef"`
	Subjects []rbacv1.Subject    `json:"subjects"`
	Rules    []rbacv1.PolicyRule `json:"rules"`
}

// roleName names a Role, or without a namespace a ClusterRole.
type roleName struct{ namespace, name string }

type boundRole struct {
	state fleet.RoleState
	rules []rbacv1.PolicyRule
	// summaries has what the role allows through a RoleBinding under true, and through a ClusterRoleBinding under false.
	summaries map[bool]string
}

// matchedBinding is a binding that applies to the person.
type matchedBinding struct {
	grant fleet.Grant
	role  *boundRole
	// bootstrap says that it has the label of the bindings that an API server makes itself.
	bootstrap bool
}

// bindingReader finds the bindings of one person in one member. It belongs to one goroutine.
type bindingReader struct {
	*memberReader
	review *accessReview
	state  *member.State
	who    standing
	// namespace is the only one whose RoleBindings are read. Empty means all.
	namespace string

	bindings []matchedBinding
	roles    map[roleName]*boundRole
	// kept counts bindings and roles, which the report holds only until they are folded with other clusters'.
	kept *budget.Tally
}

// read returns the grants that it could find, and leaves gaps for the rest. An error ends the report.
func (b *bindingReader) read(ctx context.Context) ([]foldedGrant, error) {
	account := budget.From(ctx).Another()
	defer account.Close()
	b.roles, b.kept = map[roleName]*boundRole{}, account.Tally(b.tooLarge)
	for _, resource := range []string{clusterRoleBindings, roleBindings} {
		if _, err := b.each(ctx, resource, func(o *rbacObject, _ int) error { return b.addBinding(ctx, o) }); err != nil {
			return nil, err
		}
	}
	for _, resource := range []string{clusterRoles, roles} {
		if err := b.readRoles(ctx, resource); err != nil {
			return nil, err
		}
	}
	grants := make([]foldedGrant, len(b.bindings))
	for i, binding := range b.bindings {
		g := binding.grant
		g.RoleState, g.Rules, g.Summary = binding.role.state, binding.role.rules, b.summary(binding.role, g.Namespace != "")
		grants[i] = foldedGrant{Grant: g, isDefault: binding.bootstrap && isForEverybody(g.Subjects) && allowsOnlyBasics(g.Rules)}
	}
	return grants, nil
}

// each visits the objects of one of RBAC's types that the report is about. whole says that it has seen them all.
func (b *bindingReader) each(ctx context.Context, resource string, visit func(o *rbacObject, bytes int) error) (whole bool, _ error) {
	gvr, scope := rbacv1.SchemeGroupVersion.WithResource(resource), b.state.Scope
	cluster, what := b.member.Name(), gvr.GroupResource().String()
	namespaces, namespaced := []string{metav1.NamespaceAll}, resource == roleBindings || resource == roles
	switch _, served := b.state.APIs.Find(gvr); {
	case !served:
		b.addGap(cluster, what, fleet.GapUnavailable, "the cluster is not known to serve this type")
		return false, nil
	case !namespaced && scope != nil && !scope.ClusterResources:
		b.addGap(cluster, what, fleet.GapUnavailable, "the cluster's entry keeps the gateway from cluster-scoped types")
		return false, nil
	case namespaced && b.namespace != "":
		namespaces = []string{b.namespace}
	case namespaced && scope != nil: // one by one, to tell what the caller may not read from what the scope leaves out
		namespaces = scope.Namespaces
	}
	whole, seen := true, 0
	for _, namespace := range namespaces {
		before := seen
		restricted, err := b.list(ctx, view.Query{Resource: gvr, Namespace: namespace}, func(item view.Item) error {
			var o rbacObject
			text := item.JSON()
			if seen++; json.Unmarshal(text, &o) != nil {
				whole = false
				b.addGap(cluster, what, fleet.GapUnavailable, "the cluster has sent an object that does not parse")
				return nil
			}
			return visit(&o, len(text))
		})
		if err == nil && !restricted && seen == before {
			err = b.confirmEmpty(ctx, gvr, namespace)
		}
		if restricted {
			b.addGap(cluster, what, fleet.GapForbidden, forbiddenToYou+" in some namespaces")
		}
		whole = whole && !restricted && err == nil
		if err := b.noteFailure(what, err); err != nil {
			return false, err
		}
	}
	// An API server with RBAC makes dozens of these itself.
	if whole && !namespaced && seen == 0 {
		b.addGap(cluster, what, fleet.GapUnavailable, "the cluster shows none at all, so it does not seem to use RBAC")
		return false, nil
	}
	return whole, nil
}

// confirmEmpty fails unless the member serves a list. The view also shows an empty one for a 404, and for a 403 that
// follows a review which allowed it. Here either would pass for "no rights".
func (b *bindingReader) confirmEmpty(ctx context.Context, gvr schema.GroupVersionResource, namespace string) error {
	ctx, cancel := context.WithTimeout(ctx, confirmTimeout)
	defer cancel()
	if b.state.Conn == nil {
		return errors.New(lostConnection)
	}
	resp, err := b.state.Conn.Open(ctx, member.Request{Caller: b.Caller, Verb: "list", Resource: gvr, Namespace: namespace, Query: url.Values{"limit": {"1"}}})
	if err != nil {
		return err
	}
	return resp.Body.Close()
}

func (b *bindingReader) addBinding(ctx context.Context, o *rbacObject) error {
	g := fleet.Grant{Namespace: o.Metadata.Namespace, Binding: "clusterrolebinding/" + o.Metadata.Name, Role: strings.ToLower(o.RoleRef.Kind) + "/" + o.RoleRef.Name}
	b.review.noteNames(o)
	for _, subject := range o.Subjects {
		// Of the subjects that match, few differ, though a binding may repeat them without end.
		if subject = plainSubject(subject, g.Namespace); (b.who.matches(subject, g.Namespace) || b.standsForMasters(subject)) && !slices.Contains(g.Subjects, subject) {
			g.Subjects = append(g.Subjects, subject)
		}
	}
	if len(g.Subjects) == 0 {
		return nil
	}
	name := roleName{name: o.RoleRef.Name}
	if g.Namespace != "" {
		g.Binding = "rolebinding/" + o.Metadata.Name
	}
	if o.RoleRef.Kind == "Role" {
		name.namespace = g.Namespace
	}
	if b.roles[name] == nil {
		b.roles[name] = &boundRole{state: fleet.RoleUnread, summaries: map[bool]string{}}
	}
	g.ReadOnly = b.who.onlyReads(g.Subjects)
	b.bindings = append(b.bindings, matchedBinding{grant: g, role: b.roles[name], bootstrap: o.Metadata.Labels["kubernetes.io/bootstrapping"] == "rbac-defaults"})
	return holdIn(ctx, b.kept, grantBytes*len(g.Subjects)+len(g.Namespace+g.Binding+g.Role))
}

// standsForMasters reports whether a subject is the group that this member is told in place of the person's system:masters.
func (b *bindingReader) standsForMasters(subject rbacv1.Subject) bool {
	return subject.Kind == groupKind && subject.Name == member.MastersGroup &&
		b.who.groupsHere.Has(user.SystemPrivilegedGroup) && b.state.Conn != nil && b.state.Conn.UsesMastersGroup()
}

// plainSubject leaves out what RBAC ignores, and fills in a service account's namespace.
func plainSubject(s rbacv1.Subject, namespace string) rbacv1.Subject {
	plain := rbacv1.Subject{Kind: s.Kind, Name: s.Name}
	if s.Kind == rbacv1.ServiceAccountKind {
		if plain.Namespace = s.Namespace; plain.Namespace == "" {
			plain.Namespace = namespace
		}
	}
	return plain
}

// readRoles fills in the roles of one type that bindings refer to. One is missing only if all of that type were seen.
func (b *bindingReader) readRoles(ctx context.Context, resource string) error {
	var wanted []*boundRole
	for name, role := range b.roles {
		if (name.namespace != "") == (resource == roles) {
			wanted = append(wanted, role)
		}
	}
	if len(wanted) == 0 {
		return nil
	}
	whole, err := b.each(ctx, resource, func(o *rbacObject, bytes int) error {
		role := b.roles[roleName{o.Metadata.Namespace, o.Metadata.Name}]
		if role == nil {
			return nil
		}
		role.state, role.rules = fleet.RoleFound, o.Rules
		return holdIn(ctx, b.kept, decodedCopies*bytes)
	})
	for _, role := range wanted {
		if whole && role.state == fleet.RoleUnread {
			role.state = fleet.RoleMissing
		}
	}
	return err
}

func (b *bindingReader) summary(role *boundRole, inNamespace bool) string {
	switch {
	case role.state == fleet.RoleMissing:
		return "nothing: the role does not exist"
	case role.state == fleet.RoleUnread:
		return "unknown: the role could not be read"
	case role.summaries[inNamespace] != "":
	case inNamespace:
		role.summaries[inNamespace] = summarize(role.rules, b.isClusterScoped)
	default:
		role.summaries[inNamespace] = summarize(role.rules, nil)
	}
	return role.summaries[inNamespace]
}

// isClusterScoped reports whether a type is known to lie outside every namespace. RBAC has a Namespace lie in itself.
func (b *bindingReader) isClusterScoped(resource schema.GroupResource) bool {
	versions := b.state.APIs.Versions(resource)
	if len(versions) == 0 || resource == (schema.GroupResource{Resource: "namespaces"}) {
		return false
	}
	found, known := b.state.APIs.Find(resource.WithVersion(versions[0]))
	return known && !found.Namespaced
}

// isForEverybody reports whether some subjects take in a user only as they do every user, or every service account.
func isForEverybody(subjects []rbacv1.Subject) bool {
	return !slices.ContainsFunc(subjects, func(s rbacv1.Subject) bool {
		return s.Kind != groupKind || s.Name != user.AllAuthenticated && s.Name != serviceaccount.AllServiceAccountsGroup
	})
}

// allowsOnlyBasics reports whether there are rules, and all are of the kind that Kubernetes gives everybody. It goes by the
// rules and not by the role's name, so that a default role which somebody has widened is shown.
func allowsOnlyBasics(rules []rbacv1.PolicyRule) bool {
	within := func(values []string, allowed ...string) bool {
		return !slices.ContainsFunc(values, func(value string) bool { return !slices.Contains(allowed, value) })
	}
	return len(rules) > 0 && !slices.ContainsFunc(rules, func(r rbacv1.PolicyRule) bool {
		switch {
		case len(r.NonResourceURLs) > 0:
			return len(r.Resources) > 0 || !within(r.Verbs, "get") || !within(r.NonResourceURLs,
				"/api", "/api/*", "/apis", "/apis/*", "/healthz", "/livez", "/readyz", "/openapi", "/openapi/*", "/version", "/version/",
				"/.well-known/openid-configuration", "/.well-known/openid-configuration/", "/openid/v1/jwks", "/openid/v1/jwks/")
		case within(r.APIGroups, "certificates.k8s.io"):
			return !within(r.Verbs, "get", "list", "watch") || !within(r.Resources, "clustertrustbundles")
		}
		return !within(r.APIGroups, "authentication.k8s.io", "authorization.k8s.io") || !within(r.Verbs, "create") ||
			!within(r.Resources, "selfsubjectreviews", "selfsubjectaccessreviews", "selfsubjectrulesreviews")
	})
}
