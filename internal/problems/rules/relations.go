package rules

import (
	"slices"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
)

type inNamespace struct{ namespace, name string }

// relations is what a cluster's suspects say of each other. A finding's belongsElsewhere looks its cause up here.
type relations struct {
	downNodes, endingNamespaces sets.Set[string]
	// rollingIn has the namespaces in which pods are being replaced.
	rollingIn sets.Set[string]
	// deletingIn has the namespaces in which something is being deleted, and deletingFor the controllers of that.
	deletingIn  sets.Set[string]
	deletingFor sets.Set[types.UID]
	// deletingClaims are being deleted, and releasedClaims are those of a pod that is.
	deletingClaims, releasedClaims sets.Set[inNamespace]
	// makingRoom has the siblings of which a pod is ending, and podsElsewhere those of which a pod's trouble is a node's or a claim's.
	makingRoom, podsElsewhere sets.Set[inNamespace]
	// exhausted has the quotas that are, and their namespaces without a name. unavailable has the Services of APIServices that are.
	exhausted, unavailable sets.Set[inNamespace]
	unbound                map[inNamespace]*Suspect
	unready                map[types.UID]*Suspect
	// templates has, by namespace, the labels of the pods that workloads lack.
	templates map[string][]labels.Set
}

func newRelations() relations {
	names, objects := sets.New[string], sets.New[inNamespace]
	return relations{
		downNodes: names(), rollingIn: names(), endingNamespaces: names(), deletingIn: names(), deletingFor: sets.New[types.UID](),
		deletingClaims: objects(), releasedClaims: objects(), makingRoom: objects(), podsElsewhere: objects(), exhausted: objects(), unavailable: objects(),
		unbound: map[inNamespace]*Suspect{}, unready: map[types.UID]*Suspect{}, templates: map[string][]labels.Set{},
	}
}

func (j *judgement) note(s *Suspect) {
	own := inNamespace{s.object.Namespace, s.object.Name}
	switch {
	case s.deleting:
		j.noteDeleting(s, own)
	case s.rolling:
		j.rollingIn.Insert(own.namespace)
	case s.has(fleetv1.NodeNotReady):
		j.downNodes.Insert(own.name)
	case s.has(fleetv1.QuotaExhausted):
		j.exhausted.Insert(own, inNamespace{namespace: own.namespace})
	case s.has(fleetv1.APIServiceUnavailable):
		j.unavailable.Insert(s.service)
	case s.has(fleetv1.ClaimUnbound):
		j.unbound[own] = s
	case s.has(fleetv1.NotReady):
		j.unready[s.uid] = s
	case s.has(fleetv1.RolloutStuck):
		j.templates[own.namespace] = append(j.templates[own.namespace], s.template)
	}
}

func (j *judgement) noteDeleting(s *Suspect, own inNamespace) {
	if j.deletingIn.Insert(own.namespace); s.controller != nil && s.controller.UID != s.uid {
		j.deletingFor.Insert(s.controller.UID)
	}
	switch s.resource {
	case "pods":
		j.releasedClaims.Insert(s.claims...)
		if overdue := s.findings[0].since.Add(catchUp); s.controller != nil && j.now.Before(overdue) {
			j.makingRoom.Insert(siblings(own.namespace, s.controller))
			j.rollingIn.Insert(own.namespace)
			j.lookAgain(overdue)
		}
	case "persistentvolumeclaims":
		j.deletingClaims.Insert(own)
	case "namespaces":
		j.endingNamespaces.Insert(own.name)
	case "nodes":
		j.downNodes.Insert(own.name)
	}
}

// notePodElsewhere follows note for all suspects.
func (j *judgement) notePodElsewhere(s *Suspect) {
	if s.isPod() && s.controller != nil && !s.deleting && (j.downNodes.Has(s.node) || s.node == "" && slices.ContainsFunc(s.claims, j.awaitsClaim)) {
		j.podsElsewhere.Insert(siblings(s.object.Namespace, s.controller))
	}
}

// awaitsClaim reports whether a claim is unbound, and does not itself wait for a pod.
func (j *judgement) awaitsClaim(claim inNamespace) bool {
	s := j.unbound[claim]
	return s != nil && slices.ContainsFunc(s.findings, func(f *Finding) bool { return f.confirmed == nil || f.confirmed(j) })
}
