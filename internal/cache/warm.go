package cache

import (
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// WarmNamespaces can be passed to a Type's methods in place of a namespace. In each cluster, it
// stands for the namespaces that ResourceRegistries keep there.
const WarmNamespaces = "*"

const unservedMessage = "no cluster serves this kind in this version"

// SetRegistries says which types to keep cached while nobody reads them. Nothing in the
// registries may be changed afterwards.
func (c *Cache) SetRegistries(registries []*searchv1alpha1.ResourceRegistry) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.registries, c.registriesKnown = registries, true
	c.applyRegistriesLocked()
	wakeup.Signal(c.wake)
}

// Registered returns a type if a registry names it, and whether the registries are known yet.
func (c *Cache) Registered(gvr schema.GroupVersionResource) (_ *Type, known bool) {
	registered := c.registered.Load()
	if registered == nil {
		return nil, false
	}
	return (*registered)[gvr], true
}

// resolveLocked finds a selector's type in any member. For a kind that none serves it returns a
// guess and false, so that the type exists, empty, whichever clusters there are.
func (c *Cache) resolveLocked(selector searchv1alpha1.ResourceSelector) (member.Resource, bool) {
	gvk := schema.FromAPIVersionAndKind(selector.APIVersion, selector.Kind)
	for _, m := range c.Members().Items {
		if r, ok := m.apis.FindKind(gvk); ok {
			return r, true
		}
	}
	// A type that is cached stays warm while no member has it, so that its watches go on.
	for _, t := range *c.types.Load() {
		if t.Objects.GVK == gvk {
			return t.Resource, false
		}
	}
	gvr, _ := meta.UnsafeGuessKindToResource(gvk)
	return member.Resource{GVR: gvr, Kind: gvk.Kind, Namespaced: true, Verbs: []string{"get", "list", "watch"}}, false
}

func namespaceOf(selector searchv1alpha1.ResourceSelector, r member.Resource) string {
	if r.Namespaced {
		return selector.Namespace
	}
	return ""
}

// applyRegistriesLocked works out which types, clusters and namespaces the registries keep.
func (c *Cache) applyRegistriesLocked() {
	warm := map[*Type]map[string]namespaceSet{}
	for _, registry := range c.registries {
		targets := c.targetsLocked(registry)
		for _, selector := range registry.Spec.ResourceSelectors {
			r, _ := c.resolveLocked(selector)
			if r.Kind == "" || r.GVR.Version == "" || !r.Watchable() {
				continue
			}
			t := c.typeLocked(r)
			if t == nil {
				continue
			}
			if warm[t] == nil {
				warm[t] = map[string]namespaceSet{}
			}
			for _, m := range targets {
				warm[t][m.Name] = warm[t][m.Name].with(namespaceOf(selector, r))
			}
		}
	}
	for _, t := range *c.types.Load() {
		t.setWarm(warm[t])
	}
	if c.registriesKnown {
		registered := make(map[schema.GroupVersionResource]*Type, len(warm))
		for t := range warm {
			registered[t.Resource.GVR] = t
		}
		c.registered.Store(&registered)
	}
}

func (c *Cache) targetsLocked(registry *searchv1alpha1.ResourceRegistry) []*Member {
	return slices.DeleteFunc(slices.Clone(c.Members().Items), func(m *Member) bool { return !registry.Spec.TargetCluster.Matches(m.spec) })
}

// setWarm says what registries keep of this type. Nil means that none names it.
func (t *Type) setWarm(warm map[string]namespaceSet) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if (warm == nil) == (t.warm == nil) && maps.EqualFunc(warm, t.warm, namespaceSet.equal) {
		return
	}
	before, now := t.warm, time.Now()
	t.warm, t.warmChanges = warm, t.warmChanges+1
	for m, s := range t.syncs {
		if !before[m.Name].equal(warm[m.Name]) {
			// If nothing of the cluster was cached before, its objects arrive as events, and watches can go on.
			if !before[m.Name].empty() || t.demandSince != 0 && s.started {
				t.warmSince = t.cache.clock.Tick()
			}
			s.wantedChangedLocked(now)
		}
	}
	wakeup.Broadcast(&t.changed)
}

