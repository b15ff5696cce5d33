package reports

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"net/url"
	"slices"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/output"
)

// Checks has the gateway test its way to each cluster. It returns an error if a test has failed.
func (c Command) Checks(ctx context.Context) error {
	var list fleet.CheckList
	if err := c.get(ctx, fleet.ChecksReport, url.Values{}, &list); err != nil {
		return err
	}
	// The table has a line for each test that needs attention, and one for each cluster that has none.
	table := &output.Rows{Header: []string{"CLUSTER", "RESULT", "TEST", "MESSAGE"}}
	var failed []string
	for _, check := range list.Items {
		before := len(table.Cells)
		for _, test := range check.Tests {
			if test.Outcome == fleet.Failed || test.Outcome == fleet.Warned {
				table.Add(check.Cluster, string(test.Outcome), test.Test, test.Advice())
			}
		}
		if len(table.Cells) == before {
			table.Add(check.Cluster, string(fleet.Passed), "all", "")
		} else if slices.ContainsFunc(check.Tests, func(f fleet.Finding) bool { return f.Outcome == fleet.Failed }) {
			failed = append(failed, check.Cluster)
		}
	}
	err := c.print(printout{
		report: list, coverage: list.Coverage,
		table: func(out *bufio.Writer) { table.WriteTable(out) }, csv: func() *output.Rows { return CheckSheet(list.Items...) },
	})
	if len(failed) > 0 {
		err = cmp.Or(err, fmt.Errorf("%d of %d clusters failed the check: %s", len(failed), len(list.Items), fleet.NameSome(failed)))
	}
	return err
}

// CheckSheet returns a row for each test.
func CheckSheet(checks ...fleet.Check) *output.Rows {
	rows := &output.Rows{Header: []string{"CLUSTER", "RESULT", "TEST", "MESSAGE", "FIX"}}
	for _, check := range checks {
		for _, test := range check.Tests {
			rows.Add(check.Cluster, string(test.Outcome), test.Test, test.Message, test.Fix)
		}
	}
	return rows
}
