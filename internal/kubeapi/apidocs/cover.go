package apidocs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilversion "k8s.io/apimachinery/pkg/util/version"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/member"
)

const (
	gatherTimeout   = 25 * time.Second
	parallelFetches = 8
	// Each member that a document needs beyond parallelFetches lets the answers of all stand this much
	// longer. However many clients ask, a large fleet so gets a bounded rate of requests.
	standsPerMember = 20 * time.Millisecond
	// maxFailures is how many members with the same APIs are tried for one document.
	maxFailures = 4
	// maxNamedClusters keeps a warning within what clients accept.
	maxNamedClusters = 20
)

var errNotReady = errors.New("it is not ready")

// candidate is a member that has some of the types that a document is to describe.
type candidate struct {
	source
	version *utilversion.Version
	types   []schema.GroupVersionResource // shared between members with the same APIs

	// At most one of these is set.
	doc *edition
	err error
}

// gather fetches path from few members that between them have every type of the group-version
// only, or of all if that is nil. It returns them in order of precedence, and one failed member
// for the types that remain undescribed.
func (h *Handler) gather(ctx context.Context, members []*member.Member, only *schema.GroupVersion, path string, f format) (found, missing []*candidate) {
	ctx, cancel := context.WithTimeout(ctx, gatherTimeout)
	defer cancel()

	all, began := h.candidates(members, only), time.Now()
	failures := map[*member.APIs]int{}
	for {
		usable := slices.DeleteFunc(slices.Clone(all), func(c *candidate) bool {
			return c.err != nil || c.doc == nil && failures[c.state.APIs] >= maxFailures
		})
		covered := map[schema.GroupVersionResource]bool{}
		found = cover(usable, covered)
		pending := slices.DeleteFunc(slices.Clone(found), func(c *candidate) bool { return c.doc != nil })
		if len(pending) == 0 {
			failed := slices.DeleteFunc(all, func(c *candidate) bool { return c.err == nil || errors.Is(c.err, errNoDocument) })
			return found, cover(failed, covered)
		}

		after := began.Add(-time.Duration(max(len(found)-parallelFetches, 0)) * standsPerMember)
		var group errgroup.Group
		group.SetLimit(parallelFetches)
		for _, c := range pending {
			group.Go(func() error {
				c.path, c.format = path, f
				c.doc, c.err = h.current(ctx, c.source, after)
				return nil
			})
		}
		_ = group.Wait() // each candidate holds its own error
		for _, c := range pending {
			if c.err != nil {
				failures[c.state.APIs]++
				klog.FromContext(ctx).V(2).Info("OpenAPI document not read", "cluster", c.member.Name(), "path", path, "err", c.err)
			}
		}
	}
}

// candidates puts the newest members first and, among equals, those with the most types. The order
// is the same for every group-version, so the OpenAPI index and its documents agree on their sources.
func (h *Handler) candidates(members []*member.Member, only *schema.GroupVersion) []*candidate {
	var all []*candidate
	wanted, total := map[*member.APIs][]schema.GroupVersionResource{}, map[*member.APIs]int{}
	for _, m := range members {
		state := m.State()
		if state.APIs == nil {
			continue
		}
		types, seen := wanted[state.APIs]
		if !seen {
			types, total[state.APIs] = typesOf(state.APIs.Groups, only)
			wanted[state.APIs] = types
		}
		if len(types) == 0 {
			continue
		}
		version := cmp.Or(parseVersion(state.Version), utilversion.MajorMinor(0, 0))
		c := &candidate{source: source{member: m, state: state}, types: types, version: version}
		if !state.Health.Ready || state.Conn == nil {
			c.err = errNotReady
		} else if _, silent := h.silent.Get(m.Name()); silent {
			c.err = errSilent
		}
		all = append(all, c)
	}
	slices.SortStableFunc(all, func(a, b *candidate) int {
		return cmp.Or(
			cmp.Compare(b.version.Major(), a.version.Major()),
			cmp.Compare(b.version.Minor(), a.version.Minor()),
			total[b.state.APIs]-total[a.state.APIs],
		)
	})
	return all
}

// typesOf returns the types that a member can describe in the group-version only, or in all if
// that is nil, and their number in all.
func typesOf(groups []apiGroup, only *schema.GroupVersion) (types []schema.GroupVersionResource, total int) {
	for _, g := range groups {
		for _, v := range g.Versions {
			if discovery.IsOwnGroup(g.Name) || v.Freshness == apidiscoveryv2.DiscoveryFreshnessStale {
				continue
			}
			total += len(v.Resources)
			gv := schema.GroupVersion{Group: g.Name, Version: v.Version}
			if only != nil && *only != gv {
				continue
			}
			for _, r := range v.Resources {
				types = append(types, gv.WithResource(r.Resource))
			}
		}
	}
	return types, total
}

// cover returns the candidates that are the first to have some type, and adds those to covered.
func cover(candidates []*candidate, covered map[schema.GroupVersionResource]bool) []*candidate {
	var chosen []*candidate
	seen := map[*member.APIs]bool{}
	for _, c := range candidates {
		if seen[c.state.APIs] {
			continue
		}
		seen[c.state.APIs] = true
		before := len(covered)
		for _, t := range c.types {
			covered[t] = true
		}
		if len(covered) > before {
			chosen = append(chosen, c)
		}
	}
	return chosen
}

// describeMissing names the clusters whose types a document lacks. It leaves out errors that may
// hold a member's address.
func describeMissing(missing []*candidate) string {
	var names []string
	for _, c := range missing[:min(len(missing), maxNamedClusters)] {
		names = append(names, c.member.Name())
	}
	if more := len(missing) - len(names); more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	return "the OpenAPI schema of some types cannot be read from the clusters that have them (" +
		strings.Join(names, ", ") + "); see fleetgate status"
}
