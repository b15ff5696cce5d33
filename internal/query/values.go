package query

import (
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// values holds what one key has in the row that was read last. It reuses its memory from row to row.
type values struct {
	key *key
	// all has at least one value. A row or an element of a list that lacks the key has an absent one.
	all []value

	memo     object.Memo
	text     []byte
	elements []element
	// inside are the elements that the reading is in.
	inside []element
}

// value is a string's content, or the JSON of a number or boolean.
type value struct {
	text             []byte
	isString, absent bool
	// in are the elements of lists that it lies in, the outermost first.
	in []element
}

// element is a place in a list. The list is known by the part of the path that leads to it.
type element struct {
	list  Path
	index int
}

// goesWith reports whether two values are in the same element of each list that both are in.
func (v *value) goesWith(other *value) bool {
	for i := 0; i < len(v.in) && i < len(other.in) && v.in[i].list == other.in[i].list; i++ {
		if v.in[i].index != other.in[i].index {
			return false
		}
	}
	return true
}

func newValues(keys []key) []values {
	all := make([]values, len(keys))
	for i := range keys {
		all[i].key = &keys[i]
	}
	return all
}

// read takes the values of another row, and reports whether they may differ from the last row's.
func (v *values) read(row Row, u *object.Unpacked) (changed bool) {
	if v.key.cluster != "" {
		return v.setOne(v.key.ofCluster(row))
	}
	f := &v.key.field
	if text, known := f.paths[0].knownIn(row.Object); known {
		return v.setOne(text, text != "")
	}
	if len(f.paths) > 1 {
		var first string
		f.Values(row.Object, u, func(text []byte) bool { first = string(text); return false })
		return v.setOne(first, first != "")
	}
	u.Unpack(row.Object)
	field, rest := f.paths[0].cutFirst()
	if v.memo.Same(u, field) {
		return false
	}
	v.reset()
	v.memo.Read(u, func(_ string, c *jsonscan.Cursor) bool {
		v.walk(c, rest, false)
		return false
	}, field)
	if len(v.all) == 0 {
		v.add([]byte(f.absent), value{absent: f.absent == ""})
	}
	return true
}

func (v *values) setOne(text string, present bool) (changed bool) {
	if len(v.all) == 1 && string(v.all[0].text) == text && v.all[0].absent != present {
		return false
	}
	v.reset()
	v.text = append(v.text, text...)
	v.all = append(v.all, value{text: v.text, isString: true, absent: !present})
	return true
}

func (v *values) reset() { v.all, v.text, v.elements = v.all[:0], v.text[:0], v.elements[:0] }

func (v *values) add(text []byte, found value) {
	v.text, v.elements = append(v.text, text...), append(v.elements, v.inside...)
	found.text, found.in = v.text[len(v.text)-len(text):], v.elements[len(v.elements)-len(v.inside):]
	v.all = append(v.all, found)
}

// walk adds the values at a path below the cursor. Outside an array it stops after the first key that has any.
func (v *values) walk(c *jsonscan.Cursor, path Path, inArray bool) {
	switch first := c.Peek(); {
	case first == '[':
		v.walkArray(c, path)
	case first == '{' && path != "":
		c.EnterObject()
		for key, ok := c.Key(); ok; key, ok = c.Key() {
			if rest, found := path.CutKey(key); !found {
				c.Pass()
			} else if v.walk(c, rest, inArray); !inArray && len(v.all) > 0 {
				return
			}
		}
	case first == '{' || first == 'n' || path != "":
		c.Skip()
	case first == '"':
		v.add(jsonscan.Text(c.Skip()), value{isString: true})
	default:
		v.add(c.Skip(), value{})
	}
}

func (v *values) walkArray(c *jsonscan.Cursor, path Path) {
	whole := v.key.field.paths[0]
	list := whole[:len(whole)-len(path)]
	if path != "" && path[0] != '[' { // without the dot
		list = list[:len(list)-1]
	}
	want, rest := path.CutIndex()
	c.EnterArray()
	for i := 0; c.Item(); i++ {
		switch before := len(v.all); {
		case want < 0:
			v.inside = append(v.inside, element{list, i})
			if v.walk(c, rest, true); len(v.all) == before {
				v.add(nil, value{absent: true})
			}
			v.inside = v.inside[:len(v.inside)-1]
		case want == i:
			v.walk(c, rest, true)
		default:
			c.Pass()
		}
	}
}
