// Package diff compares copies of one Kubernetes object, such as those in several clusters.
//
// Decode each copy, and Normalize it, so that what an API server or its controllers chose does not count. Then call
// Group to find the distinct variants, and Unified to see how two of them differ. A Secret's values are hidden.
// The results hold text from the objects, which the caller must escape for wherever it is shown.
package diff

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/redact"
)

// A Copy is one of the objects to compare.
type Copy struct {
	// Clusters are those that have it.
	Clusters []string
	// JSON is the object after Normalize.
	JSON string
}

// maxShown bounds the variants that have their YAML.
const maxShown = 20

// Decode reads an object that has its member's own names. Its numbers become json.Numbers, and so keep every digit.
func Decode(data []byte) (object map[string]any, _ error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err := decoder.Decode(&object)
	return object, err
}

// Group returns the distinct variants among the copies without some paths, the most common first. Ties keep the order
// of the copies. It holds at most two of them decoded.
func Group(resource schema.GroupResource, copies []Copy, ignored ...query.Path) ([]fleet.Variant, error) {
	decode := func(c Copy) map[string]any {
		object, _ := Decode([]byte(c.JSON)) // it has been decoded before
		for _, path := range ignored {
			Ignore(object, path)
		}
		return object
	}
	var distinct []Copy
	places := map[[sha256.Size]byte]int{}
	for _, c := range copies {
		text, _ := json.Marshal(decode(c))
		sum := sha256.Sum256(text)
		i, known := places[sum]
		if !known {
			i, distinct = len(distinct), append(distinct, Copy{JSON: c.JSON})
			places[sum] = i
		}
		distinct[i].Clusters = append(distinct[i].Clusters, c.Clusters...)
	}
	slices.SortStableFunc(distinct, func(a, b Copy) int { return len(b.Clusters) - len(a.Clusters) })
	variants := make([]fleet.Variant, len(distinct))
	var secrets redact.Secrets
	var first map[string]any
	for i, c := range distinct {
		object := decode(c)
		if i == 0 {
			first = decode(c)
		}
		variants[i] = fleet.Variant{Clusters: slices.Sorted(slices.Values(c.Clusters)), Paths: appendDifferences(nil, "", first, object)}
		if len(distinct) == 1 || i >= maxShown {
			continue
		} else if resource.String() == "secrets" {
			secrets.Hide(object)
		}
		text, err := YAML(object)
		if err != nil {
			return nil, fmt.Errorf("write the object from %q as YAML: %w", c.Clusters[0], err)
		}
		variants[i].YAML = text
	}
	return variants, nil
}
