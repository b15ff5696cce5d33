package strip

import (
	"bytes"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/object/refs"
)

// JSONPatch edits a JSON patch. Cluster must be set. Each value is edited as if it stood at its
// path, and operations on the fleet's label are left out.
//
// The fleet view shows labels on every object, so a patch may add a label to an object that has no labels map in the
// member. lacksLabels reports whether that is so, and is called only for a patch that touches a label.
func (s *Stripper) JSONPatch(body []byte, lacksLabels func() bool) ([]byte, error) {
	if body[0] != '[' {
		return nil, apistatus.BadRequest("a JSON patch must be an array of operations")
	}
	out, labelsSettled := []byte{'['}, false
	for operation := range jsonscan.Elements(body) {
		path := jsonscan.At(operation).LastString("path")
		parent, key, f := s.follow(path)
		if s.dropsOperation(operation, parent, key, f) {
			continue
		}
		labelsSettled = labelsSettled || path == "" || path == "/metadata" || path == "/metadata/labels"
		if !labelsSettled && strings.HasPrefix(path, "/metadata/labels/") {
			labelsSettled = true
			if lacksLabels() { // the test operation fails the patch if labels were added in the meantime
				out = append(out, `{"op":"test","path":"/metadata/labels","value":null},{"op":"add","path":"/metadata/labels","value":{}},`...)
			}
		}
		operation = s.editPointer(s.editPointer(operation, "path"), "from")
		if c := jsonscan.At(operation); c.SeekLast("value") {
			out = s.value(append(out, operation[:c.Pos]...), &c, f, schema.GroupKind{})
			operation = operation[c.Pos:]
		}
		out = append(append(out, operation...), ',')
	}
	return append(bytes.TrimSuffix(out, []byte{','}), ']'), s.err
}

// dropsOperation reports whether an operation is on something that a view added. It refuses an operation whose meaning
// depends on neighbouring fields, because a JSON patch does not show them.
func (s *Stripper) dropsOperation(operation []byte, parent *refs.Field, key string, f *refs.Field) bool {
	value := jsonscan.At(operation)
	op := value.LastString("op")
	if !value.SeekLast("value") {
		value = jsonscan.At([]byte("null"))
	}
	text := string(jsonscan.Text(new(value).Skip()))
	switch {
	case f == nil || s.Names.Plain:
	case parent.Role.HoldsLabels() && s.isFleetLabel(key):
		return op == "remove" || s.dropsEntry(parent, key, value)
	case f.Role == refs.Requirement && s.isFleetLabel(value.LastString("key")), f.Role == refs.LabelKey && s.isFleetLabel(text):
		s.fail("a JSON patch cannot change one requirement on %s, since the cluster does not store it; replace the whole selector", fleet.ClusterLabel)
	case parent.Role == refs.Subject && key == "name" && strings.Contains(text, fleet.Separator):
		if _, cluster := s.Names.SplitKnown(text); cluster != "" && !s.Literal {
			s.fail("%.300q can be a user or group, or a service account in %s; replace the whole subject, with its kind", text, cluster)
		}
	}
	return s.Names.Plain && s.dropsEntry(parent, key, value)
}

// follow returns the field at a JSON pointer, with its parent, which is never nil, and its last key.
func (s *Stripper) follow(pointer string) (parent *refs.Field, key string, f *refs.Field) {
	parent, f = &refs.Field{}, s.Fields
	_, steps, found := strings.Cut(pointer, "/")
	if !found {
		return parent, "", f
	}
	for step := range strings.SplitSeq(steps, "/") {
		if f == nil {
			return &refs.Field{}, "", nil
		}
		parent, key = f, strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")
		if isIndex := key == "-" || key != "" && strings.Trim(key, "0123456789") == ""; !isIndex || f.Role.HoldsLabels() || f.Role == refs.Annotations {
			f = f.Child([]byte(key))
		}
	}
	if parent.Role == refs.Subject && key == "name" { // it may be a user's, so it stays as it is
		f = &refs.Field{}
	}
	return parent, key, f
}

// editPointer rewrites a label key in an operation's "path" or "from" to the key that the member stores.
func (s *Stripper) editPointer(operation []byte, field string) []byte {
	c := jsonscan.At(operation)
	if !c.SeekLast(field) {
		return operation
	}
	start := c.Pos
	pointer := string(jsonscan.Text(c.Skip()))
	parent, key, _ := s.follow(pointer)
	edited := s.key(key, parent.Role)
	if edited == key {
		return operation
	}
	pointer = pointer[:strings.LastIndexByte(pointer, '/')+1] + strings.ReplaceAll(edited, "/", "~1")
	return append(jsonscan.AppendString(bytes.Clone(operation[:start]), pointer), operation[c.Pos:]...)
}
