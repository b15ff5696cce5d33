package mcp

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/fields"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/query"
)

func isSecret(t viewclient.Type) bool { return t.String() == "secrets" }

// checkSecretSearch refuses a search that could show a Secret's value, or tell whether a guess of it is right. What
// matches, the order, a count, a sum and an error would all do that, so only known keys pass.
func checkSecretSearch(in searchInput) error {
	refuse := func(what string) error {
		return fmt.Errorf(`the values of Secrets are hidden, so a search of them cannot use %s; it can use "name", "labelSelector", `+
			`and the keys cluster, namespace, name, type, immutable, metadata.creationTimestamp and metadata.labels.KEY`, what)
	}
	selector, err := fields.ParseSelector(in.FieldSelector)
	if err != nil {
		return refuse("this fieldSelector")
	} else if in.Where != "" {
		return refuse(`"where"`)
	}
	var keys []string
	for _, list := range []string{in.Columns, in.OrderBy, in.CountBy, in.Sum} {
		keys = append(keys, query.SplitKeys(list)...)
	}
	for _, term := range selector.Requirements() {
		keys = append(keys, term.Field)
	}
	for _, key := range keys {
		if !isOpenInSecret(strings.TrimPrefix(key, "-")) {
			return refuse(fmt.Sprintf("%.100q", key))
		}
	}
	return nil
}

// isOpenInSecret takes only the plain spelling of a key, so that the gateway cannot read it as another.
func isOpenInSecret(key string) bool {
	if strings.ContainsAny(key, `:[]{}\'", `) {
		return false
	}
	return strings.HasPrefix(key, "metadata.labels.") || strings.HasPrefix(key, fleet.ClusterLabelKeyPrefix) || slices.Contains([]string{
		fleet.ClusterKey, fleet.NamespaceKey, fleet.NameKey, "metadata.name", "metadata.namespace", "metadata.creationTimestamp", "type", "immutable",
	}, key)
}
