// Package clusterselector selects clusters by their labels and names, as /only and a credential's --clusters do.
package clusterselector

import (
	"iter"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
)

// Cluster is what a Selector tests. It implements labels.Labels under the keys that
// selectors use: with or without fleet.ClusterLabelPrefix, and with "_" for a key's "/". The key
// fleet.ClusterLabel gives its name.
type Cluster struct {
	Name   string
	Labels labels.Set
}

// Lookup returns the value of a label, and whether it is set.
func (c Cluster) Lookup(key string) (string, bool) {
	if IsNameKey(key) {
		return c.Name, true
	}
	key = strings.TrimPrefix(key, fleet.ClusterLabelPrefix)
	if value, ok := c.Labels[key]; ok || strings.Contains(key, "/") {
		return value, ok
	}
	value, ok := c.Labels[strings.Replace(key, "_", "/", 1)] // a key's prefix is a DNS name, which has no "_"
	return value, ok
}

// Has reports whether a label is set.
func (c Cluster) Has(key string) bool {
	_, ok := c.Lookup(key)
	return ok
}

// Get returns the value of a label, or "".
func (c Cluster) Get(key string) string {
	value, _ := c.Lookup(key)
	return value
}

// IsNameKey reports whether a selector's key stands for the cluster's name.
func IsNameKey(key string) bool {
	key = strings.TrimPrefix(key, fleet.ClusterLabelPrefix)
	return key == fleet.ClusterLabel || key == fleet.ClusterNameKey
}

// Selector selects the clusters that match all its terms. The zero value selects every cluster.
type Selector labels.Requirements

// New returns the terms of a selector, which may be nil.
func New(selector labels.Selector) Selector {
	if selector == nil {
		return nil
	}
	terms, _ := selector.Requirements()
	return slices.Clip(Selector(terms))
}

// Matches reports whether a cluster is selected.
func (s Selector) Matches(c Cluster) bool {
	for i := range s {
		if !s[i].Matches(c) {
			return false
		}
	}
	return true
}

// NamesOne reports whether a term gives the name of the only cluster that can ever be selected.
func (s Selector) NamesOne() bool {
	return slices.ContainsFunc(s, func(term labels.Requirement) bool {
		return IsNameKey(term.Key()) && !IsNegative(term) && term.Values().Len() == 1 && !isComparison(term)
	})
}

// ReadsLabels reports whether a term is about more than the cluster's name.
func (s Selector) ReadsLabels() bool { return slices.ContainsFunc(s, readsLabel) }

func isComparison(term labels.Requirement) bool {
	return term.Operator() == selection.GreaterThan || term.Operator() == selection.LessThan
}

func readsLabel(term labels.Requirement) bool { return !IsNameKey(term.Key()) }

// IsNegative reports whether a term also matches whatever lacks its label.
func IsNegative(term labels.Requirement) bool {
	return slices.Contains([]selection.Operator{selection.NotEquals, selection.NotIn, selection.DoesNotExist}, term.Operator())
}

// Definite returns a selector that also requires the label of each negative term, such as env!=prod, to be set.
func (s Selector) Definite() Selector {
	definite := slices.Clip(s)
	for _, term := range s {
		if IsNegative(term) {
			has, _ := labels.NewRequirement(term.Key(), selection.Exists, nil) // the key has passed this check before
			definite = append(definite, *has)
		}
	}
	return definite
}

// CheckDefinite returns a 400 if some cluster matches a negative term only because it lacks the label.
func (s Selector) CheckDefinite(clusters iter.Seq[Cluster]) error {
	if !slices.ContainsFunc(s, IsNegative) {
		return nil
	}
	var term *labels.Requirement
	lacking := sets.New[string]()
	for c := range clusters {
		i := slices.IndexFunc(s, func(term labels.Requirement) bool { return IsNegative(term) && !c.Has(term.Key()) })
		if i >= 0 && (term == nil || term == &s[i]) && s.Matches(c) {
			term = &s[i]
			lacking.Insert(c.Name)
		}
	}
	if term == nil {
		return nil
	}
	return apistatus.BadRequest("%.400s also selects the clusters that lack the label %q (%s), and a view that writes does not guess what they are; "+
		"select the values that you mean with = or in, or label them with \"kubectl --context %s label cluster\"",
		term.String(), strings.TrimPrefix(term.Key(), fleet.ClusterLabelPrefix), listOf(lacking), fleet.GatewayContext)
}

// Check returns a 400 for a key or a value that no cluster has. It is most likely a typing
// mistake, which would select no cluster, or every one.
func (s Selector) Check(clusters iter.Seq[Cluster]) error {
	for _, term := range s {
		missing, found := sets.New[string](), false
		if !isComparison(term) {
			missing.Insert(term.ValuesUnsorted()...)
		}
		for c := range clusters {
			if value, ok := c.Lookup(term.Key()); ok {
				found = true
				missing.Delete(value)
				if len(missing) == 0 {
					break
				}
			}
		}
		if len(missing) > 0 || !found && readsLabel(term) {
			return errNoClusterHas(term.Key(), missing, clusters)
		}
	}
	return nil
}

func errNoClusterHas(key string, missing sets.Set[string], clusters iter.Seq[Cluster]) error {
	keys, values := sets.New[string](), sets.New[string]()
	for c := range clusters {
		if value, ok := c.Lookup(key); ok {
			values.Insert(value)
		}
		for key := range c.Labels {
			keys.Insert(strings.Replace(key, "/", "_", 1))
		}
	}
	switch short := strings.TrimPrefix(key, fleet.ClusterLabelPrefix); {
	case IsNameKey(key):
		return apistatus.BadRequest("the fleet has no cluster %q; its clusters are %s", sets.List(missing)[0], listOf(values))
	case len(values) == 0:
		return apistatus.BadRequest("no cluster has the label %q; the keys in use are %s", short, listOf(keys))
	default:
		return apistatus.BadRequest("no cluster has the label %s=%s; the values of %[1]s are %[3]s", short, sets.List(missing)[0], listOf(values))
	}
}

func listOf(words sets.Set[string]) string {
	if len(words) == 0 {
		return "none"
	}
	return fleet.NameSome(sets.List(words))
}
