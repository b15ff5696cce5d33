package jsonscan

import (
	"bytes"
	"fmt"
	"unicode/utf8"

	"sigs.k8s.io/yaml"
)

// ToYAML converts JSON. The library reads that as YAML, and so would refuse or change some characters that JSON may hold raw.
func ToYAML(text []byte) ([]byte, error) {
	var escaped []byte
	for {
		i := bytes.IndexFunc(text, func(r rune) bool {
			return r >= 0x7f && r <= 0x9f || r == 0x2028 || r == 0x2029 || r == 0xfffe || r == 0xffff
		})
		if i < 0 {
			break
		}
		r, size := utf8.DecodeRune(text[i:])
		escaped, text = fmt.Appendf(append(escaped, text[:i]...), `\u%04x`, r), text[i+size:]
	}
	if escaped != nil {
		text = append(escaped, text...)
	}
	return yaml.JSONToYAML(text)
}
