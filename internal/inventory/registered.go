package inventory

import (
	"cmp"

	"k8s.io/apimachinery/pkg/util/sets"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory/identify"
)

func registeredKey(c *clusterv1alpha1.Cluster) entryKey { return entryKey{id: string(c.UID)} }

// registeredCandidate returns the candidate of a user's Cluster.
func registeredCandidate(cluster *clusterv1alpha1.Cluster, s *snapshot) *candidate {
	c := &candidate{key: registeredKey(cluster), fixed: cluster, precedence: registered, answer: identify.Answer{Outcome: identify.Failed}}
	c.Address, c.Clone = fleet.Address(cluster.Spec.APIEndpoint, cluster.Spec.ProxyURL), cluster.Annotations[fleet.CloneKey]
	c.known = fleet.Identity{UID: cluster.Status.KubeSystemUID, Address: c.Address}
	if f := s.catalog.findings[cluster.UID]; f != nil {
		c.known = fleet.Identity{UID: f.uid, Address: f.address}
	}
	if answer, asked := s.answers[c.key]; asked {
		c.answer = answer
		if c.shown() && cluster.Spec.ID != "" && answer.UID != cluster.Spec.ID {
			c.answer = identify.Answer{Outcome: identify.Failed} // it does not serve, so it stands for no other cluster
		}
	} else if cluster.UsesAgent() && cluster.Spec.ID != "" {
		c.answer = identify.Answer{Outcome: identify.Shown, UID: cluster.Spec.ID} // no other cluster's agent is admitted
	}
	c.UID = c.answer.UID
	if !c.answered() {
		c.UID = c.known.UID
	}
	c.UID, c.age = cmp.Or(c.UID, cluster.Spec.ID), s.now.Sub(c.answer.Since)
	return c
}

// acceptAnswers brings what is known of users' Clusters up to date. A new UID at the same address is a
// rebuild, unless the gateway knows that UID from elsewhere: the Cluster then stays what it was, and does not serve.
func (p *plan) acceptAnswers() {
	addresses := map[cloneKey]sets.Set[string]{}
	note := func(uid, clone, address string) {
		if key := (cloneKey{uid, clone}); uid != "" {
			addresses[key] = addresses[key].Union(sets.New(address))
		}
	}
	var answered []*candidate
	for _, c := range p.candidates {
		if c.fixed != nil && c.answered() && (c.answer.UID != c.known.UID || c.answer.Address != c.known.Address) {
			answered = append(answered, c)
		}
	}
	if len(answered) == 0 {
		return
	}
	for _, r := range p.records {
		note(r.UID, r.Clone, r.Address)
		note(r.FormerUID, r.Clone, r.Address)
	}
	for _, c := range p.candidates {
		note(c.known.UID, c.Clone, c.known.Address)
	}
	for _, c := range answered {
		elsewhere := addresses[cloneKey{c.answer.UID, c.Clone}]
		if c.known.UID != "" && c.known.Address == c.answer.Address && len(elsewhere) > 0 && !elsewhere.Has(c.known.Address) && !c.fixed.UsesAgent() {
			c.UID, c.answer = c.known.UID, identify.Answer{Outcome: identify.Failed}
		} else {
			c.known = fleet.Identity{UID: c.answer.UID, Address: c.answer.Address}
		}
	}
}

// expectedUID returns the UID that the member of a user's Cluster must show, or "".
func (c *candidate) expectedUID() string {
	if c.known.Address != c.Address || c.fixed.UsesAgent() {
		return ""
	}
	return c.known.UID
}
