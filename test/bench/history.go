package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"path/filepath"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/datadir"
	"github.com/fleetgate/fleetgate/test/bench/sim"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	recordPods = "--record-types=pods"
	// offName is that of a gateway with recordNothing, among a row's figures.
	offName = "not recording"
	// recordTimeout bounds the wait for the first versions of a type.
	recordTimeout = 3 * time.Minute
)

type historyOptions struct {
	objects, objectChanges int
	clusters               int
	small, large           int
	boundMiB, overflow     int
}

func (o *historyOptions) addFlags(f *flag.FlagSet) {
	f.IntVar(&o.objects, "weighed-objects", 1000, "History: objects of each type whose bytes are measured")
	f.IntVar(&o.objectChanges, "object-changes", 100, "History: changes to each of those, on average")
	f.IntVar(&o.clusters, "stored-clusters", 20, "History: simulated clusters whose pods fill the small and the large store")
	f.IntVar(&o.small, "small-store", 1_000_000, "History: changes in the small store")
	f.IntVar(&o.large, "large-store", 10_000_000, "History: changes in the large store")
	f.IntVar(&o.boundMiB, "bound-mib", 16, "History: the --record-bytes that is overflowed, in MiB")
	f.IntVar(&o.overflow, "overflow", 200_000, "History: changes that overflow it")
}

// recording is the section about the history. Each of its measurements has members and gateways of its own.
type recording struct{ *bench }

func (r *recording) measurements() []measurement {
	return []measurement{{"bytes", r.bytes}, {"recording", r.deliverWhileRecording}, {"past", r.past}, {"bound", r.bound}}
}

func runHistory(ctx context.Context, b *bench) error {
	b.out.Title = "History, in the embedded store, simulated members"
	return b.measure(ctx, (&recording{b}).measurements())
}

// defaultPaths returns the lists of the types that a simulated cluster always has, and that are recorded by default.
func defaultPaths() []string {
	const rbac = "/apis/rbac.authorization.k8s.io/v1/"
	return []string{"/api/v1/configmaps", "/api/v1/services", "/api/v1/namespaces", rbac + "roles", rbac + "rolebindings", rbac + "clusterroles", rbac + "clusterrolebindings"}
}

// startRecorder starts a gateway without problems, and waits until it records the types of defaultPaths and of some further lists.
func (b *bench) startRecorder(ctx context.Context, name string, members []fleettest.Context, paths []string, flags ...string) (*gateway, error) {
	g, err := b.startGateway(ctx, name, members, append(flags, findNoProblems)...)
	if err != nil {
		return nil, err
	}
	if err := g.awaitRecording(ctx, paths...); err != nil {
		g.Kill()
		return nil, err
	}
	return g, nil
}

// awaitRecording waits until the history has the present of all clusters, for defaultPaths and some further lists.
func (g *gateway) awaitRecording(ctx context.Context, paths ...string) error {
	for _, path := range append(defaultPaths(), paths...) {
		if err := fleettest.Await(ctx, recordTimeout, func() error {
			_, err := g.copy(ctx, "/fleet/strict/at/0s"+path+"?limit=1", io.Discard)
			return err
		}); err != nil {
			return fmt.Errorf("%w\n%s", err, g.LogTail())
		}
	}
	return nil
}

var errRecordsNothing = errors.New("the gateway records nothing")

func (g *gateway) historyReport(ctx context.Context) (*fleet.HistoryReport, error) {
	var report fleet.Report
	err := g.decode(ctx, http.MethodGet, fleet.ReportPath, &report)
	if err == nil && report.History == nil {
		err = errRecordsNothing
	}
	return report.History, err
}

// awaitChanges waits until the gateway has recorded some changes since an earlier report. A gap is an error.
func (g *gateway) awaitChanges(ctx context.Context, earlier *fleet.HistoryReport, changes int) error {
	var now *fleet.HistoryReport
	err := fleettest.Await(ctx, lossTimeout, func() (err error) {
		if now, err = g.historyReport(ctx); err == nil && now.Gaps == earlier.Gaps && now.Changes-earlier.Changes < int64(changes) {
			err = fmt.Errorf("%d of %d changes have been recorded", now.Changes-earlier.Changes, changes)
		}
		return err
	})
	if err == nil && now.Gaps != earlier.Gaps {
		err = fmt.Errorf("the history has got a gap:\n%s", g.LogTail())
	}
	return err
}

// record has lifelike changes made and recorded. It waits for the gateway after every few, so a slow machine loses none.
func (g *gateway) record(ctx context.Context, s *simulator, t sim.Advancing, changes int) error {
	const atOnce = 5000
	before, err := g.historyReport(ctx)
	for made := 0; made < changes && err == nil; {
		some := min(atOnce, changes-made)
		if made, err = made+some, s.advance(ctx, t, some); err == nil {
			err = g.awaitChanges(ctx, before, made)
		}
	}
	return err
}

func (g *gateway) historyFolder() string { return filepath.Join(g.DataDir, datadir.HistoryFolder) }

// stopAndWeigh returns the bytes of the history after a clean stop, which leaves no write-ahead log.
func (g *gateway) stopAndWeigh() (int64, error) {
	if err := g.Stop(); err != nil {
		return 0, err
	}
	return folderBytes(g.historyFolder())
}
