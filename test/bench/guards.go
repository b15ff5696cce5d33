package main

import (
	"context"
	"fmt"
	"math"
	"net/http"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/bench/sim"
)

const (
	guardedBound  = 1.05
	unguardedName = "without"
	// guardedSamples multiplies -samples, since the target leaves less room than the noise in a few hundred gets.
	guardedSamples = 10
	guardedPods    = 20
)

// guards is two gateways before the same simulated members. Only one has revocations and guards.
type guards struct{ *bench }

func (g *guards) measurements() []measurement { return []measurement{{"guarded", g.gets}} }

func runGuards(ctx context.Context, b *bench) error {
	b.out.Title = fmt.Sprintf("With %d revocations and %d guards, simulated members", b.revocations, b.guards)
	return b.measure(ctx, (&guards{b}).measurements())
}

func (g *guards) gets(ctx context.Context) error {
	layout := sim.Layout{Clusters: g.guards, Pods: guardedPods, Namespaces: sim.GrantedNamespaces}
	simulator, stop, err := g.startSimulator(layout)
	if err != nil {
		return err
	}
	defer stop()
	var both [2]*administered
	for i, name := range []string{"guarded", "unguarded"} {
		started, err := g.startGateway(ctx, name, simulator.contexts(layout.Clusters))
		if err != nil {
			return err
		}
		defer started.Kill()
		if both[i], err = administer(ctx, started); err != nil {
			return err
		}
	}
	guarded, unguarded := both[0], both[1]
	progress("making %d revocations and %d guards", g.revocations, g.guards)
	if err := guarded.revoke(ctx, g.revocations); err != nil {
		return err
	}
	if err := guarded.guard(ctx, g.guards); err != nil {
		return err
	}
	if err := pause(ctx, g.settle); err != nil {
		return err
	}
	pod := layout.Pod(0, 0)
	path := "/api/v1/namespaces/" + pod.Namespace() + "/pods/" + pod.Name()
	for _, route := range []struct{ name, path string }{{"cached", "/fleet" + path + fleet.Separator + pod.Cluster}, {"proxied", "/clusters/" + pod.Cluster + path}} {
		for _, kind := range []fleet.CredentialKind{fleet.CertificateCredential, fleet.TokenCredential} {
			with := request{guarded.callers[kind], route.path, 1}
			figures, err := compare(ctx, warm, guardedSamples*g.samples, math.Min,
				[]entrant{enter(gatewayName, with), enter(unguardedName, request{unguarded.callers[kind], route.path, 1})})
			if err != nil {
				return err
			}
			g.out.add(fmt.Sprintf("A %s get, with a %s", route.name, kind), "ms", figures...).against(unguardedName, atMost(guardedBound))
			if err := guarded.profile(ctx, route.name+"-"+string(kind), warm, with); err != nil {
				return err
			}
		}
	}
	return expectRefusal(ctx, guarded.callers[fleet.TokenCredential], http.MethodDelete, "/clusters/"+pod.Cluster+path, guardReason)
}
