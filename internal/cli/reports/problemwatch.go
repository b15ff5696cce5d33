package reports

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/cli/output"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// The events of a watch of problems.
const (
	// present is for the problems of the first report, and opened for any later one.
	present, opened = "Present", "Opened"
	// changed is for a new reason.
	changed = "Changed"
	// closed is said only of a problem that the gateway was seen to end. One that has gone while the gateway was started
	// again, while the caller's rights or clusters changed, or in a lasting gap, is unlisted: it may only be hidden.
	closed, unlisted = "Closed", "Unlisted"
)

// problemEvent is one line of a watch, as -o json prints it.
type problemEvent struct {
	Event               string    `json:"event"`
	Time                time.Time `json:"time"`
	fleet.ObjectProblem `json:",inline"`
}

// gapPatience is how long a problem may be missing from a cluster that answers, but is a gap. Some gaps never close.
const gapPatience = time.Minute

// openProblem is one that the last reports have left open.
type openProblem struct {
	fleet.ObjectProblem
	// listed is when a report last had it, or had its cluster as unreachable.
	listed time.Time
	// doubtful says that it was missing from a report that did not continue the one before.
	doubtful bool
}

// problemTracker turns a run of reports into events.
type problemTracker struct {
	// reasons are those that are asked for. The reports have all, since a change to another reason is no closing.
	reasons []string
	// open is by cluster, namespace and object. It is nil before the first report.
	open map[string]*openProblem
}

func (t *problemTracker) wants(reason string) bool {
	return len(t.reasons) == 0 || slices.ContainsFunc(t.reasons, func(wanted string) bool { return strings.EqualFold(wanted, reason) })
}

func (t *problemTracker) next(report fleet.ProblemReport, now time.Time) (events []problemEvent) {
	before, fresh, unreachable := t.open, opened, sets.New[string]()
	if t.open = map[string]*openProblem{}; before == nil {
		fresh = present
	}
	for _, trouble := range report.Items {
		for _, c := range trouble.Clusters {
			key, p := c.Cluster+" "+trouble.Namespace+" "+trouble.Object, fleet.ObjectProblem{ObjectName: trouble.ObjectName, Reason: trouble.Reason, ClusterTrouble: c}
			switch known := before[key]; {
			case known == nil && t.wants(p.Reason):
				events = append(events, problemEvent{fresh, now, p})
			case known != nil && known.Reason != p.Reason && (t.wants(p.Reason) || t.wants(known.Reason)):
				events = append(events, problemEvent{changed, now, p})
			case known != nil && p.LastChange == nil:
				p.LastChange, p.ChangesUnknown = known.LastChange, known.ChangesUnknown
			}
			if t.open[key] = (&openProblem{ObjectProblem: p, listed: now}); p.Reason == string(fleetv1.ClusterUnreachable) {
				unreachable.Insert(p.Cluster)
			}
		}
	}
	seen := sets.New(report.SeenClusters...)
	for _, key := range slices.Sorted(maps.Keys(before)) {
		p, event := before[key], closed
		if t.open[key] != nil {
			continue
		} else if p.doubtful = p.doubtful || !report.Continues; p.doubtful || !seen.Has(p.Cluster) {
			event = unlisted
		}
		if p.Stale = false; unreachable.Has(p.Cluster) {
			p.listed = now
		}
		isGap := slices.ContainsFunc(report.Gaps, func(g fleet.ReportGap) bool { return len(g.Clusters) == 0 || slices.Contains(g.Clusters, p.Cluster) })
		if isGap && now.Sub(p.listed) < gapPatience {
			t.open[key] = p // until its cluster is seen again
		} else if t.wants(p.Reason) {
			events = append(events, problemEvent{event, now, p.ObjectProblem})
		}
	}
	return events
}

// resume has the wait for each gap begin anew, after a time without reports.
func (t *problemTracker) resume(now time.Time) {
	for _, p := range t.open {
		p.listed = now
	}
}

