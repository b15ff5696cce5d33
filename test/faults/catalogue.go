package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// kind is a kind of fault.
type kind struct {
	name    string
	effect  history.Effect
	excuses history.Excuse
	// ways are those of the clusters that it applies to. None means the gateway or its clients.
	ways   []way
	length length
	inject injection
}

// injection begins a fault.
type injection func(context.Context, target) (repair, error)

// length says how long a kind of fault is held.
type length int

const (
	brief length = iota
	// subtle faults break no connection, so they are sometimes held until the gateway must have noticed them.
	subtle
	// lasting faults are always held that long, to show a trend.
	lasting
)

// target is what a fault is injected into.
type target struct {
	*run
	site   *site
	random *rand.Rand
}

// repair ends a fault. It is nil for a change that lasts.
type repair func(context.Context) error

func simply(undo func()) repair {
	return func(context.Context) error {
		undo()
		return nil
	}
}

func catalogue() []kind {
	all, dialled, tunnelled := []way{bySecret, byKubeconfig, byAgent}, []way{bySecret, byKubeconfig}, []way{byAgent}
	const lists, reviews, streams, nothing = history.Lists, history.Reviews, history.Streams, 0
	const doubt = lists | reviews | streams // the gateway cannot tell what has become of the member
	return append(diskFaults(),
		kind{"killed", history.Disconnects, lists, all, brief, killMember},
		kind{"frozen", history.Disconnects, doubt, all, subtle, freezeMember},
		kind{"slow", history.Disconnects, doubt, all, subtle, slowMember},
		kind{"silent", history.Disconnects, doubt, all, subtle, silenceMember},
		kind{"watches cut", history.Disturbs, nothing, all, brief, cutWatches},
		kind{"cut at 200 ms", history.Disconnects, nothing, all, brief, cutDistantMember},
		kind{"throttles watches", history.Disturbs, nothing, all, lasting, throttleWatches},
		kind{"throttles pages", history.Disturbs, nothing, all, subtle, throttlePages},
		kind{"throttles everything", history.Disconnects, streams, all, subtle, throttleEverything},
		kind{"flooding", history.Disturbs, streams, all, brief, flood},
		kind{"compacted", history.Disconnects, lists, all, brief, compactMember},
		kind{"restored", history.Disconnects, doubt, all, brief, restoreMember},
		kind{"rebuilt", history.Disconnects, history.Everything, dialled, brief, rebuildMember},
		kind{"token rotated", history.Disturbs, nothing, dialled, brief, rotateToken},
		kind{"credential revoked", history.Disturbs, doubt, dialled, brief, revokeCredential},
		kind{"rights changed", history.Disturbs, reviews | streams, all, subtle, changeRights},
		kind{"CRD edited", history.Disturbs, lists, all, brief, editDefinition},
		kind{"CRD deleted", history.Wipes, doubt, all, brief, deleteDefinition},
		kind{"relabelled", history.Disturbs, nothing, all, brief, relabel},
		kind{"removed and added", history.Removes, history.Everything, all, brief, removeCluster},
		kind{"agent cut", history.Disconnects, doubt, tunnelled, subtle, cutAgent},
		kind{"agent killed", history.Disconnects, lists, tunnelled, brief, killAgent},
		kind{"gateway killed", history.Downs, history.Everything, nil, brief, outage(history.Killed, killGateway)},
		kind{"checkpoint damaged", history.Downs, history.Everything, nil, brief, outage(history.Stopped, damageCheckpoint)},
		kind{"record deleted", history.Disturbs, nothing, nil, brief, outage(history.StoreDeleted, deleteRecord)},
		kind{"gateway's etcd full", history.Disturbs, nothing, nil, brief, fillEtcd},
		kind{"clients stall", history.Disturbs, nothing, nil, subtle, stallClients},
		kind{"clients vanish", history.Disturbs, nothing, nil, brief, vanishClients},
	)
}

func killMember(_ context.Context, t target) (repair, error) {
	t.site.kill()
	return t.site.member.Start, nil
}

func freezeMember(_ context.Context, t target) (repair, error) {
	pid := t.site.member.PID()
	return func(context.Context) error { return syscall.Kill(pid, syscall.SIGCONT) }, syscall.Kill(pid, syscall.SIGSTOP)
}

func slowMember(_ context.Context, t target) (repair, error) {
	t.site.relay.Slow(between(t.random, 50*time.Millisecond, 2*time.Second))
	return simply(func() { t.site.relay.Slow(0) }), nil
}

func silenceMember(_ context.Context, t target) (repair, error) {
	t.site.relay.Silence()
	return simply(t.site.relay.Restore), nil
}

// lightFlood bounds the writes of each flooding client in a light run. They still fill the gateway's history several times.
const lightFlood = 250

// flood rewrites some large objects as fast as the member takes them.
func flood(ctx context.Context, t target) (repair, error) {
	ctx, stop := context.WithCancel(ctx)
	var writers sync.WaitGroup
	for i := range 2 {
		w := &writer{journal: t.journal, client: t.site.direct, direct: true, padding: strings.Repeat("flood", 800)}
		k := history.Key{Resource: configMaps, Cluster: t.site.name, Namespace: shop, Name: fmt.Sprint("flood-", i)}
		writers.Go(func() {
			for n := 0; ctx.Err() == nil && (!t.Light || n < lightFlood); n++ {
				w.put(context.WithoutCancel(ctx), k)
			}
			w.send(context.WithoutCancel(ctx), http.MethodDelete, k, 0, nil)
		})
	}
	return simply(func() {
		stop()
		writers.Wait()
	}), nil
}

