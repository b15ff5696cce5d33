package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/fleetgate/fleetgate/test/bench/sim"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	farRoundTrip = 200 * time.Millisecond
	// leastReviews stands in for a smaller count before a fault. One of so few can double by chance.
	leastReviews = 10
)

// route leads from a gateway through a relay, which fails, and a front, which counts, to a real member.
type route struct {
	member *fleettest.Member
	front  *fleettest.Front
	relay  *fleettest.Relay
}

// fault returns when it is over.
type fault func(context.Context, route) error

func cutConnections(_ context.Context, r route) error {
	r.relay.Cut()
	return nil
}

// restartMember keeps the front from answering for a member that is down. The gateway
// gets through as soon as the member listens, and so meets it before it is ready.
func restartMember(ctx context.Context, r route) error {
	r.relay.Refuse()
	defer r.relay.Restore()
	r.member.Kill()
	starting, ctx := errgroup.WithContext(ctx)
	starting.Go(func() error { return r.member.Start(ctx) })
	err := fleettest.Await(ctx, fleettest.Timeout, func() error {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", r.member.Address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	r.relay.Restore()
	return errors.Join(err, starting.Wait())
}

// requests returns what has reached the member so far.
func (r route) requests() (counts sim.Counts) {
	for _, c := range r.front.Calls(func(fleettest.Call) bool { return true }) {
		counts[sim.KindOf(c.Method, c.Path, c.Query, c.Header)]++
	}
	return counts
}

// hiccup measures one fault. Each has a gateway of its own, so that the quiet time before it holds nothing left from another.
func (t *team) hiccup(name string, roundTrip time.Duration, inject fault) func(context.Context) error {
	return func(ctx context.Context) error {
		m, err := t.realMember(ctx)
		if err != nil {
			return err
		}
		r := route{member: m.Member}
		if r.front, err = m.StartFront(""); err != nil {
			return err
		}
		defer r.front.Close()
		if r.relay, err = fleettest.StartRelay(strings.TrimPrefix(r.front.URL(), "https://")); err != nil {
			return err
		}
		defer r.relay.Close()
		r.relay.Slow(roundTrip / 2)
		through := m.Context()
		through.Cluster.Server = "https://" + r.relay.Address
		g, err := t.startGateway(ctx, "hiccup", []fleettest.Context{through})
		if err != nil {
			return err
		}
		defer g.Kill()
		c, err := startCallers(ctx, g, m.layout, m.stamp)
		if err != nil {
			return err
		}
		defer c.stop()
		if err := c.await(ctx, t.patience); err != nil {
			return fmt.Errorf("before the fault: %w", err)
		}
		return errors.Join(t.aroundFault(ctx, name, r, c, inject), c.wrong())
	}
}

func (t *team) aroundFault(ctx context.Context, name string, r route, c *callers, inject fault) error {
	if err := pause(ctx, t.settle); err != nil {
		return err
	}
	first := r.requests()
	if err := pause(ctx, t.window); err != nil {
		return err
	}
	atFault, ended, began := r.requests(), c.ended(), time.Now()
	var seconds float64
	var recovery errgroup.Group
	recovery.Go(func() error {
		if err := inject(ctx, r); err != nil {
			return err
		}
		defer func() { seconds = time.Since(began).Seconds() }()
		return c.awaitDelivery(ctx, t.patience)
	})
	err := pause(ctx, t.window)
	before, after := atFault.Since(first), r.requests().Since(atFault)
	if err = errors.Join(err, recovery.Wait()); err == nil {
		err = c.awaitNoGap(ctx, t.patience)
	}

	t.out.add(fmt.Sprintf("%s: watches that ended, of %d", name, len(c.informers)), "", figure{gatewayName, float64(c.ended() - ended)}).within(atMost(0))
	figures, base := []figure{{gatewayName, float64(after[sim.Review])}, {"before", float64(before[sim.Review])}}, "before"
	if before[sim.Review] < leastReviews {
		base = "least count"
		figures = append(figures, figure{base, leastReviews})
	}
	t.out.add(fmt.Sprintf("%s: reviews in %.0f s", name, t.window.Seconds()), "", figures...).against(base, atMost(2))
	t.out.add(name+": full lists", "", figure{gatewayName, float64(after[sim.FullList])}, figure{"before", float64(before[sim.FullList])},
		figure{"of metadata", float64(after[sim.MetadataList])})
	t.out.add(name+": until all deliver again", "s", figure{gatewayName, seconds}).missIf(err != nil)
	progress("  the member got before: %v; and after: %v", before, after)
	if err == nil && seconds > t.window.Seconds() {
		err = fmt.Errorf("the fault and its end took %.0f s, so -window does not cover its reviews", seconds)
	}
	return err
}
