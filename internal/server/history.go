package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/pflag"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/storage/value"
	toolscache "k8s.io/client-go/tools/cache"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/datadir"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/history/authors"
	"github.com/fleetgate/fleetgate/internal/history/database"
	"github.com/fleetgate/fleetgate/internal/history/recorder"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/redact"
	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/internal/timespan"
	"github.com/fleetgate/fleetgate/internal/view"
)

// HistoryOptions say what is recorded, and where.
type HistoryOptions struct {
	// Span is how far back the history reaches. Zero means that nothing is recorded.
	Span  time.Duration
	Bytes int64
	// Types are recorded beside the default ones.
	Types []string
	// URL leads to PostgreSQL. Empty means the data folder.
	URL string
}

func (o *HistoryOptions) addFlags(fs *pflag.FlagSet) {
	fs.Var((*timespan.Flag)(&o.Span), "record", "How far back changes are kept. 0 records nothing, and leaves what is stored alone.")
	fs.Var(sizeFlag(&o.Bytes), "record-bytes", "The most that the history takes on disk. The oldest changes make room.")
	fs.StringSliceVar(&o.Types, "record-types", o.Types, "Types to record beside the default ones, such as pods,certificates.cert-manager.io. Of secrets, only the fact of a change is recorded.")
	fs.StringVar(&o.URL, "history-url", o.URL, "A PostgreSQL database to keep the history in, for replicas to share: postgres://USER@HOST/DATABASE. Give the password in PGPASSWORD.")
}

func (o *HistoryOptions) validate() (errs []error) {
	if o.Bytes < database.MinBytes {
		errs = append(errs, fmt.Errorf("--record-bytes is %s; it must be at least %s", sizeFlag(&o.Bytes), sizeFlag(new(database.MinBytes))))
	}
	if o.URL != "" {
		if _, err := database.Postgres(o.URL, o.Bytes); err != nil {
			errs = append(errs, fmt.Errorf("--history-url cannot be used: %w", err))
		}
	}
	return errs
}

// past is a gateway's history. All its methods do nothing useful, and no harm, if it records none.
type past struct {
	opts     HistoryOptions
	store    *history.Store // nil if nothing is recorded
	authors  *authors.Log
	recorder *recorder.Recorder
	view     *view.View
}

// openHistory fails for a PostgreSQL that cannot be used, and for a newer format. Other trouble with the data folder must not
// keep the gateway from starting. dir may be nil.
func openHistory(ctx context.Context, o HistoryOptions, dir *datadir.Dir, gateway string) (_ *past, err error) {
	p, options := &past{opts: o}, history.Options{Span: o.Span}
	switch {
	case o.Span == 0, o.URL == "" && dir == nil:
		return p, nil
	case o.URL == "":
		options.Engine = database.Embedded(dir.Path(datadir.HistoryFolder), o.Bytes)
	default:
		options.Gateway = gateway
		options.Engine, _ = database.Postgres(o.URL, o.Bytes) // validate has parsed it
	}
	p.store, err = history.Open(ctx, options)
	if errors.As(err, new(database.FormatError)) {
		return nil, err
	} else if err != nil && o.URL != "" {
		return nil, fmt.Errorf("cannot use %s for the history (--history-url): %s", options.Engine.Place(), redact.Text(err.Error()))
	}
	p.authors = authors.New(p.store, p.records)
	return p, nil
}

func (p *past) records(resource schema.GroupResource) bool { return p.recorder.Records(resource) }

// writes returns what the members tell of callers' writes.
func (p *past) writes() member.WriteObserver {
	if p.store == nil {
		return nil
	}
	return p.authors
}

// record returns the workers that every replica runs, and those that only the leader does. A replica with a store of its own records there.
func (p *past) record(sources recorder.Options, v *view.View) (always, leading []worker, err error) {
	if p.view = v; p.store == nil {
		return nil, nil, nil
	}
	sources.Store, sources.MaxBytes, sources.Types = p.store, p.opts.Bytes, p.opts.Types
	p.recorder, err = recorder.New(sources)
	if err != nil {
		return nil, nil, err
	}
	if always = []worker{p.recorder.Run, p.authors.Run}; p.opts.URL == "" {
		return append(always, p.recorder.Record), nil, nil
	}
	return always, []worker{p.recorder.Record}, nil
}

// unlessEncrypted returns the informer of Clusters, or nil if etcd does not hold them in the clear.
func unlessEncrypted(ctx context.Context, config *genericserver.Config, clusters toolscache.SharedInformer) toolscache.SharedInformer {
	if config.ResourceTransformers == nil {
		return clusters
	}
	probe := []byte("a Cluster")
	stored, err := config.ResourceTransformers.TransformerForResource(history.Clusters().GVR.GroupResource()).TransformToStorage(ctx, probe, value.DefaultContext(nil))
	if err != nil || !bytes.Equal(stored, probe) {
		return nil
	}
	return clusters
}

func (p *past) report() *fleet.HistoryReport {
	if p.store == nil {
		return nil
	}
	return p.recorder.Report()
}

func (p *past) close() {
	if p.store != nil {
		p.store.Close()
	}
}

// PastClusters implements registry.History.
func (p *past) PastClusters(ctx context.Context) (clusters [][]byte, isPast bool, _ error) {
	r := route.From(ctx)
	if r == nil || r.View.At == "" {
		return nil, false, nil
	}
	at, err := r.View.Time()
	if caller, _ := request.UserFrom(ctx); err == nil {
		clusters, err = p.view.PastClusters(ctx, caller, view.Scope{At: at, Strict: r.View.Strict, LastKnown: r.View.LastKnown})
	}
	return clusters, true, err
}

// Now implements registry.History.
func (*past) Now(ctx context.Context) time.Time {
	if r := route.From(ctx); r != nil && r.View.At != "" {
		if at, err := r.View.Time(); err == nil {
			return at
		}
	}
	return time.Now()
}

// WroteCluster implements registry.History.
func (p *past) WroteCluster(ctx context.Context, result metav1.Object, sent time.Time, deletes bool) {
	if p.store != nil {
		p.authors.Add(ctx, history.Write{Resource: history.Clusters().GVR.GroupResource(), Sent: sent, Deletes: deletes}, authors.OutcomeOf(result))
	}
}
