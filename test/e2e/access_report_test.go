package e2e

import (
	"cmp"
	"encoding/csv"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// accessCommand is "fleetgate access" as a caller of a gateway.
func accessCommand(t *testing.T, g *fleettest.Gateway, caller string) fleettest.Command {
	file := filepath.Join(t.TempDir(), "kubeconfig")
	noError(t, fleettest.WriteKubeconfig(file, fleettest.ContextOf("test", g.Config("/fleet", caller))))
	return lab.Fleetgate(t).With("--kubeconfig", file, "access")
}

func userAccess(t *testing.T, cmd fleettest.Command, status int, args ...string) fleet.UserAccess {
	t.Helper()
	report, err := reportOf[fleet.UserAccess](t, cmd, status, args...)
	noError(t, err)
	return report
}

// standings has each cluster's rights and the reasons of its caveats, as in "east: Some Scope".
func standings(a fleet.UserAccess) string {
	var lines []string
	for _, c := range a.Clusters {
		line := c.Cluster + ": " + string(c.Rights)
		for _, caveat := range c.Caveats {
			line += " " + string(caveat.Reason)
		}
		lines = append(lines, line)
	}
	return strings.Join(lines, ", ")
}

func expectStandings(t *testing.T, a fleet.UserAccess, want string) {
	t.Helper()
	if got := standings(a); got != want {
		t.Errorf("got %q, want %q; the gaps are %v", got, want, a.Gaps)
	}
}

func groupSubject(name string) rbacv1.Subject {
	return rbacv1.Subject{Kind: rbacv1.GroupKind, Name: name}
}

// bindRole makes a RoleBinding to a role, given as KIND/NAME, that need not exist.
func bindRole(t *testing.T, m *fleettest.Member, ns, name, role string, to ...rbacv1.Subject) {
	t.Helper()
	kind, role, _ := strings.Cut(role, "/")
	binding := &rbacv1.RoleBinding{ObjectMeta: metav1.ObjectMeta{Name: name}, RoleRef: rbacv1.RoleRef{Kind: kind, Name: role}, Subjects: to}
	_, err := m.Client.RbacV1().RoleBindings(ns).Create(t.Context(), binding, metav1.CreateOptions{})
	noError(t, err)
}

func addRole(t *testing.T, m *fleettest.Member, ns, name string, rules ...rbacv1.PolicyRule) {
	t.Helper()
	_, err := m.Client.RbacV1().Roles(ns).Create(t.Context(), &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: name}, Rules: rules}, metav1.CreateOptions{})
	noError(t, err)
}

// equalsOwnAnswer compares the rules that a report has for a namespace of a member with the member's own list of them.
func equalsOwnAnswer(t *testing.T, a fleet.UserAccess, m *fleettest.Member, ns string) error {
	config := m.Config(fleettest.Admin)
	config.Impersonate = rest.ImpersonationConfig{UserName: a.User, Groups: a.Groups}
	review := &authorizationv1.SelfSubjectRulesReview{Spec: authorizationv1.SelfSubjectRulesReviewSpec{Namespace: ns}}
	review, err := kubernetes.NewForConfigOrDie(config).AuthorizationV1().SelfSubjectRulesReviews().Create(t.Context(), review, metav1.CreateOptions{})
	if err != nil {
		return err
	}
	want, got := map[string]bool{}, map[string]bool{}
	for _, r := range review.Status.ResourceRules {
		want[fmt.Sprint(r.Verbs, r.APIGroups, r.Resources, r.ResourceNames, []string{})] = true
	}
	for _, r := range review.Status.NonResourceRules {
		want[fmt.Sprint(r.Verbs, []string{}, []string{}, []string{}, r.NonResourceURLs)] = true
	}
	for _, g := range slices.Concat(a.Items, a.Defaults) {
		for _, r := range g.Rules {
			if slices.Contains(g.Clusters, m.Name) && cmp.Or(g.Namespace, ns) == ns {
				got[fmt.Sprint(r.Verbs, r.APIGroups, r.Resources, r.ResourceNames, r.NonResourceURLs)] = true
			}
		}
	}
	return sameRows(a.User+" in "+ns+"@"+m.Name, slices.Collect(maps.Keys(want)), slices.Collect(maps.Keys(got)))
}

