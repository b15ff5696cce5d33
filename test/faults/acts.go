package faults

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// afterglow is how long a freeze stays once the replicas serve again, to catch one that serves before it has caught up.
const afterglow = time.Second

// act is a fault of the replicas, with the orders that are given around it. It heals its fault before it returns.
type act struct {
	name string
	// long means that it holds its fault for the whole bound, in a light run too.
	long bool
	play func(*scene, context.Context) error
}

// singleActs have one fault each. A light run has the time for only one long act. It takes the one that
// breaks the connections, since a replica's clients of etcd then come back at different times.
func singleActs(light bool) []act {
	acts := []act{
		{"no fault", false, (*scene).calm},
		{"a replica is killed", false, (*scene).kill},
		{"both replicas lose etcd", false, (*scene).cutBoth},
		{"etcd refuses one replica", true, func(s *scene, ctx context.Context) error { return s.cutOne(ctx, (*fleettest.Relay).Refuse) }},
	}
	if light {
		return acts
	}
	return append(acts, act{"etcd is silent to one replica", true, func(s *scene, ctx context.Context) error { return s.cutOne(ctx, (*fleettest.Relay).Silence) }})
}

// strandingActs cut one replica off, and take the other away just after it has confirmed the orders.
func strandingActs() []act {
	return []act{
		{"the replicas lose etcd in turn", true, (*scene).cutInTurn},
		{"one replica loses etcd, and the other is killed", true, (*scene).cutAndKill},
	}
}

// scene is one playing of an act.
type scene struct {
	*pass
	taker, other *replica
	// The orders are to freeze cluster, to revoke user, and to revoke each of ids.
	cluster, user string
	ids           []string

	doomed  []*holder
	frozen  *history.Freeze
	outages []history.Outage
}

func (s *scene) play(ctx context.Context, a act) error {
	for _, user := range []string{s.user, steadyUser} {
		holders, err := s.enter(ctx, user, doomedGap)
		if err != nil {
			return err
		}
		s.doomed = append(s.doomed, holders...)
		for _, h := range holders {
			if user == steadyUser && h.replica == s.taker.name {
				s.ids = append(s.ids, h.ID)
			}
		}
	}
	defer func() { s.endFreeze(s.frozen) }()
	err := a.play(s, ctx)
	if err == nil {
		err = s.awaitServing(ctx)
	}
	for _, o := range s.outages {
		o.Recovered = s.now()
		s.record(func(h *history.History) { h.Outages = append(h.Outages, o) })
	}
	if err != nil {
		return err
	}
	sweep(ctx, s.doomed, history.Reading)
	sweep(ctx, s.steady, everyAction()...)
	if s.Light {
		pause(ctx, afterglow)
	} else {
		s.outwait(ctx)
	}
	return s.unfreeze(ctx, s.frozen)
}

// order gives all of the scene's orders at once.
func (s *scene) order(ctx context.Context) error {
	var orders errgroup.Group
	orders.Go(func() error { return s.revokeUser(ctx) })
	orders.Go(func() error { return s.revokeIDs(ctx, s.taker) })
	orders.Go(func() error { return s.freezeCluster(ctx) })
	return orders.Wait()
}

func (s *scene) revokeUser(ctx context.Context) error {
	return s.revoke(ctx, s.taker, fleet.RevocationRequest{User: s.user})
}

func (s *scene) revokeIDs(ctx context.Context, at *replica) (err error) {
	for _, id := range s.ids {
		err = errors.Join(err, s.revoke(ctx, at, fleet.RevocationRequest{ID: id}))
	}
	return err
}

func (s *scene) freezeCluster(ctx context.Context) (err error) {
	s.frozen, err = s.freeze(ctx, s.taker, s.cluster)
	return err
}

// lose notes that a replica's outage begins. The function returned notes that it is about to be healed.
func (s *scene) lose(r *replica, loss history.Loss) (end func()) {
	start := s.now()
	return func() {
		s.outages = append(s.outages, history.Outage{Replica: r.name, Loss: loss, Span: s.since(start)})
	}
}

// cut takes etcd from a replica until heal is called.
func (s *scene) cut(r *replica, loss history.Loss, how func(*fleettest.Relay)) (heal func()) {
	end := s.lose(r, loss)
	how(r.etcd)
	return func() {
		end()
		r.etcd.Restore()
	}
}

// whileKilled kills the taker, and starts it again afterwards.
func (s *scene) whileKilled(ctx context.Context, meanwhile func() error) error {
	end := s.lose(s.taker, history.Killed)
	s.taker.gateway.Kill()
	err := meanwhile()
	end()
	return errors.Join(err, s.taker.gateway.Start(ctx))
}

func (s *scene) calm(ctx context.Context) error { return s.order(ctx) }

// kill restarts a replica on orders that it has taken itself, and on others that it has missed.
func (s *scene) kill(ctx context.Context) error {
	if err := errors.Join(s.revokeUser(ctx), s.freezeCluster(ctx)); err != nil {
		return err
	}
	sweep(ctx, s.doomed, history.Reading)
	return s.whileKilled(ctx, func() error { return s.revokeIDs(ctx, s.other) })
}

func (s *scene) cutOne(ctx context.Context, how func(*fleettest.Relay)) error {
	defer s.cut(s.other, history.CutOff, how)()
	if err := s.order(ctx); err != nil {
		return err
	}
	s.outwait(ctx)
	return nil
}

// cutBoth gives its orders while they cannot be stored. A replica that confirms one all the same is held to it.
func (s *scene) cutBoth(ctx context.Context) error {
	how := pick(s.seeds, []func(*fleettest.Relay){(*fleettest.Relay).Refuse, (*fleettest.Relay).Silence})
	healTaker, healOther := s.cut(s.taker, history.AllCutOff, how), s.cut(s.other, history.AllCutOff, how)
	var ordering errgroup.Group
	ordering.Go(func() error { return s.order(ctx) })
	// A replica that mistook this for a loss of its own would refuse by then.
	hold := s.history.Bounds.Spread
	if !s.Light {
		hold += s.Slack
	}
	pause(ctx, hold)
	sweep(ctx, s.steady, everyAction()...)
	healTaker()
	healOther()
	return ordering.Wait()
}

func (s *scene) cutInTurn(ctx context.Context) error {
	defer s.cut(s.other, history.Stranded, (*fleettest.Relay).Silence)()
	if err := s.order(ctx); err != nil {
		return err
	}
	defer s.cut(s.taker, history.Stranded, (*fleettest.Relay).Silence)()
	s.outwait(ctx)
	return nil
}

func (s *scene) cutAndKill(ctx context.Context) error {
	defer s.cut(s.other, history.Stranded, (*fleettest.Relay).Silence)()
	if err := s.order(ctx); err != nil {
		return err
	}
	return s.whileKilled(ctx, func() error {
		s.outwait(ctx)
		return nil
	})
}
