package credentialapi

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/clusterselector"
	"github.com/fleetgate/fleetgate/internal/member"
)

// canonicalSelector checks the selector of a credential against the fleet as it is. A list of clusters' names stands for those.
func canonicalSelector(text string, members *member.Set) (string, error) {
	if len(text) > maxNameBytes {
		return "", apistatus.BadRequest("the selector of clusters has %d bytes, and the limit is %d; give the clusters a label, and select that", len(text), maxNameBytes)
	}
	terms, err := labels.ParseToRequirements(text)
	if err != nil || len(terms) == 0 {
		return "", apistatus.BadRequest("%.200q is no selector of clusters; write it as env=staging, or as east,west", text)
	}
	if !members.Synced() {
		return "", apistatus.Retry("the gateway is still reading its list of clusters; try again")
	}
	var all []clusterselector.Cluster
	for _, m := range members.List() {
		all = append(all, clusterselector.Cluster{Name: m.Name(), Labels: m.State().Cluster.Labels})
	}

	var words, names []string
	for _, term := range terms {
		if term.Operator() == selection.Exists {
			words = append(words, term.Key())
		}
		if _, isCluster := members.Get(term.Key()); isCluster && term.Operator() == selection.Exists {
			names = append(names, term.Key())
		}
	}
	if len(names) > 0 {
		isLabel := func(c clusterselector.Cluster) bool { return slices.ContainsFunc(words, c.Has) }
		if len(words) < len(terms) || slices.ContainsFunc(all, isLabel) {
			return "", apistatus.BadRequest("in the selector %.200q, %s may be a cluster or a label; write '%s in (%s)' for clusters, or give the label's value",
				text, names[0], fleet.ClusterLabel, strings.Join(names, ","))
		}
		byName, err := labels.NewRequirement(fleet.ClusterLabel, selection.In, words)
		if err != nil {
			return "", apistatus.BadRequest("%.200q is no list of clusters: %v", text, err)
		}
		terms = labels.Requirements{*byName}
	}

	selector := clusterselector.Selector(terms)
	if err := selector.Check(slices.Values(all)); err != nil {
		return "", err
	}
	if !slices.ContainsFunc(all, selector.Definite().Matches) {
		return "", apistatus.BadRequest(`no cluster matches %.200q, where a cluster must have each label that is named; see "fleetgate cluster list"`, text)
	}
	return labels.NewSelector().Add(terms...).String(), nil
}
