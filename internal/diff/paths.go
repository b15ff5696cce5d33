package diff

import (
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/fleetgate/fleetgate/internal/query"
)

// MaxPaths bounds the paths of one variant.
const MaxPaths = 20

// Ignore removes what lies at a path, and reports whether there was anything. The maps on the way go too if they are
// then empty, so that an object which had nothing else there equals one that never had the path.
func Ignore(object map[string]any, path query.Path) (found bool) {
	for key, value := range object {
		rest, ok := path.CutKey([]byte(key))
		if !ok {
			continue
		}
		if rest != "" {
			object[key], ok = ignoreIn(value, rest)
		}
		if inner, isMap := value.(map[string]any); rest == "" || isMap && len(inner) == 0 {
			delete(object, key)
		}
		found = found || ok
	}
	return found
}

func ignoreIn(value any, path query.Path) (_ any, found bool) {
	switch value := value.(type) {
	case map[string]any:
		found = Ignore(value, path)
	case []any:
		index, rest := path.CutIndex()
		if rest == "" && index < len(value) {
			return slices.Delete(value, index, index+1), true
		}
		for i := range value {
			if index < 0 || index == i {
				var inElement bool
				value[i], inElement = ignoreIn(value[i], rest)
				found = found || inElement
			}
		}
	}
	return value, found
}

// appendDifferences appends the paths at which two values differ, in a form that Ignore takes.
func appendDifferences(paths []string, path string, a, b any) []string {
	if len(paths) == MaxPaths {
		return paths
	}
	mapA, isMapA := a.(map[string]any)
	mapB, isMapB := b.(map[string]any)
	listA, isListA := a.([]any)
	listB, isListB := b.([]any)
	switch {
	case isMapA && isMapB, len(mapA) > 0 && b == nil, len(mapB) > 0 && a == nil:
		for _, key := range keysOf(mapA, mapB) {
			paths = appendDifferences(paths, path+stepTo(key), mapA[key], mapB[key])
		}
	case isListA && isListB && len(listA) == len(listB):
		for i := range listA {
			paths = appendDifferences(paths, path+"["+strconv.Itoa(i)+"]", listA[i], listB[i])
		}
	case !reflect.DeepEqual(a, b):
		paths = append(paths, strings.TrimPrefix(path, "."))
	}
	return paths
}
