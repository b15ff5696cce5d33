package cli

import (
	"fmt"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// maxNamedFailures bounds the lines about single clusters that one report can cause.
const maxNamedFailures = 10

// progress holds the last state that serve has seen of each subject, so that it prints only changes.
type progress map[string]string

// update records the states in report, and returns a line for each that has changed.
func (p *progress) update(report fleet.Report) (lines []string) {
	before, now := *p, progress{}
	*p = now
	record := func(subject, state, line string) {
		now[subject] = state
		if before[subject] != state {
			lines = append(lines, line)
		}
	}

	ready := 0
	for _, c := range report.Clusters {
		if c.Ready {
			ready++
		} else if c.Message != "" { // without one, it has not been checked yet
			record("cluster "+c.Name, "not ready", fmt.Sprintf("Cluster %s is not ready: %s", c.Name, oneLine(c.Message)))
		}
	}
	lines = lines[:min(len(lines), maxNamedFailures)]
	if len(report.Clusters) > 0 {
		line := fmt.Sprintf("Clusters: %d of %d ready", ready, len(report.Clusters))
		record("clusters", line, line)
	}

	if h := report.History; h != nil {
		for _, note := range h.Notes {
			record(note, "noted", "History: "+oneLine(note))
		}
	}

	for _, t := range report.Types {
		if (t.Recorded || t.Checked) && !t.Warm { // they would bury the rest, and nobody waits for them
			continue
		}
		complete, syncing := 0, false
		for _, c := range t.Clusters {
			if c.State.Complete() {
				complete++
			}
			syncing = syncing || c.State == fleet.Syncing
		}
		// A new number of objects is printed only while a first list is under way.
		subject := fmt.Sprintf("%s (%s)", t.Resource, t.APIVersion)
		state := fmt.Sprintf("%d of %d clusters synced", complete, len(t.Clusters))
		line := fmt.Sprintf("Cache of %s: %s, %d objects in %s", subject, state, t.Objects, size(t.Bytes))
		if syncing {
			state = line
		}
		record(subject, state, line)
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
