package query

import (
	"errors"
	"strings"
)

var (
	errSpelling = errors.New("write a path as keys with dots between them, and a key that has dots as ['a.b/c']")
	errIndex    = errors.New("write an index as [0], or leave it out to mean every element")
)

// ParsePath reads a path as people write it for Fleetgate, kubectl or Clusterpedia. All of these are the same:
//
//	metadata.annotations.a.b/c    .metadata.annotations.a\.b/c    {.metadata.annotations['a.b/c']}    annotations["a.b/c"]
func ParsePath(text string) (Path, error) {
	text = strings.TrimSpace(text)
	if strings.HasPrefix(text, "{") && strings.HasSuffix(text, "}") {
		text = text[1 : len(text)-1]
	}
	text = strings.TrimPrefix(strings.TrimPrefix(text, "$"), ".")
	if head, key, _ := strings.Cut(text, "["); (head == "annotations" || head == "labels") && isQuoted(key) {
		text = "metadata." + text
	}
	var path []byte
	for text != "" {
		var key string
		var err error
		if inner, ok := strings.CutPrefix(text, "["); !ok {
			key, text = cutPlainKey(text)
		} else if isQuoted(inner) {
			key, text, ok = strings.Cut(inner[1:], inner[:1]+"]")
			if key = strings.ReplaceAll(key, `\.`, "."); !ok || strings.Contains(key, "[") {
				return "", errSpelling
			}
		}
		if key == "" || key == "*" {
			return "", errSpelling
		}
		path = append(append(path, '.'), key...)
		if path, text, err = appendIndex(path, text); err != nil {
			return "", err
		}
		if rest, ok := strings.CutPrefix(text, "."); ok && rest != "" {
			text = rest
		} else if text != "" && text[0] != '[' {
			return "", errSpelling
		}
	}
	if len(path) == 0 {
		return "", errSpelling
	}
	return Path(path[1:]), nil
}

func isQuoted(text string) bool { return strings.HasPrefix(text, "'") || strings.HasPrefix(text, `"`) }

// cutPlainKey takes a key up to the next bracket, or the next dot that has no backslash before it.
func cutPlainKey(text string) (key, rest string) {
	end := 0
	for end < len(text) && text[end] != '[' && (text[end] != '.' || end > 0 && text[end-1] == '\\') {
		end++
	}
	return strings.ReplaceAll(text[:end], `\.`, "."), text[end:]
}

// appendIndex moves an index from the start of text to a path. [*] and [] mean what no index does.
func appendIndex(path []byte, text string) (_ []byte, rest string, _ error) {
	for indexed := false; strings.HasPrefix(text, "[") && !isQuoted(text[1:]); {
		inner, rest, closed := strings.Cut(text[1:], "]")
		switch index, _ := Path(text).CutIndex(); {
		case closed && (inner == "" || inner == "*"):
		case strings.HasPrefix(inner, "?"):
			return nil, "", errors.New("a path takes no filter; leave it out to mean every element, and select objects with an expression")
		case index < 0 || indexed:
			return nil, "", errIndex
		default:
			path, indexed = append(path, text[:len(text)-len(rest)]...), true
		}
		text = rest
	}
	return path, text, nil
}

// SplitKeys splits a list of keys at its commas. The empty list has no keys.
func SplitKeys(list string) (keys []string) {
	if list == "" {
		return nil
	}
	for key := range strings.SplitSeq(list, ",") {
		keys = append(keys, strings.TrimSpace(key))
	}
	return keys
}
