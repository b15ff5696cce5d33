package logs

import (
	"context"
	"io"
	"net/url"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/view"
)

const (
	// maxOpening bounds the logs of one cluster that a request is opening. One that takes longer than slowOpening
	// no longer counts, so that a node that hangs holds up no other.
	maxOpening  = 100
	slowOpening = 250 * time.Millisecond
)

// An opener opens the logs of one request, as its caller. It is safe for concurrent use.
type opener struct {
	*options
	view *view.View

	mu    sync.Mutex
	slots map[string]chan struct{}
}

func (o *opener) open(ctx context.Context, source fleet.LogSource, params url.Values) (io.ReadCloser, error) {
	slots := o.slotsOf(source.Cluster)
	select {
	case slots <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	release := sync.OnceFunc(func() { <-slots })
	defer release()
	defer time.AfterFunc(slowOpening, release).Stop()

	scope := view.Scope{Clusters: o.scope.Clusters, Naming: object.Unchanged}
	r, err := o.view.Resolve(ctx, o.Caller, scope, view.Query{Resource: pods(), Cluster: source.Cluster, Namespace: source.Namespace, Name: source.Pod})
	if err != nil {
		return nil, err
	}
	stream, err := r.Stream(ctx, "get", "log", false)
	if err != nil {
		return nil, err
	}
	return stream.OneOfMany().Open(ctx, params)
}

func (o *opener) slotsOf(cluster string) chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.slots[cluster] == nil {
		o.slots[cluster] = make(chan struct{}, maxOpening)
	}
	return o.slots[cluster]
}
