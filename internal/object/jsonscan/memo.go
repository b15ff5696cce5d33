package jsonscan

import (
	"bytes"
	"slices"
	"sort"
	"strings"
)

// maxMemoBytes and maxHoles bound what a Memo holds, and what a comparison can cost beyond the text's length.
const maxMemoBytes, maxHoles = 256 << 10, 256

type span struct{ start, end int }

// A Memo spares a reader the texts in which it would find what it found last time.
//
// It keeps the last text that was read as a model, with the values that the reader moved over with Pass. A text that
// differs from the model only in single tokens inside those values takes the reader along the same way, to the same
// values. Comparing is several times as fast as reading. The zero value is ready for use.
type Memo struct {
	// model ends where the reader stopped. It is empty if there is none.
	model []byte
	// passed are the values that the reader did not look at, and holes the tokens in them that have differed so far.
	passed, holes []span
	cursor        Cursor
}

// Read calls read with a cursor at the start of text, which is clean JSON from the start of some token on.
// read must depend on nothing but the text. With remember, the text becomes the model.
func (m *Memo) Read(text []byte, remember bool, read func(*Cursor)) {
	m.model, m.passed, m.holes, m.cursor = m.model[:0], m.passed[:0], m.holes[:0], At(text)
	if remember = remember && len(text) <= maxMemoBytes; remember {
		m.cursor.passed = &m.passed
	}
	read(&m.cursor)
	if remember { // the next byte may have been peeked at, and tells where a number ends
		m.model = append(m.model, text[:min(m.cursor.Pos+1, len(text))]...)
	}
}

// Same reports whether the reader would find in text what it found in the model.
func (m *Memo) Same(text []byte) bool {
	from := 0
	for i := 0; len(m.model) > 0; i++ {
		end := len(m.model)
		if i < len(m.holes) {
			end = m.holes[i].start
		}
		if !bytes.HasPrefix(text, m.model[from:end]) {
			hole, ok := m.passedToken(from, from+sharedBytes(text, m.model[from:end]))
			if !ok || len(m.holes) == maxHoles {
				return false
			}
			m.holes, end = slices.Insert(m.holes, i, hole), hole.start
		} else if i == len(m.holes) {
			return true
		}
		c := Cursor{Text: text, Pos: end - from}
		if len(c.Skip()) == 0 { // an array or object ends here
			return false
		}
		text, from = text[c.Pos:], m.holes[i].end
	}
	return false
}

// passedToken returns the model's token at an offset, if that lies in a passed value. No token begins before from and ends after it.
func (m *Memo) passedToken(from, offset int) (span, bool) {
	i := sort.Search(len(m.passed), func(i int) bool { return m.passed[i].end >= offset })
	if i == len(m.passed) {
		return span{}, false
	}
	for c := (Cursor{Text: m.model, Pos: max(from, m.passed[i].start)}); c.Pos <= offset && c.Pos < m.passed[i].end; {
		start, first := c.Pos, c.Peek()
		if first != '"' && strings.IndexByte("{}[]:,", first) >= 0 {
			c.Pos++
		} else if c.Skip(); c.Pos > offset || c.Pos == offset && first != '"' { // a number may have more digits
			return span{start, c.Pos}, true
		}
	}
	return span{}, false
}

func sharedBytes(a, b []byte) (n int) {
	most := min(len(a), len(b))
	for n+16 <= most && [16]byte(a[n:]) == [16]byte(b[n:]) {
		n += 16
	}
	for n < most && a[n] == b[n] {
		n++
	}
	return n
}
