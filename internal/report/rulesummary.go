package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
)

const (
	// A summary has so many clauses, and each names so many targets and verbs. It counts the rest.
	maxClauses, maxTargets, maxVerbs = 4, 3, 8
	// maxSummaryWork bounds the bytes that a role's rules come to once they are multiplied out.
	maxSummaryWork = 4 << 20
)

// target is what a rule is about: a type, some objects of a type, or a path.
type target struct {
	text string
	// rank is lower for what tends to lead to further rights, so that a shortened summary keeps that.
	rank int
}

// clause is the targets that have the same verbs.
type clause struct {
	verbs   string
	targets []target
	rank    int
}

// summarize says in a line what rules allow. For a RoleBinding, clusterScoped tells the types that its namespace cannot hold.
// It is nil for a ClusterRoleBinding.
func summarize(rules []rbacv1.PolicyRule, clusterScoped func(schema.GroupResource) bool) string {
	if summaryWork(rules) > maxSummaryWork {
		return "too much to sum up; -o yaml has the rules"
	}
	allowed := multiplyOut(rules, clusterScoped)
	switch {
	case allowed[resourceTarget("*", "*", nil)].Has(rbacv1.VerbAll):
		return "everything"
	case len(allowed) == 0 && len(rules) > 0 && clusterScoped != nil:
		return "nothing: the role's rules do not apply in a namespace"
	case len(allowed) == 0:
		return "nothing: the role has no rules"
	}
	var texts []string
	clauses := clausesOf(allowed)
	for _, c := range clauses[:min(len(clauses), maxClauses)] {
		var names []string
		for _, t := range c.targets {
			names = append(names, t.text)
		}
		texts = append(texts, c.verbs+" "+fleet.NameFirst(names, maxTargets))
	}
	if rest := clauses[len(texts):]; len(rest) > 0 {
		n := 0
		for _, c := range rest {
			n += len(c.targets)
		}
		texts = append(texts, fmt.Sprintf("and rights to %d more", n))
	}
	return strings.Join(texts, "; ")
}

func summaryWork(rules []rbacv1.PolicyRule) (work int64) {
	size := func(lists ...[]string) (n int64) {
		for _, value := range slices.Concat(lists...) {
			n += int64(len(value)) + 16
		}
		return n
	}
	for _, r := range rules {
		groups, resources := int64(len(r.APIGroups)), int64(len(r.Resources))
		work += (groups*resources+int64(len(r.NonResourceURLs)))*(64+size(r.Verbs, r.ResourceNames)) + groups*size(r.Resources) + resources*size(r.APIGroups)
		if work > maxSummaryWork {
			break
		}
	}
	return work
}

// multiplyOut returns the verbs that rules allow on each target.
func multiplyOut(rules []rbacv1.PolicyRule, clusterScoped func(schema.GroupResource) bool) map[target]sets.Set[string] {
	allowed := map[target]sets.Set[string]{}
	add := func(t target, verbs []string) {
		if len(verbs) > 0 && allowed[t] == nil {
			allowed[t] = sets.New[string]()
		}
		allowed[t].Insert(verbs...)
	}
	for _, r := range rules {
		for _, group := range r.APIGroups {
			for _, resource := range r.Resources {
				verbs := r.Verbs
				if parent, _, _ := strings.Cut(resource, "/"); clusterScoped != nil && clusterScoped(schema.GroupResource{Group: group, Resource: parent}) {
					// Others, such as bind on a ClusterRole, are asked about within a namespace.
					verbs = slices.DeleteFunc(slices.Clone(verbs), isRequestVerb)
				}
				add(resourceTarget(group, resource, r.ResourceNames), verbs)
			}
		}
		for _, path := range r.NonResourceURLs {
			if clusterScoped == nil {
				add(target{text: fmt.Sprintf("the path %.100s", path), rank: len(sensitiveResources()) + 2}, r.Verbs)
			}
		}
	}
	return allowed
}

// sensitiveResources are in the order in which a summary names them.
func sensitiveResources() []string {
	return []string{
		"*", "users", "groups", "clusterrolebindings", "clusterroles", "secrets", "rolebindings", "roles", "serviceaccounts/token", "nodes/proxy", "pods/exec",
		"mutatingwebhookconfigurations", "certificatesigningrequests/approval", "serviceaccounts", "pods", "deployments", "configmaps",
	}
}

func resourceTarget(group, resource string, names []string) target {
	sensitive := sensitiveResources()
	t := target{rank: slices.Index(sensitive, resource) + 1}
	if t.rank == 0 {
		t.rank = len(sensitive) + 1
	}
	parent, subresource, hasSubresource := strings.Cut(resource, "/")
	switch {
	case group == "*" && resource == "*":
		t = target{text: "all types"}
	case resource == "*":
		t.text = fmt.Sprintf("all types of %.100s", cmp.Or(group, "the core group"))
	case group == "":
		t.text = fmt.Sprintf("%.100s", resource)
	default:
		if t.text = fmt.Sprintf("%.100s.%.100s", parent, group); hasSubresource {
			t.text += fmt.Sprintf("/%.100s", subresource)
		}
	}
	if len(names) > 0 {
		t.text += fmt.Sprintf(" (only %.200s)", fleet.NameFirst(names, maxTargets))
	}
	return t
}

// clausesOf puts the targets with equal verbs together. The clauses that matter most come first.
func clausesOf(allowed map[target]sets.Set[string]) []*clause {
	byVerbs := map[string]*clause{}
	for _, t := range slices.SortedFunc(maps.Keys(allowed), func(a, b target) int { return cmp.Or(a.rank-b.rank, strings.Compare(a.text, b.text)) }) {
		verbs := describeVerbs(allowed[t])
		if byVerbs[verbs] == nil {
			byVerbs[verbs] = &clause{verbs: verbs, rank: t.rank}
			if allowed[t].HasAny("impersonate", "escalate", "bind") {
				byVerbs[verbs].rank = 0
			}
		}
		byVerbs[verbs].targets = append(byVerbs[verbs].targets, t)
	}
	return slices.SortedFunc(maps.Values(byVerbs), func(a, b *clause) int { return cmp.Or(a.rank-b.rank, strings.Compare(a.verbs, b.verbs)) })
}

func isRequestVerb(verb string) bool {
	return slices.Contains([]string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection"}, verb)
}

// describeVerbs says "read" for all of get, list and watch, and "write" for all of create, update, patch and delete.
func describeVerbs(verbs sets.Set[string]) string {
	if verbs.Has(rbacv1.VerbAll) {
		return "do anything with"
	}
	var words []string
	rest := verbs.Clone()
	if rest.HasAll("get", "list", "watch") {
		words, rest = append(words, "read"), rest.Delete("get", "list", "watch")
	}
	if rest.HasAll("create", "update", "patch", "delete") {
		words, rest = append(words, "write"), rest.Delete("create", "update", "patch", "delete", "deletecollection")
	}
	for _, verb := range sets.List(rest) {
		if verb == "read" || verb == "write" { // no request has such a verb, and it must not pass for the word
			verb = `"` + verb + `"`
		}
		words = append(words, fmt.Sprintf("%.40s", verb))
	}
	if n := len(words); n > 1 && n <= maxVerbs {
		return strings.Join(words[:n-1], ", ") + " and " + words[n-1]
	}
	return fleet.NameFirst(words, maxVerbs)
}
