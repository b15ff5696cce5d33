package decoding

import "bytes"

// Text that is nested this deep is gone through once more. Decoders and encoders of recursive types
// start anew at each level.
const levelsPerCopy = 8

// YAML folds a text at a space past column 80. Beyond this depth, that may be every space.
const shallowLevels = 16

// Weights are the bytes of memory that a consumer needs for each part of a document.
type Weights struct {
	// Object is for each object, Value for each other value, and Byte for each byte of text.
	Object, Value, Byte int64
	// Indent is for each level of each line, where the document may be written out with indentation.
	Indent int64
}

// Measure is what a YAML document or a protobuf message comes to once it is decoded.
type Measure struct {
	// Cost is the memory, and Text the length of a YAML document's keys and values with its aliases written out.
	Cost, Text int64
	// Unknown names the first protobuf field that has a value, and that decoding would drop.
	Unknown string

	levels int
}

// ToYAML returns the weights of writing a JSON text as YAML.
func ToYAML() Weights { return Weights{Object: 1500, Value: 750, Byte: 6, Indent: 12} }

// JSON returns the cost of a JSON text, or of as much of one as a decoder would accept.
func JSON(text []byte, w Weights) int64 {
	var objects, values, depth, nested, indents int64
	for i := 0; i < len(text); i++ {
		start := i
		switch text[i] {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
			if w.Indent > 0 {
				indents += depth * breaks(text[start:min(i, len(text))], depth)
			}
		case '{':
			objects, values, depth, indents = objects+1, values+1, depth+1, indents+depth
		case '[':
			values, depth, indents = values+1, depth+1, indents+depth
		case '}', ']':
			depth = max(depth-1, 0)
		case ',':
			values, indents = values+1, indents+depth
		case ' ', '\t', '\r', '\n':
			continue
		}
		nested += depth * int64(i+1-start)
	}
	return objects*w.Object + max(values-objects, 0)*w.Value + int64(len(text))*w.Byte + nested/levelsPerCopy + indents*w.Indent
}

// breaks bounds the further lines that a JSON string takes in YAML.
func breaks(text []byte, depth int64) int64 {
	count := 0
	for _, lineEnd := range []string{`\n`, `\u000`, `\u0085`, `\u202`, "\u0085", "\u2028", "\u2029"} {
		count += bytes.Count(text, []byte(lineEnd))
	}
	if depth > shallowLevels {
		count += bytes.Count(text, []byte(" ")) + bytes.Count(text, []byte(`\u0020`))
	}
	return int64(count)
}

// quotedLength returns the most bytes that a string takes in JSON.
func quotedLength[T string | []byte](text T) int64 {
	length := int64(len(text)) + 2
	for _, r := range string(text) {
		switch {
		case r == '"', r == '\\', r == '\n', r == '\t', r == '\r':
			length++
		case r < ' ', r == '<', r == '>', r == '&', r == '\u2028', r == '\u2029', r == '\ufffd':
			length += int64(len(`\u0000`) - 1)
		}
	}
	return length
}
