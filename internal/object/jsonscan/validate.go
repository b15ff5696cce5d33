// Package jsonscan walks JSON text in place, without building values.
//
// Text from outside goes through Clean or a Stream once. Everything else in the package, and
// every user of a Cursor, relies on the result: valid JSON with no white space between tokens.
package jsonscan

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
)

// ErrSyntax is wrapped by every error about text that is not JSON.
var ErrSyntax = errors.New("malformed JSON")

// Clean checks that text is one JSON value, and returns it without white space.
// The result shares memory with text unless white space had to go.
func Clean(text []byte) ([]byte, error) {
	text = bytes.TrimSpace(text)
	if compactLength(text, new(tail)) == len(text) {
		return text, nil
	}
	var out bytes.Buffer
	if err := json.Compact(&out, text); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrSyntax, err)
	}
	return out.Bytes(), nil
}

// compactLength returns one of these in place of a length.
const (
	notCompact = -1 // the text is malformed, has white space, or is nested too deeply for the fast path
	incomplete = -2 // the text is valid so far, but ends too early
)

// tail records, for the first few depths of a value, where the last element at that depth starts. While the offsets
// rise, each element is the last of its parent, so Cursor.Skip knows its end without reading it again.
type tail [5]int

// compactLength returns the length of the valid, compact value that b starts with, and fills t.
func compactLength(b []byte, t *tail) int {
	var closers [256]byte // a stack of the brackets that end the open objects and arrays
	i, depth := 0, 0
	for {
		if i >= len(b) {
			return incomplete
		}
		if depth < len(t) {
			t[depth] = i
		}
		opened := false
		switch c := b[i]; c {
		case '"':
			i = validString(b, i)
		case '{', '[':
			if i+1 < len(b) && b[i+1] == c+2 { // "{}" or "[]"
				i += 2
				break
			}
			if depth == len(closers) {
				return notCompact
			}
			closers[depth], opened = c+2, true
			depth++
			i++
		case 't':
			i = validWord(b, i, "true")
		case 'f':
			i = validWord(b, i, "false")
		case 'n':
			i = validWord(b, i, "null")
		default:
			i = validNumber(b, i)
		}
		if i < 0 {
			return i
		}
		for !opened {
			if depth == 0 {
				return i
			}
			if i >= len(b) {
				return incomplete
			}
			c := b[i]
			i++
			if c == ',' {
				break
			}
			if c != closers[depth-1] {
				return notCompact
			}
			depth--
		}
		if closers[depth-1] == '}' {
			if i >= len(b) {
				return incomplete
			}
			if b[i] != '"' {
				return notCompact
			}
			i = validString(b, i)
			if i < 0 {
				return i
			}
			if i >= len(b) || b[i] != ':' {
				return notCompact
			}
			i++
		}
	}
}

// validString returns the index after the string that starts at i, or else notCompact or incomplete.
func validString(b []byte, i int) int {
	for i++; ; {
		i = nextSpecial(b, i)
		switch {
		case i >= len(b):
			return incomplete
		case b[i] == '"':
			return i + 1
		case b[i] != '\\' || i+1 >= len(b):
			return notCompact
		}
		switch b[i+1] {
		case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
			i += 2
		case 'u':
			if i+6 > len(b) || !isHex(b[i+2:i+6]) {
				return notCompact
			}
			i += 6
		default:
			return notCompact
		}
	}
}

func isHex(b []byte) bool {
	for _, c := range b {
		if (c < '0' || c > '9') && (c|0x20 < 'a' || c|0x20 > 'f') {
			return false
		}
	}
	return true
}

func validWord(b []byte, i int, word string) int {
	if len(b)-i < len(word) || string(b[i:i+len(word)]) != word {
		return notCompact
	}
	return i + len(word)
}

func validNumber(b []byte, i int) int {
	if b[i] == '-' {
		i++
	}
	if i < len(b) && b[i] == '0' {
		i++
	} else {
		i = digits(b, i)
	}
	if i != notCompact && i < len(b) && b[i] == '.' {
		i = digits(b, i+1)
	}
	if i != notCompact && i < len(b) && b[i]|0x20 == 'e' {
		i++
		if i < len(b) && (b[i] == '+' || b[i] == '-') {
			i++
		}
		return digits(b, i)
	}
	return i
}

// digits returns the index after the digits at i, or notCompact if there is none.
func digits(b []byte, i int) int {
	start := i
	for i < len(b) && b[i] >= '0' && b[i] <= '9' {
		i++
	}
	if i == start {
		return notCompact
	}
	return i
}
