package clientconfig

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/query"
)

// Selection picks the same clusters as the fleet view's /only does. The zero value picks all.
type Selection struct {
	terms query.ClusterSelector
}

// ParseSelection reads a label selector for Clusters.
func ParseSelection(selector string) (Selection, error) {
	if _, err := labels.Parse(selector); err != nil {
		return Selection{}, fmt.Errorf("%q is not a label selector: %w", selector, err)
	}
	// Only keys can hold a "/", and client-go would make a path separator of it even if escaped.
	segment := strings.ReplaceAll(strings.ReplaceAll(selector, fleet.ClusterLabelPrefix, ""), "/", "_")
	terms, err := labels.ParseToRequirements(segment)
	if err != nil {
		return Selection{}, fmt.Errorf("the selector %q cannot be part of a server address; give the clusters a label with a shorter key: %w", selector, err)
	}
	return Selection{terms: terms}, nil
}

// String returns the selector as it follows /only/, unescaped. It is empty for all clusters.
func (s Selection) String() string { return labels.NewSelector().Add(s.terms...).String() }

// Match returns the names of the selected clusters. A selector that matches none is an error.
func (s Selection) Match(clusters []clusterv1alpha1.Cluster) ([]string, error) {
	all := make([]query.Cluster, len(clusters))
	var names []string
	for i := range clusters {
		all[i] = query.Cluster{Name: clusters[i].Name, Labels: clusters[i].Labels}
		if s.terms.Matches(all[i]) {
			names = append(names, clusters[i].Name)
		}
	}
	if err := s.terms.Check(slices.Values(all)); err != nil {
		return nil, err
	}
	if len(names) == 0 && len(s.terms) > 0 {
		return nil, fmt.Errorf(`no cluster matches %q; see "kubectl --context %s get clusters --show-labels"`, s, fleet.GatewayContext)
	}
	return names, nil
}
