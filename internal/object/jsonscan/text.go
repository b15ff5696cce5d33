package jsonscan

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"math/bits"
)

// nextSpecial returns the index of the first quote, backslash or control character at or after i,
// or len(b). It looks at eight bytes at a time.
func nextSpecial(b []byte, i int) int {
	const ones, tops = 0x0101010101010101, 0x8080808080808080
	for ; i+8 <= len(b); i += 8 {
		w := binary.LittleEndian.Uint64(b[i:])
		// Each subtraction sets the top bit of a byte that is a quote, a backslash or below a space. A borrow can set it in
		// later bytes too, but the lowest set bit is always a real match.
		hits := (((w ^ (ones * '"')) - ones) | ((w ^ (ones * '\\')) - ones) | (w - ones*' ')) &^ w & tops
		if hits != 0 {
			return i + bits.TrailingZeros64(hits)/8
		}
	}
	for ; i < len(b); i++ {
		if c := b[i]; c == '"' || c == '\\' || c < ' ' {
			break
		}
	}
	return i
}

// skipString returns the index after the valid string that starts at i.
func skipString(b []byte, i int) int {
	for i++; ; i += 2 {
		i = nextSpecial(b, i)
		if b[i] == '"' {
			return i + 1
		}
	}
}

// Text returns the content of a JSON string, or nil for any other value.
// The result shares memory with value unless that has escapes.
func Text(value []byte) []byte {
	if len(value) < 2 || value[0] != '"' {
		return nil
	}
	if inner := value[1 : len(value)-1]; bytes.IndexByte(inner, '\\') < 0 {
		return inner
	}
	var s string
	if json.Unmarshal(value, &s) != nil {
		return nil
	}
	return []byte(s)
}

// AppendString appends s as a JSON string.
func AppendString(dst []byte, s string) []byte {
	for i := range len(s) {
		if c := s[i]; c < ' ' || c == '"' || c == '\\' || c > '~' {
			quoted, _ := json.Marshal(s) // a string always encodes
			return append(dst, quoted...)
		}
	}
	return append(append(append(dst, '"'), s...), '"')
}
