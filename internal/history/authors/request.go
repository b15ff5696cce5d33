package authors

import (
	"cmp"
	"mime"
	"slices"
	"strconv"
	"strings"

	"github.com/go-openapi/jsonpointer"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

const (
	// Of a patch that names more, or longer ones, no fields are kept. A deeper one is cut short.
	maxFields, maxFieldBytes, maxDepth = 32, 2048, 8
)

// patchOf returns the clean JSON of a patch. It is nil for any other write, and for a patch in another encoding.
func patchOf(w member.Write) []byte {
	if w.Request.Verb != "patch" {
		return nil
	}
	if patch, err := jsonscan.Clean(w.Body); err == nil {
		return patch
	}
	return nil
}

// askedVersion returns the version of the object that an update or a patch was made for, or "".
func askedVersion(w member.Write, patch []byte) (version string) {
	if w.Request.Verb == "update" {
		readReply(w.RequestHeader, w.Body, func(o Outcome) { version = o.Version })
	}
	return cmp.Or(version, jsonscan.FindString(patch, "metadata", "resourceVersion"))
}

// patchedFields returns the paths of the fields that a patch names, each as far as the first list. known is false for any
// other write, and for an apply, which removes what it does not name.
func patchedFields(w member.Write, patch []byte) (fields [][]string, known bool) {
	// A Scale has other fields than its object, and those of a Secret are not recorded.
	if patch == nil || w.Request.Subresource == "scale" || w.Request.Resource == "secrets" {
		return nil, false
	}
	size := 0
	add := func(path []string) {
		if known && !slices.Equal(path, []string{"metadata", "resourceVersion"}) && !slices.ContainsFunc(fields, func(f []string) bool { return slices.Equal(f, path) }) {
			fields, size = append(fields, slices.Clone(path)), size+len(strings.Join(path, "."))
			known = len(fields) <= maxFields && size <= maxFieldBytes
		}
	}
	switch mediaType, _, _ := mime.ParseMediaType(w.RequestHeader.Get("Content-Type")); types.PatchType(mediaType) {
	case types.MergePatchType, types.StrategicMergePatchType:
		known = true
		mergedFields(patch, nil, add)
	case types.JSONPatchType:
		known = true
		pointedFields(patch, add)
	default:
	}
	if !known {
		return nil, false
	}
	return fields, true
}

// mergedFields calls add for the fields of a merge patch, or of its part under a path.
func mergedFields(patch []byte, path []string, add func([]string)) {
	c, isEmpty := jsonscan.At(patch), true
	for entered := len(path) < maxDepth && c.EnterObject(); entered; isEmpty = false {
		key, ok := c.Key()
		if !ok {
			break
		}
		// A directive of a strategic patch is about the list that it names, or else about its own object.
		switch _, list, namesList := strings.Cut(string(key), "/"); {
		case !strings.HasPrefix(string(key), "$"):
			mergedFields(c.Skip(), append(path, string(key)), add)
			continue
		case namesList:
			add(append(path, list))
		default:
			add(path)
		}
		c.Skip()
	}
	if isEmpty && len(path) > 0 && !slices.Equal(path, []string{"metadata"}) {
		add(path)
	}
}

// pointedFields calls add for the fields that the operations of a JSON patch write.
func pointedFields(patch []byte, add func([]string)) {
	for operation := range jsonscan.Elements(patch) {
		for _, key := range []string{"path", "from"} {
			text := jsonscan.Find(operation, key)
			pointer, err := jsonpointer.New(string(jsonscan.Text(text)))
			if err != nil || text == nil || jsonscan.FindString(operation, "op") == "test" {
				continue
			}
			path := pointer.DecodedTokens()
			if i := slices.IndexFunc(path, isIndex); i >= 0 {
				path = path[:i]
			}
			add(path)
		}
	}
}

func isIndex(token string) bool {
	_, err := strconv.Atoi(token)
	return err == nil || token == "-"
}
