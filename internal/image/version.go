package image

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// A first number from this on is a year, a date, a build or a commit, and cannot be compared with a smaller one.
const firstCalendarNumber = 1000

// Version is a tag that starts with numbers, such as 17, v1.27.3 or 1.27-alpine.
type Version struct {
	numbers []uint64
	// early marks one that comes before the release of the same numbers.
	early bool
}

// ParseBound reads a version that tags are compared with. It has only numbers.
func ParseBound(text string) (Version, error) {
	v, suffix, ok := parseVersion(text)
	if !ok || suffix != "" {
		return v, errors.New("write it as numbers with dots between them, such as 1.27.3")
	}
	return v, nil
}

func parseVersion(tag string) (v Version, suffix string, ok bool) {
	tag = strings.TrimPrefix(tag, "v")
	suffix = strings.TrimLeft(tag, "0123456789.")
	numbers := tag[:len(tag)-len(suffix)]
	if suffix != "" {
		numbers = strings.TrimSuffix(numbers, ".") // as in 5.4.0.Final
	}
	for digits := range strings.SplitSeq(numbers, ".") {
		number, err := strconv.ParseUint(digits, 10, 64)
		if err != nil {
			return v, suffix, false
		}
		v.numbers = append(v.numbers, number)
	}
	if len(v.numbers) == 1 && suffix != "" && suffix[0] != '-' && suffix[0] != '_' { // a commit, such as 7e3f2a1
		return v, suffix, false
	}
	word := strings.ToLower(strings.TrimLeft(suffix, "-_"))
	word = word[:len(word)-len(strings.TrimLeft(word, "abcdefghijklmnopqrstuvwxyz"))]
	v.early = slices.Contains([]string{"alpha", "beta", "rc", "pre", "preview", "dev", "snapshot", "nightly"}, word)
	return v, suffix, true
}

// IsAbove reports whether a tag is a lower version than v. A number that one of them lacks counts as zero.
// known is false if the tag is no version, or counts in another way than v.
func (v Version) IsAbove(tag string) (above, known bool) {
	other, _, ok := parseVersion(tag)
	if !ok || other.numbers[0] >= firstCalendarNumber != (v.numbers[0] >= firstCalendarNumber) {
		return false, false
	}
	length := max(len(v.numbers), len(other.numbers))
	padded := func(numbers []uint64) []uint64 { return slices.Concat(numbers, make([]uint64, length-len(numbers))) }
	order := slices.Compare(padded(other.numbers), padded(v.numbers))
	return order < 0 || order == 0 && other.early, true
}
