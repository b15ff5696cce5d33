package shape

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// The work on a quantity grows with its digits, of which an exponent can stand for billions.
const maxQuantityBytes, maxExponentDigits = 64, 2

// smallEnough reports whether a text is cheap to parse and to compute with, should it be a quantity.
func smallEnough(text string) bool {
	before := strings.TrimRight(text, "0123456789")
	isExponent := strings.HasSuffix(strings.ToLower(strings.TrimRight(before[max(0, len(before)-2):], "+-")), "e")
	return !isExponent || len(text)-len(before) <= maxExponentDigits
}

// ParseQuantity returns the quantity that a text is, if it is one of a reasonable size.
func ParseQuantity(text string) (resource.Quantity, bool) {
	if len(text) > maxQuantityBytes || !smallEnough(text) {
		return resource.Quantity{}, false
	}
	quantity, err := resource.ParseQuantity(text)
	return quantity, err == nil
}

// SameAmount reports whether two texts are quantities, and equal ones.
func SameAmount(a, b string) bool {
	x, isX := ParseQuantity(a)
	y, isY := ParseQuantity(b)
	return isX && isY && x.Cmp(y) == 0
}

// HasUnit reports whether a text is a number with a unit, such as 500m or 2Gi.
func HasUnit(text string) bool {
	if len(text) < 2 || text[0] > '9' || text[len(text)-1] <= '9' {
		return false
	}
	_, ok := ParseQuantity(text)
	return ok
}
