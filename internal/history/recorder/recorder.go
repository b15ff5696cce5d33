// Package recorder copies the changes that the cache sees into a history.Store.
//
// Every replica calls Run, which keeps the recorded types cached and the Report current. The one that records calls Record.
//
// The recorder is a cursor into the cache's change logs, like any watcher, so no store can hold up the cache. If it falls
// behind the logs, or the store fails, that time stays a gap. It then compares the cache with the store, and goes on from there.
package recorder

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"
	toolscache "k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/history/database"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/problems"
	"github.com/fleetgate/fleetgate/internal/redact"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// A failed store is tried again after a pause that grows between these two.
	firstRetry, lastRetry = 500 * time.Millisecond, 8 * time.Second
	reportInterval        = time.Second
)

// Options configure a Recorder.
type Options struct {
	Store *history.Store
	// MaxBytes is the bound that the Store's engine was given.
	MaxBytes int64
	Cache    *cache.Cache
	Members  *member.Set
	// Clusters is the informer of the gateway's Clusters. It is nil where those are encrypted at rest, which the history is not.
	Clusters toolscache.SharedInformer
	// Problems is nil if the gateway looks for none.
	Problems *problems.Index
	// Types are recorded beside the default ones. Each is a name that kubectl takes.
	Types []string
}

// A Recorder's methods are safe for concurrent use.
type Recorder struct {
	opts     Options
	clusters *clusterFeed // nil without Options.Clusters
	// chosen are the types that are kept cached.
	chosen atomic.Pointer[choice]

	changes, gaps atomic.Int64

	mu        sync.Mutex // guards the rest
	recording bool
	// failure is why the last term has ended, until the next one commits. crowded counts the streams that there is no room for.
	failure error
	crowded int
	// extent is what the store has last told, and extentErr why it has not since.
	extent    history.Extent
	extentErr error
}

// New returns a Recorder that does nothing yet. Call it before the informer runs.
func New(o Options) (_ *Recorder, err error) {
	r := &Recorder{opts: o}
	r.chosen.Store(&choice{})
	if o.Clusters != nil {
		r.clusters, err = newClusterFeed(o.Clusters, o.Cache.Clock())
	}
	return r, err
}

// Run keeps the recorded types cached, and the Report current, until ctx ends.
func (r *Recorder) Run(ctx context.Context) error {
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { r.keepTypes(ctx) })
	for more := true; more; more = wakeup.Sleep(ctx, reportInterval) {
		extent, err := r.opts.Store.Extent(ctx)
		r.update(func() {
			if r.extentErr = err; err == nil {
				r.extent = extent
			}
		})
	}
	return nil
}

// Record writes to the store until ctx ends. No failure of the store ends it.
func (r *Recorder) Record(ctx context.Context) error {
	r.update(func() { r.recording = true })
	defer r.update(func() { r.recording, r.failure, r.crowded = false, nil, 0 })
	var cause error
	for pause := firstRetry; ; pause = min(2*pause, lastRetry) {
		began := time.Now()
		if cause = r.runTerm(ctx, cause); ctx.Err() != nil {
			return nil
		} else if s, ok := errors.AsType[suspension](cause); ok {
			klog.FromContext(ctx).Info("The history has a gap", "cause", s.Error())
			wakeup.Sleep(ctx, min(s.length, recoveryTime))
			cause, pause = nil, firstRetry
		} else if time.Since(began) > 2*lastRetry {
			pause = firstRetry
		}
		r.setFailure(ctx, cause)
		wakeup.Sleep(ctx, pause)
	}
}

// setFailure notes why recording has stopped, or with nil that it goes on.
func (r *Recorder) setFailure(ctx context.Context, cause error) {
	var before error
	r.update(func() { before, r.failure = r.failure, cause })
	if log := klog.FromContext(ctx); before == nil && cause != nil {
		r.gaps.Add(1)
		log.Error(errors.New(redact.Text(cause.Error())), "Cannot record changes, so the history has a gap", "store", r.opts.Store.Engine().Place())
	} else if before != nil && cause == nil {
		log.Info("Recording changes again")
	}
}

func (r *Recorder) update(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
}

// Report describes the history as of the last second. It never waits for the store.
func (r *Recorder) Report() *fleet.HistoryReport {
	r.mu.Lock()
	defer r.mu.Unlock()
	engine, e := r.opts.Store.Engine(), r.extent
	report := &fleet.HistoryReport{
		Store: engine.Name(), Recorder: r.recording, Since: e.Since, Through: e.Through, Bytes: e.Bytes, MaxBytes: r.opts.MaxBytes,
		Changes: r.changes.Load(), Gaps: r.gaps.Load(), Notes: append([]string(nil), r.chosen.Load().notes...),
	}
	switch silence := time.Since(e.Through); {
	case database.IsFull(r.failure):
		report.Problem = fmt.Sprintf("cannot write to %s, since it has reached --record-bytes or its disk is full", engine.Place())
	case r.failure != nil:
		report.Problem = fmt.Sprintf("cannot write to %s: %v", engine.Place(), r.failure)
	case r.extentErr != nil:
		report.Problem = fmt.Sprintf("cannot read %s: %v", engine.Place(), r.extentErr)
	case !e.Through.IsZero() && silence > history.SilentAfter:
		report.Problem = fmt.Sprintf("nothing has been written to %s for %s; it is slow, or no replica leads", engine.Place(), duration.HumanDuration(silence))
	}
	report.Problem = redact.Text(report.Problem)
	if r.clusters == nil {
		report.Notes = append(report.Notes, "Clusters are not recorded, because they are encrypted in etcd and would not be here")
	}
	if r.crowded > 0 {
		report.Notes = append(report.Notes, fmt.Sprintf("there is no room to record all types of all clusters, and %d are left out; raise --record-bytes", r.crowded))
	}
	if e.ReadFailure != nil {
		report.Notes = append(report.Notes, redact.Text("a read has failed in the last minute: "+e.ReadFailure.Error()))
	}
	return report
}
