package query

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object"
)

func (q *Query) parseLabels(in Input) error {
	if err := in.Limits.checkSize("label selector", in.LabelSelector); err != nil {
		return err
	}
	text, err := q.takeClusters(in.LabelSelector)
	if err != nil {
		return err
	}
	terms, err := labels.ParseToRequirements(text)
	if err != nil {
		return badRequest("%.1000v", err)
	}
	if err := in.Limits.checkTerms("label selector", len(terms)); err != nil {
		return err
	}
	for _, term := range terms {
		key, ofCluster := strings.CutPrefix(term.Key(), fleet.ClusterLabelPrefix)
		switch values := equalValues(term); {
		case ofCluster && !in.HasClusterLabel(key):
			return badRequest("no cluster has the label %q that %s tests; see \"kubectl get clusters --show-labels\", and write a key's \"/\" as \"_\"", key, term.Key())
		case ofCluster:
			// Clipped, because the requirements of /only belong to the caller.
			q.clusterLabels = append(slices.Clip(q.clusterLabels), term)
		case term.Key() != fleet.ClusterLabel:
			q.labels = append(q.labels, term)
		case len(values) == 1 && values[0] != "":
			if err := q.limitTo(values[0]); err != nil {
				return err
			}
		default:
			q.clusterNames = append(q.clusterNames, term)
		}
	}
	return nil
}

// takeClusters removes each @CLUSTER from a selector's values, and limits the query to it.
// An "@" is valid nowhere else in a label selector.
func (q *Query) takeClusters(selector string) (string, error) {
	var out strings.Builder
	for {
		before, rest, found := strings.Cut(selector, fleet.Separator)
		end := strings.IndexAny(rest, ",) \t\r\n")
		if end < 0 {
			end = len(rest)
		}
		if !found || end == 0 || strings.ContainsAny(rest[:end], "=!<>(@/") {
			return out.String() + selector, nil // the parser names what is wrong
		}
		if err := q.limitTo(rest[:end]); err != nil {
			return "", err
		}
		out.WriteString(before)
		selector = rest[end:]
	}
}

// equalValues returns the distinct values of which a term demands one, or nil for any other term.
func equalValues(term labels.Requirement) []string {
	if op := term.Operator(); op != selection.Equals && op != selection.DoubleEquals && op != selection.In {
		return nil
	}
	return slices.Compact(slices.Sorted(slices.Values(term.ValuesUnsorted())))
}

// Terms returns lists of labels such that every match has one label from each list.
func (q *Query) Terms() [][]object.Term {
	var all [][]object.Term
	for _, term := range q.labels {
		var alternatives []object.Term
		for _, value := range equalValues(term) {
			alternatives = append(alternatives, object.NewTerm(term.Key(), value))
		}
		if alternatives != nil {
			all = append(all, alternatives)
		}
	}
	return all
}

func matchAll(terms labels.Requirements, set labels.Labels) bool {
	for i := range terms {
		if !terms[i].Matches(set) {
			return false
		}
	}
	return true
}

// ClusterLabels is a cluster's labels under the keys that selectors use: with or without
// fleet.ClusterLabelPrefix, and with "_" for a key's "/".
type ClusterLabels labels.Set

// Lookup returns the value of a label, and whether it is set.
func (l ClusterLabels) Lookup(key string) (string, bool) {
	key = strings.TrimPrefix(key, fleet.ClusterLabelPrefix)
	if value, ok := l[key]; ok || strings.Contains(key, "/") {
		return value, ok
	}
	value, ok := l[strings.Replace(key, "_", "/", 1)] // a key's prefix is a DNS name, which has no "_"
	return value, ok
}

// Has reports whether a label is set.
func (l ClusterLabels) Has(key string) bool {
	_, ok := l.Lookup(key)
	return ok
}

// Get returns the value of a label, or "".
func (l ClusterLabels) Get(key string) string {
	value, _ := l.Lookup(key)
	return value
}

// nameLabel is the label fleet.ClusterLabel of a cluster's objects.
type nameLabel string

func (l nameLabel) Lookup(string) (string, bool) { return string(l), true }
func (l nameLabel) Has(string) bool              { return true }
func (l nameLabel) Get(string) string            { return string(l) }
