package diff

import (
	"reflect"
	"slices"
)

// Manager returns the field manager that has turned one state of an object into the next, or "" unless their managedFields
// tell. before is nil for a creation.
//
// An API server renews the time of the writer's entry, but only in steps of a second, and not for a scale. Then the writer
// is whoever alone owns a value that is new. A write that only removes values leaves no trace.
func Manager(before, after map[string]any) string {
	earlier, entries := node(before).at("metadata").each("managedFields"), node(after).at("metadata").each("managedFields")
	renewed := slices.DeleteFunc(slices.Clone(entries), func(entry node) bool {
		return slices.ContainsFunc(earlier, func(old node) bool {
			return !slices.ContainsFunc([]string{"manager", "operation", "subresource", "time"}, func(key string) bool { return old.text(key) != entry.text(key) })
		})
	})
	if len(renewed) > 0 {
		return soleManager(renewed)
	}
	return soleManager(slices.DeleteFunc(entries, func(entry node) bool { return !ownsNewValue(entry.at("fieldsV1"), before, after) }))
}

func soleManager(entries []node) string {
	if len(entries) == 0 || slices.ContainsFunc(entries, func(e node) bool { return e.text("manager") != entries[0].text("manager") }) {
		return ""
	}
	return entries[0].text("manager")
}

// ownsNewValue reports whether a set of fields holds a value that differs from the one before. It goes into a list only by
// the names of its elements, and takes one that has become shorter for a removal.
func ownsNewValue(fields node, before, after map[string]any) bool {
	for key, value := range after {
		owned := fields.at("f:" + key)
		if owned == nil || reflect.DeepEqual(value, before[key]) {
			continue
		}
		inner, isMap := value.(map[string]any)
		list, isList := value.([]any)
		old, _ := before[key].([]any)
		switch byName := indexBy("name", list); {
		case isMap && ownsNewValue(owned, node(before).at(key), inner):
			return true
		case isMap:
		case isList && len(byName) > 0 && len(owned) > 0:
			for name, element := range byName {
				if ownsNewValue(owned.at(`k:{"name":`+string(encode(name))+`}`), node(indexBy("name", old)).at(name), element.(map[string]any)) {
					return true
				}
			}
		case !isList || len(owned) == 0 && len(list) >= len(old):
			return true
		}
	}
	return false
}
