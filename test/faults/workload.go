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

// startClients starts the writers, commands, pagers, watchers and informers. They run until stop is called.
func (r *run) startClients(ctx context.Context) (stop func(), err error) {
	ctx, cancel := context.WithCancel(ctx)
	var clients sync.WaitGroup
	stop = func() {
		cancel()
		clients.Wait()
	}
	seeds := rand.New(rand.NewPCG(r.Seed, 1))
	start := func(work func(context.Context, *rand.Rand)) {
		dice := rand.New(rand.NewPCG(seeds.Uint64(), 0))
		clients.Go(func() { work(ctx, dice) })
	}
	// Each client has a connection of its own.
	connect := func(user string) *client {
		c, connectErr := newClient(r.gateway.Config("", cmp.Or(user, fleettest.Admin)))
		err = cmp.Or(err, connectErr)
		return c
	}

	for _, s := range r.sites {
		start((&writer{run: r, client: s.direct, direct: true, name: "direct", sites: []*site{s}}).work)
	}
	for i, user := range []string{"", "", "", fleettest.Alice} {
		start((&writer{run: r, client: connect(user), user: user, name: fmt.Sprint("through", i), sites: r.sites}).work)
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
	for _, resource := range []string{configMaps, widgets} {
		for i, view := range []history.View{
			{}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {}, {Strict: true},
			{Even: true}, {Namespace: shop}, {Production: true}, {User: fleettest.Alice}, {User: fleettest.Bob},
		} {
			view.Resource = resource
			w := &watcher{run: r, client: connect(view.User), name: fmt.Sprint("watcher-", resource, "-", i), view: view, prompt: i > 2}
			r.copies = append(r.copies, replica{w.name, view, w.state})
			start(w.work)
		}
		for i, view := range []history.View{{}, {Production: true}, {User: fleettest.Bob}} {
			view.Resource = resource
			informer, informerErr := r.newInformer(view)
			if informerErr != nil {
				return stop, informerErr
			}
			r.copies = append(r.copies, replica{fmt.Sprint("informer-", resource, "-", i), view, informer.state})
			clients.Go(func() { informer.work(ctx) })
		}
	}
	for i, user := range []string{"", "", fleettest.Alice} {
		p := &pager{run: r, client: connect(user), name: fmt.Sprint("pager-", i), user: user}
		r.pagers = append(r.pagers, p)
		start(p.work)
	}
	return stop, err
}
