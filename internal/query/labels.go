package query

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/clusterselector"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/refs"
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
		return apistatus.BadRequest("%.1000v", err)
	}
	if err := in.Limits.checkTerms("label selector", len(terms)); err != nil {
		return err
	}
	for _, term := range terms {
		key := term.Key()
		if key != fleet.ClusterLabel && !strings.HasPrefix(key, fleet.ClusterLabelPrefix) {
			if domain, _, _ := strings.Cut(key, "/"); clusterselector.IsNegative(term) && !refs.IsClusterLabel(key) && strings.HasSuffix("."+domain, ".fleetgate.dev") {
				return apistatus.BadRequest("%s would select everything; a cluster's label is tested as %sKEY, and its name as %s", term.String(), fleet.ClusterLabelPrefix, fleet.ClusterLabel)
			}
			if memberKey := refs.MemberKey(key); memberKey != key && !in.Names.Plain {
				renamed, _ := labels.NewRequirement(memberKey, term.Operator(), term.ValuesUnsorted()) // only the key's prefix is shorter
				term = *renamed
			}
			q.labels = append(q.labels, term)
			continue
		}
		q.Selector = append(q.Selector, term)
		if values := equalValues(term); key == fleet.ClusterLabel && len(values) == 1 {
			if err := q.limitTo(values[0]); err != nil {
				return err
			}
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
		if named, err := labels.NewRequirement(fleet.ClusterLabel, selection.Equals, []string{rest[:end]}); err != nil {
			return "", apistatus.BadRequest("%.100q is not a cluster's name", rest[:end])
		} else if !slices.ContainsFunc(q.Selector, named.Equal) {
			q.Selector = append(q.Selector, *named)
		}
		out.WriteString(before)
		selector = rest[end:]
	}
}

// equalValues returns the distinct values of an "=" or "in" term, or nil for any other term.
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
