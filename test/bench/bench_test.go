package main

import (
	"encoding/xml"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/fleetgate/fleetgate/test/bench/workload"
)

func TestMain(m *testing.M) {
	if os.Getenv(roleVariable) != "" {
		main()
		return
	}
	m.Run()
}

// runSmall runs one section, and returns its report and a way to find a row's figures. Off Linux the report is nil.
func runSmall(t *testing.T, flags string) (_ *report, figures func(prefix string) []figure) {
	t.Helper()
	o, err := parseFlags(strings.Fields(flags))
	if err != nil {
		t.Fatal(err)
	}
	r, err := run(t.Context(), o)
	if runtime.GOOS != "linux" {
		if err == nil || !strings.Contains(err.Error(), "needs Linux") {
			t.Fatalf("got %v, want an error that asks for Linux", err)
		}
		return nil, nil
	}
	if err != nil {
		t.Fatal(err)
	}
	return r, func(prefix string) []figure {
		rows := r.Sections[0].Rows
		i := slices.IndexFunc(rows, func(r *row) bool { return strings.HasPrefix(r.Name, prefix) })
		if i < 0 {
			t.Fatalf("no row begins with %q:\n%s", prefix, r.markdown())
		}
		return rows[i].Figures
	}
}

func TestTeamIsServed(t *testing.T) {
	r, figures := runSmall(t, "-sections=team -rows=callers,feeds -clusters=5 -callers=2 -namespaces=10 -idle-time=100ms -feed-clusters=2 -feed-types=5 -window=120ms")
	if r == nil {
		return
	}
	// These rows come without an error only if each caller has exactly its objects, and every type is synced.
	figures("6 watches in 5 clusters: back after")
	figures("Resident for each idle feed")
}

func TestScaleCounts(t *testing.T) {
	r, figures := runSmall(t, "-sections=scale -rows=queries,rights,list,changes,stop,reports -clusters=8 -small-clusters=4 -cluster-pods=260 -namespaces=40 "+
		"-watchers=20 -changes=300 -change-rate=1000 -samples=2 -settle=0s")
	if r == nil {
		return
	}
	// A row is there only if its replies held that many pods.
	for _, name := range []string{"List all 2080", "Growth: 200 by label", "Growth: a first page of 500", "Growth: a get", "After a clean stop: start to synced"} {
		figures(name)
	}
	if events := figures("Events lost"); events[0].Value != 0 || events[1].Value < 300 {
		t.Errorf("got the events %v, want none lost and at least 300 delivered", events)
	}
	// A slow machine renews some answers, but never comes near one review for each namespace.
	if reviews := figures("Reviews per cluster")[0].Value; reviews < 3 || reviews >= 40 {
		t.Errorf("got %v reviews per cluster, want one for each grant, or a few more", reviews)
	}
	var chart struct {
		Bars []struct{} `xml:"rect"`
	}
	if err := xml.Unmarshal([]byte(r.chart()), &chart); err != nil || len(chart.Bars) != 17 {
		t.Errorf("got a chart with %d rectangles and the error %v, want a background and eight pairs of bars", len(chart.Bars), err)
	}
}

func TestGuardedGetsAreCompared(t *testing.T) {
	r, figures := runSmall(t, "-sections=guards -rows=guarded -revocations=7 -guards=3 -samples=1 -settle=0s")
	if r == nil {
		return
	}
	// The rows come only if the gateway lists that many revocations and guards, and enforces them.
	for _, name := range []string{"A cached get, with a certificate", "A cached get, with a token", "A proxied get, with a certificate", "A proxied get, with a token"} {
		if got := figures(name); len(got) != 2 || got[1].Of != unguardedName {
			t.Errorf("%s: got %v, want a figure beside that of the gateway without guards", name, got)
		}
	}
}

func TestFollowedLinesAreCounted(t *testing.T) {
	t.Parallel()
	r, figures := runSmall(t, "-sections=logs -rows=new-lines -log-pods=3 -log-lines=900")
	if r == nil {
		return
	}
	const name = "New lines, through cuts and a kill: lines "
	if lost, repeated := figures(name+"lost"), figures(name+"repeated"); lost[0].Value != 0 || lost[1].Value != 900 || repeated[0].Value != 0 {
		t.Errorf("got %v lost and %v repeated, want none of 900", lost, repeated)
	}
}

func TestPodsAreCountedAcrossWrites(t *testing.T) {
	template, err := workload.NewObject()
	if err != nil {
		t.Fatal(err)
	}
	var text []byte
	for i := range 9 {
		text = template.Append(text, workload.Pod{Index: i, Namespaces: 1})
	}
	for size := 1; size < 40; size++ {
		var counter podCounter
		for chunk := range slices.Chunk(text, size) {
			_, _ = counter.Write(chunk)
		}
		if counter.pods != 9 {
			t.Errorf("got %d pods in writes of %d bytes, want 9", counter.pods, size)
		}
	}
}

// A row of the history comes only if every change was recorded, and each reply had its changes or pods.
func TestHistoryIsMeasured(t *testing.T) {
	const sizes = " -weighed-objects=30 -object-changes=8 -small-clusters=1 -stored-clusters=1 -cluster-pods=60 -namespaces=3 " +
		"-small-store=600 -large-store=1800 -bound-mib=4 -overflow=100 -watchers=5 -changes=100 -runs=1 -samples=2 -settle=0s"
	for rows, names := range map[string][]string{
		"bytes":           {"A pod's first version", "A change to a pod", "A Deployment's first version", "A change to a Deployment"},
		"recording,bound": {"Recording: delivery, median", "The most on disk"},
		"past":            {"Growth: a pod's history of 5", "A namespace of 30 pods", "On disk with 1800"},
	} {
		t.Run(rows, func(t *testing.T) {
			t.Parallel()
			r, figures := runSmall(t, "-sections=history -rows="+rows+sizes)
			if r == nil {
				return
			}
			for _, name := range names {
				if got := figures(name); got[0].Value <= 0 {
					t.Errorf("%s: got %v, want more than nothing", name, got)
				}
			}
			if !strings.Contains(rows, "recording") {
				return
			}
			if changes, gaps := figures("Recording: changes lost"), figures("Recording: gaps"); changes[1].Value != 100 || gaps[0].Value != 0 {
				t.Errorf("got the changes %v and the gaps %v, want 100 recorded and no gap", changes, gaps)
			}
		})
	}
}

// The rows on growth come only if each reply had exactly the Deployments with a crashing pod.
func TestProblemsAreMeasured(t *testing.T) {
	t.Parallel()
	r, figures := runSmall(t, "-sections=problems -clusters=6 -small-clusters=4 -troubled-clusters=2 -cluster-pods=120 -namespaces=3 "+
		"-steady-time=300ms -change-rate=1000 -samples=2 -settle=0s")
	if r == nil {
		return
	}
	for _, name := range []string{"Resident after sync", "Own CPU until synced", "Resident while pods change", "Growth: the type", "Growth: the report"} {
		if got := figures(name); len(got) < 2 || got[0].Value <= 0 || got[1].Value <= 0 {
			t.Errorf("%s: got %v, want two figures to compare", name, got)
		}
	}
}