// North is the test's own, since the test widens one of its default roles.
func TestAccessReportEqualsTheMembersAnswers(t *testing.T) {
	t.Parallel()
	north := lab.NewMember(t, fleettest.MemberOptions{Name: "north"})
	one, two := newNamespace(t, north), newNamespace(t, north)
	ann, team, account := uniqueName("oidc:ann"), uniqueName("cn=dev,ou=people"), "system:serviceaccount:"+one+":deployer"
	for _, m := range []*fleettest.Member{east, north} {
		addRole(t, m, one, "same", readRule("pods"))
		addRole(t, m, two, "same", readRule("secrets"))
		addRole(t, m, one, "differs", readRule("configmaps", "get"), rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"services"}, Verbs: []string{"delete"}, ResourceNames: []string{m.Name}})
		bindRole(t, m, one, "same", "Role/same", userSubject("other"), groupSubject(team))
		bindRole(t, m, one, "differs", "Role/differs", userSubject(ann), rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Name: "deployer"})
		// None of these is about the two users.
		bindRole(t, m, two, "decoys", "Role/same", groupSubject(ann), userSubject(team), userSubject(strings.ToUpper(ann)), rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Name: "deployer"})
	}
	bindRole(t, north, two, "=dangling\x1b", "Role/differs", userSubject(ann))
	bindRole(t, north, two, "accounts", "ClusterRole/cluster-admin", groupSubject("system:serviceaccounts:"+one))
	grantRule(t, north, "", userSubject(ann), readRule("nodes"))
	cmd := accessCommand(t, ownGateway(t, eastAnd(north.Context())), fleettest.Admin)

	compare := func(args ...string) {
		t.Helper()
		fleettest.Eventually(t, func() error {
			a, err := reportOf[fleet.UserAccess](t, cmd, 0, args...)
			for _, m := range []*fleettest.Member{east, north} {
				err = cmp.Or(err, equalsOwnAnswer(t, a, m, one), equalsOwnAnswer(t, a, m, two))
			}
			return err
		})
	}
	compare(ann, "--group", team)
	compare(ann)
	compare(account)

	table := cmd.Run(t, ann, "--group", team)
	t.Log("\n" + table)
	expectLines(t, table,
		`^Going by --group, `+ann+` is in the group `+team+`\.$`,
		`^east,north +`+one+` +rolebinding/same +role/same +group `+team+` +read pods$`,
		`^east +`+one+` +rolebinding/differs +role/differs +user `+ann+` +get configmaps; delete services \(only east\)$`,
		`^north +`+one+` +rolebinding/differs .*\(only north\)$`,
		`^north +`+two+` +rolebinding/=dangling\\x1b +role/differs .* nothing: the role does not exist$`,
		`^north +<all> +clusterrolebinding/rule-.* read nodes$`,
		`^The gateway knows no credential of `)
	if strings.Contains(table, "system:discovery") || strings.Contains(table, "decoys") {
		t.Errorf("the table has bindings that it should leave out")
	}
	if narrow := cmd.Run(t, ann, "--group", team, "-n", one, "--clusters", "north"); strings.Contains(narrow, two) || strings.Contains(narrow, "east") || !strings.Contains(narrow, "read nodes") {
		t.Errorf("one namespace of one cluster has\n%s", narrow)
	}
	sheet, err := csv.NewReader(strings.NewReader(cmd.Run(t, ann, "--group", team, "-o", "csv"))).ReadAll()
	noError(t, err)
	if same := slices.DeleteFunc(sheet, func(row []string) bool { return !slices.Contains(row, "rolebinding/same") }); len(same) != 2 {
		t.Errorf("the sheet must have a row for each cluster, and has %q", same)
	}

	// Only known groups can show that there are no rights.
	lone := uniqueName("lone")
	bindRole(t, north, one, "lone", "ClusterRole/absent", userSubject(lone))
	onlyNorth := cmd.With("--clusters", "north")
	expectStandings(t, userAccess(t, onlyNorth, 0, lone), "north: Unknown UnknownGroups")
	expectStandings(t, userAccess(t, onlyNorth, 0, lone, "--group", "none"), "north: None")
	noError(t, mentions(onlyNorth.Try(t.Context(), lone, "--group", "none").Stderr, "no binding in these clusters names these groups: none"))

	expectStandings(t, userAccess(t, onlyNorth, 0, lone, "--group", "none", "-n", two), "north: None")

	newcomer := onlyNorth.Try(t.Context(), "newcomer", "--group", team)
	if noError(t, mentions(newcomer.Stdout+newcomer.Stderr, "read pods", "only the rights of the groups")); exitStatusOf(newcomer) != 0 {
		t.Errorf("a user with the rights of a group has the exit status %d", exitStatusOf(newcomer))
	}

	// A default role that somebody has widened is shown, and makes no mistyped name look real.
	basic, err := north.Client.RbacV1().ClusterRoles().Get(t.Context(), "system:basic-user", metav1.GetOptions{})
	noError(t, err)
	basic.Rules = append(basic.Rules, readRule("secrets"))
	_, err = north.Client.RbacV1().ClusterRoles().Update(t.Context(), basic, metav1.UpdateOptions{})
	noError(t, err)
	expectLines(t, onlyNorth.Run(t, lone), `^north +<all> +clusterrolebinding/system:basic-user .* group system:authenticated +read secrets; `)
	noError(t, mentions(onlyNorth.Fail(t, strings.TrimPrefix(ann, "oidc:")), "probably mistyped", "you may mean", `"`+ann+`"`))
}

