package strip

import (
	"bytes"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// JSONPatch edits a JSON patch. Cluster must be set. Each value is edited as if it stood at its
// path, and operations on the fleet's label are left out.
//
// The fleet view shows labels on every object, so a client may add one where the member has no
// map. lacksLabels is asked only then.
func (s *Stripper) JSONPatch(body []byte, lacksLabels func() bool) ([]byte, error) {
	if body[0] != '[' {
		return nil, apierrors.NewBadRequest("a JSON patch must be an array of operations")
	}
	out, labelsSettled := []byte{'['}, false
	for operation := range jsonscan.Elements(body) {
		path, value := jsonscan.FindString(operation, "path"), jsonscan.Find(operation, "value")
		parent, key, at := s.follow(path, len(value) > 0 && value[0] == '"')
		if value == nil {
			value = []byte("null")
		}
		if s.isAdded(parent, key, new(jsonscan.At(value))) || at == expression && s.dropsExpression(value) {
			continue
		}
		labelsSettled = labelsSettled || path == "" || path == "/metadata" || path == "/metadata/labels"
		if !labelsSettled && strings.HasPrefix(path, "/metadata/labels/") {
			if labelsSettled = true; lacksLabels() { // the test fails the patch if labels came meanwhile
				out = append(out, `{"op":"test","path":"/metadata/labels","value":null},{"op":"add","path":"/metadata/labels","value":{}},`...)
			}
		}
		if c := jsonscan.At(operation); c.Seek("value") {
			out = s.value(append(out, operation[:c.Pos]...), &c, at)
			operation = operation[c.Pos:]
		}
		out = append(append(out, operation...), ',')
	}
	return append(bytes.TrimSuffix(out, []byte{','}), ']'), s.err
}

// follow returns the place at a JSON pointer, with its parent's and its last key.
func (s *Stripper) follow(pointer string, isString bool) (parent place, key string, at place) {
	parent, at = opaque, root
	steps := strings.Split(pointer, "/")[1:]
	for i, step := range steps {
		parent, key = at, strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")
		if isIndex := key == "-" || strings.Trim(key, "0123456789") == ""; !isIndex || at == labelMap || at == customLabels {
			at = s.child(at, key, isString && i == len(steps)-1)
		}
	}
	return parent, key, at
}
