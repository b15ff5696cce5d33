package cluster

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/redact"
)

// table writes aligned rows. Cells may come from a member, and are made safe for a terminal.
func table(out io.Writer, rows [][]string) error {
	w := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(safetext.Line(cell), "-")
		}
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t")) // Flush reports a failure
	}
	return w.Flush()
}

func encode(out io.Writer, format string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	data = append(safetext.JSON(data), '\n')
	if err == nil && format == "yaml" {
		data, err = yaml.JSONToYAML(data)
	}
	if err == nil {
		_, err = out.Write(data)
	}
	return err
}

// columns returns the headings of a cluster's summary, and its values.
func columns(c *clusterv1alpha1.Cluster) (headings, values []string) {
	s := redact.Cluster(c).Summary()
	return []string{"Name", "Source", "Credential", "Endpoint", "Accepted", "Ready", "Version", "Labels"},
		[]string{s.DisplayName(), s.Source, s.CredentialType, s.Endpoint, strconv.FormatBool(s.Accepted), strconv.FormatBool(s.Ready), s.Version, labels.Set(s.Labels).String()}
}

// PrintList writes clusters in one of the formats table, name, json and yaml.
func PrintList(out io.Writer, format string, clusters []clusterv1alpha1.Cluster) error {
	var rows [][]string
	switch format {
	case "name":
		for _, c := range clusters {
			rows = append(rows, []string{c.Name})
		}
	case "table":
		headings, _ := columns(&clusterv1alpha1.Cluster{})
		rows = append(rows, strings.Fields(strings.ToUpper(strings.Join(headings, " "))))
		for i := range clusters {
			_, values := columns(&clusters[i])
			rows = append(rows, values)
		}
	default:
		list := clusterv1alpha1.ClusterList{TypeMeta: clusterType(), Items: []clusterv1alpha1.Cluster{}}
		list.Kind += "List"
		for _, c := range clusters {
			list.Items = append(list.Items, printable(c))
		}
		return encode(out, format, list)
	}
	return table(out, rows)
}

func printable(c clusterv1alpha1.Cluster) clusterv1alpha1.Cluster {
	c.TypeMeta, c.ManagedFields = clusterType(), nil
	return *redact.Cluster(&c)
}

// Print writes one cluster, with its metrics and conditions, in one of the formats table, json and yaml.
func Print(out io.Writer, format string, c *clusterv1alpha1.Cluster) error {
	if format != "table" {
		return encode(out, format, printable(*c))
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
	if err := table(out, append(facts, []string{"Nodes:", nodes})); err != nil {
		return err
	}
	for _, rows := range [][][]string{resources, conditions(c.Status.Conditions)} {
		if len(rows) == 1 { // only headings
			continue
		}
		if _, err := fmt.Fprintln(out); err != nil {
			return err
		}
		if err := table(out, rows); err != nil {
			return err
		}
	}
	return printListedDuplicates(out, []clusterv1alpha1.Cluster{*c})
}

func conditions(list []metav1.Condition) [][]string {
	rows := [][]string{{"CONDITION", "STATUS", "REASON", "SINCE", "MESSAGE"}}
	for _, c := range list {
		rows = append(rows, []string{c.Type, string(c.Status), c.Reason, c.LastTransitionTime.UTC().Format("2006-01-02T15:04:05Z"), c.Message})
	}
	return rows
}

// PrintCheck writes one line for each test, or the whole as json or yaml.
func PrintCheck(out io.Writer, format string, check fleet.Check) error {
	if format != "table" {
		return encode(out, format, check)
	}
	var rows [][]string
	for _, test := range check.Tests {
		if test.Fix != "" {
			test.Message += ". Fix: " + test.Fix
		}
		rows = append(rows, []string{string(test.Outcome), test.Test, test.Message})
	}
	return table(out, rows)
}
