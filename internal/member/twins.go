package member

import (
	"cmp"
	"context"
	"encoding/json"
	"iter"
	"slices"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
)

// withTwins yields the state of m, and those of the other members that are the same cluster. Entries are merged
// with their duplicates, but Clusters that users write are not, and a second name must be no way around a guard.
func (m *Member) withTwins() iter.Seq[*State] {
	return func(yield func(*State) bool) {
		own := m.actual.Load()
		if !yield(own) {
			return
		}
		uid := own.clusterUID()
		for _, other := range m.set.List() {
			if state := other.actual.Load(); other != m && state.isTwinOf(own, uid) && !yield(state) {
				return
			}
		}
	}
}

// awaitUID has a cluster that is new to c say which one it is, if it might be a guarded one.
func (c *Conn) awaitUID(ctx context.Context) error {
	m, ls := c.guardedBy.Load(), c.links.Load()
	if ls.askedUID.Load() || m.actual.Load().clusterUID() != "" || !slices.ContainsFunc(m.set.List(), func(other *Member) bool {
		return other != m && m.set.opts.GuardsOf(other.State().Cluster).AnyHoldsAt(time.Now())
	}) {
		return nil
	}
	if _, err := c.clusterUID(ctx); err != nil {
		return apistatus.Unavailable("cluster %q has not said which one it is, and may be a guarded one; nothing was changed: %v", c.name, err)
	}
	ls.askedUID.Store(true)
	return nil
}

// clusterUID returns the UID of kube-system, or "" if that is not known.
func (s *State) clusterUID() string {
	var shown string
	if s.Conn != nil {
		if uid := s.Conn.links.Load().shownUID.Load(); uid != nil {
			shown = *uid
		}
	}
	return cmp.Or(shown, s.Cluster.Spec.ID, s.Cluster.Status.KubeSystemUID)
}

// isTwinOf goes by the address where a UID is missing. uid is that of other.
func (s *State) isTwinOf(other *State, uid string) bool {
	own, a, b := s.clusterUID(), &s.Cluster.Spec, &other.Cluster.Spec
	if own != "" && uid != "" {
		return own == uid && s.cloneName() == other.cloneName()
	}
	return a.APIEndpoint != "" && a.APIEndpoint == b.APIEndpoint && a.ProxyURL == b.ProxyURL && s.cloneName() == other.cloneName()
}

func (s *State) cloneName() string {
	var ofMirror fleet.Identity
	_ = json.Unmarshal([]byte(s.Cluster.Annotations[fleet.IdentityAnnotation]), &ofMirror) // only a mirror has it
	return cmp.Or(ofMirror.Clone, s.Cluster.Annotations[fleet.CloneKey])
}
