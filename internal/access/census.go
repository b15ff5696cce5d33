package access

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/member"
)

// census knows the members that are exceptions, so that a request need not look at each.
type census struct {
	// reviewing are the members that review every administrator, and reviewingNamed those that review only named ones.
	reviewing, reviewingNamed []*member.Member
	// These are the administrators' Sights while no member reviews them.
	everything, everythingNamed *Permissions
	aggregating                 map[schema.GroupVersion][]string
}

// sightOf returns an administrator's Permissions, which holds only if no member reviews that administrator.
func (c *census) sightOf(administrator user.Info) (_ *Permissions, reviewed bool) {
	if member.IsNamedAdministrator(administrator) {
		return c.everythingNamed, len(c.reviewing)+len(c.reviewingNamed) > 0
	}
	return c.everything, len(c.reviewing) > 0
}

// Aggregating returns the names of the members in which a version is an aggregated API. Such an API may
// filter by caller, so no review tells what it shows. The caller must not change the result.
func (c *Checker) Aggregating(gv schema.GroupVersion) []string {
	return c.currentCensus().aggregating[gv]
}

func (c *Checker) currentCensus() *census {
	if known := c.census.Load(); known != nil && !known.everything.Stale() {
		return known
	}
	c.censusMu.Lock()
	defer c.censusMu.Unlock()
	known := c.census.Load()
	if known == nil {
		known = &census{everything: &Permissions{}, everythingNamed: &Permissions{}}
	} else if !known.everything.Stale() {
		return known
	}
	next := &census{
		everything:  &Permissions{Since: known.everything.Since, stored: true, members: c.opts.Members.Changed()},
		aggregating: map[schema.GroupVersion][]string{},
	}
	master, byName := &user.DefaultInfo{Groups: []string{user.SystemPrivilegedGroup}}, member.AsAdministrator(&user.DefaultInfo{})
	for _, m := range c.opts.Members.List() {
		state := m.State()
		if !actsAsStored(state, master) {
			next.reviewing = append(next.reviewing, m)
		} else if !actsAsStored(state, byName) {
			next.reviewingNamed = append(next.reviewingNamed, m)
		}
		for _, gv := range state.APIs.Aggregated() {
			next.aggregating[gv] = append(next.aggregating[gv], m.Name())
		}
	}
	if !slices.Equal(known.reviewing, next.reviewing) {
		next.everything.Since = c.cache.Clock().Tick()
	}
	named := *next.everything
	if named.Since = max(named.Since, known.everythingNamed.Since); !slices.Equal(known.reviewingNamed, next.reviewingNamed) {
		named.Since = c.cache.Clock().Tick()
	}
	next.everythingNamed = &named
	c.census.Store(next)
	return next
}
