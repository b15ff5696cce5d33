package agent

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/tunnel"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// stableAfter is how long a tunnel must have lasted for its end to be no sign of trouble.
	stableAfter = 5 * time.Second
	// triesPerReplica bounds the quick dials that may land on replicas which have a tunnel. After
	// them a relay is asked for, which works behind any balancer but ends when either replica does.
	triesPerReplica = 3
	tryPause        = 20 * time.Millisecond
)

type replicaState struct {
	// changed is signalled after each change, which may be a reason to dial.
	changed chan struct{}

	mu           sync.Mutex // guards the rest
	wanted       []string
	open         map[string]bool
	resetBackoff bool // the backoff should start over
}

// change applies edit, which reports whether the backoff should start over.
func (r *replicaState) change(edit func() bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.resetBackoff = edit() || r.resetBackoff
	wakeup.Signal(r.changed)
}

// catchUp starts pause over if a change has asked for that. It returns the replicas that have a tunnel,
// and whether one more is needed.
func (r *replicaState) catchUp(pause *backoff) (have []string, lacking bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.resetBackoff {
		*pause, r.resetBackoff = *newBackoff(), false
	}
	return slices.Collect(maps.Keys(r.open)), len(r.open) == 0 || slices.ContainsFunc(r.wanted, func(id string) bool { return !r.open[id] })
}

// keepTunnels dials whenever a replica lacks a tunnel. It returns a permanentError, or that of ctx.
func (a *agent) keepTunnels(ctx context.Context) error {
	var serving sync.WaitGroup
	defer serving.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	r := &replicaState{changed: make(chan struct{}, 1), open: map[string]bool{}}
	for pause := newBackoff(); ctx.Err() == nil; {
		have, lacking := r.catchUp(pause)
		if !lacking {
			select {
			case <-ctx.Done():
			case <-r.changed:
			}
			have, _ = r.catchUp(pause)
			if len(have) == 0 { // the gateway has gone, and all its agents know it at once
				_ = pause.after(ctx, nil, nil)
			}
			continue
		}
		session, replica, err := a.dialAnother(ctx, have)
		if errors.As(err, new(permanentError)) {
			return err
		} else if err != nil {
			_ = pause.after(ctx, err, r.changed)
			continue
		}
		r.change(func() bool { r.open[replica] = true; return false })
		serving.Go(func() {
			began := time.Now()
			klog.FromContext(ctx).Info("Connected to the gateway", "replica", replica)
			reason := a.serve(ctx, session, r)
			klog.FromContext(ctx).Info("Disconnected from the gateway", "replica", replica, "reason", reason)
			r.change(func() bool { delete(r.open, replica); return time.Since(began) > stableAfter })
		})
		time.Sleep(tryPause)
	}
	return ctx.Err()
}

func (a *agent) dialAnother(ctx context.Context, have []string) (*tunnel.Session, string, error) {
	for left := triesPerReplica * (len(have) + 1); ; left-- {
		session, replica, err := a.dial(ctx, have, left == 0)
		if !apierrors.IsConflict(err) || left == 0 {
			return session, replica, err
		}
		time.Sleep(tryPause)
	}
}

// serve answers the requests that come through a tunnel, and returns why it has ended.
func (a *agent) serve(ctx context.Context, session *tunnel.Session, r *replicaState) error {
	server := &http.Server{Handler: a.member, ReadHeaderTimeout: time.Hour, ErrorLog: log.New(io.Discard, "", 0)}
	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() {
		defer func() { _ = errors.Join(session.Close(), server.Close()) }()
		notices, err := session.Accept()
		if err != nil {
			return
		}
		wg.Go(func() { a.readNotices(ctx, json.NewDecoder(notices), r) })
		_ = server.Serve(session) // ends with the session
	})
	return session.Run(ctx)
}

func (a *agent) readNotices(ctx context.Context, notices *json.Decoder, r *replicaState) {
	for {
		var notice tunnel.Notice
		if notices.Decode(&notice) != nil {
			return
		}
		r.change(func() (added bool) {
			added = slices.ContainsFunc(notice.Replicas, func(id string) bool { return !slices.Contains(r.wanted, id) })
			r.wanted = notice.Replicas
			return added
		})
		a.renew(ctx, notice)
	}
}
