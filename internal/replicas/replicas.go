// Package replicas tells the gateways that share an etcd about each other, and which of them leads.
// A gateway makes a Group, calls Run to be part of it, and calls Lead with the work that only the
// leader does.
//
// Each replica holds a key under the lease of an etcd session, and the one with the oldest key leads.
// That is the rule of concurrency.Election. Its Campaign is not used, because it names the key after
// the lease: replicas of all releases, and their agents, read that name as the replica's ID.
//
// A leader that is cut off may overlap with the next for a moment. That is harmless, since all that a
// leader writes carries a resource version.
package replicas

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"
	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/etcd"
)

const (
	// leaseSeconds is how long a killed replica stays listed, and a killed leader is not replaced.
	leaseSeconds = 10
	retryPause   = time.Second
)

// Replica is one running gateway.
type Replica struct {
	// ID differs from run to run.
	ID string
	// Address is the host and port at which the others reach it.
	Address string
}

// State describes the group at one moment. It is never modified.
type State struct {
	// Replicas are the last known ones, the oldest first.
	Replicas []Replica
	Leading  bool
	// Changed is closed when this State is replaced.
	Changed chan struct{}
}

// Group is one replica's membership.
type Group struct {
	Self   Replica
	client *clientv3.Client
	prefix string
	state  atomic.Pointer[State]
}

// New returns a Group. Without a client, self is alone and leads.
func New(client *clientv3.Client, etcdPrefix string, self Replica) *Group {
	g := &Group{Self: self, client: client, prefix: path.Join("/", etcdPrefix, etcd.ReplicasKey) + "/"}
	g.state.Store(&State{Replicas: []Replica{self}, Leading: client == nil, Changed: make(chan struct{})})
	return g
}

// State returns the current state of the group.
func (g *Group) State() *State { return g.state.Load() }

// Run keeps the replica in the group until ctx ends.
func (g *Group) Run(ctx context.Context) error {
	if g.client == nil {
		return nil
	}
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := g.runSession(ctx); ctx.Err() == nil {
			klog.FromContext(ctx).Error(err, "Lost touch with the other replicas")
		}
	}, retryPause)
	return nil
}

// runSession writes the replica's key, and keeps the State current until the lease is lost or ctx ends.
func (g *Group) runSession(ctx context.Context) error {
	session, err := concurrency.NewSession(g.client, concurrency.WithContext(clientv3.WithRequireLeader(ctx)), concurrency.WithTTL(leaseSeconds))
	if err != nil {
		return err
	}
	defer g.leave(session)
	ctx = session.Ctx() // it also ends when the lease is no longer renewed
	put, err := g.client.Put(ctx, g.prefix+g.Self.ID, g.Self.Address, clientv3.WithLease(session.Lease()))
	if err != nil {
		return err
	}
	for change := range g.client.Watch(ctx, g.prefix, clientv3.WithPrefix(), clientv3.WithRev(put.Header.Revision)) {
		if err := change.Err(); err != nil {
			return fmt.Errorf("watch the replicas: %w", err)
		}
		if change.IsProgressNotify() { // another user of the client has asked for it
			continue
		}
		if err := g.read(ctx); err != nil {
			return err
		}
	}
	return errors.New("etcd has not renewed this replica's lease")
}

// leave stops leading, and then revokes the lease so that the next replica need not wait for it to
// expire. Session.Close cannot do that once the session's context has ended.
func (g *Group) leave(session *concurrency.Session) {
	g.publish(session.Ctx(), g.State().Replicas, false)
	session.Orphan()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(session.Ctx()), time.Second)
	defer cancel()
	_, _ = g.client.Revoke(ctx, session.Lease()) // if this fails, the lease expires
}

func (g *Group) read(ctx context.Context) error {
	found, err := g.client.Get(ctx, g.prefix, clientv3.WithPrefix(), clientv3.WithSort(clientv3.SortByCreateRevision, clientv3.SortAscend))
	if err != nil {
		return err
	}
	var all []Replica
	for _, kv := range found.Kvs {
		all = append(all, Replica{ID: path.Base(string(kv.Key)), Address: string(kv.Value)})
	}
	if !slices.Contains(all, g.Self) {
		return errors.New("this replica's key has gone from etcd")
	}
	g.publish(ctx, all, all[0] == g.Self)
	return nil
}

func (g *Group) publish(ctx context.Context, all []Replica, leading bool) {
	old := g.State()
	if old.Leading == leading && slices.Equal(old.Replicas, all) {
		return
	}
	klog.FromContext(ctx).Info("The replicas have changed", "count", len(all), "leading", leading)
	g.state.Store(&State{Replicas: all, Leading: leading, Changed: make(chan struct{})})
	close(old.Changed)
}

// Lead runs the jobs whenever this replica leads, until ctx ends or one of them fails.
func (g *Group) Lead(ctx context.Context, jobs ...func(context.Context) error) error {
	for g.await(ctx, true) {
		term, end := context.WithCancel(ctx)
		running, term := errgroup.WithContext(term)
		for _, job := range jobs {
			running.Go(func() error { return job(term) })
		}
		g.await(term, false)
		end()
		if err := running.Wait(); err != nil && !errors.Is(err, context.Canceled) {
			return err
		}
	}
	return nil
}

// await reports whether Leading came to be as asked before ctx ended.
func (g *Group) await(ctx context.Context, leading bool) bool {
	for state := g.State(); state.Leading != leading && ctx.Err() == nil; state = g.State() {
		select {
		case <-ctx.Done():
		case <-state.Changed:
		}
	}
	return ctx.Err() == nil
}
