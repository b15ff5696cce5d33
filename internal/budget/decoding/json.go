package decoding

// Text that is nested this deep is gone through once more. Decoders and encoders of recursive types
// start anew at each level.
const levelsPerCopy = 8

// Weights are the bytes of memory that a consumer needs for each part of a document.
type Weights struct {
	// Object is for each object, Value for each other value, and Byte for each byte of text.
	Object, Value, Byte int64
}

// JSON returns the cost of a JSON text, or of as much of one as a decoder would accept.
func JSON(text []byte, w Weights) int64 {
	var objects, values, depth, nested int64
	for i := 0; i < len(text); i++ {
		start := i
		switch text[i] {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '{':
			objects, values, depth = objects+1, values+1, depth+1
		case '[':
			values, depth = values+1, depth+1
		case '}', ']':
			depth = max(depth-1, 0)
		case ',':
			values++
		case ' ', '\t', '\r', '\n':
			continue
		}
		nested += depth * int64(i+1-start)
	}
	return objects*w.Object + max(values-objects, 0)*w.Value + int64(len(text))*w.Byte + nested/levelsPerCopy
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
