package jsonscan

import "iter"

// Cursor moves forward through clean JSON. After Key or Item reports a value, the caller consumes
// it: with Skip, or by entering it and reading it to its end.
type Cursor struct {
	Text []byte
	// Pos is the offset of the next byte to read.
	Pos int

	tail *tail
	// passed, if set, gets the place of each value that Pass moves over.
	passed *[]span
}

// At returns a cursor at the start of text.
func At(text []byte) Cursor { return Cursor{Text: text} }

// Peek returns the first byte of the value at the cursor.
func (c *Cursor) Peek() byte { return c.Text[c.Pos] }

// EnterObject steps into the object at the cursor. It skips any other value and returns false.
func (c *Cursor) EnterObject() bool { return c.enter('{') }

// EnterArray steps into the array at the cursor. It skips any other value and returns false.
func (c *Cursor) EnterArray() bool { return c.enter('[') }

func (c *Cursor) enter(bracket byte) bool {
	if c.Text[c.Pos] != bracket {
		c.Skip()
		return false
	}
	c.Pos++
	return true
}

// Key moves to the next value of the entered object and returns its key.
// After the last one it leaves the object and returns false.
func (c *Cursor) Key() ([]byte, bool) {
	if !c.Item() {
		return nil, false
	}
	start := c.Pos
	if end := nextSpecial(c.Text, start+1); c.Text[end] == '"' {
		c.Pos = end + 2
		return c.Text[start+1 : end], true
	}
	end := skipString(c.Text, start)
	c.Pos = end + 1
	return Text(c.Text[start:end]), true
}

// Item moves to the next element of the entered array, or to the opening quote of the entered object's next key, which
// Key then reads. After the last one it leaves the array or object and returns false.
func (c *Cursor) Item() bool {
	switch c.Text[c.Pos] {
	case '}', ']':
		c.Pos++
		return false
	case ',':
		c.Pos++
	}
	return true
}

// Skip moves past the value at the cursor and returns it.
func (c *Cursor) Skip() []byte {
	b, start := c.Text, c.Pos
	i := start
	switch b[i] {
	case '"':
		i = skipString(b, i)
	case '{', '[':
		// The last element of its parent ends just before the closing brackets, so it need not be read.
		for depth := 1; c.tail != nil && depth < len(c.tail) && c.tail[depth] > c.tail[depth-1]; depth++ {
			if c.tail[depth] == start {
				c.Pos = len(b) - depth
				return b[start:c.Pos]
			}
		}
		for depth := 0; ; {
			ch := b[i]
			if ch == '"' {
				i = skipString(b, i)
				continue
			}
			i++
			if ch|0x20 == '{' { // setting this bit turns square brackets into braces
				depth++
			} else if ch|0x20 == '}' {
				depth--
				if depth == 0 {
					break
				}
			}
		}
	default:
		for i < len(b) && b[i] != ',' && b[i]|0x20 != '}' {
			i++
		}
	}
	c.Pos = i
	return b[start:i]
}

// Pass is Skip for a value that the caller has not looked at, not even with Peek. See Memo.
func (c *Cursor) Pass() {
	start := c.Pos
	c.Skip()
	if c.passed != nil {
		*c.passed = append(*c.passed, span{start, c.Pos})
	}
}

// Seek moves to the value under a path of keys. If there is none, it returns false and the cursor
// is of no further use.
func (c *Cursor) Seek(path ...string) bool {
	for _, want := range path {
		if !c.EnterObject() {
			return false
		}
		key, ok := c.Key()
		for ; ok && string(key) != want; key, ok = c.Key() {
			c.Pass()
		}
		if !ok {
			return false
		}
	}
	return true
}

// SeekLast is Seek for one key. Where the key is repeated it finds the last value, as API servers do.
func (c *Cursor) SeekLast(want string) (found bool) {
	rest := *c
	if !rest.EnterObject() {
		return false
	}
	for key, ok := rest.Key(); ok; key, ok = rest.Key() {
		if string(key) == want {
			*c, found = rest, true
		}
		rest.Skip()
	}
	return found
}

// LastString returns the string that SeekLast finds, or "". It does not move the cursor.
func (c Cursor) LastString(key string) string {
	if !c.SeekLast(key) {
		return ""
	}
	return string(Text(c.Skip()))
}

// Find returns the value under a path of keys in clean JSON, or nil.
func Find(text []byte, path ...string) []byte {
	c := At(text)
	if len(text) == 0 || !c.Seek(path...) {
		return nil
	}
	return c.Skip()
}

// FindString returns the string under a path of keys in clean JSON, or "".
func FindString(text []byte, path ...string) string { return string(Text(Find(text, path...))) }

// Elements yields the elements of a clean JSON array, and nothing for any other value.
func Elements(array []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		c := At(array)
		for ok := len(array) > 0 && c.EnterArray(); ok && c.Item(); {
			ok = yield(c.Skip())
		}
	}
}
