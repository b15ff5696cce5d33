package problems

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/problems/rules"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// These bound the custom types that are checked, and the watches that they take in all clusters together.
	maxCustomTypes, maxCustomWatches = 200, 10_000
	// typeWait is how long one type's first lists may keep the next from starting. Callers' requests share the members' budgets with them.
	typeWait = 50 * time.Millisecond
	// choicePause lets a burst of changes to the members share one pass.
	choicePause = 200 * time.Millisecond
)

// choice is the types that are checked. It is immutable.
type choice struct {
	types []checkedType
	// plans has one for the APIs of each member that had any.
	plans    map[*member.APIs]*plan
	warnings []string
}

func (c *choice) has(cached *cache.Type) bool {
	return slices.ContainsFunc(c.types, func(t checkedType) bool { return t.cached == cached })
}

type checkedType struct {
	rules.Type
	cached *cache.Type
}

// plan is what is checked in the members that have some APIs.
type plan struct {
	// types has one version of each resource.
	types map[schema.GroupResource]*cache.Type
	// leftOut are the custom types for which there is no room.
	leftOut []string
}

// keepTypes has the checked types cached, and follows the members' APIs, until ctx ends.
func (x *Index) keepTypes(ctx context.Context) {
	held, schemas := map[*cache.Type]cache.Lease{}, customSchemas{}
	release := func(kept *choice) {
		for cached, lease := range held {
			if !kept.has(cached) {
				x.opts.Cache.Unkeep(lease, cache.ForProblems)
				delete(held, cached)
			}
		}
	}
	defer release(&choice{})
	keep := func(r member.Resource) *cache.Type {
		if cached := x.opts.Cache.Find(r); held[cached].Type != nil {
			return cached
		}
		lease := x.opts.Cache.Keep(r, cache.ForProblems)
		held[lease.Type] = lease
		waiting, cancel := context.WithTimeout(ctx, typeWait)
		defer cancel()
		lease.AwaitSync(waiting, time.Now().Add(typeWait), func(*store.Cluster) bool { return true }, "")
		return lease.Type
	}
	var last map[*member.APIs]int
	for due := time.Now(); ctx.Err() == nil; wakeup.Sleep(ctx, choicePause) {
		changed, members := x.opts.Members.Changed(), x.opts.Members.List()
		if sharing := countAPIs(members); !maps.Equal(sharing, last) || !time.Now().Before(due) {
			c := x.choose(sharing, keep, func(types []*customType) []*customType { return schemas.withConditions(ctx, members, types) })
			x.chosen.Store(c)
			release(c)
			last, due = sharing, time.Now().Add(schemaLife)
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(time.Until(due)):
		}
	}
}

func countAPIs(members []*member.Member) map[*member.APIs]int {
	sharing := map[*member.APIs]int{}
	for _, m := range members {
		if apis := m.State().APIs; apis != nil {
			sharing[apis]++
		}
	}
	return sharing
}

// chooser makes one choice.
type chooser struct {
	choice
	// keep has a type cached.
	keep func(member.Resource) *cache.Type
}

// choose has those types kept that some member serves. sharing counts the members that have each of the APIs.
func (x *Index) choose(sharing map[*member.APIs]int, keep func(member.Resource) *cache.Type, withConditions func([]*customType) []*customType) *choice {
	c, all := &chooser{choice{plans: map[*member.APIs]*plan{}}, keep}, slices.Collect(maps.Keys(sharing))
	for _, apis := range all {
		c.plans[apis] = &plan{types: map[schema.GroupResource]*cache.Type{}}
	}
	serves := func(apis *member.APIs, t rules.Type) bool {
		return len(apis.Versions(t.Resource.GVR.GroupResource())) > 0
	}
	for _, t := range rules.Builtin() {
		if slices.ContainsFunc(all, func(apis *member.APIs) bool { return serves(apis, t) }) {
			c.add(t, all...)
		}
	}
	custom := customTypes(sharing)
	if custom, c.warnings = named(custom, x.opts.CustomTypes); len(x.opts.CustomTypes) == 0 {
		custom = withConditions(custom)
	}
	c.addCustom(custom)
	// A starting API server can announce too few types. The cache finds out whether their objects have gone.
	for _, t := range x.chosen.Load().types {
		for _, m := range x.opts.Cache.Members().Items {
			if apis := m.Link.State().APIs; c.plans[apis] != nil && !serves(apis, t.Type) && t.cached.Store.Holds(m.Cluster, "") {
				c.add(t.Type, apis)
			}
		}
	}
	return &c.choice
}

// add has a type checked in the members with some APIs, unless another version is.
func (c *chooser) add(t rules.Type, servers ...*member.APIs) {
	cached, resource := c.keep(t.Resource), t.Resource.GVR.GroupResource()
	if !c.has(cached) {
		c.types = append(c.types, checkedType{t, cached})
	}
	for _, apis := range servers {
		c.plans[apis].types[resource] = cmp.Or(c.plans[apis].types[resource], cached)
	}
}

func (c *chooser) addCustom(types []*customType) {
	chosen, watches := 0, 0
	for _, t := range types {
		resource := t.GVR.GroupResource()
		// A further version is for the members that lack the earlier ones.
		lacking := slices.DeleteFunc(t.servers, func(apis *member.APIs) bool { return c.plans[apis].types[resource] != nil })
		if len(lacking) > 0 && chosen < maxCustomTypes && watches+t.members <= maxCustomWatches {
			c.add(rules.Custom(t.Resource), lacking...)
			chosen, watches = chosen+1, watches+t.members
			continue
		}
		for _, apis := range lacking {
			c.plans[apis].leftOut = append(c.plans[apis].leftOut, resource.String())
		}
	}
	for _, p := range c.plans {
		p.leftOut = slices.DeleteFunc(sets.List(sets.New(p.leftOut...)), func(name string) bool { return p.types[schema.ParseGroupResource(name)] != nil })
	}
}

// named returns the types that have one of the names, or all without any. The warnings are about the names that fit none.
func named(types []*customType, names []string) (_ []*customType, warnings []string) {
	fits := func(t *customType, name string) bool {
		return name == t.GVR.Group || name == t.GVR.GroupResource().String()
	}
	for _, name := range names {
		if name != "none" && !slices.ContainsFunc(types, func(t *customType) bool { return fits(t, name) }) {
			warnings = append(warnings, fmt.Sprintf("the gateway's --problem-types has %.300q, which is no cluster's custom type or group", name))
		}
	}
	return slices.DeleteFunc(types, func(t *customType) bool {
		return len(names) > 0 && !slices.ContainsFunc(names, func(name string) bool { return fits(t, name) })
	}), warnings
}
