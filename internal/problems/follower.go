package problems

import (
	"context"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
)

// follower is the state of Index.Run. It belongs to that goroutine.
type follower struct {
	*Index
	choice   *choice
	feeds    map[*cache.Type]*feed
	clusters map[*store.Cluster]*cluster
	members  *cache.MemberList
	// tasks counts the goroutines that choose types and ask members.
	tasks sync.WaitGroup

	events       []store.Event
	scratch, pod object.Unpacked
	parser       object.Parser
}

// round takes in what the cache has seen up to now, and judges the clusters in which that or the time makes a difference.
//
// The statuses come first: a type that is complete in a cluster by then has all its objects among the changes that follow.
func (f *follower) round(ctx context.Context) {
	members := f.opts.Cache.Members()
	announces := members != f.members
	if f.members = members; announces {
		f.followMembers()
	}
	if chosen := f.chosen.Load(); chosen != f.choice {
		f.followChoice(chosen)
	}
	for _, feed := range f.feeds {
		f.readStatuses(feed)
	}
	version := f.opts.Cache.Clock().Now()
	for _, feed := range f.feeds {
		f.readChanges(feed, version)
	}
	for _, c := range f.clusters {
		// One that has joined during the round waits for the next, when an earlier cluster of its name has gone.
		if before := c.status; members.Get(c.member.Name) == c.member {
			c.update(ctx, time.Now())
			announces = announces || c.status != before
		}
	}
	if announces {
		f.announce(members)
	}
}

func (f *follower) followMembers() {
	for key, c := range f.clusters {
		if f.members.Get(key.Name) != c.member {
			c.remove()
			delete(f.clusters, key)
		}
	}
	for _, m := range f.members.Items {
		f.clusterOf(m.Cluster)
	}
}

// clusterOf returns nil for a cluster that has left the fleet. One that has joined during the round is added.
func (f *follower) clusterOf(key *store.Cluster) *cluster {
	c := f.clusters[key]
	if c == nil {
		if m := f.opts.Cache.Members().Get(key.Name); m != nil && m.Cluster == key {
			c = newCluster(f, m)
			f.clusters[key] = c
		}
	}
	return c
}

func (f *follower) followChoice(chosen *choice) {
	f.choice = chosen
	for cached, feed := range f.feeds {
		if !chosen.has(cached) {
			feed.close()
			f.forget(feed)
			delete(f.feeds, cached)
		}
	}
	for _, t := range chosen.types {
		if f.feeds[t.cached] == nil {
			f.feeds[t.cached] = &feed{checkedType: t}
		}
	}
}

func (f *follower) close() {
	for _, feed := range f.feeds {
		feed.close()
	}
	for _, c := range f.clusters {
		c.questions.stop()
	}
	f.tasks.Wait()
}