func TestAccessReportRefusesBadInput(t *testing.T) {
	t.Parallel()
	ns, user, group := newNamespace(t), uniqueName("user"), uniqueName("group")
	bindRole(t, east, ns, "some", "ClusterRole/view", userSubject(user), groupSubject(group))
	cmd := accessCommand(t, gateway, fleettest.Admin)
	for want, args := range map[string][]string{
		"give the name of one user": {""},
		"probably mistyped":         {uniqueName("nobody")},
		"a group has that name":     {group},
		"no space around it":        {user + " "},
		"no anonymous caller":       {"system:anonymous"},
		"--group is empty":          {user, "--group", "a", "--group", ""},
		"has the namespace":         {user, "-n", uniqueName("absent")},
		"is no namespace's name":    {user, "-n", "A_B"},
		"this view has no cluster":  {user, "--clusters", "nowhere"},
		"nowhere":                   {user, "-l", "env=nowhere"},
		"has no cluster that you":   {user, "-l", "env=prod,env=staging"},
	} {
		if r := cmd.Try(t.Context(), args...); exitStatusOf(r) != 1 || r.Stdout != "" || !strings.Contains(r.Stderr, want) {
			t.Errorf("%q: got the exit status %d, %q and %q; want %q", args, exitStatusOf(r), r.Stdout, r.Stderr, want)
		}
	}
	httpGet(t, gateway.Config("", fleettest.Admin), fleet.ReportsPath+"/access").status(t, http.StatusBadRequest, "user is missing")
	noError(t, mentions(accessCommand(t, gateway, fleettest.Alice).Fail(t, fleettest.Alice), "forbidden", "auth can-i --list"))
}

