package cli

import (
	"fmt"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// maxNamedFailures bounds the lines about single clusters that one report can cause.
const maxNamedFailures = 10

// progress remembers what serve has said, by subject, so that it prints only changes.
type progress map[string]string

// news returns the lines that report adds to what was said before.
func (p *progress) news(report fleet.Report) (lines []string) {
	before, now := *p, progress{}
	*p = now
	changed := func(subject, state string) bool {
		now[subject] = state
		return before[subject] != state
	}

	ready := 0
	for _, c := range report.Clusters {
		switch {
		case c.Ready:
			ready++
		case c.Message == "": // not checked yet
		case changed("cluster "+c.Name, "not ready") && len(lines) < maxNamedFailures:
			lines = append(lines, fmt.Sprintf("Cluster %s is not ready: %s", c.Name, oneLine(c.Message)))
		}
	}
	if line := fmt.Sprintf("Clusters: %d of %d ready", ready, len(report.Clusters)); len(report.Clusters) > 0 && changed("clusters", line) {
		lines = append(lines, line)
	}

	for _, t := range report.Types {
		complete, syncing := 0, false
		for _, c := range t.Clusters {
			if c.State.Complete() {
				complete++
			}
			syncing = syncing || c.State == fleet.Syncing
		}
		// The number of objects is news only while a first list is under way.
		subject := fmt.Sprintf("%s (%s)", t.Resource, t.APIVersion)
		state := fmt.Sprintf("%d of %d clusters synced", complete, len(t.Clusters))
		line := fmt.Sprintf("Cache of %s: %s, %d objects in %s", subject, state, t.Objects, size(t.Bytes))
		if syncing {
			state = line
		}
		if changed(subject, state) {
			lines = append(lines, line)
		}
	}
	return lines
}

func size(bytes int64) string {
	if bytes < 1<<10 {
		return fmt.Sprintf("%d B", bytes)
	}
	value, unit := float64(bytes)/(1<<10), 0
	const prefixes = "KMGT"
	for ; value >= 1<<10 && unit < len(prefixes)-1; unit++ {
		value /= 1 << 10
	}
	return fmt.Sprintf("%.1f %ciB", value, prefixes[unit])
}
