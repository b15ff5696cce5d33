package cluster

import (
	"fmt"
	"io"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
)

// PrintDuplicates writes an empty line and a table of the duplicates, or nothing if there are none.
func PrintDuplicates(out io.Writer, duplicates []fleet.Duplicate) error {
	if len(duplicates) == 0 {
		return nil
	}
	rows := [][]string{{"DUPLICATE", "SOURCE", "OF", "ADDRESS", "PROBLEM", "IF IT IS A CLONE"}}
	for _, d := range duplicates {
		rows = append(rows, []string{d.Entry, d.Source, d.Cluster, d.Address, d.Problem, d.IfClone})
	}
	if _, err := fmt.Fprintln(out); err != nil {
		return err
	}
	return table(out, rows)
}

// printListedDuplicates writes the duplicates that the status of the clusters lists, and counts the rest.
func printListedDuplicates(out io.Writer, clusters []clusterv1alpha1.Cluster) error {
	var listed []fleet.Duplicate
	var all int
	for _, c := range clusters {
		all += int(c.Status.DuplicateCount)
		for _, d := range c.Status.Duplicates {
			listed = append(listed, d.Of(c.Name))
		}
	}
	err := PrintDuplicates(out, listed)
	if err == nil && all > len(listed) {
		_, err = fmt.Fprintf(out, "There are %d more, which \"fleetgate status\" lists.\n", all-len(listed))
	}
	return err
}
