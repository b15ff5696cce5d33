package query

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/query/shape"
)

// Path is a dotted path into an object. It passes through arrays to every element, unless it gives
// an index as in containers[0]. A key may itself hold dots: metadata.labels.app.kubernetes.io/name.
type Path string

// Walk calls visit with the JSON of each string, number or boolean at the path, as the member has
// it, until visit returns false.
func (p Path) Walk(o *object.Object, u *object.Unpacked, visit func(value []byte) bool) {
	var known string
	switch p {
	case nameField:
		known = o.Name()
	case namespaceField:
		known = o.Namespace()
	case versionField:
		known = o.MemberVersion()
	case "kind":
		known = o.Origin().Type.GVK.Kind
	case "apiVersion":
		known = o.Origin().Type.GVK.GroupVersion().String()
	default:
		u.Unpack(o)
		end := strings.IndexAny(string(p)+".", ".[")
		if c, ok := u.Field(string(p[:end])); ok {
			walk(&c, strings.TrimPrefix(string(p[end:]), "."), false, visit)
		}
		return
	}
	if known != "" {
		visit(jsonscan.AppendString(nil, known))
	}
}

// walk visits the values at path below the cursor, and reports whether the caller should continue. Outside an array a
// path has only one value, so the walk stops at the first.
func walk(c *jsonscan.Cursor, path string, inArray bool, visit func([]byte) bool) bool {
	switch first := c.Peek(); {
	case first == '[':
		want, path := cutIndex(path)
		c.EnterArray()
		for i := 0; c.Item(); i++ {
			if want >= 0 && i != want {
				c.Skip()
			} else if !walk(c, path, true, visit) {
				return false
			}
		}
		return inArray
	case first == '{' && path != "":
		c.EnterObject()
		for key, ok := c.Key(); ok; key, ok = c.Key() {
			n := len(key)
			if len(path) < n || path[:n] != string(key) || len(path) > n && path[n] != '.' && path[n] != '[' {
				c.Skip()
			} else if !walk(c, strings.TrimPrefix(path[n:], "."), inArray, visit) {
				return false
			}
		}
		return true
	case first == '{' || first == 'n' || path != "":
		c.Skip()
		return true
	}
	return visit(c.Skip()) && inArray
}

// cutIndex takes a leading [N] off a path. Without one it returns -1.
func cutIndex(path string) (int, string) {
	if inner, ok := strings.CutPrefix(path, "["); ok {
		if digits, rest, closed := strings.Cut(inner, "]"); closed {
			if index, err := strconv.Atoi(digits); err == nil && index >= 0 {
				return index, strings.TrimPrefix(rest, ".")
			}
		}
	}
	return -1, path
}

// leaf is what a Go API type says about the value at a path.
type leaf struct {
	// absent is the text of the zero value that API servers omit from the JSON at this path.
	absent string
	// quantity is set for a string that is an amount, such as 100m or 2Gi.
	quantity bool
	// open is set for a path into a map or embedded JSON, whose keys the type does not tell.
	open bool
	// custom is set where there is no Go type.
	custom bool
	// schemaType is "boolean" or "integer" for a value of that type, and otherwise empty.
	schemaType string
}

// admits reports whether a value of a schema type can equal text. The empty text stands for an absent value.
func admits(schemaType, text string) bool {
	switch schemaType {
	case "boolean":
		return text == "" || text == "true" || text == "false"
	case "integer", "number":
		return text == "" || strings.Trim(text, "-+.eE0123456789") == "" && json.Valid([]byte(text))
	}
	return true
}

func errNeverEqual(schemaType, text string) error {
	return fmt.Errorf("it is of type %s and never %.100q, so every object would match", schemaType, text)
}

var errNoList = errors.New("only a list takes an index")

// steps returns the path's keys, split at every dot, and which of them had an index.
func (p Path) steps() (steps []string, indexed []bool, _ error) {
	steps = strings.Split(string(p), ".")
	indexed = make([]bool, len(steps))
	for i, step := range steps {
		if at := strings.IndexByte(step, '['); at >= 0 {
			if index, rest := cutIndex(step[at:]); index < 0 || rest != "" {
				return nil, nil, errors.New("write an index as [0], or leave it out to mean every element")
			}
			steps[i], indexed[i] = step[:at], true
		}
	}
	if slices.Contains(steps, "") {
		return nil, nil, errors.New("write a path as keys with dots between them")
	}
	return steps, indexed, nil
}

// check makes sure that the path leads to a single value in a Go API type, which may be nil.
func (p Path) check(t reflect.Type) (leaf, error) {
	steps, indexed, err := p.steps()
	if err != nil || t == nil {
		return leaf{custom: true}, err
	}
	open := false
	always := true // no pointer, list or map lies on the way
	for i := 0; ; {
		switch kind := t.Kind(); {
		case kind == reflect.Pointer, kind == reflect.Slice && t.Elem().Kind() != reflect.Uint8:
			// A Pod's hostNetwork is false when absent; an unset pointer is not.
			t, always = t.Elem(), false
			continue
		case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]()):
			// A time, a quantity, or embedded JSON of any shape.
			if name := t.Name(); i < len(steps) && !slices.Contains([]string{"RawExtension", "JSON", "FieldsV1"}, name) && !strings.HasPrefix(name, "JSONSchemaPropsOr") {
				break
			}
			return leaf{quantity: t.Name() == "Quantity", open: open || i < len(steps)}, nil
		case i == len(steps) && (kind == reflect.Struct || kind == reflect.Map):
			return leaf{}, fmt.Errorf("it holds an object; name a value inside it%s", shape.Hint(shape.JSONFields(t)))
		case i == len(steps):
			return scalarLeaf(t, always, open), nil
		case kind == reflect.Map:
			if elem := t.Elem(); elem.Kind() != reflect.Struct || elem.Name() == "Quantity" {
				return leaf{quantity: elem.Name() == "Quantity", open: true}, nil // the rest of the path is the key
			}
			t, always, open, i = t.Elem(), false, true, i+1
			continue
		case kind == reflect.Struct:
			if field, ok := shape.JSONFields(t)[steps[i]]; ok && indexed[i] && field.Kind() != reflect.Slice {
				return leaf{}, errNoList
			} else if ok {
				t, i = field, i+1
				continue
			}
		}
		return leaf{}, fmt.Errorf("%s has no field %.100q%s", t.Name(), steps[i], shape.Hint(shape.JSONFields(t)))
	}
}

// scalarLeaf describes a string, number or boolean. An absent one counts as zero only if always is set.
func scalarLeaf(t reflect.Type, always, open bool) leaf {
	end := leaf{open: open}
	if t.Kind() == reflect.Bool {
		end.schemaType, end.absent = "boolean", "false"
	} else if reflect.Zero(t).CanInt() {
		end.schemaType, end.absent = "integer", "0"
	}
	if !always {
		end.absent = ""
	}
	return end
}
