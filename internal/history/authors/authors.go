// Package authors tells a history which caller has made which write. A watch event names no user, but the gateway
// sees the reply to each write that passes it.
//
// Give the Log to the members as their member.WriteObserver, and call Run. Nothing waits for the store: a write that cannot
// be noted has no author.
package authors

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	maxWaiting = 8192
	// pause lets the writes of a burst share a transaction.
	pause = 20 * time.Millisecond
	// lastWriteTimeout bounds how long the last transaction delays the end of the process.
	lastWriteTimeout = time.Second
	maxNameBytes     = 512
)

// A Log passes writes on to a Store. Its methods are safe for concurrent use.
type Log struct {
	store   *history.Store
	waiting chan *history.Write
	records func(schema.GroupResource) bool
}

// New returns a Log for a Store. records reports whether a resource is recorded there.
func New(store *history.Store, records func(schema.GroupResource) bool) *Log {
	return &Log{store: store, records: records, waiting: make(chan *history.Write, maxWaiting)}
}

// Run stores the writes until ctx ends.
func (l *Log) Run(ctx context.Context) error {
	for {
		select {
		case first := <-l.waiting:
			l.flush(ctx, *first)
			wakeup.Sleep(ctx, pause)
		case <-ctx.Done():
			last, cancel := context.WithTimeout(context.WithoutCancel(ctx), lastWriteTimeout)
			defer cancel()
			l.flush(last)
			return nil
		}
	}
}

func (l *Log) flush(ctx context.Context, writes ...history.Write) {
	for range len(l.waiting) {
		writes = append(writes, *<-l.waiting)
	}
	if len(writes) > 0 {
		_ = l.store.AddWrites(ctx, writes) // the recorder meets the same failure, and reports it
	}
}

// Observes implements member.WriteObserver.
func (l *Log) Observes(resource schema.GroupResource) bool { return l.records(resource) }

// Wrote implements member.WriteObserver.
func (l *Log) Wrote(ctx context.Context, w member.Write) {
	info := w.Request
	base := history.Write{
		Cluster: w.Cluster, Resource: schema.GroupResource{Group: info.APIGroup, Resource: info.Resource}, Namespace: info.Namespace, Name: info.Name,
		Sent: w.Sent, Manager: w.Manager, Deletes: w.Deletes(),
	}
	if base.Resource == namespaces() { // its own path looks as if it were inside itself
		base.Namespace = ""
	}
	patch := patchOf(w)
	if fields, known := patchedFields(w, patch); known && len(fields) == 0 {
		return
	} else if known {
		base.Fields, base.FieldsVersion = fields, info.APIVersion
	}
	asked := askedVersion(w, patch)
	readReply(w.Header, w.Reply, func(o Outcome) {
		// The reply to a write that takes the last finalizer away has no new version either.
		if asked == "" || o.Version != asked || o.Ending {
			l.Add(ctx, base, o)
		}
	})
}

// Add notes a write by the caller of ctx, which has just been answered.
func (l *Log) Add(ctx context.Context, w history.Write, o Outcome) {
	caller, known := request.UserFrom(ctx)
	if o.Name != "" {
		w.Name = o.Name
	}
	if !known || w.Name == "" || !w.Deletes && o.Version == "" || len(o.UID)+len(o.Version)+len(w.Manager) > maxNameBytes {
		return
	}
	w.User, w.Impersonator, w.Took, w.UID, w.Version = caller.GetName(), member.ImpersonatorFrom(ctx), time.Since(w.Sent), string(o.UID), o.Version
	// A Namespace has finalizers in its spec too.
	w.Removed = o.UID != "" && (w.Deletes || o.Ending) && !o.Held && w.Resource != namespaces()
	select {
	case l.waiting <- &w:
	default:
	}
}

func namespaces() schema.GroupResource { return schema.GroupResource{Resource: "namespaces"} }
