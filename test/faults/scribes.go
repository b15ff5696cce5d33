package faults

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// startClients starts a scribe and a witness on each replica, the rivals and the historian. They run until stop is called.
func (a *archive) startClients(ctx context.Context) (stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	var clients sync.WaitGroup
	seeds := rand.New(rand.NewPCG(a.Seed, 4))
	start := func(work func(context.Context, *rand.Rand)) {
		random := rand.New(rand.NewPCG(seeds.Uint64(), 0))
		clients.Go(func() { work(ctx, random) })
	}
	connect := func(r *replica, user string) *client {
		c, connectErr := newClient(r.gateway.Config("", user))
		err = cmp.Or(err, connectErr)
		return c
	}

	a.historian = &historian{journal: a.journal, resources: []string{configMaps}}
	contest := rivals{pair: a.pair}
	for i, r := range a.replicas {
		s := &scribe{writer: &writer{journal: a.journal, client: connect(r, fleettest.Admin), name: "scribe-" + r.name, replica: r.name}, members: a.members}
		w := &watcher{journal: a.journal, client: connect(r, fleettest.Admin), name: "the watcher of " + r.name, replica: r.name, scope: history.Scope{Resource: configMaps}, prompt: true}
		a.scribes, a.historian.witnesses = append(a.scribes, s), append(a.historian.witnesses, w)
		a.historian.sources = append(a.historian.sources, source{replica: r.name, admin: connect(r, fleettest.Admin)})
		for j, user := range []string{fleettest.Alice, fleettest.Bob} {
			contest.writers = append(contest.writers, &writer{journal: a.journal, client: connect(r, user), proxied: i == j, name: contested, user: user, replica: r.name})
		}
		start(s.work)
		start(w.work)
	}
	start(contest.work)
	start(a.historian.work)
	return func() {
		cancel()
		clients.Wait()
	}, err
}

// scribe writes objects of its own through one replica, and reads them back.
type scribe struct {
	*writer
	members []*pairMember
	// puts counts those that have ended, well or not.
	puts atomic.Int64
}

func (s *scribe) work(ctx context.Context, random *rand.Rand) {
	for s.think(ctx, random, 30*time.Millisecond, 150*time.Millisecond) {
		k := history.Key{Resource: configMaps, Cluster: pick(random, s.members).cluster, Namespace: shop, Name: fmt.Sprint(s.name, "-", random.IntN(namesPerWriter))}
		if random.IntN(6) == 0 {
			s.send(ctx, http.MethodDelete, k, 0, nil)
			continue
		}
		s.put(ctx, k)
		s.puts.Add(1)
	}
}

// awaitWrite waits for the end of a write that begins from now on.
func (s *scribe) awaitWrite(ctx context.Context) error {
	before := s.puts.Load()
	return fleettest.Await(ctx, recoveryTimeout, func() error {
		if s.puts.Load() < before+2 {
			return fmt.Errorf("%s gets no answer", s.name)
		}
		return nil
	})
}

// contested is the name of the rivals' object in each cluster.
const contested = "contested"

// rivals change one object all at once: two users on each replica and route, and an administrator in the member itself.
// That gives the gateway every chance to take one's change for another's.
type rivals struct {
	*pair
	writers []*writer
}

func (r rivals) work(ctx context.Context, random *rand.Rand) {
	for r.think(ctx, random, 100*time.Millisecond, 300*time.Millisecond) {
		m := pick(random, r.members)
		k := history.Key{Resource: configMaps, Cluster: m.cluster, Namespace: shop, Name: contested}
		var writing sync.WaitGroup
		for _, w := range append([]*writer{{journal: r.journal, client: m.direct, direct: true, name: contested}}, r.writers...) {
			switch random.IntN(8) {
			case 0:
				writing.Go(func() { w.send(ctx, http.MethodDelete, k, 0, nil) })
			case 1:
				writing.Go(func() { w.replace(ctx, k) })
			case 2:
				writing.Go(func() { w.touch(ctx, k) })
			default:
				writing.Go(func() { w.put(ctx, k) })
			}
		}
		writing.Wait()
	}
}

// touch sends a patch that changes nothing. Its answer is an object in the version that somebody else has written.
func (w *writer) touch(ctx context.Context, k history.Key) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	_, _ = w.client.call(ctx, http.MethodPatch, w.path(k), []byte(`{}`))
}
