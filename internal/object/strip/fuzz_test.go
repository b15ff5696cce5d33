package strip

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

func FuzzBodiesWithoutFleetNamesStayAsTheyAre(f *testing.F) {
	f.Add(quoted(`{'metadata':{'name':'a','labels':{},'ownerReferences':[{'name':'b'}]},'spec':{'selector':{'matchExpressions':[{'key':'a','values':[]}]}}}`))
	f.Add(quoted(`[{'op':'add','path':'/metadata/labels/a~1b','value':'c'},{'op':'move','from':'/a','path':'/spec/0/-'},3]`))
	f.Add(`{"spec":` + strings.Repeat("[", 9000) + strings.Repeat("]", 9000) + "}")
	f.Fuzz(func(t *testing.T, raw string) {
		body, err := jsonscan.Clean([]byte(raw))
		if err != nil || strings.ContainsAny(raw, `@\`) || strings.Contains(raw, "fleetgate.dev") || strings.Contains(raw, `"99"`) {
			return
		}
		var got []byte
		switch s := stripper(pod, "east"); body[0] {
		case '{':
			got, err = s.Object(body)
		case '[':
			got, err = s.JSONPatch(body, func() bool { return false })
		default:
			return
		}
		if err != nil || !bytes.Equal(got, body) {
			t.Fatalf("%s became %s, %v", body, got, err)
		}
	})
}

// A patch that sets a field must send what a whole object with that field would.
func FuzzPatchesAgreeWithObjects(f *testing.F) {
	f.Add("metadata", "name", "a@east")
	f.Add("spec", "nodeName", "n@west")
	f.Add("data", "name", "a@east")
	f.Add("selector", "a/b~c", "a@east-5d4f")
	f.Add("metadata", "resourceVersion", "99")
	f.Fuzz(func(t *testing.T, outer, inner, value string) {
		// A pointer does not tell an index from a key, and the fleet's label has no value left to compare.
		isPlainKey := func(key string) bool {
			return utf8.ValidString(key) && strings.Trim(key, "-0123456789") != "" && key != "fleetgate.dev/cluster"
		}
		if !isPlainKey(outer) || !isPlainKey(inner) {
			return
		}
		escape := strings.NewReplacer("~", "~0", "/", "~1").Replace
		whole, _ := json.Marshal(map[string]map[string]string{outer: {inner: value}})
		patch, _ := json.Marshal([]map[string]string{{"op": "add", "path": "/" + escape(outer) + "/" + escape(inner), "value": value}})
		asObject, objectErr := stripper(pod, "east").Object(whole)
		asPatch, patchErr := stripper(pod, "east").JSONPatch(patch, func() bool { return false })
		if (objectErr == nil) != (patchErr == nil) {
			t.Fatalf("%s gives %v, but %s gives %v", whole, objectErr, patch, patchErr)
		}
		var operations []struct{ Value string }
		if err := json.Unmarshal(asPatch, &operations); err != nil || len(operations) != 1 || operations[0].Value != jsonscan.FindString(asObject, outer, inner) {
			t.Fatalf("%s became %s, but %s became %s", whole, asObject, patch, asPatch)
		}
	})
}
