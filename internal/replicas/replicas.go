// Package replicas tells the gateways on one etcd of each other, and which of them leads.
//
// Each holds a key under a lease, and the oldest key's leads. A leader that is cut off may overlap with
// the next for a moment, which is harmless: all that a leader writes carries a resource version.
package replicas

import (
	"context"
	"errors"
	"path"
	"slices"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"
	"k8s.io/klog/v2"
)

const (
	// leaseSeconds is how long a killed replica stays listed, and a killed leader is not replaced.
	leaseSeconds = 10
	callTimeout  = 5 * time.Second
	retryPause   = time.Second
)

// Replica is one running gateway.
type Replica struct {
	// ID differs from run to run.
	ID string
	// Address is the host and port at which the others reach it.
	Address string
}

// View is an immutable picture of the group.
type View struct {
	// Replicas are the last known ones, the oldest first.
	Replicas []Replica
	Leading  bool
	// Changed is closed when this View is replaced.
	Changed chan struct{}
}

// Group is one replica's membership.
type Group struct {
	Self   Replica
	client *clientv3.Client
	prefix string
	view   atomic.Pointer[View]
}

// Prefix returns the start of the keys that the replicas hold.
func Prefix(etcdPrefix string) string {
	return path.Join("/", etcdPrefix, "fleetgate.dev/replicas") + "/"
}

// New returns a Group. Without a client, self is alone and leads.
func New(client *clientv3.Client, etcdPrefix string, self Replica) *Group {
	g := &Group{Self: self, client: client, prefix: Prefix(etcdPrefix)}
	g.view.Store(&View{Replicas: []Replica{self}, Leading: client == nil, Changed: make(chan struct{})})
	return g
}

// View returns the current picture.
func (g *Group) View() *View { return g.view.Load() }

// Run keeps the replica in the group until ctx ends.
func (g *Group) Run(ctx context.Context) error {
	for g.client != nil {
		err := g.takePart(ctx)
		g.publish(ctx, g.View().Replicas, false)
		if ctx.Err() != nil {
			break
		}
		klog.FromContext(ctx).Error(err, "Lost touch with the other replicas")
		select {
		case <-ctx.Done():
		case <-time.After(retryPause):
		}
	}
	return nil
}

// takePart lasts as long as one lease.
func (g *Group) takePart(ctx context.Context) error {
	ctx, cancel := context.WithCancel(clientv3.WithRequireLeader(ctx))
	defer cancel()
	joining, joined := context.WithTimeout(ctx, callTimeout)
	defer joined()
	lease, err := g.client.Grant(joining, leaseSeconds)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
		defer cancel()
		_, _ = g.client.Revoke(ctx, lease.ID) // otherwise it runs out
	}()
	put, err := g.client.Put(joining, g.prefix+g.Self.ID, g.Self.Address, clientv3.WithLease(lease.ID))
	if err != nil {
		return err
	}
	renewals, err := g.client.KeepAlive(ctx, lease.ID)
	if err != nil {
		return err
	}
	changes := g.client.Watch(ctx, g.prefix, clientv3.WithPrefix(), clientv3.WithRev(put.Header.Revision))
	for {
		select {
		case _, alive := <-renewals:
			if !alive {
				return errors.New("etcd has not renewed this replica's lease")
			}
		case change, open := <-changes:
			if !open || change.Err() != nil {
				return errors.Join(errors.New("the watch of the replicas has ended"), change.Err())
			}
			if err := g.read(ctx); err != nil {
				return err
			}
		}
	}
}

func (g *Group) read(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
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
	old := g.View()
	if old.Leading == leading && slices.Equal(old.Replicas, all) {
		return
	}
	klog.FromContext(ctx).Info("The replicas have changed", "count", len(all), "leading", leading)
	g.view.Store(&View{Replicas: all, Leading: leading, Changed: make(chan struct{})})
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
	for view := g.View(); view.Leading != leading && ctx.Err() == nil; view = g.View() {
		select {
		case <-ctx.Done():
		case <-view.Changed:
		}
	}
	return ctx.Err() == nil
}
