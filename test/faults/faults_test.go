package faults

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/test/faults/history"
)

var (
	seed = flag.Uint64("seed", 1, "the seed of the faults and the clients; 0 picks one")
	soak = flag.Duration("soak", 0, "how long to inject faults; 0 injects each kind once")
	long = flag.Bool("long", false, "run all clients at full speed, as a soak does")
)

// optionsFromFlags describes the run that the flags ask for.
func optionsFromFlags(t *testing.T) Options {
	// Only a soak judges times closely.
	o := Options{Seed: *seed, Duration: *soak, Light: *soak == 0 && !*long, Slack: 15 * time.Second, Logf: t.Logf}
	if o.Duration > 0 {
		o.Slack = 2 * time.Second
	}
	if o.Seed == 0 {
		o.Seed = rand.Uint64()
	}
	t.Logf("to inject the same faults again: make soak SEED=%d DURATION=%s", o.Seed, o.Duration)
	return o
}

func requireShown(t *testing.T, verdicts []history.Verdict) {
	t.Helper()
	for _, v := range verdicts {
		t.Logf("%s: %d judged, %d violations", v.Promise, v.Judged, v.Broken)
		if v.Broken > 0 || v.Judged == 0 {
			t.Errorf("the promise %q is not shown:\n%s", v.Promise, strings.Join(v.Violations, "\n"))
		}
	}
}

func requireOutages(t *testing.T, h *history.History, losses ...history.Loss) {
	t.Helper()
	for _, o := range h.Outages {
		t.Logf("%s, and had recovered at %s", o, o.Recovered)
	}
	for _, loss := range losses {
		if !slices.ContainsFunc(h.Outages, func(o history.Outage) bool { return o.Loss == loss }) {
			t.Errorf("no gateway was %s", loss)
		}
	}
}

func TestPromises(t *testing.T) {
	t.Parallel()
	o := optionsFromFlags(t)
	report, err := Run(t.Context(), o)
	if err != nil {
		t.Error(err)
	}
	if report == nil {
		return
	}
	t.Logf("%d faults, %d changes in the members, %d events delivered", len(report.History.Faults), len(report.History.Changes), report.Delivered)
	requireShown(t, history.Judge(report.History))
	requireShown(t, history.JudgePast(report.History))
	losses := []history.Loss{history.Killed, history.Stopped, history.StoreDeleted}
	if len(diskFaults()) > 0 {
		losses = append(losses, history.DiskFull)
	}
	requireOutages(t, report.History, losses...)
	if o.Duration > 0 && err == nil {
		t.Logf("before: %s\nafter: %s", report.Before, report.After)
		if report.After.Exceeds(report.Before) {
			t.Error("the gateway has grown by more than a tenth; compare its heap profiles with go tool pprof -diff_base")
		}
		for name, f := range map[string]Footprint{"before.pprof": report.Before, "after.pprof": report.After} {
			if err := os.WriteFile(filepath.Join(t.ArtifactDir(), name), f.HeapProfile, 0o600); err != nil {
				t.Error(err)
			}
		}
	}
}

func TestGapsAreReadFromWarnings(t *testing.T) {
	a := answer{header: http.Header{"Warning": {`299 - "incomplete: east (not saying what you may see), west (stale for 2m10s)"`}}}
	if got, want := a.gaps(), map[string]string{"east": unreviewed, "west": history.Stale}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	if got, want := a.staleFor(), map[string]time.Duration{"west": 130 * time.Second}; !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestScheduleFollowsItsSeedAndDealsEveryKind(t *testing.T) {
	deal := func(seed uint64) string {
		s := newSchedule(seed, newSites())
		var rounds strings.Builder
		for s.pass == 1 {
			_, _ = fmt.Fprintln(&rounds, s.next())
		}
		return rounds.String()
	}
	first := deal(7)
	if first != deal(7) || first == deal(8) {
		t.Errorf("the seeds 7, 7 and 8 gave\n%s\n%s\n%s", first, deal(7), deal(8))
	}
	for _, k := range catalogue() {
		if !strings.Contains(first, k.name) {
			t.Errorf("%q is not among\n%s", k.name, first)
		}
	}
}
