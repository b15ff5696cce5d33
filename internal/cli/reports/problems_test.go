package reports

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// troublesOf takes each as "CLUSTER[,CLUSTER] OBJECT REASON". A cluster that ends in "?" is stale.
func troublesOf(lines ...string) (troubles []fleet.Trouble) {
	for _, line := range lines {
		words := strings.Fields(line)
		t := fleet.Trouble{ObjectName: fleet.ObjectName{Object: words[1]}, Reason: words[2]}
		for cluster := range strings.SplitSeq(words[0], ",") {
			name, stale := strings.CutSuffix(cluster, "?")
			t.Clusters = append(t.Clusters, fleet.ClusterTrouble{Cluster: name, Stale: stale, Message: "in " + name})
		}
		troubles = append(troubles, t)
	}
	return troubles
}

func TestAWatchClaimsNoClosingThatItHasNotSeen(t *testing.T) {
	both, eastOnly := []string{"east", "west"}, []string{"east"}
	westDown := fleet.Coverage{Gaps: []fleet.ReportGap{{Clusters: []string{"west"}}}}
	now := time.Now()
	tracker := problemTracker{reasons: []string{"oomkilled", "JobFailed"}}
	for i, step := range []struct {
		wait      time.Duration
		continues bool
		seen      []string
		coverage  fleet.Coverage
		items     []string
		want      []string
	}{
		{seen: both, items: []string{"east,west a OOMKilled", "east b NoEndpoints"}, want: []string{"Present east a", "Present west a"}},
		{continues: true, seen: both, items: []string{"east a CrashLoopBackOff", "west a OOMKilled", "east,west c JobFailed"}, want: []string{"Changed east a", "Opened east c", "Opened west c"}},
		// A gateway that has started again knows nothing at first.
		{coverage: fleet.Coverage{Gaps: []fleet.ReportGap{{}}}},
		{continues: true, seen: eastOnly, coverage: westDown, items: []string{"east c JobFailed"}},
		{continues: true, seen: both, items: []string{"east c JobFailed", "west a OOMKilled"}, want: []string{"Unlisted west c"}},
		{continues: true, seen: eastOnly, coverage: westDown, want: []string{"Closed east c"}},
		// The cluster has left the view.
		{continues: true, seen: eastOnly, items: []string{"east c JobFailed"}, want: []string{"Opened east c", "Unlisted west a"}},
		// The caller's rights have changed.
		{seen: both, items: []string{"west d JobFailed"}, want: []string{"Opened west d", "Unlisted east c"}},
		// An outage may last, but a cluster that answers is not waited for without end.
		{wait: time.Hour, seen: eastOnly, coverage: westDown, items: []string{"west cluster/west ClusterUnreachable"}},
		{wait: gapPatience / 2, continues: true, seen: eastOnly, coverage: westDown},
		{wait: gapPatience, continues: true, seen: eastOnly, coverage: westDown, want: []string{"Unlisted west d"}},
	} {
		report := fleet.ProblemReport{ReportHead: fleet.ReportHead{Coverage: step.coverage}, Continues: step.continues, SeenClusters: step.seen, Items: troublesOf(step.items...)}
		var got []string
		now = now.Add(step.wait)
		for _, e := range tracker.next(report, now) {
			got = append(got, fmt.Sprint(e.Event, " ", e.Cluster, " ", e.Object))
		}
		if !slices.Equal(got, step.want) {
			t.Errorf("step %d: got %q, want %q", i, got, step.want)
		}
	}
}

func TestTheSameTroubleIsOneLine(t *testing.T) {
	const differ = " (others differ; see -o wide)"
	troubles := troublesOf("d cluster/d ClusterUnreachable", "c cluster/c ClusterUnreachable", "b cluster/b ClusterUnreachable", "a cluster/a ClusterUnreachable",
		"e,a?,f,g,h,b? web OOMKilled")
	layout := problemLayout{format: "table"}
	var got []string
	for _, line := range layout.lines(troubles) {
		cells := layout.cells(line)
		got = append(got, fmt.Sprintf("%s | %s | %s", cells[0], cells[2], cells[6]))
	}
	if want := []string{"a,b,c,+1 | 4 clusters | in a: in a" + differ, "e,f,g,+1 | web | in e: in e" + differ, "a,b | web | (last known) in a: in a" + differ}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	if wide := (problemLayout{format: "wide"}).lines(troubles); len(wide) != 10 {
		t.Errorf("a wide table has %d lines, and not one for each problem", len(wide))
	}
}