func TestAccessReportClaimsNothingAboutAGap(t *testing.T) {
	t.Parallel()
	ns, user, front := newNamespace(t), uniqueName("user"), west.NewFront(t, "")
	addRole(t, west, ns, "reader", readRule("pods"))
	bindRole(t, west, ns, "reader", "Role/reader", userSubject(user))
	g := ownGateway(t, eastAnd(front.Context()))
	cmd := accessCommand(t, g, fleettest.Admin).With("--clusters", "west", "--group", "none", "-n", ns)
	expectStandings(t, userAccess(t, cmd, 0, user), "west: Some")

	for name, match := range map[string]fleettest.Match{
		"rolebindings": fleettest.Lists("rolebindings"), "clusterrolebindings": fleettest.Lists("clusterrolebindings"), "selfsubjectrulesreviews": fleettest.Path(rulesReviews),
	} {
		for _, code := range []int{http.StatusInternalServerError, http.StatusForbidden, http.StatusNotFound} {
			undo := front.Fail(match, code)
			a, err := reportOf[fleet.UserAccess](t, cmd, 1, uniqueName("nobody"))
			if err != nil || standings(a) != "west: Unknown" || len(a.Gaps) == 0 || !strings.Contains(fmt.Sprint(a.Gaps), name) {
				t.Errorf("after a %d for %s: got %q with the gaps %v, and %v", code, name, standings(a), a.Gaps, err)
			}
			undo()
		}
	}
	for _, code := range []int{http.StatusInternalServerError, http.StatusNotFound} {
		undo := front.Fail(fleettest.Lists("roles"), code)
		expectLines(t, cmd.Try(t.Context(), user).Stdout, `^west .* rolebinding/reader .* unknown: the role could not be read$`, `^INCOMPLETE: roles.rbac`)
		undo()
	}

	front.Close()
	fleettest.Eventually(t, func() error {
		r := accessCommand(t, g, fleettest.Admin).Try(t.Context(), uniqueName("nobody"), "--group", "none")
		if exitStatusOf(r) != 1 || strings.Contains(r.Stderr, "mistyped") {
			t.Fatalf("got the exit status %d and %q", exitStatusOf(r), r.Stderr)
		}
		return mentions(r.Stdout, "INCOMPLETE: west: unreachable", "the report is incomplete here")
	})
}

func TestAccessReportOfAdministrators(t *testing.T) {
	t.Parallel()
	named := lab.NewUser()
	g := readyGateway(t, fleettest.GatewayOptions{
		Members: []fleettest.Context{east.Context()}, Tunnelled: []fleettest.Context{west.Context()}, Args: []string{"--admin-groups=" + named + "-group"},
	})
	cmd := accessCommand(t, g, fleettest.Admin)
	expectStandings(t, userAccess(t, cmd, 0, "root", "--group", "system:masters"), "east: Some StoredCredential, west: Some SystemMasters")
	a := userAccess(t, cmd, 0, named, "--group", named+"-group")
	if expectStandings(t, a, "east: Some StoredCredential, west: Unknown Administrator"); !a.Administrator {
		t.Error("the user is not said to be an administrator")
	}
	// No binding names the user, and yet east lets them in.
	awaitCode(t, g.Config("/clusters/east", named), "/api/v1/nodes", http.StatusOK)
	awaitCode(t, g.Config("/clusters/west", named), "/api/v1/nodes", http.StatusForbidden)

	// As a caller, they read west with their own rights, and one namespace's bindings are not all.
	ns := newNamespace(t)
	grantRule(t, west, ns, userSubject(named), rbacv1.PolicyRule{APIGroups: []string{rbacv1.GroupName}, Resources: []string{"*"}, Verbs: []string{"list"}})
	fleettest.Eventually(t, func() error {
		r := accessCommand(t, g, named).Try(t.Context(), named, "--clusters", "west")
		return mentions(r.Stdout, ns, "unknown: the role could not be read", "rolebindings.rbac.authorization.k8s.io in west: forbidden to you")
	})
}

