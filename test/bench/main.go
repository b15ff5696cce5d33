// Command bench measures the gateway and prints figures, ratios and targets from one run.
// It reads /proc, so it needs Linux. Run it with "make bench BENCHFLAGS=-h" to see the flags.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"maps"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

type options struct {
	sections, rows          string
	json, chart             string
	profiles, gatewayArgs   string
	profileTime, settle     time.Duration
	runs, samples           int
	loadTime                time.Duration
	members, pods           int
	kubeconfig, contexts    string
	baseline                string
	peer                    peerOptions
	clusters, smallClusters int
	clusterPods, namespaces int
	watchers, changeRate    int
	changes, mixObjects     int
	agents                  int
	revocations, guards     int
	checkpointWait          time.Duration
	team                    teamOptions
	logs                    logOptions
	history                 historyOptions
	problems                problemOptions
}

func parseFlags(args []string) (options, error) {
	var o options
	f := flag.NewFlagSet("bench", flag.ContinueOnError)
	f.StringVar(&o.sections, "sections", "reference,scale,team,mix,agents,costs,guards,logs,history,problems", "The sections to run")
	f.StringVar(&o.rows, "rows", "", "Only these measurements, besides sync and memory. Reference: list,label,get,proxy,bcs,scan,restricted,images. Scale: queries,rights,list,changes,kill,stop,reports. Team: callers,feeds,cut,restart,far-cut,far-restart,throttled. Agents: tunnel,stream,idle. Costs: bodies,replace,expressions,secrets,order,pages,openapi. Guards: guarded. Logs: first-lines,old-lines,new-lines. History: bytes,recording,past,bound")
	f.StringVar(&o.json, "json", "", "Write the report to this file as JSON")
	f.StringVar(&o.chart, "chart", "", "Draw the report in this SVG file, such as docs/reference/performance.svg")
	f.StringVar(&o.profiles, "profiles", "", "Write the gateway's CPU and heap profiles to this folder. Profiling costs time and memory")
	f.DurationVar(&o.profileTime, "profile-time", 4*time.Second, "The length of a CPU profile")
	f.StringVar(&o.gatewayArgs, "gateway-args", "", "Further flags of the gateway, separated by spaces")
	f.DurationVar(&o.settle, "settle", 3*time.Second, "The pause between sync and reading the resident memory")
	f.IntVar(&o.runs, "runs", 5, "Runs behind a median time on fresh connections, or a median rate")
	f.IntVar(&o.samples, "samples", 300, "Requests behind a median time on a warm connection")
	f.DurationVar(&o.loadTime, "load-time", time.Second, "The rough length of one run for a rate")

	f.IntVar(&o.members, "members", 4, "Reference: API servers to start")
	f.IntVar(&o.pods, "pods", 5000, "Reference: pods to put in each member that has none")
	f.StringVar(&o.kubeconfig, "kubeconfig", "", "Reference: use these throwaway clusters, with token credentials, and start none. The benchmark writes to them")
	f.StringVar(&o.contexts, "contexts", "", "Reference: the contexts of -kubeconfig to use (default all)")
	f.StringVar(&o.baseline, "baseline", "", "Reference: an earlier fleetgate binary to compare with. It runs on the same members, and gets the same requests")
	o.peer.addFlags(f)

	f.IntVar(&o.clusters, "clusters", 1000, "Scale, and the team's callers: simulated clusters")
	f.IntVar(&o.smallClusters, "small-clusters", 100, "Scale: clusters of the fleet that growth is measured from, and that rights are reviewed in. History: those of the row recording")
	f.IntVar(&o.clusterPods, "cluster-pods", 1000, "Scale and history: pods in each cluster")
	f.IntVar(&o.namespaces, "namespaces", 200, "Scale, team and history: namespaces in each cluster")
	f.IntVar(&o.watchers, "watchers", 1000, "Scale and history: selective watchers")
	f.IntVar(&o.changeRate, "change-rate", 5000, "Scale and history: changes a second")
	f.IntVar(&o.changes, "changes", 50000, "Scale and history: changes in one measurement of delivery or memory")
	f.DurationVar(&o.checkpointWait, "checkpoint-wait", 65*time.Second, "Scale: the pause before kill -9, which should be two of the gateway's checkpoint intervals")
	o.team.addFlags(f)
	f.IntVar(&o.mixObjects, "mix-objects", 500, "Mix: objects of each small type. Large types get a tenth")
	f.IntVar(&o.agents, "agents", 1000, "Agents: idle agents")
	f.IntVar(&o.revocations, "revocations", 10000, "Guards: revocations, half of users and half of tokens")
	f.IntVar(&o.guards, "guards", 100, "Guards: simulated clusters, half of them frozen and half protected")
	o.logs.addFlags(f)
	o.history.addFlags(f)
	o.problems.addFlags(f)
	if err := f.Parse(args); err != nil {
		return o, err
	}

	var errs []error
	if f.NArg() > 0 {
		errs = append(errs, fmt.Errorf("unexpected argument %q; there are only flags", f.Arg(0)))
	}
	f.VisitAll(func(given *flag.Flag) {
		if n, ok := given.Value.(flag.Getter).Get().(int); ok && n < 1 {
			errs = append(errs, fmt.Errorf("-%s is %d; it must be at least 1", given.Name, n))
		}
	})
	var rows []string
	for _, m := range slices.Concat(new(reference).measurements(), new(scale).measurements(), new(scale).lastMeasurements(), new(team).measurements(), new(tunnels).measurements(), new(costs).measurements(), new(guards).measurements(), new(mergedLogs).measurements(), new(recording).measurements()) {
		rows = append(rows, m.name)
	}
	slices.Sort(rows)
	return o, errors.Join(append(errs, o.peer.validate(o.kubeconfig),
		among("sections", o.sections, slices.Sorted(maps.Keys(sections()))), among("rows", o.rows, slices.Compact(rows)))...)
}

