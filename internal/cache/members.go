package cache

import (
	"maps"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"
	"k8s.io/apimachinery/pkg/labels"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
)

// maxRelabels bounds the remembered changes of clusters' labels. A selective watch that resumes
// from before them all lists again.
const maxRelabels = 4096

// Member is a cluster as the cache knows it: the identity that entries point to, and its connection.
type Member struct {
	*store.Cluster
	// Link gives the connection, health and APIs.
	Link *member.Member

	paced    paceCounts
	servers  apiServers
	verifier verifier

	// What the cache last took from Link. Guarded by Cache.mu.
	state *member.State
	spec  *clusterv1alpha1.Cluster
	apis  *member.APIs
}

// MemberList is the fleet's members at one moment. It is immutable.
type MemberList struct {
	// Items are sorted by name.
	Items []*Member
	// Synced is false until every source of clusters has been read: members may be missing.
	Synced bool

	byName  map[string]*Member
	changed chan struct{}
}

// Members returns the current members.
func (c *Cache) Members() *MemberList { return c.members.Load() }

// Get returns the member of that name, or nil.
func (l *MemberList) Get(name string) *Member { return l.byName[name] }

// Changed is closed when a member comes, goes or is relabelled, or Synced changes.
func (l *MemberList) Changed() <-chan struct{} { return l.changed }

// updateMembersLocked takes in the set's members, and reports whether anything differs that
// ResourceRegistries depend on.
func (c *Cache) updateMembersLocked() (differs bool) {
	old := c.Members()
	// Synced is read first: the members of a synced set are all in the list that follows.
	next := &MemberList{Synced: c.set.Synced(), byName: map[string]*Member{}, changed: make(chan struct{})}
	relabelled := false
	var changed []*Member
	for _, link := range c.set.List() {
		state, m := link.State(), old.Get(link.Name())
		if m == nil || m.Link != link {
			m = &Member{Cluster: store.NewCluster(link.Name(), state.Cluster.Labels), Link: link}
			m.MaxBytes, m.servers.turn = c.opts.MaxClusterBytes, semaphore.NewWeighted(1)
		} else if !maps.Equal(m.Labels(), state.Cluster.Labels) {
			c.relabels.apply(c.clock, m.Cluster, state.Cluster.Labels)
			relabelled = true
		}
		differs = differs || m.spec != state.Cluster || m.apis != state.APIs
		if m.state != state {
			changed = append(changed, m)
		}
		m.state, m.spec, m.apis = state, state.Cluster, state.APIs
		next.Items, next.byName[m.Name] = append(next.Items, m), m
	}
	moved := !slices.Equal(old.Items, next.Items)
	for _, t := range *c.types.Load() {
		if moved {
			c.unstarted = append(c.unstarted, t.setMembers(next.Items)...)
		}
		if next.Synced && !old.Synced {
			t.dropUnclaimed()
		}
		t.wake(changed)
	}
	if moved || relabelled || old.Synced != next.Synced {
		c.members.Store(next)
		close(old.changed)
		return true
	}
	return differs
}

// relabelLog remembers recent changes of clusters' labels. They change what a selector on
// cluster labels holds without any object changing, so no event can tell a watcher of them.
type relabelLog struct {
	mu      sync.RWMutex
	changes []relabel
	floor   int64
}

type relabel struct {
	version       int64
	cluster       string
	before, after labels.Set
}

// apply sets the labels and logs the change under one lock hold, so that whoever saw the new
// labels finds the change in the log.
func (l *relabelLog) apply(clock *store.Clock, cluster *store.Cluster, after labels.Set) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := cluster.Labels()
	cluster.SetLabels(after)
	l.changes = append(l.changes, relabel{clock.Tick(), cluster.Name, before, after})
	if len(l.changes) > maxRelabels {
		l.floor, l.changes = l.changes[0].version, l.changes[1:]
	}
}

// Relabelled reports whether a cluster's labels have changed after a version, in a way for which
// moves returns true. It also reports true if the log no longer reaches back to that version.
func (c *Cache) Relabelled(after int64, moves func(cluster string, before, after labels.Set) bool) bool {
	l := &c.relabels
	l.mu.RLock()
	defer l.mu.RUnlock()
	for _, change := range slices.Backward(l.changes) {
		if change.version <= after {
			return false
		}
		if moves(change.cluster, change.before, change.after) {
			return true
		}
	}
	return after < l.floor
}
