// Package delta writes a JSON text as its differences from a similar one, the base.
//
// The pods of one workload differ in a few dozen short values, at the same places. So the encoder follows both
// texts side by side, and looks for another place only where a string begins or ends. It needs no memory for
// each base, which a general compressor with a dictionary does.
//
// Both directions work on a window, which is the base followed by the text. A delta is a series of steps. Each
// has a count and that many literal bytes, and then, unless the delta ends, a copy from earlier in the window or a run of hex digits.
// Checkpoints and histories hold deltas, so a change to this form needs a new format number in both.
package delta

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"math/bits"
)

// What follows the literal bytes is a varint of its length and, in the low bits, one of these. The first copy is in
// step with the base's start.
const (
	inStep   = iota // from the base, at the distance of the last copy from there
	shifted         // from the base; the change of that distance follows
	repeated        // from the text itself; the distance follows
	hexRun          // no copy, but lower-case digits such as a container's ID; half as many bytes follow
	kindBits = 2
)

// A shorter copy than this would cost as much as its bytes. One that leaves the place in the base must be
// much longer, since it is often a coincidence, and the way back costs more.
const minRepeated, minShifted = 6, 12

const minHexRun = 24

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
		dst, distance = appendStep(dst, window[start:at], window[at:at+length], kind, at-from, distance)
		at += length
		start = at
	}
	dst = append(binary.AppendUvarint(dst, uint64(len(window)-start)), window[start:]...)
	return dst, len(dst) <= limit
}

// appendStep appends some literal bytes and the copy that follows them. That stands for text, and lies back bytes earlier in the
// window. distance is how far back a copy that is in step lies, and is returned as it is afterwards.
func appendStep(dst, literal, text []byte, kind, back, distance int) ([]byte, int) {
	dst = append(binary.AppendUvarint(dst, uint64(len(literal))), literal...)
	dst = binary.AppendUvarint(dst, uint64(len(text)<<kindBits|kind))
	switch kind {
	case shifted:
		return binary.AppendVarint(dst, int64(back-distance)), back
	case repeated:
		dst = binary.AppendUvarint(dst, uint64(back))
	case hexRun:
		dst, _ = hex.AppendDecode(dst, text) // the caller has checked the digits
	}
	return dst, distance
}

// bestCopy returns the copy that suits the text from at on, or a length of zero. In the base, aligned is
// the place that is in step with at, and diverged is where the last copy ended.
func (e *Encoder) bestCopy(window []byte, baseEnd, at, aligned, diverged int) (kind, from, length int) {
	text := window[at:]
	if length = matchAt(window, aligned, baseEnd, text); length >= minShifted {
		return inStep, aligned, length
	}
	from = aligned
	better := func(k, candidate, end, by int) {
		if n := matchAt(window, candidate, end, text); n >= length+by {
			kind, from, length = k, candidate, n
		}
	}
	// A value of another length may end here.
	if text[0] == '"' && diverged < baseEnd {
		better(shifted, diverged+max(0, bytes.IndexByte(window[diverged:baseEnd], '"')), baseEnd, minRepeated)
	}
	// If a second quote is unmatched, a field was added or left out. Only that is worth an index of the base.
	if text[0] == '"' && length == 0 && bytes.IndexByte(window[at-(aligned-diverged):at], '"') >= 0 {
		e.index(window[:baseEnd])
		better(shifted, int(e.quotes[quoteHash(text)]), baseEnd, minShifted)
	}
	last := &e.literals[binary.LittleEndian.Uint32(text)*2654435761>>24]
	if *last != 0 {
		better(repeated, int(*last), at, minRepeated)
	}
	if *last = int32(at); length == 0 && aligned == diverged {
		if digits := hexDigits(text); digits >= minHexRun {
			return hexRun, 0, digits &^ 1
		}
	}
	return kind, from, length
}

// matchAt returns how many bytes of a text are in window[from:end] too, or zero if they are fewer than four.
func matchAt(window []byte, from, end int, text []byte) int {
	if from+4 > end || binary.LittleEndian.Uint32(window[from:]) != binary.LittleEndian.Uint32(text) {
		return 0
	}
	return CommonPrefix(window[from:end], text)
}

func hexDigits(text []byte) (n int) {
	for n < len(text) && (text[n]-'0' < 10 || text[n]-'a' < 6) {
		n++
	}
	return n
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

// CommonPrefix returns the number of bytes with which two texts both begin.
func CommonPrefix(a, b []byte) (n int) {
	most := min(len(a), len(b))
	for n+64 <= most && [64]byte(a[n:]) == [64]byte(b[n:]) {
		n += 64
	}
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
		count, n := uvarint(delta)
		if n <= 0 || count > uint64(len(delta)-n) {
			return nil, ErrDamaged
		}
		window, delta = appendShort(window, delta[n:], int(count)), delta[n+int(count):]
		if len(delta) == 0 {
			return window, nil
		}
		step, n := uvarint(delta)
		if n <= 0 {
			return nil, ErrDamaged
		}
		delta = delta[n:]
		back, length := distance, step>>kindBits
		switch step & (1<<kindBits - 1) {
		case inStep:
		case hexRun:
			if length/2 > uint64(len(delta)) {
				return nil, ErrDamaged
			}
			window, delta = hex.AppendEncode(window, delta[:length/2]), delta[length/2:]
			continue
		case shifted:
			change, n := binary.Varint(delta)
			distance += int(change)
			back, delta = distance, delta[max(n, 0):]
		case repeated:
			far, n := uvarint(delta)
			back, delta = int(far), delta[max(n, 0):]
		}
		if back < 0 || back > len(window) || length > uint64(back) {
			return nil, ErrDamaged
		}
		window = appendShort(window, window[len(window)-back:], int(length))
	}
}

// uvarint is binary.Uvarint, with a short way for the numbers of up to two bytes that nearly all are.
func uvarint(b []byte) (uint64, int) {
	if len(b) >= 2 {
		if b[0] < 0x80 {
			return uint64(b[0]), 1
		} else if b[1] < 0x80 {
			return uint64(b[0]&0x7f) | uint64(b[1])<<7, 2
		}
	}
	return binary.Uvarint(b)
}

// appendShort appends the first n bytes of src. Most pieces are short, and a copy of a fixed size needs no call.
func appendShort(dst, src []byte, n int) []byte {
	const fixed = 32
	if end := len(dst); n <= fixed && len(src) >= fixed && cap(dst)-end >= fixed {
		piece := [fixed]byte(src)
		*(*[fixed]byte)(dst[end : end+fixed]) = piece
		return dst[:end+n]
	}
	return append(dst, src[:n]...)
}
