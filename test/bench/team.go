package main

import (
	"context"
	"flag"
	"fmt"
	"time"

	"github.com/fleetgate/fleetgate/test/bench/sim"
)

type teamOptions struct {
	callers, feedClusters, feedTypes, retryAfter int
	idleTime, window, patience                   time.Duration
}

func (o *teamOptions) addFlags(f *flag.FlagSet) {
	f.IntVar(&o.callers, "callers", 50, "Team: restricted callers, who watch three types each")
	f.DurationVar(&o.idleTime, "idle-time", 25*time.Minute, "Team: how long the reviews for idle callers are counted. It should reach into the gateway's slowest check, which begins after 20 minutes")
	f.IntVar(&o.feedClusters, "feed-clusters", 300, "Team: simulated clusters for the cost of a feed")
	f.IntVar(&o.feedTypes, "feed-types", 55, "Team: cached types for the cost of a feed")
	f.DurationVar(&o.window, "window", time.Minute, "Team: how long requests are counted before and after a fault and under throttling, and how long feeds idle")
	f.IntVar(&o.retryAfter, "retry-after", 1, "Team: the seconds in a throttling member's Retry-After")
	f.DurationVar(&o.patience, "patience", 5*time.Minute, "Team: how long to wait for the callers' watches before giving up")
}

// team is the section of restricted callers, many types, and members that struggle.
type team struct {
	*bench
	teamOptions
	// real is nil until a measurement needs it.
	real *teamMember
}

func (t *team) measurements() []measurement {
	return []measurement{
		{"callers", t.manyClusters}, {"feeds", t.idleFeeds}, {"throttled", t.throttled},
		{"cut", t.hiccup("A cut", 0, cutConnections)}, {"restart", t.hiccup("A restart", 0, restartMember)},
		{"far-cut", t.hiccup("A cut at 200 ms", farRoundTrip, cutConnections)}, {"far-restart", t.hiccup("A restart at 200 ms", farRoundTrip, restartMember)},
	}
}

func runTeam(ctx context.Context, b *bench) error {
	t := &team{bench: b, teamOptions: b.team}
	b.out.Title = fmt.Sprintf("A team: %d restricted callers, many types, and members that struggle", t.callers)
	return b.measure(ctx, t.measurements())
}

// layout gives each caller namespaces of its own, with one workload of one pod in each.
func (t *team) layout(clusters int) (sim.Layout, error) {
	l := sim.Layout{Clusters: clusters, Pods: t.callers * sim.GrantedNamespaces, Replicas: 1, Namespaces: t.namespaces}
	if l.Pods > l.Namespaces {
		return l, fmt.Errorf("-namespaces is %d; %d callers need at least %d", l.Namespaces, t.callers, l.Pods)
	}
	for range t.callers {
		l.Users = append(l.Users, t.fleet.NewUser())
	}
	return l, nil
}

// grantedPaths returns the lists of the types that the callers watch.
func grantedPaths() (paths []string) {
	for _, resource := range sim.GrantedResources() {
		paths = append(paths, "/api/v1/"+resource)
	}
	return paths
}