// Holds reports whether the store has an object of a cluster in a namespace, or in any for "" and
// WarmNamespaces.
func (t *Type) Holds(cluster *store.Cluster, namespace string) bool {
	if namespace == WarmNamespaces {
		namespace = ""
	}
	return t.Store.Holds(cluster, namespace)
}

// Coverage is the part of a type that ResourceRegistries keep. It is immutable.
type Coverage struct {
	// Since is the version at which the coverage last changed in a way that events cannot show, as
	// when a namespace left it. No page or watch may go on from an earlier version.
	Since   int64
	warm    map[string]namespaceSet
	changes int
}

// Coverage returns what registries keep of the type.
func (t *Type) Coverage() Coverage {
	t.mu.Lock()
	defer t.mu.Unlock()
	return Coverage{Since: t.warmSince, warm: t.warm, changes: t.warmChanges}
}

// Registered reports whether any registry names the type, even one that selects no cluster.
func (c Coverage) Registered() bool { return c.warm != nil }

// Covers reports whether a cluster is kept in a namespace, or in all for "".
func (c Coverage) Covers(cluster *store.Cluster, namespace string) bool {
	kept := c.warm[cluster.Name]
	return kept.covers(namespace) || namespace == WarmNamespaces && !kept.empty()
}

// Same reports whether nothing changed between two readings of a type's coverage.
func (c Coverage) Same(other Coverage) bool { return c.changes == other.changes }

// RegistryStatus returns the state of each of a registry's types in each of its clusters.
func (c *Cache) RegistryStatus(registry *searchv1alpha1.ResourceRegistry) []searchv1alpha1.ClusterSync {
	c.mu.Lock()
	defer c.mu.Unlock()
	targets := c.targetsLocked(registry)
	clusters := make([]searchv1alpha1.ClusterSync, len(targets))
	for _, selector := range registry.Spec.ResourceSelectors {
		r, resolved := c.resolveLocked(selector)
		t := c.Find(r)
		for i, m := range targets {
			var status Status
			switch {
			case t != nil:
				status = t.Status(m, namespaceOf(selector, r))
				if status.State == fleet.Absent && !resolved {
					status.Message = unservedMessage
				}
			case resolved && !r.Watchable():
				status = Status{State: fleet.Unsynced, Message: "the type cannot be listed and watched, so it is read live"}
			case resolved:
				status = Status{State: fleet.Unsynced, Message: "the gateway holds its limit of cached types (--max-cached-types)"}
			case m.apis == nil:
				status = Status{State: fleet.Unsynced, Message: "the cluster's APIs are not known yet"}
			default:
				status = Status{State: fleet.Absent, Message: unservedMessage}
			}
			clusters[i].Resources = append(clusters[i].Resources, searchv1alpha1.ResourceSync{
				APIVersion: selector.APIVersion, Kind: selector.Kind, Namespace: selector.Namespace,
				State: string(status.State), Message: status.Message,
			})
		}
	}
	for i, m := range targets {
		clusters[i].Name = m.Name
	}
	return clusters
}

// Warm reports whether every type that a registry names has been listed in every cluster, or has
// failed there. A member that hangs counts as failed after the first wait.
func (c *Cache) Warm() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	members := c.Members()
	if !c.registriesKnown || !members.Synced {
		return false
	}
	for _, m := range members.Items {
		// Until some member's APIs are known, the registries' kinds cannot be resolved.
		if health := m.Link.State().Health; len(c.registries) > 0 && m.apis == nil && (health.Ready || !health.Probed && time.Since(health.Since) < FirstWait) {
			return false
		}
	}
	for _, t := range *c.types.Load() {
		if t.warming() {
			return false
		}
	}
	return true
}

// warming reports whether a first list for a registry has begun or brought data within FirstWait.
func (t *Type) warming() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	var began time.Time
	for s := range t.incomplete {
		for _, namespace := range s.namespacesLocked(WarmNamespaces) {
			if status := s.statusLocked([]string{namespace}); status.State == fleet.Syncing {
				began = latest(began, latest(status.Since, time.Unix(0, s.progress.Load())))
			}
		}
	}
	return time.Since(began) < FirstWait
}
