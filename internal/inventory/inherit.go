package inventory

import (
	"encoding/json"
	"maps"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// inheritedAnnotation holds the inheritance of a mirror. Any value that differs from it is a user's.
const inheritedAnnotation = "fleetgate.dev/inherited"

// inheritance is the labels and annotations that a mirror has from its source.
type inheritance struct {
	Labels      map[string]string `json:"labels,omitempty"`
	Annotations map[string]string `json:"annotations,omitempty"`
}

// inherit brings the entry's labels and alias to a mirror, whose maps must not be nil.
func inherit(mirror *metav1.ObjectMeta, entry source.Entry) {
	var last inheritance
	_ = json.Unmarshal([]byte(mirror.Annotations[inheritedAnnotation]), &last) // without a record, all is the user's

	alias := map[string]string{}
	if entry.Alias != "" {
		alias[fleet.AliasAnnotation] = entry.Alias
	} else if entry.Rank > 0 && entry.Name != mirror.Name {
		alias[fleet.AliasAnnotation] = entry.Name
	}
	now := inheritance{
		Labels:      replaceInherited(mirror.Labels, last.Labels, entry.Labels),
		Annotations: replaceInherited(mirror.Annotations, last.Annotations, alias),
	}
	delete(mirror.Annotations, inheritedAnnotation)
	if len(now.Labels)+len(now.Annotations) > 0 {
		record, _ := json.Marshal(now) // maps of strings always encode
		mirror.Annotations[inheritedAnnotation] = string(record)
	}
}

// replaceInherited takes out of values what is unchanged since it was inherited, fills the free
// keys from offered, and returns what it has put in.
func replaceInherited(values, last, offered map[string]string) map[string]string {
	for key, value := range last {
		if values[key] == value {
			delete(values, key)
		}
	}
	taken := map[string]string{}
	for key, value := range offered {
		if _, set := values[key]; !set {
			values[key], taken[key] = value, value
		}
	}
	return taken
}

// hasInherited reports whether inherit would change nothing.
func hasInherited(mirror *metav1.ObjectMeta, entry source.Entry) bool {
	next := metav1.ObjectMeta{Name: mirror.Name, Labels: maps.Clone(mirror.Labels), Annotations: maps.Clone(mirror.Annotations)}
	inherit(&next, entry)
	return maps.Equal(next.Labels, mirror.Labels) && maps.Equal(next.Annotations, mirror.Annotations)
}
