package delta

import (
	"bytes"
	"encoding/binary"
)

const (
	// maxCandidates bounds the places that are tried for one string, and minCopy is what a copy must have to pay for itself.
	maxCandidates = 24
	minCopy       = 4
	keyBytes      = 8
)

// A SuccessorEncoder writes the delta from one state of an object to the next. Those differ in fields that come and go, and
// not only in values, so it weighs several places for each string. It is slower than an Encoder. The zero value is ready for use.
type SuccessorEncoder struct {
	// latest has the number of the last quote for each hash of what follows. They count from 1.
	latest [1 << 12]int32
	quotes []quote
	// indexed is how much of the window the quotes cover.
	indexed int
}

type quote struct{ at, earlier int32 }

// Encode appends the delta of window[baseEnd:] against window[:baseEnd].
func (e *SuccessorEncoder) Encode(dst, window []byte, baseEnd int) []byte {
	e.quotes, e.indexed = e.quotes[:0], 0
	clear(e.latest[:])
	distance, start := baseEnd, baseEnd
	for at := start; at+minCopy <= len(window); {
		text, from := window[at:], at-distance
		kind, length := inStep, matchAt(window, from, at, text)
		if text[0] == '"' && len(text) >= keyBytes && length < 64 {
			if found, n := e.longest(window, at, from); n > length+minCopy {
				kind, from, length = shifted, found, n
			}
		}
		if length < minHexRun && hexDigits(text) >= minHexRun {
			kind, length = hexRun, hexDigits(text)&^1
		}
		if length == 0 {
			at++
			continue
		}
		for kind == shifted && at > start && from > 0 && length < at-from && window[at-1] == window[from-1] {
			at, from, length = at-1, from-1, length+1
		}
		dst, distance = appendStep(dst, window[start:at], window[at:at+length], kind, at-from, distance)
		at += length
		start = at
	}
	return append(binary.AppendUvarint(dst, uint64(len(window)-start)), window[start:]...)
}

// longest returns the place before at that matches most of what follows. Of equal ones it takes the nearest to aligned.
func (e *SuccessorEncoder) longest(window []byte, at, aligned int) (from, length int) {
	for {
		next := bytes.IndexByte(window[e.indexed:at], '"')
		if next < 0 {
			e.indexed = at
			break
		}
		slot := &e.latest[keyHash(window[e.indexed+next:])]
		e.quotes = append(e.quotes, quote{int32(e.indexed + next), *slot})
		*slot, e.indexed = int32(len(e.quotes)), e.indexed+next+1
	}
	number := e.latest[keyHash(window[at:])]
	for tried := 0; number > 0 && tried < maxCandidates; tried++ {
		candidate := int(e.quotes[number-1].at)
		if n := matchAt(window, candidate, at, window[at:]); n > length || n == length && abs(candidate-aligned) < abs(from-aligned) {
			from, length = candidate, n
		}
		number = e.quotes[number-1].earlier
	}
	return from, length
}

func keyHash(b []byte) uint64 { return binary.LittleEndian.Uint64(b) * 0x9e3779b97f4a7c15 >> 52 }

func abs(n int) int { return max(n, -n) }
