package cluster

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/redact"
)

// List prints the Clusters that a label selector matches, as a table, name, json or yaml. A table is
// followed by their guards and duplicates, and by the absent clusters that match.
func (g *Gateway) List(ctx context.Context, selector, format string) error {
	found, err := g.Find(ctx, selector)
	if err != nil {
		return err
	}
	var rows [][]string
	switch format {
	case "name":
		for _, c := range found {
			rows = append(rows, []string{c.Name})
		}
		return write(g.out, table(rows))
	case "json", "yaml":
		list := clusterv1alpha1.ClusterList{TypeMeta: clusterType(), Items: []clusterv1alpha1.Cluster{}}
		list.Kind += "List"
		for _, c := range found {
			list.Items = append(list.Items, printable(c))
		}
		return safetext.Encode(g.out, format, list)
	}

	headings, _ := columns(&clusterv1alpha1.Cluster{})
	guards := guardsTable(found...)
	if guards != "" {
		headings = append(headings, "Guards")
	}
	rows = append(rows, strings.Fields(strings.ToUpper(strings.Join(headings, " "))))
	for _, c := range found {
		_, values := columns(&c)
		if guards != "" {
			values = append(values, fleet.GuardsOf(c.Annotations).Summary(time.Now()))
		}
		rows = append(rows, values)
	}
	if err := write(g.out, table(rows)+guards+scopesTable(found)+listedDuplicates(found...)); err != nil {
		return err
	}
	absent, err := g.visibleAbsent(ctx, selector)
	if err != nil || len(absent) == 0 {
		return err
	}
	if err := write(g.out, section(absentRows(absent))); err != nil {
		return err
	}
	g.say(`What was set on these is kept, and returns when one is a member again. To forget one, run "fleetgate cluster remove %s".`, absent[0].Name)
	return nil
}

func write(out io.Writer, text string) error {
	_, err := io.WriteString(out, text)
	return err
}

// table aligns rows. Cells may come from a member, and are made safe for a terminal.
func table(rows [][]string) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(safetext.Line(cell), "-")
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // a strings.Builder does not fail
	return text.String()
}

// section returns an empty line and a table, or nothing if there is no row below the headings.
func section(rows [][]string) string {
	if len(rows) <= 1 {
		return ""
	}
	return "\n" + table(rows)
}

// columns returns the headings of a cluster's summary, and its values.
func columns(c *clusterv1alpha1.Cluster) (headings, values []string) {
	s := redact.Cluster(c).Summary()
	return []string{"Name", "Source", "Credential", "Endpoint", "Accepted", "Ready", "Version", "Labels"},
		[]string{s.DisplayName(), s.Source, s.CredentialType, s.Endpoint, strconv.FormatBool(s.Accepted), strconv.FormatBool(s.Ready), s.Version, labels.Set(s.Labels).String()}
}

func printable(c clusterv1alpha1.Cluster) clusterv1alpha1.Cluster {
	c.TypeMeta, c.ManagedFields = clusterType(), nil
	return *redact.Cluster(&c)
}

// Print writes one cluster, with its metrics and conditions, in one of the formats table, json and yaml.
func Print(out io.Writer, format string, c *clusterv1alpha1.Cluster) error {
	if format != "table" {
		return safetext.Encode(out, format, printable(*c))
	}
	var facts [][]string
	headings, values := columns(c)
	for i, heading := range headings {
		facts = append(facts, []string{heading + ":", values[i]})
	}
	if a, added := accountOf(c); added {
		facts = append(facts, []string{"Account:", a.String()})
	}
	nodes, resources := metrics(c.Summary().Metrics)
	facts = append(facts, []string{"Nodes:", nodes})
	conditions := [][]string{{"CONDITION", "STATUS", "REASON", "SINCE", "MESSAGE"}}
	for _, cond := range c.Status.Conditions {
		conditions = append(conditions, []string{cond.Type, string(cond.Status), cond.Reason, cond.LastTransitionTime.UTC().Format(time.RFC3339), cond.Message})
	}
	return write(out, table(facts)+guardsTable(*c)+section(resources)+section(conditions)+listedDuplicates(*c))
}

// DuplicatesTable returns an empty line and a table of the duplicates, or nothing if there are none.
func DuplicatesTable(duplicates []fleet.Duplicate) string {
	rows := [][]string{{"DUPLICATE", "SOURCE", "OF", "ADDRESS", "PROBLEM", "IF IT IS A CLONE"}}
	for _, d := range duplicates {
		rows = append(rows, []string{d.Entry, d.Source, d.Cluster, d.Address, d.Problem, d.IfClone})
	}
	return section(rows)
}

// listedDuplicates returns a table of the duplicates that the status of the clusters lists, and counts the rest.
func listedDuplicates(clusters ...clusterv1alpha1.Cluster) string {
	var listed []fleet.Duplicate
	var all int
	for _, c := range clusters {
		all += int(c.Status.DuplicateCount)
		for _, d := range c.Status.Duplicates {
			listed = append(listed, d.Of(c.Name))
		}
	}
	text := DuplicatesTable(listed)
	if all > len(listed) {
		text += fmt.Sprintf("There are %d more, which \"fleetgate status\" lists.\n", all-len(listed))
	}
	return text
}

// metrics returns a cluster's count of nodes, and a table of its resources. Either is empty where unknown.
func metrics(m *clusterv1alpha1.Metrics) (nodes string, rows [][]string) {
	if m == nil {
		return "", nil
	}
	rows = [][]string{{"RESOURCE", "CAPACITY", "ALLOCATABLE", "USAGE"}}
	nodes = fmt.Sprintf("%d of %d ready, %d in the control plane", m.ReadyNodes, m.Nodes, m.ControlPlaneNodes)
	lists := []corev1.ResourceList{m.Capacity, m.Allocatable, m.Usage}
	names := corev1.ResourceList{}
	for _, list := range lists {
		maps.Copy(names, list)
	}
	for _, name := range slices.Sorted(maps.Keys(names)) {
		row := []string{string(name)}
		for _, list := range lists {
			cell := ""
			if amount, known := list[name]; known {
				cell = amount.String()
			}
			row = append(row, cell)
		}
		rows = append(rows, row)
	}
	return nodes, rows
}