func TestAccessReportOfAClusterWithAWebhook(t *testing.T) {
	t.Parallel()
	north := lab.NewMember(t, fleettest.MemberOptions{Name: "north", Args: newAuthorizationWebhook(t).args})
	ns, user := newNamespace(t, north), uniqueName("user")
	grantRule(t, east, ns, userSubject(user), readRule("pods"))
	cmd := accessCommand(t, ownGateway(t, eastAnd(north.Context())), fleettest.Admin)
	expectStandings(t, userAccess(t, cmd, 0, user, "--group", "none"), "east: Some, north: Unknown OtherAuthorizer")
	noError(t, mentions(cmd.Fail(t, uniqueName("nobody")), "probably mistyped", "an authorizer beside RBAC may know it"))
}

func TestAccessReportWithAHubAndAScope(t *testing.T) {
	t.Parallel()
	inside, outside, user := newNamespace(t), newNamespace(t), lab.NewUser()
	for _, ns := range []string{inside, outside} {
		grantRule(t, east, ns, userSubject(user), readRule("configmaps"))
	}
	in := followInventories(t, "argocd")
	limit := func(clusterResources string) {
		in.apply(t, argoSecret(in.ns, "narrow", east.URL(), fleettest.Admin, map[string]string{"namespaces": inside, "clusterResources": clusterResources}))
	}
	limit("true")
	noError(t, in.AwaitClusters(t.Context(), "narrow"))
	cmd := accessCommand(t, in.Gateway, fleettest.Admin).With(user, "--group", user+"-group")
	a := userAccess(t, cmd, 0)
	expectStandings(t, a, "narrow: Some Scope Hub")
	if text := fmt.Sprint(a.Items, a.Clusters); strings.Contains(text, outside) || !strings.Contains(text, "no verb of clusters/proxy") {
		t.Errorf("got %s", text)
	}
	awaitCode(t, in.Config("/clusters/narrow", user), configMapsPath(inside), http.StatusForbidden)

	sharedHub(t).grant(t, user, rbacv1.PolicyRule{APIGroups: []string{"cluster.karmada.io"}, Resources: []string{"clusters/proxy"}, ResourceNames: []string{"narrow"}, Verbs: []string{"get"}})
	awaitCode(t, in.Config("/clusters/narrow", user), configMapsPath(inside), http.StatusOK)
	fleettest.Eventually(t, func() error {
		return mentions(cmd.Try(t.Context()).Stdout, "the hub allows the user to get clusters/proxy, but not to create, update, patch, delete it")
	})
	expectStandings(t, userAccess(t, cmd, 0, "-n", outside), "narrow: None Scope Hub")

	// ClusterRoleBindings hold in the scope too, but cannot be read without cluster-scoped types.
	limit("false")
	fleettest.Eventually(t, func() error {
		return mentions(cmd.Try(t.Context()).Stdout, "INCOMPLETE: clusterrolebindings", "keeps the gateway from cluster-scoped types", inside)
	})
}

