package recorder

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/problems"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// typeWait is how long one type's first lists may keep the next from starting. Callers' requests share the members' budgets with them.
	typeWait = 100 * time.Millisecond
	// choicePause lets a burst of changes to the members share one pass.
	choicePause = 200 * time.Millisecond
)

// defaultTypes are those that people change, the most telling first. The versions are served by every supported release, or by all that have the type.
func defaultTypes() (types []schema.GroupVersionResource) {
	for _, group := range [][]string{
		{"apps/v1", "deployments", "statefulsets", "daemonsets"},
		{"v1", "configmaps", "services", "namespaces", "nodes", "persistentvolumeclaims", "serviceaccounts", "resourcequotas", "limitranges"},
		{"batch/v1", "jobs", "cronjobs"},
		{"networking.k8s.io/v1", "ingresses", "networkpolicies"},
		{"autoscaling/v2", "horizontalpodautoscalers"},
		{"policy/v1", "poddisruptionbudgets"},
		{"rbac.authorization.k8s.io/v1", "roles", "rolebindings", "clusterroles", "clusterrolebindings"},
		{"admissionregistration.k8s.io/v1", "validatingwebhookconfigurations", "mutatingwebhookconfigurations", "validatingadmissionpolicies", "validatingadmissionpolicybindings"},
	} {
		for _, resource := range group[1:] {
			types = append(types, schema.FromAPIVersionAndKind(group[0], "").GroupVersion().WithResource(resource))
		}
	}
	return types
}

// choice is the types that are recorded. It is immutable.
type choice struct {
	types []*cache.Type
	// resources has them all, and those that are about to be cached.
	resources sets.Set[schema.GroupResource]
	notes     []string
}

// Records reports whether the changes to a resource are recorded.
func (r *Recorder) Records(resource schema.GroupResource) bool {
	return r.chosen.Load().resources.Has(resource) || r.opts.Problems != nil && resource == problems.Resource().GVR.GroupResource()
}

// keepTypes follows the members' APIs until ctx ends. A type stays cached when the last member ceases to serve it, so that
// the end of its objects is recorded.
func (r *Recorder) keepTypes(ctx context.Context) {
	leases := map[schema.GroupResource]cache.Lease{}
	defer func() {
		for _, lease := range leases {
			r.opts.Cache.Unkeep(lease, cache.ForHistory)
		}
	}()
	for ctx.Err() == nil {
		changed := r.opts.Members.Changed()
		wanted, notes := chooseTypes(r.opts.Members.List(), r.opts.Types, leases)
		publish := func() {
			c := &choice{resources: sets.KeySet(leases), notes: notes}
			for _, resource := range wanted {
				c.resources.Insert(resource.GVR.GroupResource())
			}
			for _, lease := range leases {
				c.types = append(c.types, lease.Type)
			}
			r.chosen.Store(c)
		}
		publish()
		for _, resource := range wanted {
			old, held := leases[resource.GVR.GroupResource()]
			if held && old.Type == r.opts.Cache.Find(resource) {
				continue
			}
			lease := r.opts.Cache.Keep(resource, cache.ForHistory)
			leases[resource.GVR.GroupResource()] = lease
			if publish(); held {
				r.opts.Cache.Unkeep(old, cache.ForHistory)
			}
			waiting, cancel := context.WithTimeout(ctx, typeWait)
			lease.AwaitSync(waiting, time.Now().Add(typeWait), func(*store.Cluster) bool { return true }, "")
			cancel()
		}
		select {
		case <-ctx.Done():
		case <-changed:
		}
		if len(leases) > 0 {
			wakeup.Sleep(ctx, choicePause)
		}
	}
}

// chooseTypes returns the default types that some member serves, and those that have one of the names. The notes are about the other names.
func chooseTypes(members []*member.Member, names []string, held map[schema.GroupResource]cache.Lease) (types []member.Resource, notes []string) {
	sharing, order := map[*member.APIs]int{}, []*member.APIs{}
	for _, m := range members {
		if apis := m.State().APIs; apis != nil {
			if sharing[apis]++; sharing[apis] == 1 {
				order = append(order, apis)
			}
		}
	}
	// add takes the version that most members serve. Of equal ones it keeps the present one, or else takes the first.
	add := func(versions []schema.GroupVersionResource) (found bool) {
		var best member.Resource
		most := 0
		for _, gvr := range versions {
			var served member.Resource
			score := 0
			for _, apis := range order {
				if r, ok := apis.Find(gvr); ok && r.Watchable() && (score == 0 || r.Kind == served.Kind && r.Namespaced == served.Namespaced) {
					served, score = r, score+2*sharing[apis]
				}
			}
			if lease, ok := held[gvr.GroupResource()]; ok && score > 0 && lease.Resource.GVR == gvr {
				score++
			}
			if score > most {
				best, most = served, score
			}
		}
		if most > 0 && !slices.ContainsFunc(types, func(r member.Resource) bool { return r.GVR.GroupResource() == best.GVR.GroupResource() }) {
			types = append(types, best)
		}
		return most > 0
	}
	for _, gvr := range defaultTypes() {
		add([]schema.GroupVersionResource{gvr})
	}
	for _, name := range names {
		if !add(versionsNamed(order, name)) && len(order) > 0 {
			notes = append(notes, fmt.Sprintf("--record-types has %q, but no cluster has such a type that can be watched and is not an aggregated API", name))
		}
	}
	return types, notes
}

// versionsNamed returns those of the first resource that has a plural, singular, kind or short name, which may end in .GROUP. An
// aggregated API is left out, since only it can tell what a caller may see of it.
func versionsNamed(all []*member.APIs, word string) (versions []schema.GroupVersionResource) {
	name, group, hasGroup := strings.Cut(strings.ToLower(word), ".")
	for _, apis := range all {
		for _, g := range apis.Groups {
			for _, version := range g.Versions {
				for _, r := range version.Resources {
					gvr := schema.GroupVersionResource{Group: g.Name, Version: version.Version, Resource: r.Resource}
					served, _ := apis.Find(gvr)
					isNamed := slices.Contains(append([]string{r.Resource, r.SingularResource, strings.ToLower(served.Kind)}, r.ShortNames...), name) && (!hasGroup || group == g.Name)
					if isNamed && !apis.Aggregates(gvr.GroupVersion()) && !slices.Contains(versions, gvr) && (versions == nil || versions[0].GroupResource() == gvr.GroupResource()) {
						versions = append(versions, gvr)
					}
				}
			}
		}
	}
	return versions
}