// compactMember drops the changes that the gateway misses while it is cut off.
func compactMember(_ context.Context, t target) (repair, error) {
	t.site.relay.Refuse()
	return func(ctx context.Context) error {
		defer t.site.relay.Restore()
		return t.site.storage.compact(ctx)
	}, nil
}

// restoreMember undoes all that happens during the fault, so that versions come again with other content.
func restoreMember(ctx context.Context, t target) (repair, error) {
	snapshot, err := t.site.storage.save(ctx)
	return func(ctx context.Context) error { return t.site.replaceStorage(ctx, snapshot) }, err
}

// rebuildMember puts an empty cluster at the same address, under the same name.
func rebuildMember(_ context.Context, t target) (repair, error) {
	t.site.kill()
	return func(ctx context.Context) error {
		if err := t.site.replaceStorage(ctx, ""); err != nil {
			return err
		}
		if err := t.site.furnish(ctx); err != nil {
			return err
		}
		return t.site.register(ctx)
	}, nil
}

// revokeCredential revokes the gateway's token, and hands over a new one at the end.
func revokeCredential(ctx context.Context, t target) (repair, error) {
	err := t.site.newCredential(ctx)
	t.site.relay.Cut()
	return t.site.register, err
}

func changeRights(ctx context.Context, t target) (repair, error) {
	return nil, t.site.toggleRight(ctx, pick(t.random, []string{fleettest.Alice, fleettest.Bob}), pick(t.random, []string{shop, depot}))
}

func editDefinition(ctx context.Context, t target) (repair, error) {
	return nil, t.site.defineWidgets(ctx)
}

func deleteDefinition(ctx context.Context, t target) (repair, error) {
	return t.site.defineWidgets, t.site.undefineWidgets(ctx)
}

func relabel(ctx context.Context, t target) (repair, error) {
	t.site.production = !t.site.production
	return nil, t.site.label(ctx)
}

func removeCluster(ctx context.Context, t target) (repair, error) {
	return t.site.register, t.site.unregister(ctx)
}

func cutAgent(_ context.Context, t target) (repair, error) {
	t.uplink.Silence()
	return simply(t.uplink.Restore), nil
}

func killAgent(_ context.Context, t target) (repair, error) {
	t.site.agent.Kill()
	return func(context.Context) error { return t.site.agent.Start() }, nil
}

// outage makes a fault of the gateway one whose time is asked about once the fleet has recovered.
func outage(loss history.Loss, inject injection) injection {
	return func(ctx context.Context, t target) (repair, error) {
		start := t.now()
		heal, err := inject(ctx, t)
		if loss != history.StoreDeleted { // a deletion may show at once, while a process may run until it has ended
			start = t.now()
		}
		return func(ctx context.Context) error {
			t.outage = &history.Outage{Loss: loss, Span: t.since(start)}
			if heal == nil {
				return nil
			}
			return heal(ctx)
		}, err
	}
}

func deleteRecord(_ context.Context, t target) (repair, error) {
	return nil, os.Remove(recordFile(t.gateway))
}

// recordFile returns the path of a gateway's embedded store of changes.
func recordFile(g *fleettest.Gateway) string {
	return filepath.Join(g.DataDir, "history", "history.db")
}

func killGateway(_ context.Context, t target) (repair, error) {
	t.gateway.Kill()
	return t.gateway.Start, nil
}

// stallClients opens lists and watches, and reads none of them.
func stallClients(ctx context.Context, t target) (repair, error) {
	ctx, abandon := context.WithCancel(ctx)
	c, err := t.abandonRequests(ctx, t.gateway.URL())
	return simply(func() {
		abandon()
		c.close()
	}), err
}

// vanishClients leaves lists and watches open on connections that go silent, and later break.
func vanishClients(ctx context.Context, t target) (repair, error) {
	relay, err := fleettest.StartRelay(t.gateway.Address)
	if err != nil {
		return nil, err
	}
	ctx, abandon := context.WithCancel(ctx)
	_, err = t.abandonRequests(ctx, "https://"+relay.Address)
	relay.Silence()
	return simply(func() {
		relay.Close()
		abandon()
	}), err
}

// abandonRequests sends requests whose replies stay unread until ctx ends.
func (t target) abandonRequests(ctx context.Context, url string) (*client, error) {
	config := t.gateway.Config("", fleettest.Admin)
	config.Host = url
	c, err := newClient(config)
	if err != nil {
		return nil, err
	}
	// A small window lets a few objects fill it.
	c.transport.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 1024}
	for range 10 {
		for _, query := range []string{"watch=true", "limit=20", ""} {
			_, openErr := c.open(ctx, http.MethodGet, "/fleet"+collection(configMaps, "")+"?"+query, nil)
			err = errors.Join(err, openErr)
		}
	}
	return c, err
}
