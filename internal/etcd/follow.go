package etcd

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// progressInterval is how often etcd is asked to confirm that a Follower has missed nothing.
	progressInterval = time.Second
	// listAfter is the silence after which a Follower lists again. The etcd that answers next may have been
	// restored from a snapshot, and a watch would then wait for revisions that are given out a second time.
	listAfter   = 4 * time.Second
	listTimeout = 10 * time.Second
)

// A Follower tells of the keys with one prefix, and knows how current that is. Call List once, and then Run.
type Follower struct {
	// Minor, if set, reports whether a change to a key is one that other replicas can do without.
	Minor func(key string) bool

	client *clientv3.Client
	prefix string
	apply  func(values map[string][]byte, whole bool)
	asked  chan struct{}

	mu         sync.Mutex // guards the rest
	revision   int64      // up to which all changes have been applied
	lastChange int64
	heard      time.Time
	changed    chan struct{}
}

// NewFollower returns a Follower that calls apply, one call at a time. That gets the changed values by their
// keys without the prefix, and nil for a deleted one. If whole is true, it gets all that there are.
func NewFollower(client *clientv3.Client, prefix string, apply func(values map[string][]byte, whole bool)) *Follower {
	return &Follower{client: client, prefix: prefix, apply: apply, asked: make(chan struct{}, 1), changed: make(chan struct{})}
}

// List applies all keys.
func (f *Follower) List(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	found, err := f.client.Get(ctx, f.prefix, clientv3.WithPrefix())
	if err != nil {
		return fmt.Errorf("read %s from etcd: %w", f.prefix, err)
	}
	values := make(map[string][]byte, len(found.Kvs))
	for _, kv := range found.Kvs {
		f.take(values, kv)
	}
	f.apply(values, true)
	f.advance(found.Header.Revision)
	return nil
}

// Run applies the changes until ctx ends.
func (f *Follower) Run(ctx context.Context) error {
	for {
		err := f.watch(ctx)
		if ctx.Err() != nil {
			return nil
		}
		klog.FromContext(ctx).V(1).Info("Reading keys from etcd again", "prefix", f.prefix, "reason", err)
		for listed := false; !listed; listed = f.List(ctx) == nil {
			if !wakeup.Sleep(ctx, progressInterval/4) {
				return nil
			}
		}
	}
}

func (f *Follower) watch(ctx context.Context) error {
	// A member of etcd that has no leader may be behind, and must not confirm anything.
	ctx, cancel := context.WithCancelCause(clientv3.WithRequireLeader(ctx))
	defer cancel(nil)
	silent := time.AfterFunc(listAfter, func() { cancel(errors.New("etcd is silent")) })
	defer silent.Stop()
	applied, _ := f.state()
	// etcd reports no progress to a watch whose first revision has yet to come.
	changes := f.client.Watch(ctx, f.prefix, clientv3.WithPrefix(), clientv3.WithRev(applied))
	tick := time.NewTicker(progressInterval)
	defer tick.Stop()
	for {
		select {
		case <-tick.C:
			wakeup.Signal(f.asked)
		case <-f.asked:
			_ = f.client.RequestProgress(ctx) // a failure shows as silence
		case change, open := <-changes:
			switch {
			case !open || change.Err() != nil:
				return errors.Join(errors.New("the watch has ended"), change.Err(), context.Cause(ctx))
			case change.IsProgressNotify() && change.Header.Revision < applied:
				return errors.New("etcd has gone back to an earlier revision")
			case change.IsProgressNotify():
				applied = change.Header.Revision
			default:
				applied = f.applyEvents(change.Events, applied)
			}
			silent.Reset(listAfter)
			f.advance(applied)
		}
	}
}

// applyEvents applies the events after a revision, and returns that of the last.
func (f *Follower) applyEvents(events []*clientv3.Event, after int64) int64 {
	values, last := map[string][]byte{}, after
	for _, event := range events {
		if event.Kv.ModRevision > after {
			f.take(values, event.Kv)
			last = event.Kv.ModRevision
		}
	}
	if len(values) > 0 {
		f.apply(values, false)
	}
	return last
}

func (f *Follower) take(values map[string][]byte, kv *mvccpb.KeyValue) {
	key := strings.TrimPrefix(string(kv.Key), f.prefix)
	values[key] = kv.Value
	if f.Minor == nil || !f.Minor(key) {
		f.mu.Lock()
		defer f.mu.Unlock()
		f.lastChange = max(f.lastChange, kv.ModRevision)
	}
}

func (f *Follower) advance(revision int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.revision, f.lastChange, f.heard = revision, min(f.lastChange, revision), time.Now()
	wakeup.Broadcast(&f.changed)
}

func (f *Follower) state() (revision int64, changed <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.revision, f.changed
}

// Position says how current a Follower is.
type Position struct {
	// Applied is the revision up to which it has all changes, and LastChange that of the last one which was not minor.
	Applied    int64 `json:"applied"`
	LastChange int64 `json:"lastChange"`
	// Silence is how long ago etcd last confirmed that.
	Silence time.Duration `json:"silenceNanoseconds"`
}

// Position returns how current the Follower is now.
func (f *Follower) Position() Position {
	f.mu.Lock()
	defer f.mu.Unlock()
	return Position{Applied: f.revision, LastChange: f.lastChange, Silence: time.Since(f.heard)}
}

// CatchUp returns once every change that was made before the call has been applied. It needs Run.
func (f *Follower) CatchUp(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	now, err := f.client.Get(ctx, f.prefix, clientv3.WithCountOnly())
	for err == nil {
		applied, changed := f.state()
		if applied >= now.Header.Revision {
			return nil
		}
		wakeup.Signal(f.asked)
		select {
		case <-changed:
		case <-time.After(progressInterval / 20): // etcd ignores the question while it has events to send
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	return fmt.Errorf("catch up with etcd: %w", err)
}
