package problems

import (
	"cmp"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/problems/rules"
)

// services finds the Services of one cluster that a change to a pod can concern.
type services struct {
	// selectors are by namespace and name.
	selectors map[string]map[string][]object.Term
	// due are those that have changed, or of which a pod has come or gone.
	due sets.Set[types.NamespacedName]
}

// note takes a change to a Service, which u holds if it is in use. It reports whether that is now due.
func (s *services) note(e *store.Entry, inUse bool, u *object.Unpacked) bool {
	namespace, name := e.Namespace(), e.Name()
	var terms []object.Term
	if inUse {
		terms = rules.SelectorOf(u.Text())
	}
	if len(terms) == 0 {
		if delete(s.selectors[namespace], name); len(s.selectors[namespace]) == 0 {
			delete(s.selectors, namespace)
		}
		s.due.Delete(types.NamespacedName{Namespace: namespace, Name: name})
		return false
	}
	if s.selectors[namespace] == nil {
		s.selectors[namespace] = map[string][]object.Term{}
	}
	s.selectors[namespace][name] = terms
	s.due.Insert(types.NamespacedName{Namespace: namespace, Name: name})
	return true
}

// notePod takes a change to a pod. u holds the new state, if there is one.
func (s *services) notePod(before, after *store.Entry, u *object.Unpacked) {
	if len(s.selectors[cmp.Or(after, before).Namespace()]) == 0 || before != nil && after != nil && before.Labels() == after.Labels() && !rules.HasEnded(u) {
		return
	}
	for _, pod := range [...]*store.Entry{before, after} {
		if pod == nil {
			continue
		}
		for name, terms := range s.selectors[pod.Namespace()] {
			if pod.Labels().HasAll(terms) {
				s.due.Insert(types.NamespacedName{Namespace: pod.Namespace(), Name: name})
			}
		}
	}
}

func (s *services) checkAll() {
	for namespace, names := range s.selectors {
		for name := range names {
			s.due.Insert(types.NamespacedName{Namespace: namespace, Name: name})
		}
	}
}

// checkServices looks for the pods of those that are due, as soon as all pods are known.
func (c *cluster) checkServices(now time.Time) {
	t := c.feed(corev1.Resource("services"))
	if len(c.services.due) == 0 || t == nil || !c.knows(c.feed(corev1.Resource("pods"))) {
		return
	}
	u := &c.follower.scratch
	for service := range c.services.due {
		for _, e := range t.cached.Store.Named(service.Namespace, service.Name, c.member.Name) {
			if u.Unpack(&e.Object); e.Cluster == c.member.Cluster {
				c.setSuspect(t, e, t.MayBeTroubled(u) || rules.LacksEndpoints(u.Text(), c.podsIn(service.Namespace)), now)
			}
		}
	}
	c.services.due = sets.New[types.NamespacedName]()
}

func (c *cluster) podsIn(namespace string) rules.Pods {
	return func(labels []object.Term, test func(*object.Unpacked) bool) bool {
		t, u := c.feed(corev1.Resource("pods")), &c.follower.pod
		return t == nil || t.cached.Store.Some(c.member.Cluster, labels, func(e *store.Entry) bool {
			if e.Namespace() != namespace {
				return false
			}
			u.Unpack(&e.Object)
			return test(u)
		})
	}
}