func TestAccessReportGoesByCredentials(t *testing.T) {
	t.Parallel()
	ns, ann, dev, ops, lost := newNamespace(t), uniqueName("ann"), uniqueName("dev"), uniqueName("ops"), uniqueName("lost")
	for _, m := range []*fleettest.Member{east, west} {
		addRole(t, m, ns, "reader", readRule("configmaps"))
		for _, group := range []string{dev, ops, lost} {
			bindRole(t, m, ns, group, "Role/reader", groupSubject(group))
		}
	}
	g := ownGateway(t, lab.Contexts())
	post := func(path string, request, reply any) {
		t.Helper()
		body, _ := json.Marshal(request)
		r := httpSend(t, g.Config("", fleettest.Admin), http.MethodPost, path, string(body))
		if err := json.Unmarshal(r.body, reply); err != nil || r.expect(http.StatusOK) != nil && r.expect(http.StatusCreated) != nil {
			t.Fatalf("%s: got %s", path, r.body)
		}
	}
	issue := func(group string, limits fleet.Restrictions) (token fleet.Token) {
		post(fleet.TokenPath, fleet.TokenRequest{User: ann, Groups: []string{group}, ExpirationSeconds: 3600, Restrictions: limits}, &token)
		return token
	}
	onlyWest := fleet.Restrictions{ReadOnly: true, Clusters: fleet.ClusterLabel + "=west"}
	full, narrow, revoked := issue(dev, fleet.Restrictions{}), issue(ops, onlyWest), issue(lost, fleet.Restrictions{})
	post(fleet.RevocationsPath, fleet.RevocationRequest{ID: revoked.Credential.ID}, new(fleet.RevocationResult))
	for cluster, code := range map[string]int{"west": http.StatusOK, "east": http.StatusForbidden} {
		config := g.Config("/clusters/"+cluster, fleettest.Admin)
		config.BearerToken = narrow.Token
		awaitCode(t, config, configMapsPath(ns), code)
	}

	cmd := accessCommand(t, g, fleettest.Admin)
	table := cmd.Run(t, ann)
	expectLines(t, table,
		`^Going by their active credentials, `+ann+` is in the groups `+dev+`, `+ops+`\.$`,
		`^east,west .* group `+dev+` +read configmaps$`,
		`^west .* group `+ops+` +read configmaps \(held only with read-only credentials\)$`,
		`^east +some +only credentials for other clusters have these groups, so they do not count: `+ops+`$`,
		`^`+full.Credential.ID+` +token +`+ann+` +`+dev+` +<none> +admin +20\S+ +<none> +Active$`,
		`^`+narrow.Credential.ID+` +token +`+ann+` +`+ops+` +reading; \S+=west +admin +20\S+ +20\S+ +Active$`,
		`^`+revoked.Credential.ID+` +token +`+ann+` +`+lost+` .* Revoked$`)
	if strings.Contains(table, "rolebinding/"+lost) || strings.Contains(table+cmd.Run(t, ann, "-o", "yaml"), full.Token) {
		t.Errorf("the report has a revoked credential's group, or a token:\n%s", table)
	}
	noError(t, mentions(cmd.Try(t.Context(), ann, "--group", dev).Stderr, "also have the groups "+ops))
	noError(t, mentions(cmd.Fail(t, ann+"x"), "probably mistyped", `you may mean "`+ann+`"`))

	// A read-only administrator gets the same report, and one who is limited to some clusters gets none.
	asAdministrator := func(limits fleet.Restrictions) fleettest.Command {
		var token fleet.Token
		post(fleet.TokenPath, fleet.TokenRequest{User: "auditor", Groups: []string{"system:masters"}, ExpirationSeconds: 3600, Restrictions: limits}, &token)
		config, file := g.Config("/fleet", fleettest.Admin), filepath.Join(t.TempDir(), "kubeconfig")
		config.BearerToken = token.Token
		noError(t, fleettest.WriteKubeconfig(file, fleettest.ContextOf("test", config)))
		return lab.Fleetgate(t).With("--kubeconfig", file, "access")
	}
	noError(t, sameRows("a read-only administrator's", userAccess(t, cmd, 0, ann).Items, userAccess(t, asAdministrator(fleet.Restrictions{ReadOnly: true}), 0, ann).Items))
	noError(t, mentions(asAdministrator(onlyWest).Fail(t, ann), "your credential is limited"))

	post(fleet.RevocationsPath, fleet.RevocationRequest{User: ann, Reason: "has left"}, new(fleet.RevocationResult))
	if table := cmd.Run(t, ann); !strings.HasPrefix(table, "REVOKED: admin revoked "+ann) || !strings.Contains(table, "(has left)") {
		t.Errorf("the report does not start with the revocation:\n%s", table)
	}
	expectStandings(t, userAccess(t, cmd, 0, ann), "east: Unknown UnknownGroups, west: Unknown UnknownGroups")
	expectLines(t, cmd.Run(t, ann, "-o", "csv"), `^revocation,`+ann+`,.*has left`, `^credential,.*`+narrow.Credential.ID)
}
