// Package delta writes a JSON text as its differences from a similar one, the base.
//
// The pods of one workload differ in a few dozen short values, at the same places. So the encoder follows both
// texts side by side, and looks for another place only where a string begins or ends. It needs no memory for
// each base, which a general compressor with a dictionary does.
//
// Both directions work on a window, which is the base followed by the text. A delta is a series of steps. Each
// has a count and that many literal bytes, and then, unless the delta ends, a copy from earlier in the window.
// Checkpoints hold deltas, so a change to this form needs a new format number there.
package delta

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math/bits"
)

// A copy is a varint of its length and, in the low bits, one of these. The first copy is in step with the base's start.
const (
	inStep   = iota // from the base, at the distance of the last copy from there
	shifted         // from the base; the change of that distance follows
	repeated        // from the text itself; the distance follows
	kindBits = 2
)

// A shorter copy than this would cost as much as its bytes. One that leaves the place in the base must be
// much longer, since it is often a coincidence, and the way back costs more.
const minInStep, minRepeated, minShifted = 4, 6, 12

// ErrDamaged reports a delta that no Encoder has written for that base.
var ErrDamaged = errors.New("damaged delta")

// Encoder holds the tables that Encode works with. The zero value is ready for use.
type Encoder struct {
	// quotes holds where the base has a quote, and literals where the text has an unmatched byte, by a hash of what follows.
	quotes   [1 << 11]int32
	literals [1 << 8]int32
	indexed  bool
}

// Encode appends the delta of window[baseEnd:] against window[:baseEnd]. It gives up, and reports
// false, once the delta is longer than limit.
func (e *Encoder) Encode(dst, window []byte, baseEnd, limit int) ([]byte, bool) {
	clear(e.literals[:])
	e.indexed, limit = false, limit+len(dst)
	distance, start := baseEnd, baseEnd
	for at := start; at+16 <= len(window); {
		if len(dst)+at-start > limit {
			return dst, false
		}
		kind, from, length := e.bestCopy(window, baseEnd, at, at-distance, start-distance)
		if length == 0 {
			at++
			continue
		}
		for kind == shifted && at > start && from > 0 && window[at-1] == window[from-1] {
			at, from, length = at-1, from-1, length+1
		}
		dst = append(binary.AppendUvarint(dst, uint64(at-start)), window[start:at]...)
		dst = binary.AppendUvarint(dst, uint64(length<<kindBits|kind))
		switch kind {
		case shifted:
			dst, distance = binary.AppendVarint(dst, int64(at-from-distance)), at-from
		case repeated:
			dst = binary.AppendUvarint(dst, uint64(at-from))
		}
		at += length
		start = at
	}
	dst = append(binary.AppendUvarint(dst, uint64(len(window)-start)), window[start:]...)
	return dst, len(dst) <= limit
}

// bestCopy returns the copy that suits the text from at on, or a length of zero. In the base, aligned is
// the place that is in step with at, and diverged is where the last copy ended.
func (e *Encoder) bestCopy(window []byte, baseEnd, at, aligned, diverged int) (kind, from, length int) {
	text := window[at:]
	try := func(k, candidate, end, least int) {
		if candidate < end && window[candidate] == text[0] {
			if n := commonPrefix(window[candidate:end], text); n >= length+least {
				kind, from, length = k, candidate, n
			}
		}
	}
	try(inStep, aligned, baseEnd, minInStep)
	if length >= minShifted {
		return kind, from, length
	}
	if text[0] == '"' {
		// A value of another length ends here. Failing that, a field was added or left out.
		if diverged < baseEnd {
			try(shifted, diverged+max(0, bytes.IndexByte(window[diverged:baseEnd], '"')), baseEnd, minRepeated)
		}
		if length < 4*minShifted {
			e.index(window[:baseEnd])
			try(shifted, int(e.quotes[quoteHash(text)]), baseEnd, minShifted)
		}
	}
	last := &e.literals[binary.LittleEndian.Uint32(text)*2654435761>>24]
	if *last != 0 {
		try(repeated, int(*last), at, minRepeated)
	}
	*last = int32(at)
	return kind, from, length
}

func (e *Encoder) index(base []byte) {
	if e.indexed {
		return
	}
	e.indexed = true
	clear(e.quotes[:])
	// The first of equal places wins. A copy from there is likely to run on in step.
	for at := len(base) - 16; at >= 0; at-- {
		if base[at] == '"' {
			e.quotes[quoteHash(base[at:])] = int32(at)
		}
	}
}

func quoteHash(b []byte) uint64 {
	const prime = 0x9e3779b97f4a7c15
	return (binary.LittleEndian.Uint64(b)*prime + binary.LittleEndian.Uint64(b[8:])) * prime >> 53
}

func commonPrefix(a, b []byte) (n int) {
	most := min(len(a), len(b))
	for ; n+8 <= most; n += 8 {
		if diff := binary.LittleEndian.Uint64(a[n:]) ^ binary.LittleEndian.Uint64(b[n:]); diff != 0 {
			return n + bits.TrailingZeros64(diff)/8
		}
	}
	for n < most && a[n] == b[n] {
		n++
	}
	return n
}

// Apply appends to a base the text that a delta describes.
func Apply(window, delta []byte) ([]byte, error) {
	distance := len(window)
	for {
		count, n := binary.Uvarint(delta)
		if n <= 0 || count > uint64(len(delta)-n) {
			return nil, ErrDamaged
		}
		window, delta = append(window, delta[n:n+int(count)]...), delta[n+int(count):]
		if len(delta) == 0 {
			return window, nil
		}
		step, n := binary.Uvarint(delta)
		if n <= 0 {
			return nil, ErrDamaged
		}
		delta = delta[n:]
		back := distance
		switch step & (1<<kindBits - 1) {
		case inStep:
		case shifted:
			change, n := binary.Varint(delta)
			distance += int(change)
			back, delta = distance, delta[max(n, 0):]
		default:
			far, n := binary.Uvarint(delta)
			back, delta = int(far), delta[max(n, 0):]
		}
		length := step >> kindBits
		if back < 0 || back > len(window) || length > uint64(back) {
			return nil, ErrDamaged
		}
		window = append(window, window[len(window)-back:][:length]...)
	}
}
