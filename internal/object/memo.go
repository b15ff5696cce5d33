package object

import (
	"slices"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// A Memo reads the same top-level fields of many objects in turn. Siblings follow each other in a list, and differ mostly in
// what a reader does not look at, so it reads only the first of such a run. The zero value is ready for use.
type Memo struct {
	scan jsonscan.Memo
	base *Object
}

// Same reports whether Read would find in an unpacked object what it found last time.
func (m *Memo) Same(u *Unpacked, fields ...string) bool {
	return u.object.base != nil && u.object.base == m.base && m.scan.Same(u.textFrom(fields))
}

// Read calls read with a cursor at each of the fields that an unpacked object has, until it wants no more. The fields and
// the reader must stay the same. The reader moves over all that it does not need with Pass. It may leave a field early
// only if it wants no more.
func (m *Memo) Read(u *Unpacked, read func(field string, c *jsonscan.Cursor) (more bool), fields ...string) {
	m.base = u.object.base
	m.scan.Read(u.textFrom(fields), m.base != nil, func(c *jsonscan.Cursor) {
		for key, ok := c.Key(); ok; key, ok = c.Key() {
			if i := indexOf(fields, key); i < 0 {
				c.Pass()
			} else if !read(fields[i], c) {
				return
			}
		}
	})
}

func indexOf(fields []string, key []byte) int {
	return slices.IndexFunc(fields, func(field string) bool { return field == string(key) })
}

// textFrom returns the object's text from a key at or before some top-level fields. It starts after the metadata if it can.
func (u *Unpacked) textFrom(fields []string) []byte {
	c := jsonscan.At(u.text)
	c.EnterObject()
	for start := c.Pos; ; start = c.Pos {
		key, ok := c.Key()
		switch {
		case !ok || indexOf(fields, key) >= 0:
			return u.text[start:]
		case c.Pos == u.metaStart:
			return u.text[u.metaEnd:]
		}
		c.Skip()
	}
}
