package report

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/member"
)

// rule takes lists with commas.
func rule(verbs, groups, resources string, names ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: strings.Split(verbs, ","), APIGroups: strings.Split(groups, ","), Resources: strings.Split(resources, ","), ResourceNames: names}
}

func pathRule(verb string, paths ...string) rbacv1.PolicyRule {
	return rbacv1.PolicyRule{Verbs: []string{verb}, NonResourceURLs: paths}
}

func TestSummaries(t *testing.T) {
	many := strings.TrimSuffix(strings.Repeat("a,", 5000), ",")
	for _, c := range []struct {
		rules       []rbacv1.PolicyRule
		inNamespace bool
		want        string
	}{
		{nil, false, "nothing: the role has no rules"},
		{[]rbacv1.PolicyRule{rule("*", "*", "*"), pathRule("*", "*")}, false, "everything"},
		{[]rbacv1.PolicyRule{rule("*", "*", "*", "web")}, false, "do anything with all types (only web)"},
		{[]rbacv1.PolicyRule{rule("*", "", "*")}, false, "do anything with all types of the core group"},
		{[]rbacv1.PolicyRule{rule("get,list", "", "pods"), rule("watch", "", "pods"), rule("get,list", "apps", "deployments/scale")}, false, "read pods; get and list deployments.apps/scale"},
		{[]rbacv1.PolicyRule{rule("get,list,watch,create,update,patch,delete", "", "a,b,c,d,secrets")}, false, "read and write secrets, a, b and 2 more"},
		{[]rbacv1.PolicyRule{rule("read", "", "pods")}, false, `"read" pods`},
		{[]rbacv1.PolicyRule{rule("a", "", "a"), rule("b", "", "b"), rule("c", "", "c"), rule("d", "", "d,e"), rule("impersonate", "x", "z")}, false, "impersonate z.x; a a; b b; c c; and rights to 2 more"},
		{[]rbacv1.PolicyRule{rule("get", "", "nodes"), pathRule("get", "/metrics")}, false, "get nodes, the path /metrics"},
		{[]rbacv1.PolicyRule{rule("get", "", "nodes,nodes/proxy"), pathRule("get", "/metrics")}, true, "nothing: the role's rules do not apply in a namespace"},
		{[]rbacv1.PolicyRule{rule("get,use", "", "nodes"), rule("get", "", "pods")}, true, "get pods; use nodes"},
		{[]rbacv1.PolicyRule{rule(many, many, many)}, false, "too much to sum up; -o yaml has the rules"},
	} {
		var clusterScoped func(schema.GroupResource) bool
		if c.inNamespace {
			clusterScoped = func(r schema.GroupResource) bool { return r.Resource == "nodes" }
		}
		if got := summarize(c.rules, clusterScoped); got != c.want {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestAWidenedDefaultRoleIsNoDefault(t *testing.T) {
	basics := []rbacv1.PolicyRule{pathRule("get", "/api/*", "/version"), rule("create", "authorization.k8s.io", "selfsubjectrulesreviews")}
	if !allowsOnlyBasics(basics) || allowsOnlyBasics(nil) {
		t.Error("discovery and self-reviews are basics, and a role that is missing or unread is not")
	}
	for _, more := range []rbacv1.PolicyRule{
		pathRule("get", "/metrics"), pathRule("get", "*"), pathRule("post", "/api"), rule("get", "", "secrets"), rule("create", "*", "*"),
		rule("create", "authorization.k8s.io", "subjectaccessreviews"), rule("get", "certificates.k8s.io", "*"), rule("*", "certificates.k8s.io", "clustertrustbundles"),
	} {
		if allowsOnlyBasics(append(slices.Clone(basics), more)) {
			t.Errorf("%v would be hidden", more)
		}
	}
}

func TestNearNames(t *testing.T) {
	for name, want := range map[string]bool{
		"oidc:ann": true, "Ann": true, "ann@example.com": true, "https://id.example.com#ann": true, "anne": true, "nan": true, "an": true,
		"system:serviceaccount:ci:ann": true, "bob": false, "annika": false, "oidc:": false, "ann": false,
	} {
		near := nearNames{wanted: "ann"}
		if near.offer(name); len(near.quoted()) == 1 != want {
			t.Errorf("%q: got %v", name, near.quoted())
		}
	}
	near := nearNames{wanted: "ann"}
	for i := 99; i >= 0; i-- {
		near.offer(fmt.Sprintf("%02d:ann", i))
	}
	if got := near.quoted(); len(got) != maxNearNames || got[0] != `"00:ann"` {
		t.Errorf("got %v", got)
	}
}

func TestGroupsCountWhereTheirCredentialDoes(t *testing.T) {
	known := fleet.CredentialList{
		Items: []fleet.Credential{
			{Groups: []string{"dev"}, State: fleet.CredentialActive},
			{Groups: []string{"ops"}, State: fleet.CredentialActive, Restrictions: fleet.Restrictions{ReadOnly: true, Clusters: "env!=prod"}},
			{Groups: []string{"old"}, State: fleet.CredentialExpired},
			{Groups: []string{"lost"}, State: fleet.CredentialRevoked},
		},
		RevokedUsers: []fleet.Revocation{{User: "ann", Reinstated: time.Now()}, {User: "bob"}},
	}
	in := func(p *person, env string) standing {
		cluster := &clusterv1alpha1.Cluster{}
		if env != "" {
			cluster.Labels = map[string]string{"env": env}
		}
		return p.in("east", &member.State{Cluster: cluster})
	}
	ann := newPerson("ann", nil, known)
	if ann.revocation != nil {
		t.Errorf("a user who was reinstated has %v", ann.revocation)
	}
	for env, want := range map[string]string{"": "[dev system:authenticated]", "prod": "[dev system:authenticated]", "staging": "[dev ops system:authenticated]"} {
		if got := fmt.Sprint(sets.List(in(ann, env).groupsHere)); got != want {
			t.Errorf("%s: got %s, want %s", env, got, want)
		}
	}
	ops, self := rbacv1.Subject{Kind: rbacv1.GroupKind, Name: "ops"}, rbacv1.Subject{Kind: rbacv1.UserKind, Name: "ann"}
	if staging := in(ann, "staging"); !staging.onlyReads([]rbacv1.Subject{ops}) || staging.onlyReads([]rbacv1.Subject{ops, self}) {
		t.Error("only what comes through the group ops alone is read-only")
	}
	given := newPerson("ann", []string{"ops"}, known)
	if prod := in(given, "prod"); !prod.matches(ops, "") || prod.onlyReads([]rbacv1.Subject{ops}) || !slices.Equal(given.groupsLeftOut(), []string{"dev"}) {
		t.Errorf("groups that are given must take the place of the credentials', but got %+v", prod)
	}
}
