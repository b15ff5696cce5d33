package jsonscan

import (
	"bytes"
	"slices"
	"sort"

	"github.com/fleetgate/fleetgate/internal/object/delta"
)

// maxMemoBytes and maxHoles bound what a Memo holds, and what a comparison can cost beyond the text's length.
const maxMemoBytes, maxHoles = 256 << 10, 128

type span struct{ start, end int }

// A Memo spares a reader the texts in which it would find what it found last time.
//
// It keeps the last text that was read as a model, with the values that the reader moved over with Pass. A text that
// differs from the model only inside those values takes the reader along the same way, to the same
// values. Comparing is several times as fast as reading. The zero value is ready for use.
type Memo struct {
	// model ends where the reader stopped. It is empty if there is none.
	model []byte
	// passed are the values that the reader did not look at, and holes the parts of them that have differed so far.
	passed, holes []span
	learned       int // counts the holes ever added
	cursor        Cursor
}

// Read calls read with a cursor at the start of text, which is clean JSON from the start of some token on.
// read must depend on nothing but the text. With remember, the text becomes the model.
func (m *Memo) Read(text []byte, remember bool, read func(*Cursor)) {
	m.model, m.passed, m.holes, m.learned, m.cursor = m.model[:0], m.passed[:0], m.holes[:0], 0, At(text)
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
	from, at := 0, 0 // in the model and in the text
	for i := 0; len(m.model) > 0; i++ {
		end := len(m.model)
		if i < len(m.holes) {
			end = m.holes[i].start
		}
		if !bytes.HasPrefix(text[at:], m.model[from:end]) {
			hole, ok := m.holeAt(from, from+delta.CommonPrefix(text[at:], m.model[from:end]))
			if !ok || m.learned == maxHoles {
				return false
			}
			if m.addHole(hole); hole.start < from { // it has taken the place of holes that were passed already
				from, at, i = 0, 0, -1
				continue
			}
			end = hole.start
		} else if i == len(m.holes) {
			return true
		}
		if from, at = m.holes[i].end, at+end-from; text[at] == '"' {
			at = skipString(text, at)
		} else if value := (&Cursor{Text: text, Pos: at}).Skip(); len(value) > 0 {
			at += len(value)
		} else { // an array or object ends here
			return false
		}
	}
	return false
}

// addHole puts a hole in its place, and in that of the holes inside it.
func (m *Memo) addHole(hole span) {
	first := sort.Search(len(m.holes), func(i int) bool { return m.holes[i].start >= hole.start })
	last := sort.Search(len(m.holes), func(i int) bool { return m.holes[i].start >= hole.end })
	m.holes, m.learned = slices.Replace(m.holes, first, last, hole), m.learned+1
}

// holeAt returns what may differ at an offset of the model, if that lies in a passed value: the string there, or else
// the whole value. No token begins before from and ends after it.
func (m *Memo) holeAt(from, offset int) (span, bool) {
	// At a value's end, a number may have more digits.
	i := sort.Search(len(m.passed), func(i int) bool { return m.passed[i].end >= offset })
	if i == len(m.passed) || m.passed[i].start > offset || m.passed[i].end <= from {
		return span{}, false
	}
	for at := max(from, m.passed[i].start); at < offset; {
		if m.model[at] != '"' {
			at++
			continue
		}
		start := at
		if at = skipString(m.model, start); at > offset && m.model[min(at, len(m.model)-1)] != ':' {
			return span{start, at}, true
		}
	}
	return m.passed[i], true
}
