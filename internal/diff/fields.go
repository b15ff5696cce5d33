package diff

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v2"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// maxValueBytes bounds a value that is shown with its path.
const maxValueBytes = 200

// DropBookkeeping takes off what changes with every write, and kubectl's copy of the manifest. Unless it is to be kept, the status goes too.
func DropBookkeeping(object map[string]any, keepStatus bool) {
	meta := node(object).at("metadata")
	meta.drop("resourceVersion", "generation", "managedFields")
	meta.dropFrom("annotations", corev1.LastAppliedConfigAnnotation)
	if !keepStatus {
		delete(object, "status")
	}
}

// YAML returns an object as people read it, or "" for nil.
func YAML(object map[string]any) (string, error) {
	if object == nil {
		return "", nil
	}
	text, err := yaml.Marshal(object)
	return string(text), err
}

// Fields returns the first values in which two states of an object differ, and the number of the others. Those of the metadata come last.
func Fields(before, after map[string]any) (fields []fleet.FieldChange, more int) {
	note := func(path string, from, to any) {
		if len(fields) == MaxPaths {
			more++
			return
		}
		field := fleet.FieldChange{Path: strings.TrimPrefix(path, ".")}
		if a, b := linesOf(from), linesOf(to); len(a) > 1 && len(b) > 1 {
			head, tail := commonEnds(a, b)
			field.Line, from, to = head+1, strings.Join(a[head:len(a)-tail], ""), strings.Join(b[head:len(b)-tail], "")
		}
		field.From, field.To = encode(from), encode(to)
		if field.Long = max(len(field.From), len(field.To)) > maxValueBytes; field.Long {
			field.From, field.To = nil, nil
		}
		fields = append(fields, field)
	}
	for _, key := range keysOf(before, after) {
		if key != "metadata" {
			walkChanges(stepTo(key), before[key], after[key], note)
		}
	}
	walkChanges(".metadata", before["metadata"], after["metadata"], note)
	return fields, more
}

// linesOf returns none for a value that is no text.
func linesOf(value any) []string {
	text, _ := value.(string)
	return slices.Collect(strings.Lines(text))
}

func encode(value any) json.RawMessage {
	if value == nil {
		return nil
	}
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(value) // it came from JSON
	return json.RawMessage(strings.TrimSuffix(text.String(), "\n"))
}

func keysOf(a, b map[string]any) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b)))))
}

// stepTo returns the part of a path that leads to a key.
func stepTo(key string) string {
	if strings.Contains(key, ".") {
		return "['" + key + "']"
	}
	return "." + key
}

func walkChanges(path string, a, b any, note func(path string, from, to any)) {
	mapA, isMapA := a.(map[string]any)
	mapB, isMapB := b.(map[string]any)
	listA, isListA := a.([]any)
	listB, isListB := b.([]any)
	switch {
	case reflect.DeepEqual(a, b):
	case isMapA && isMapB, len(mapA) > 0 && b == nil, len(mapB) > 0 && a == nil:
		for _, key := range keysOf(mapA, mapB) {
			walkChanges(path+stepTo(key), mapA[key], mapB[key], note)
		}
	case (isListA || a == nil) && (isListB || b == nil) && walkByName(path, listA, listB, note):
	case isListA && isListB && len(listA) == len(listB):
		for i := range listA {
			walkChanges(path+"["+strconv.Itoa(i)+"]", listA[i], listB[i], note)
		}
	default:
		note(path, a, b)
	}
}

// walkByName compares two lists element by element, and reports true, if a field tells their elements apart and more than their order differs.
func walkByName(path string, a, b []any, note func(path string, from, to any)) bool {
	for _, key := range []string{"name", "type"} {
		byA, byB := indexBy(key, a), indexBy(key, b)
		if byA == nil || byB == nil || reflect.DeepEqual(byA, byB) {
			continue
		}
		for _, name := range keysOf(byA, byB) {
			if element := path + "[" + name + "]"; byA[name] == nil || byB[name] == nil {
				note(element, byA[name], byB[name])
			} else {
				walkChanges(element, byA[name], byB[name], note)
			}
		}
		return true
	}
	return false
}

// indexBy returns nil unless each element has a text of its own under the key.
func indexBy(key string, list []any) map[string]any {
	index := map[string]any{}
	for _, element := range list {
		object, _ := element.(map[string]any)
		name := node(object).text(key)
		if name == "" || index[name] != nil {
			return nil
		}
		index[name] = element
	}
	return index
}