// watchProblems asks again and again, as watchChanges does.
func (c Command) watchProblems(ctx context.Context, o ProblemOptions) error {
	var report fleet.ProblemReport
	params := url.Values{fleet.NamespaceParameter: {o.Namespace}, fleet.AfterParameter: {"0"}}
	if len(o.Reasons) > 0 { // for the gateway to refuse one that it does not know
		if err := c.get(ctx, fleet.ProblemsReport, url.Values{fleet.NamespaceParameter: {o.Namespace}, fleet.ReasonParameter: o.Reasons}, new(fleet.ProblemReport)); err != nil {
			return err
		}
	}
	if err := c.get(ctx, fleet.ProblemsReport, maps.Clone(params), &report); err != nil {
		return err
	}
	tracker, printer, warner := problemTracker{reasons: o.Reasons}, eventPrinter{format: c.Output, out: bufio.NewWriter(c.Stdout)}, warner{out: c.Stderr}
	notes := sets.New[string]()
	for err := error(nil); ; {
		switch {
		case err == nil:
			first, events := tracker.open == nil, tracker.next(report, time.Now())
			if err := printer.print(events); err != nil {
				return err
			} else if first && len(events) == 0 && report.Seen > 0 {
				safetext.Say(c.Stderr, "%s", o.none(report))
			}
			warner.tell(describeGaps("problems may be missing or over", report.Gaps))
			for _, note := range report.Notes {
				if !notes.Has(note) {
					notes.Insert(note)
					safetext.Say(c.Stderr, "Note: %s.", note)
				}
			}
			params.Set(fleet.AfterParameter, cmp.Or(report.Version, "0"))
		case mayPass(err):
			warner.interrupted(err)
			tracker.resume(time.Now())
		default:
			return err
		}
		if !wakeup.Sleep(ctx, watchInterval) {
			return nil
		}
		report = fleet.ProblemReport{}
		if err = c.ask(ctx, fleet.ProblemsReport, maps.Clone(params), func(fleet.Progress) {}, &report); ctx.Err() != nil {
			return nil
		}
	}
}

// eventPrinter prints the events of a watch as they come.
type eventPrinter struct {
	format string
	out    *bufio.Writer
	grid   output.Grid
	headed bool
}

func (p *eventPrinter) print(events []problemEvent) (err error) {
	switch {
	case len(events) == 0:
	case p.format == "json":
		for _, e := range events {
			line, _ := json.Marshal(e) // it came from JSON
			_, _ = p.out.Write(append(safetext.JSON(line), '\n'))
		}
	case p.format == "yaml":
		for _, e := range events {
			_, _ = p.out.WriteString("---\n")
			err = cmp.Or(err, safetext.Encode(p.out, p.format, e))
		}
	case p.format == "csv":
		err = output.NewSheet(p.out).Write(p.rows(events))
	default:
		header, rows := p.rows(events)
		p.grid.Write(p.out, header, rows)
	}
	if err := cmp.Or(err, p.out.Flush()); err != nil {
		return fmt.Errorf("write the result: %w", err)
	}
	return nil
}

// rows folds the events of one report as a table folds its problems. It returns a header only the first time.
func (p *eventPrinter) rows(events []problemEvent) (header []string, rows [][]any) {
	layout, at := problemLayout{format: p.format, now: events[0].Time}, events[0].Time.Local().Format(time.TimeOnly)
	if p.format == "csv" {
		at = events[0].Time.UTC().Format(time.RFC3339)
	}
	if !p.headed {
		header, p.headed = append([]string{"TIME", "EVENT"}, layout.header()...), true
	}
	for _, event := range []string{present, opened, changed, closed, unlisted} {
		var troubles []fleet.Trouble
		places := map[[3]string]int{}
		for _, e := range events {
			if key := [3]string{e.Reason, e.Namespace, e.Object}; e.Event == event {
				if _, known := places[key]; !known {
					places[key], troubles = len(troubles), append(troubles, fleet.Trouble{ObjectName: e.ObjectName, Reason: e.Reason})
				}
				if event == unlisted {
					e.Message = "it has closed, or is no longer shown to you"
				}
				troubles[places[key]].Clusters = append(troubles[places[key]].Clusters, e.ClusterTrouble)
			}
		}
		for _, line := range layout.lines(troubles) {
			rows = append(rows, append([]any{at, event}, layout.cells(line)...))
		}
	}
	return header, rows
}
