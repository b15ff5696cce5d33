package redact

import (
	"fmt"
	"slices"
)

// Secrets hides the values of Secrets that are shown side by side. A value shows as its place among
// the distinct values of its key: unlike a hash, that gives nothing to test guesses against. The zero value is ready.
type Secrets struct{ seen map[[2]string][]string }

// Hide changes a Secret that was decoded from JSON. It covers annotations too, since deployment tools
// keep copies of the whole Secret there.
func (s *Secrets) Hide(secret map[string]any) {
	if s.seen == nil {
		s.seen = map[[2]string][]string{}
	}
	metadata, _ := secret["metadata"].(map[string]any)
	for section, content := range map[string]any{"data": secret["data"], "stringData": secret["stringData"], "annotations": metadata["annotations"]} {
		values, _ := content.(map[string]any)
		for key := range values {
			id, value := [2]string{section, key}, fmt.Sprint(values[key])
			if !slices.Contains(s.seen[id], value) {
				s.seen[id] = append(s.seen[id], value)
			}
			values[key] = fmt.Sprintf("(hidden value %d)", slices.Index(s.seen[id], value)+1)
		}
	}
}
