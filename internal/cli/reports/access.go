package reports

import (
	"bufio"
	"context"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/credentials"
	"github.com/fleetgate/fleetgate/internal/cli/output"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

// AccessOptions are the argument and the flags of "fleetgate access".
type AccessOptions struct {
	User, Namespace string
	Groups          []string
}

// Access prints what a user may do in each cluster, and the user's credentials.
func (c Command) Access(ctx context.Context, o AccessOptions) error {
	var a fleet.UserAccess
	err := c.get(ctx, fleet.AccessReport, url.Values{fleet.UserParameter: {o.User}, fleet.GroupParameter: o.Groups, fleet.NamespaceParameter: {o.Namespace}}, &a)
	if err != nil {
		return err
	}
	return c.print(printout{
		report: a, coverage: a.Coverage,
		table: func(out *bufio.Writer) { writeAccessTables(out, a) }, csv: func() *output.Rows { return accessSheet(a) },
	})
}

func writeAccessTables(out *bufio.Writer, a fleet.UserAccess) {
	if a.Revocation != nil {
		safetext.Say(out, "REVOKED: %s", describeRevocation(a))
	}
	safetext.Say(out, "%s", describeUser(a))
	for _, rows := range []*output.Rows{grantTable(a), clusterTable(a), credentials.Rows(a.Credentials)} {
		if len(rows.Cells) > 0 {
			safetext.Say(out, "")
			rows.WriteTable(out)
		}
	}
	if len(a.Credentials) == 0 {
		safetext.Say(out, "")
		safetext.Say(out, "The gateway knows no credential of %s.", a.User)
	}
}

func describeRevocation(a fleet.UserAccess) string {
	r, reason := a.Revocation, ""
	if r.Reason != "" {
		reason = " (" + r.Reason + ")"
	}
	return fmt.Sprintf("%s revoked %s on %s%s. The gateway refuses the user, but the bindings remain in the clusters.", r.By, a.User, r.At.UTC().Format(time.DateOnly), reason)
}

// describeUser says which groups the report has counted, and why.
func describeUser(a fleet.UserAccess) string {
	groups := "no group"
	if len(a.Groups) == 1 {
		groups = "the group " + a.Groups[0]
	} else if len(a.Groups) > 1 {
		groups = "the groups " + fleet.NameSome(a.Groups)
	}
	var text string
	switch a.GroupsFrom {
	case fleet.GroupsGiven:
		text = fmt.Sprintf("Going by --group, %s is in %s.", a.User, groups)
	case fleet.GroupsOfCredentials:
		text = fmt.Sprintf("Going by their active credentials, %s is in %s.", a.User, groups)
	case fleet.GroupsOfServiceAccount:
		text = fmt.Sprintf("As a service account, %s is in %s.", a.User, groups)
	default:
		text = fmt.Sprintf("The groups of %s are unknown, since the gateway knows no active credential.", a.User)
	}
	if a.Administrator {
		text += " That includes a group of the gateway's ADMINISTRATORS."
	}
	if a.Namespace != "" {
		text += " This is only about the namespace " + a.Namespace + "."
	}
	return text
}

func grantTable(a fleet.UserAccess) *output.Rows {
	rows := &output.Rows{Header: []string{"CLUSTERS", "NAMESPACE", "BINDING", "ROLE", "SUBJECT", "ALLOWS"}}
	for _, g := range a.Items {
		rows.Add(nameClusters(g.Clusters, len(a.Clusters)), namespaceOf(g), g.Binding, g.Role, subjectsOf(g), allowsOf(g))
	}
	return rows
}

// clusterTable has what the bindings do not show. The clusters of which the same is to be said share a line.
func clusterTable(a fleet.UserAccess) *output.Rows {
	type line struct{ rights, note string }
	var order []line
	clusters := map[line][]string{}
	for _, c := range a.Clusters {
		for _, note := range notesOf(c) {
			l := line{strings.ToLower(string(c.Rights)), note}
			if clusters[l] == nil {
				order = append(order, l)
			}
			clusters[l] = append(clusters[l], c.Cluster)
		}
	}
	rows := &output.Rows{Header: []string{"CLUSTERS", "RIGHTS", "NOTE"}}
	for _, l := range order {
		rows.Add(nameClusters(clusters[l], len(a.Clusters)), l.rights, l.note)
	}
	return rows
}

func notesOf(c fleet.ClusterAccess) (notes []string) {
	for _, caveat := range c.Caveats {
		notes = append(notes, caveat.Message)
	}
	switch {
	case len(notes) > 0, c.Rights == fleet.SomeRights:
		return notes
	case c.Rights == fleet.NoRights:
		return []string{"no binding allows more than discovery and questions about oneself"}
	}
	return []string{"the report is incomplete here"}
}

func nameClusters(names []string, total int) string {
	const most = 6
	switch {
	case len(names) <= most:
		return strings.Join(names, ",")
	case len(names) == total:
		return fmt.Sprintf("all %d", total)
	}
	return fmt.Sprintf("%s and %d more", strings.Join(names[:most-1], ","), len(names)-most+1)
}

func namespaceOf(g fleet.Grant) string {
	if g.Namespace == "" {
		return "<all>"
	}
	return g.Namespace
}

func subjectsOf(g fleet.Grant) string {
	var names []string
	for _, s := range g.Subjects {
		if s.Kind == rbacv1.ServiceAccountKind {
			s.Name = s.Namespace + "/" + s.Name
		}
		names = append(names, strings.ToLower(s.Kind)+" "+s.Name)
	}
	return fleet.NameSome(names)
}

func allowsOf(g fleet.Grant) string {
	if g.ReadOnly && len(g.Rules) > 0 {
		return g.Summary + " (held only with read-only credentials)"
	}
	return g.Summary
}

// accessSheet folds nothing, so that it can be filtered by cluster. Its column RECORD says what a row is about.
func accessSheet(a fleet.UserAccess) *output.Rows {
	held := credentials.Rows(a.Credentials)
	rows := &output.Rows{Header: []string{"RECORD", "USER", "CLUSTER", "NAMESPACE", "BINDING", "ROLE", "SUBJECT", "ALLOWS", "RIGHTS", "NOTE"}}
	for _, heading := range held.Header {
		if !slices.Contains(rows.Header, heading) {
			rows.Header = append(rows.Header, heading)
		}
	}
	add := func(record string, cells map[string]any) {
		row := []any{record, a.User}
		for _, heading := range rows.Header[len(row):] {
			row = append(row, cells[heading])
		}
		rows.Add(row...)
	}
	if a.Revocation != nil {
		add("revocation", map[string]any{"STATE": string(fleet.CredentialRevoked), "NOTE": describeRevocation(a)})
	}
	add("user", map[string]any{"NAMESPACE": a.Namespace, "GROUPS": strings.Join(a.Groups, ","), "NOTE": describeUser(a)})
	for _, c := range a.Clusters {
		add("cluster", map[string]any{"CLUSTER": c.Cluster, "RIGHTS": strings.ToLower(string(c.Rights)), "NOTE": strings.Join(notesOf(c), "; ")})
	}
	for _, g := range a.Items {
		for _, cluster := range g.Clusters {
			add("binding", map[string]any{"CLUSTER": cluster, "NAMESPACE": namespaceOf(g), "BINDING": g.Binding, "ROLE": g.Role, "SUBJECT": subjectsOf(g), "ALLOWS": allowsOf(g)})
		}
	}
	for _, row := range held.Cells {
		cells := map[string]any{}
		for i, heading := range held.Header {
			cells[heading] = row[i]
		}
		add("credential", cells)
	}
	return rows
}
