package reports

import (
	"bufio"
	"cmp"
	"context"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/output"
)

// UpgradeCheck prints what stands in the way of an upgrade to a release. It returns ErrFindings if anything does.
func (c Command) UpgradeCheck(ctx context.Context, to string) error {
	var check fleet.UpgradeCheck
	if err := c.get(ctx, fleet.UpgradeReport, url.Values{fleet.ToParameter: {to}}, &check); err != nil {
		return err
	}
	err := c.print(printout{
		report: check, coverage: check.Coverage,
		table: func(out *bufio.Writer) { writeUpgradeTables(out, check) }, csv: func() *output.Rows { return upgradeSheet(check) },
	})
	if err == nil && slices.ContainsFunc(check.Items, func(c fleet.ClusterUpgrade) bool { return c.Result != fleet.UpgradeReady }) {
		return ErrFindings
	}
	return err
}

func writeUpgradeTables(out *bufio.Writer, check fleet.UpgradeCheck) {
	results := &output.Rows{Header: []string{"CLUSTER", "VERSION", "TO", "RESULT"}}
	apis := &output.Rows{Header: []string{"CLUSTER", "API", "RESOURCE", "REMOVED IN", "USE INSTEAD", "OBJECT", "USED BY"}}
	nodes := &output.Rows{Header: []string{"CLUSTER", "KUBELET", "PROBLEM", "NODES"}}
	for _, c := range check.Items {
		results.Add(c.Cluster, output.OrNone(c.Version), check.To, string(c.Result))
		for _, use := range c.RemovedAPIs {
			by := "some client, since the API server started"
			if use.Evidence == fleet.InManagedFields {
				if by = use.Manager; !use.Time.IsZero() {
					by += ", on " + use.Time.Format(time.DateOnly)
				}
			}
			apis.Add(c.Cluster, use.APIVersion, use.Resource, cmp.Or(use.RemovedIn, "unknown"), output.OrNone(use.Replacement),
				output.OrNone(strings.TrimPrefix(use.Namespace+"/"+use.Name, "/")), by)
		}
		for _, skew := range c.Nodes {
			nodes.Add(c.Cluster, skew.KubeletVersion, skew.Problem, fleet.NameSome(skew.Names))
		}
	}
	results.WriteTable(out)
	for _, findings := range []*output.Rows{apis, nodes} {
		if len(findings.Cells) > 0 {
			_ = out.WriteByte('\n')
			findings.WriteTable(out)
		}
	}
}

// upgradeSheet has a row for each finding, and one for each cluster that has none.
func upgradeSheet(check fleet.UpgradeCheck) *output.Rows {
	rows := &output.Rows{Header: []string{
		"CLUSTER", "VERSION", "RESULT", "EVIDENCE", "API", "RESOURCE", "REMOVED IN", "USE INSTEAD", "NAMESPACE", "NAME", "MANAGER", "TIME", "KUBELET", "PROBLEM",
	}}
	for _, c := range check.Items {
		add := func(cells ...any) {
			row := append([]any{c.Cluster, c.Version, string(c.Result)}, cells...)
			rows.Add(append(row, make([]any, len(rows.Header)-len(row))...)...)
		}
		for _, use := range c.RemovedAPIs {
			var at any
			if !use.Time.IsZero() {
				at = use.Time.Format(time.RFC3339)
			}
			add(string(use.Evidence), use.APIVersion, use.Resource, cmp.Or(use.RemovedIn, "unknown"), use.Replacement, use.Namespace, use.Name, use.Manager, at)
		}
		for _, skew := range c.Nodes {
			for _, name := range skew.Names {
				add("kubelet", nil, "nodes", nil, nil, nil, name, nil, nil, skew.KubeletVersion, skew.Problem)
			}
		}
		if len(c.RemovedAPIs)+len(c.Nodes) == 0 {
			add()
		}
	}
	return rows
}
