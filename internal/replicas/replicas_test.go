package replicas

import (
	"context"
	"slices"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/errgroup"

	"github.com/fleetgate/fleetgate/internal/etcd"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// join runs a replica until the returned function is called.
func join(t *testing.T, client *clientv3.Client, id string) (*Group, func()) {
	g := New(client, "/test", Replica{ID: id, Address: id + ":443"})
	ctx, cancel := context.WithCancel(t.Context())
	var running errgroup.Group
	running.Go(func() error { return g.Run(ctx) })
	return g, func() {
		cancel()
		must(t, running.Wait())
	}
}

// expect waits until g lists these replicas, and then requires that it leads or does not.
func expect(t *testing.T, g *Group, leading bool, ids ...string) {
	t.Helper()
	for timeout := time.After(time.Minute); ; {
		state := g.State()
		if slices.EqualFunc(state.Replicas, ids, func(r Replica, id string) bool { return r == Replica{id, id + ":443"} }) {
			if state.Leading != leading {
				t.Fatalf("replica %s has the state %+v", g.Self.ID, state)
			}
			return
		}
		select {
		case <-state.Changed:
		case <-timeout:
			t.Fatalf("replica %s has the state %+v, want the replicas %q", g.Self.ID, state, ids)
		}
	}
}

// Replica 7 is only a key, in the form that every release writes and reads.
func TestTheOldestKeyLeadsWhoeverWroteIt(t *testing.T) {
	const folder = "/test/fleetgate.dev/replicas/"
	ctx := t.Context()
	must(t, etcd.Use(ctx, t.TempDir(), func(client *clientv3.Client) error {
		_, err := client.Put(ctx, folder+"7", "7:443")
		must(t, err)
		first, stopFirst := join(t, client, "9")
		defer stopFirst()
		expect(t, first, false, "7", "9")
		second, stopSecond := join(t, client, "8")
		defer stopSecond()
		expect(t, second, false, "7", "9", "8")

		_, err = client.Delete(ctx, folder+"7")
		must(t, err)
		expect(t, first, true, "9", "8")
		expect(t, second, false, "9", "8")

		// A leader that loses its lease joins again, as the youngest.
		key, err := client.Get(ctx, folder+"9")
		must(t, err)
		_, err = client.Revoke(ctx, clientv3.LeaseID(key.Kvs[0].Lease))
		must(t, err)
		expect(t, first, false, "8", "9")
		expect(t, second, true, "8", "9")

		// One that stops gives up its key at once.
		stopSecond()
		left, err := client.Get(ctx, folder, clientv3.WithPrefix())
		must(t, err)
		if len(left.Kvs) != 1 || string(left.Kvs[0].Key) != folder+"9" || string(left.Kvs[0].Value) != "9:443" || second.State().Leading {
			t.Errorf("etcd holds %v, and the stopped replica has the state %+v", left.Kvs, second.State())
		}
		expect(t, first, true, "9")
		return nil
	}))
}