func split(list string) []string {
	return strings.FieldsFunc(list, func(r rune) bool { return r == ',' })
}

func among(name, list string, known []string) error {
	for _, value := range split(list) {
		if !slices.Contains(known, value) {
			return fmt.Errorf("-%s has %q; choose from %s", name, value, strings.Join(known, ", "))
		}
	}
	return nil
}

// bench is what a section works with. The fleet has no members at first.
type bench struct {
	options
	fleet *fleettest.Fleet
	out   *section
}

func sections() map[string]func(context.Context, *bench) error {
	return map[string]func(context.Context, *bench) error{"reference": runReference, "scale": runScale, "team": runTeam, "mix": runMix, "agents": runAgents, "costs": runCosts, "guards": runGuards, "logs": runLogs, "history": runHistory, "problems": runProblems}
}

// measurement adds rows to a section. Its name is a value of -rows.
type measurement struct {
	name string
	run  func(context.Context) error
}

// measure runs the chosen measurements. One that fails does not keep the others from running.
func (b *bench) measure(ctx context.Context, all []measurement) error {
	var errs []error
	for _, m := range all {
		if ctx.Err() == nil && (b.rows == "" || slices.Contains(split(b.rows), m.name)) {
			progress("measuring: %s", m.name)
			if err := m.run(ctx); err != nil {
				errs = append(errs, fmt.Errorf("%s: %w", m.name, err))
			}
		}
	}
	return errors.Join(append(errs, ctx.Err())...)
}

func progress(format string, args ...any) {
	fmt.Fprintln(os.Stderr, time.Now().Format(time.TimeOnly), fmt.Sprintf(format, args...))
}

// run returns the rows that could be measured, and the errors of the others.
func run(ctx context.Context, o options) (*report, error) {
	r, err := newReport()
	if err != nil {
		return nil, err
	}
	var errs []error
	for _, name := range split(o.sections) {
		out := &section{Name: name}
		r.Sections = append(r.Sections, out)
		if err := runSection(ctx, o, out); err != nil {
			out.Error = err.Error()
			errs = append(errs, fmt.Errorf("%s: %w", name, err))
		}
	}
	return r, errors.Join(errs...)
}

func runSection(ctx context.Context, o options, out *section) error {
	fleet, err := fleettest.Start(ctx)
	if err != nil {
		return err
	}
	defer fleet.Close()
	// Building the gateway must not count as its start.
	if _, err := fleet.Binary(ctx); err != nil {
		return err
	}
	return sections()[out.Name](ctx, &bench{options: o, fleet: fleet, out: out})
}

func command() error {
	if role := os.Getenv(roleVariable); role != "" {
		return serveChild(role)
	}
	o, err := parseFlags(os.Args[1:])
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	r, err := run(ctx, o)
	if r == nil {
		return err
	}
	fmt.Print(r.markdown())
	return errors.Join(err, r.save(o.json, o.chart))
}

func main() {
	if err := command(); err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}
