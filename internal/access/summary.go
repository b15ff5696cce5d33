package access

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/member"
)

// memberSummary lists the few members that need special treatment, so that a request need not look at
// each one. It is immutable, and is replaced after the state of any member has changed.
type memberSummary struct {
	// masters is about the group system:masters, and named about the callers of member.AsAdministrator.
	masters, named administrators
	aggregating    map[schema.GroupVersion][]string
	members        sets.Set[*member.Member]
}

// administrators says how the members treat one kind of administrator.
type administrators struct {
	// reviewedBy are the members in which they do not act as the stored credential, sorted by name.
	reviewedBy []*member.Member
	// everything is what they may read if reviewedBy is empty. Its Since is when a member last entered or left reviewedBy.
	everything Permissions
}

func (s *memberSummary) of(administrator user.Info) *administrators {
	if member.IsNamedAdministrator(administrator) {
		return &s.named
	}
	return &s.masters
}

// Aggregating returns the names of the members in which a version is an aggregated API. Such an API may
// filter by caller, so no review tells what it shows. The caller must not change the result.
func (c *Checker) Aggregating(gv schema.GroupVersion) []string {
	return c.currentSummary().aggregating[gv]
}

func (c *Checker) currentSummary() *memberSummary {
	if last := c.summary.Load(); last != nil && !last.masters.everything.Stale() {
		return last
	}
	c.summaryMu.Lock()
	defer c.summaryMu.Unlock()
	last := c.summary.Load()
	if last == nil {
		last = &memberSummary{}
	} else if !last.masters.everything.Stale() {
		return last
	}
	// The channel is taken first, so that a change while the members are read makes the summary stale.
	changed := c.opts.Members.Changed()
	members := c.opts.Members.List()
	next := &memberSummary{aggregating: map[schema.GroupVersion][]string{}, members: sets.New(members...)}
	for _, m := range members {
		for _, gv := range m.State().APIs.Aggregated() {
			next.aggregating[gv] = append(next.aggregating[gv], m.Name())
		}
	}
	for _, caller := range []user.Info{&user.DefaultInfo{Groups: []string{user.SystemPrivilegedGroup}}, member.AsAdministrator(&user.DefaultInfo{})} {
		before, now := last.of(caller), next.of(caller)
		now.everything = Permissions{Since: before.everything.Since, stored: true, membersChanged: changed}
		for _, m := range members {
			if !actsAsStored(m.State(), caller) {
				now.reviewedBy = append(now.reviewedBy, m)
			}
		}
		// Nothing of a new member has been shown, so it changes nothing that a client holds.
		if !slices.Equal(before.reviewedBy, slices.DeleteFunc(slices.Clone(now.reviewedBy), func(m *member.Member) bool { return !last.members.Has(m) })) {
			now.everything.Since = c.cache.Clock().Tick()
		}
	}
	c.summary.Store(next)
	return next
}
