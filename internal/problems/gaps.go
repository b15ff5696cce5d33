package problems

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// These methods are those of a cache.Type. A cluster is as well known in each namespace as in all.

// Status says how completely a cluster has been checked.
func (x *Index) Status(m *cache.Member, _ string) cache.Status {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.judged.Get(m.Name) != m {
		return cache.Status{State: fleet.Syncing, Since: time.Now()}
	} else if status, isGap := x.gaps[m.Cluster]; isGap {
		return status
	}
	return cache.Status{State: fleet.Synced, Since: x.checkedSince[m.Cluster]}
}

// Gaps returns the selected clusters that may have further problems, sorted by name. The channel is closed when the answer may differ.
func (x *Index) Gaps(selects func(*store.Cluster) bool, _ string) (gaps []cache.Gap, _ <-chan struct{}) {
	x.mu.Lock()
	judged, incomplete, changed := x.judged, x.gaps, x.changed
	x.mu.Unlock()
	members := x.opts.Cache.Members()
	for cluster, status := range incomplete {
		if m := members.Get(cluster.Name); m != nil && m.Cluster == cluster && selects(cluster) {
			gaps = append(gaps, cache.Gap{Cluster: cluster, Status: status})
		}
	}
	if members != judged {
		for _, m := range members.Items {
			if judged.Get(m.Name) != m && selects(m.Cluster) {
				gaps = append(gaps, cache.Gap{Cluster: m.Cluster, Status: cache.Status{State: fleet.Syncing, Since: time.Now()}})
			}
		}
	}
	slices.SortFunc(gaps, func(a, b cache.Gap) int { return strings.Compare(a.Cluster.Name, b.Cluster.Name) })
	return gaps, changed
}

// AwaitSync waits up to a deadline for the selected clusters' first checks, and returns the gaps that remain.
func (x *Index) AwaitSync(ctx context.Context, deadline time.Time, selects func(*store.Cluster) bool, namespace string) []cache.Gap {
	ctx, cancel := context.WithDeadline(ctx, deadline)
	defer cancel()
	for {
		gaps, changed := x.Gaps(selects, namespace)
		if ctx.Err() != nil || !slices.ContainsFunc(gaps, func(g cache.Gap) bool { return g.State == fleet.Syncing }) {
			return gaps
		}
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// RefusedClusters hides none. What a member no longer lets the gateway read makes no Problem.
func (*Index) RefusedClusters(string) cache.RefusedClusters { return cache.RefusedClusters{} }

// Narrowed is false, since a Problem that leaves a member's scope is deleted.
func (*Index) Narrowed(int64, func(*store.Cluster) bool) bool { return false }

// announce shows readers the clusters' statuses. Their Problems are in the Store by then.
func (f *follower) announce(members *cache.MemberList) {
	gaps, checked := map[*store.Cluster]cache.Status{}, map[*store.Cluster]time.Time{}
	for key, c := range f.clusters {
		if c.status.State.Complete() {
			checked[key] = c.status.Since
		} else if members.Get(key.Name) == c.member {
			gaps[key] = c.status
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.judged, f.gaps, f.checkedSince = members, gaps, checked
	wakeup.Broadcast(&f.changed)
}
