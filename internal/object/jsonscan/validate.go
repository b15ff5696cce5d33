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
	if compactLength(text) == len(text) {
		return text, nil
	}
	var out bytes.Buffer
	if err := json.Compact(&out, text); err != nil {
		return nil, fmt.Errorf("%w: %w", ErrSyntax, err)
	}
	return out.Bytes(), nil
}

// compactLength returns the length of the valid, compact value that b starts with. It returns -1
// for anything else: malformed, incomplete, spaced out, or nested too deeply for this fast path.
func compactLength(b []byte) int {
	var objects [4]uint64 // a stack of bits: set for an object, clear for an array
	i, depth := 0, 0
	for {
		if i >= len(b) {
			return -1
		}
		inObject, opened := false, false
		switch c := b[i]; c {
		case '"':
			i = validString(b, i)
		case '{', '[':
			if i+1 < len(b) && b[i+1] == c+2 { // "{}" or "[]"
				i += 2
				break
			}
			if depth == len(objects)*64 {
				return -1
			}
			inObject, opened = c == '{', true
			if inObject {
				objects[depth>>6] |= 1 << (depth & 63)
			} else {
				objects[depth>>6] &^= 1 << (depth & 63)
			}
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
			return -1
		}
		for !opened {
			if depth == 0 {
				return i
			}
			if i >= len(b) {
				return -1
			}
			inObject = objects[(depth-1)>>6]&(1<<((depth-1)&63)) != 0
			c := b[i]
			i++
			if c == ',' {
				break
			}
			if (inObject && c != '}') || (!inObject && c != ']') {
				return -1
			}
			depth--
		}
		if inObject {
			if i >= len(b) || b[i] != '"' {
				return -1
			}
			if i = validString(b, i); i < 0 || i >= len(b) || b[i] != ':' {
				return -1
			}
			i++
		}
	}
}

// validString returns the index after the string that starts at i, or -1.
func validString(b []byte, i int) int {
	for i++; ; {
		if i = nextSpecial(b, i); i >= len(b) {
			return -1
		}
		switch {
		case b[i] == '"':
			return i + 1
		case b[i] != '\\' || i+1 >= len(b):
			return -1
		}
		switch b[i+1] {
		case '"', '\\', '/', 'b', 'f', 'n', 'r', 't':
			i += 2
		case 'u':
			if i+6 > len(b) || !isHex(b[i+2:i+6]) {
				return -1
			}
			i += 6
		default:
			return -1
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
		return -1
	}
	return i + len(word)
}

func validNumber(b []byte, i int) int {
	if b[i] == '-' {
		i++
	}
	if i < len(b) && b[i] == '0' {
		i++
	} else if i = digits(b, i); i < 0 {
		return -1
	}
	if i < len(b) && b[i] == '.' {
		if i = digits(b, i+1); i < 0 {
			return -1
		}
	}
	if i < len(b) && b[i]|0x20 == 'e' {
		if i++; i < len(b) && (b[i] == '+' || b[i] == '-') {
			i++
		}
		return digits(b, i)
	}
	return i
}

// digits returns the index after the digits at i, or -1 if there is none.
func digits(b []byte, i int) int {
	start := i
	for i < len(b) && b[i] >= '0' && b[i] <= '9' {
		i++
	}
	if i == start {
		return -1
	}
	return i
}
