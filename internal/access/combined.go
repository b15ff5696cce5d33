package access

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

// A Derivation says what the objects of a type that no member serves are made from. Such an object is in the namespace
// of its sources, or in "default" if they have none.
type Derivation struct {
	// Sources returns all types that the objects can be made from. It may come to return more, after the same first ones.
	Sources func() []member.Resource
	// MadeFrom returns those of one object, as RESOURCE.GROUP.
	MadeFrom func(*object.Object) []string
}

// A CombinedCheck is a Check for a derived type. It allows an object to a caller who may list, or watch, each type that it is made from.
// Its Permissions have no Additions: whatever a member allows late counts as a change of rights.
type CombinedCheck struct {
	checker    *Checker
	attrs      Attributes
	derivation Derivation
	// parts are for the first few sources, as far as the request can be about them.
	parts   []*part
	sources int
}

type part struct {
	*Check
	permissions *Permissions
	// harmless is a version up to which no change of this part's grants matters, since the client had no object made from it.
	harmless int64
}

// combination is what the Permissions of a CombinedCheck have beside the union of the grants.
type combination struct {
	Derivation
	sources int
	// parts are by RESOURCE.GROUP, and first has the hub's decisions.
	parts map[string]sourcePermissions
	first *Permissions
}

type sourcePermissions struct {
	*Permissions
	resource member.Resource
}

// OpenCombined is Open for a derived type. Names and selectors are about that type, and so play no part.
func (c *Checker) OpenCombined(attrs Attributes, d Derivation) *CombinedCheck {
	if attrs.Verb == Get {
		attrs.Verb = List
	}
	attrs.Name, attrs.LabelSelector, attrs.FieldSelector = "", "", ""
	return &CombinedCheck{checker: c, attrs: attrs, derivation: d}
}

// Close ends the check.
func (c *CombinedCheck) Close() {
	for _, p := range c.parts {
		p.Close()
	}
}

// KeepFromResuming is for additions, of which there are none.
func (*CombinedCheck) KeepFromResuming(int64) {}

// openParts adds those for the sources that are new, and returns them.
func (c *CombinedCheck) openParts() []*part {
	sources, known := c.derivation.Sources(), len(c.parts)
	for _, source := range sources[c.sources:] {
		attrs := c.attrs
		if attrs.Resource = source; !source.Namespaced {
			attrs.Namespace = ""
		}
		if source.Namespaced || cmp.Or(c.attrs.Namespace, metav1.NamespaceDefault) == metav1.NamespaceDefault {
			c.parts = append(c.parts, &part{Check: c.checker.Open(attrs)})
		}
	}
	c.sources = len(sources)
	return c.parts[known:]
}

// Wait is Check.Wait for all sources at once.
func (c *CombinedCheck) Wait(ctx context.Context, deadline time.Time, members func() []*cache.Member, _ func()) *Permissions {
	c.openParts()
	if base, reviewed := c.parts[0].begin(); !reviewed {
		return base
	}
	list := members()
	var waiting sync.WaitGroup
	for _, p := range c.parts {
		waiting.Go(func() { p.permissions = p.Wait(ctx, deadline, func() []*cache.Member { return list }, nil) })
	}
	waiting.Wait()
	return c.combine(list)
}

// Peek is Check.Peek for all sources.
func (c *CombinedCheck) Peek(members func() []*cache.Member) *Permissions {
	added := c.openParts()
	if base, reviewed := c.parts[0].begin(); !reviewed {
		return base
	}
	list := members()
	for _, p := range c.parts {
		p.permissions = p.Peek(func() []*cache.Member { return list })
	}
	if c.attrs.Verb == Watch {
		for _, p := range added {
			p.harmless = p.permissions.LastChange(Latest)
		}
	}
	return c.combine(list)
}

func (c *CombinedCheck) combine(members []*cache.Member) *Permissions {
	first := c.parts[0].permissions
	all := &Permissions{
		verb: first.verb, clock: first.clock, stored: first.stored, reviewedBy: first.reviewedBy, changed: first.changed, grants: map[*store.Cluster]*publication{},
		combination: &combination{Derivation: c.derivation, sources: c.sources, parts: map[string]sourcePermissions{}, first: first},
	}
	for _, p := range c.parts {
		all.combination.parts[p.attrs.Resource.GVR.GroupResource().String()] = sourcePermissions{p.permissions, p.attrs.Resource}
		if last := p.permissions.LastChange(Latest); last > p.harmless {
			all.Since = max(all.Since, last)
		}
	}
	for _, m := range members {
		if first.of(m.Cluster) == nil { // the caller acts as the stored credential
			all.allowing++
			continue
		}
		union := &publication{watchKnown: true}
		for _, p := range c.parts {
			if decided := p.permissions.of(m.Cluster); decided != nil {
				union.add(decided, all.verb, p.attrs.Resource.Namespaced)
			}
		}
		all.grants[m.Cluster] = union
		all.count(union, 1)
	}
	return all
}

// add widens p by one source's decision.
func (p *publication) add(decided *publication, verb Verb, namespaced bool) {
	grant := decided.grant(verb)
	if !namespaced && grant.All {
		grant = Grant{Namespaces: []string{metav1.NamespaceDefault}}
	}
	p.read = p.read.union(grant)
	if p.watch, p.refusal = p.read, cmp.Or(p.refusal, decided.refusal); p.cause == "" {
		p.cause, p.causeSince = decided.causeFor(verb), decided.causeSince
	}
}

// reaches reports whether the caller may know of a cluster. That is enough for an object that is made from nothing.
func (c *combination) reaches(cluster *store.Cluster) bool {
	if decided := c.first.of(cluster); decided != nil {
		return decided.hub == hubAllows
	}
	return c.first.Reaches(cluster)
}

func (c *combination) allows(cluster *store.Cluster, o *object.Object) bool {
	return c.reaches(cluster) && !slices.ContainsFunc(c.MadeFrom(o), func(name string) bool {
		p, checked := c.parts[name]
		return !checked || !p.Grant(cluster).All && (!p.resource.Namespaced || !p.Grant(cluster).covers(o.Namespace()))
	})
}

func (c *combination) stale() bool {
	for _, p := range c.parts {
		if p.Stale() {
			return true
		}
	}
	return len(c.Sources()) != c.sources
}

// AllowsDerived reports whether the caller may read all that an object of a derived type is made from. It is true for any other type.
func (p *Permissions) AllowsDerived(cluster *store.Cluster, o *object.Object) bool {
	return p.combination == nil || p.combination.allows(cluster, o)
}

// Withheld returns the sources of a derived type that a cluster keeps from the caller, in some place where it allows another.
func (p *Permissions) Withheld(cluster *store.Cluster) (names []string) {
	if p.combination == nil {
		return nil
	}
	var widest Grant
	for _, source := range p.combination.parts {
		if source.resource.Namespaced {
			widest = widest.union(source.Grant(cluster))
		}
	}
	for name, source := range p.combination.parts {
		if grant := source.Grant(cluster); !grant.All && (grant.empty() || !widest.beyond(grant).empty()) {
			names = append(names, name)
		}
	}
	return names
}
