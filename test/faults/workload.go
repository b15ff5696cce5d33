package faults

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"sync"

	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// startClients starts the writers, commands, pagers, watchers, informers and the historian. They run until stop is called.
func (r *run) startClients(ctx context.Context) (stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	var clients sync.WaitGroup
	stop = func() {
		cancel()
		clients.Wait()
	}
	seeds := rand.New(rand.NewPCG(r.Seed, 1))
	start := func(work func(context.Context, *rand.Rand)) {
		random := rand.New(rand.NewPCG(seeds.Uint64(), 0))
		clients.Go(func() { work(ctx, random) })
	}
	// Each client has a connection of its own.
	connect := func(user string) *client {
		c, connectErr := newClient(r.gateway.Config("", cmp.Or(user, fleettest.Admin)))
		err = cmp.Or(err, connectErr)
		return c
	}

	for _, s := range r.sites {
		start(roamer{&writer{journal: r.journal, client: s.direct, direct: true, name: "direct"}, []*site{s}, &r.writing}.work)
	}
	for i, user := range []string{"", "", "", fleettest.Alice} {
		start(roamer{&writer{journal: r.journal, client: connect(user), user: user, name: fmt.Sprint("through", i)}, r.sites, &r.writing}.work)
	}
	start(namesakes{r, connect("")}.work)
	commands, commandErr := r.newCommander(ctx, connect(""))
	if commandErr != nil {
		return stop, commandErr
	}
	start(commands.work)
	for _, path := range registryObjects() {
		start(registrar{r, connect(""), path}.work)
	}
	r.historian = &historian{journal: r.journal, resources: []string{configMaps, widgets}, sources: []source{{admin: connect(""), restricted: connect(fleettest.Alice)}}}
	// The first three watchers of each resource drop their watches. They and the next ones see everything.
	unfiltered := 14
	if r.Light {
		unfiltered = 5
	}
	watched := append(make([]history.Scope, unfiltered), []history.Scope{
		{Strict: true}, {Even: true}, {Namespace: shop}, {Production: true}, {User: fleettest.Alice}, {User: fleettest.Bob},
	}...)
	for _, resource := range []string{configMaps, widgets} {
		for i, scope := range watched {
			scope.Resource = resource
			w := &watcher{journal: r.journal, client: connect(scope.User), name: fmt.Sprint("watcher-", resource, "-", i), scope: scope, prompt: i > 2}
			r.copies = append(r.copies, clientCopy{w.name, scope, w.state})
			start(w.work)
			if i == unfiltered-1 {
				r.historian.witnesses = append(r.historian.witnesses, w)
			}
		}
		for i, scope := range []history.Scope{{}, {Production: true}, {User: fleettest.Bob}} {
			scope.Resource = resource
			informer, informerErr := r.newInformer(scope)
			if informerErr != nil {
				return stop, informerErr
			}
			r.copies = append(r.copies, clientCopy{fmt.Sprint("informer-", resource, "-", i), scope, informer.state})
			clients.Go(func() { informer.work(ctx) })
		}
	}
	for i, user := range []string{"", "", fleettest.Alice} {
		p := &pager{run: r, client: connect(user), name: fmt.Sprint("pager-", i), user: user}
		r.pagers = append(r.pagers, p)
		start(p.work)
	}
	start(r.historian.work)
	return stop, err
}
