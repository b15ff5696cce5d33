package query

import (
	"strconv"
	"strings"

	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// Path is a dotted path into an object. It passes through arrays to every element, unless it gives
// an index as in containers[0]. A key may itself hold dots: metadata.labels.app.kubernetes.io/name.
type Path string

// Walk calls visit with the JSON of each string, number or boolean at the path, as the member has
// it, until visit returns false.
func (p Path) Walk(o *object.Object, u *object.Unpacked, visit func(value []byte) bool) {
	if text, known := p.knownIn(o); known {
		if text != "" {
			visit(jsonscan.AppendString(nil, text))
		}
		return
	}
	u.Unpack(o)
	field, rest := p.cutFirst()
	if c, ok := u.Field(field); ok {
		walk(&c, rest, false, visit)
	}
}

// knownIn returns the value at a path that can be read without unpacking the object.
func (p Path) knownIn(o *object.Object) (text string, known bool) {
	switch p {
	case nameField:
		return o.Name(), true
	case namespaceField:
		return o.Namespace(), true
	case versionField:
		return o.MemberVersion(), true
	case "kind":
		return o.Origin().Type.GVK.Kind, true
	case "apiVersion":
		return o.Origin().Type.GVK.GroupVersion().String(), true
	}
	return "", false
}

// cutFirst splits the path after its top-level field.
func (p Path) cutFirst() (field string, rest Path) {
	if end := strings.IndexAny(string(p), ".["); end >= 0 {
		return string(p[:end]), Path(strings.TrimPrefix(string(p[end:]), "."))
	}
	return string(p), ""
}

// CutKey returns what follows a key at the start of the path, and whether the path starts with it.
func (p Path) CutKey(key []byte) (rest Path, found bool) {
	n := len(key)
	if len(p) < n || string(p[:n]) != string(key) || len(p) > n && p[n] != '.' && p[n] != '[' {
		return "", false
	}
	return Path(strings.TrimPrefix(string(p[n:]), ".")), true
}

// walk visits the values at path below the cursor, and reports whether the caller should continue. Outside an array a
// path has only one value, so the walk stops at the first.
func walk(c *jsonscan.Cursor, path Path, inArray bool, visit func([]byte) bool) bool {
	switch first := c.Peek(); {
	case first == '[':
		want, path := path.CutIndex()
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
			if rest, found := path.CutKey(key); !found {
				c.Skip()
			} else if !walk(c, rest, inArray, visit) {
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

// CutIndex takes a leading [N] off the path. Without one it returns -1.
func (p Path) CutIndex() (int, Path) {
	if inner, ok := strings.CutPrefix(string(p), "["); ok {
		if digits, rest, closed := strings.Cut(inner, "]"); closed {
			if index, err := strconv.Atoi(digits); err == nil && index >= 0 {
				return index, Path(strings.TrimPrefix(rest, "."))
			}
		}
	}
	return -1, p
}
