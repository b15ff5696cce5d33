// Package diff compares copies of one Kubernetes object, such as those in several clusters.
//
// Decode each copy, call Group to find the distinct variants, and call Unified to see how two variants
// differ. What an API server or its controllers chose does not count, and a Secret's values are hidden.
// The results hold text from the objects, which the caller must escape for wherever it is shown.
package diff

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"go.yaml.in/yaml/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/object/refs"
	"github.com/fleetgate/fleetgate/internal/object/strip"
	"github.com/fleetgate/fleetgate/internal/redact"
)

// A Copy is one of the objects to compare.
type Copy struct {
	// Source says where the copy is from. Decode sets it to the cluster's name.
	Source string
	// Object is decoded JSON with the member's own names. Its numbers are json.Numbers.
	Object map[string]any
}

// Decode returns the Copy for a cluster's object as the fleet view shows it. It takes the fleet's names off.
func Decode(kind schema.GroupVersionKind, cluster string, data []byte) (Copy, error) {
	data, err := jsonscan.Clean(data)
	if err != nil {
		return Copy{}, err
	}
	s := strip.Stripper{
		Names:  object.Names{IsCluster: func(name string) bool { return name == cluster }},
		Fields: refs.Of(kind), Cluster: cluster,
	}
	if data, err = s.Object(data); err != nil {
		return Copy{}, err
	}
	c := Copy{Source: cluster}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	err = decoder.Decode(&c.Object)
	return c, err
}

// A Variant is one form of the object, and the sources of the copies that have it.
type Variant struct {
	YAML    string
	Sources []string
}

// Group returns the distinct variants among the copies, the most common first. Ties keep the order
// of the copies. It changes their objects. resource is the plural name of the kind.
func Group(kind schema.GroupVersionKind, resource string, copies []Copy) ([]Variant, error) {
	var variants []Variant
	var secrets redact.Secrets
	for _, c := range copies {
		normalize(kind, resource, c.Object)
		if kind.Group == "" && resource == "secrets" {
			secrets.Hide(c.Object)
		}
		data, err := yaml.Marshal(c.Object)
		if err != nil {
			return nil, fmt.Errorf("write the object from %q as YAML: %w", c.Source, err)
		}
		i := slices.IndexFunc(variants, func(v Variant) bool { return v.YAML == string(data) })
		if i < 0 {
			i, variants = len(variants), append(variants, Variant{YAML: string(data)})
		}
		variants[i].Sources = append(variants[i].Sources, c.Source)
	}
	slices.SortStableFunc(variants, func(a, b Variant) int { return len(b.Sources) - len(a.Sources) })
	return variants, nil
}

// Unified returns the unified diff of two variants, with their sources in place of file names.
func Unified(from, to Variant) string {
	text, _ := difflib.GetUnifiedDiffString(difflib.UnifiedDiff{ // it fails only if writing to memory does
		A: slices.Collect(strings.Lines(from.YAML)), FromFile: strings.Join(from.Sources, ", "),
		B: slices.Collect(strings.Lines(to.YAML)), ToFile: strings.Join(to.Sources, ", "), Context: 3,
	})
	return text
}
