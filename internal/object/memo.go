package object

import "github.com/fleetgate/fleetgate/internal/object/jsonscan"

// A Memo reads one top-level field of many objects in turn. Siblings follow each other in a list, and differ mostly in
// what a reader does not look at, so it reads only the first of such a run. The zero value is ready for use.
type Memo struct {
	scan jsonscan.Memo
	base *Object
}

// Read calls read with a cursor at the field of an unpacked object, or with nil if there is no such field. It returns
// false, and does not call read, if that would find what it found last time. The field and the reader must stay the
// same. The reader moves over all that it does not need with Pass, and may stop early.
func (m *Memo) Read(u *Unpacked, field string, read func(*jsonscan.Cursor)) (changed bool) {
	text, base := u.fieldsUpTo(field), u.object.base
	if base != nil && base == m.base && m.scan.Same(text) {
		return false
	}
	m.base = base
	m.scan.Read(text, base != nil, func(c *jsonscan.Cursor) {
		for key, ok := c.Key(); ok; key, ok = c.Key() {
			if string(key) == field {
				read(c)
				return
			}
			c.Pass()
		}
		read(nil)
	})
	return true
}

// fieldsUpTo returns the object's text from a key at or before a top-level field. It starts after the metadata if it can.
func (u *Unpacked) fieldsUpTo(name string) []byte {
	c := jsonscan.At(u.text)
	c.EnterObject()
	for start := c.Pos; ; start = c.Pos {
		key, ok := c.Key()
		switch {
		case !ok || string(key) == name:
			return u.text[start:]
		case c.Pos == u.metaStart:
			return u.text[u.metaEnd:]
		}
		c.Skip()
	}
}
