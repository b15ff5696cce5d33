package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	// steadyUser keeps one token and one certificate, while others of its own are revoked.
	steadyUser = "steady"
	// The pauses of the steady holders, who make the load, and of those who are to be revoked.
	steadyGap, doomedGap = 40 * time.Millisecond, 400 * time.Millisecond
)

// runOrders revokes and freezes on two replicas under load, once in each act, or for o.Duration. If the run
// could not go on, the history ends at that point, beside the error.
func runOrders(ctx context.Context, o Options, acts []act) (*history.History, error) {
	lab, err := fleettest.Start(ctx)
	if err != nil {
		return nil, err
	}
	p := &pair{journal: newJournal(o), lab: lab}
	defer p.close()
	p.history.Bounds = history.Bounds{Wait: 2 * time.Second, Spread: 10 * time.Second, Slack: o.Slack}
	unrecorded := []string{"--record=0"}
	err = p.start(ctx, unrecorded, unrecorded)
	random := rand.New(rand.NewPCG(o.Seed, 2))
	for n, start := 1, p.now(); err == nil && (n == 1 || p.now()-start < o.Duration); n++ {
		err = (&pass{cast: &cast{pair: p, seeds: random}, number: n}).play(ctx, acts)
	}
	for _, m := range p.members {
		err = errors.Join(err, m.stopReading(ctx))
	}
	if err != nil {
		err = fmt.Errorf("%w%s", err, p.logTails())
	}
	return &p.history, err
}

// pass plays each act once. One cluster is frozen throughout, and each act freezes and unfreezes the other.
type pass struct {
	*cast
	number int
	steady []*holder
	// due is when all orders so far have to hold on every replica.
	due time.Duration
}

func (p *pass) play(ctx context.Context, acts []act) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer p.leave()
	defer cancel()
	for _, m := range p.members {
		p.working.Go(func() { m.beat(ctx) })
	}
	if p.steady, err = p.enter(ctx, steadyUser, steadyGap); err != nil {
		return err
	}
	first := p.seeds.IntN(2)
	standing, changing := p.members[first].cluster, p.members[1-first].cluster
	if err := p.awaitWrites(ctx, standing, changing); err != nil {
		return err
	}
	freeze, err := p.freeze(ctx, pick(p.seeds, p.replicas), standing)
	defer func() { p.endFreeze(freeze) }()
	if err != nil {
		return err
	}
	for i, a := range deal(p.seeds, acts, p.Light) {
		at := p.seeds.IntN(2)
		s := &scene{pass: p, taker: p.replicas[at], other: p.replicas[1-at], cluster: changing, user: fmt.Sprint("leaver-", p.number, "-", i)}
		p.Logf("%s: %s; %s takes the orders", p.now().Round(time.Second), a.name, s.taker.name)
		if err := s.play(ctx, a); err != nil {
			return fmt.Errorf("%s: %w", a.name, err)
		}
	}
	p.outwait(ctx)
	return p.unfreeze(ctx, freeze)
}

// outwait waits until every order has to hold, and has everybody try then.
func (p *pass) outwait(ctx context.Context) {
	pause(ctx, p.due-p.now())
	sweep(ctx, p.holders, history.Reading)
	sweep(ctx, p.steady, everyAction()...)
}

// confirmed notes that something has to hold within the bound from now.
func (p *pass) confirmed() {
	p.record(func(h *history.History) { p.due = p.now() + h.Bounds.Spread + h.Bounds.Slack })
}

// revoke repeats a revocation until a replica confirms it.
func (p *pass) revoke(ctx context.Context, at *replica, asked fleet.RevocationRequest) error {
	start := p.now()
	err := fleettest.Await(ctx, recoveryTimeout, func() error { return at.admin.post(ctx, fleet.RevocationsPath, asked, new(fleet.RevocationResult)) })
	r := history.Revocation{Span: p.since(start), User: asked.User, ID: asked.ID, Failed: err != nil}
	p.record(func(h *history.History) { h.Revocations = append(h.Revocations, r) })
	p.confirmed()
	return err
}

// freeze repeats a freeze until a replica confirms it, and then writes through that replica at once.
func (p *pass) freeze(ctx context.Context, at *replica, cluster string) (*history.Freeze, error) {
	f := &history.Freeze{Cluster: cluster, Replica: at.name, Reason: fmt.Sprintf("drill %d.", p.newStamp())}
	if err := setFreeze(ctx, at, cluster, new(fleet.Guard{Reason: f.Reason, For: "1h"}.Encode())); err != nil {
		return nil, err
	}
	f.Start = p.now()
	var trying sync.WaitGroup
	for _, h := range p.steady {
		for _, e := range errands([]string{cluster}, history.Writing) {
			if h.replica == at.name {
				trying.Go(func() { _ = h.try(ctx, e) }) // the history has it
			}
		}
	}
	trying.Wait()
	p.confirmed()
	return f, nil
}

// endFreeze records a freeze, unless it is nil or has ended before.
func (p *pass) endFreeze(f *history.Freeze) {
	if f != nil && f.End == 0 {
		f.End = p.now()
		p.record(func(h *history.History) { h.Freezes = append(h.Freezes, *f) })
	}
}

// unfreeze returns once the cluster takes writes again.
func (p *pass) unfreeze(ctx context.Context, f *history.Freeze) error {
	p.endFreeze(f)
	if err := setFreeze(ctx, pick(p.seeds, p.replicas), f.Cluster, nil); err != nil {
		return err
	}
	return p.awaitWrites(ctx, f.Cluster)
}

// setFreeze sends what "fleetgate cluster freeze" does, or for nil "unfreeze".
func setFreeze(ctx context.Context, at *replica, cluster string, guard *string) error {
	value, err := json.Marshal(guard)
	if err != nil {
		return err
	}
	return at.admin.ensure(ctx, http.MethodPatch, clustersPath+"/"+cluster, fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}}}`, fleet.FreezeAnnotation, value))
}

// awaitWrites waits until some clusters take writes through each replica and route.
func (p *pass) awaitWrites(ctx context.Context, clusters ...string) error {
	for _, h := range p.steady {
		if err := fleettest.Await(ctx, recoveryTimeout, func() error { return h.try(ctx, errands(clusters, history.Writing)...) }); err != nil {
			return fmt.Errorf("write to %s through %s: %w", clusters, h.replica, err)
		}
	}
	return nil
}

// deal shuffles the acts. A light run plays the long ones last, so that the bounds of all earlier orders pass meanwhile.
func deal(random *rand.Rand, acts []act, light bool) []act {
	acts = slices.Clone(acts)
	random.Shuffle(len(acts), func(i, j int) { acts[i], acts[j] = acts[j], acts[i] })
	if !light {
		return acts
	}
	short := slices.DeleteFunc(slices.Clone(acts), func(a act) bool { return a.long })
	return append(short, slices.DeleteFunc(acts, func(a act) bool { return !a.long })...)
}
