package shape

import (
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// Arithmetic on a quantity takes time for each digit, and a short exponent can stand for billions of digits.
const maxQuantityBytes, maxExponentDigits = 64, 2

// smallEnough reports whether a text is cheap to parse and to compute with, should it be a quantity.
func smallEnough(text string) bool {
	before := strings.TrimRight(text, "0123456789")
	isExponent := strings.HasSuffix(strings.ToLower(strings.TrimRight(before[max(0, len(before)-2):], "+-")), "e")
	return !isExponent || len(text)-len(before) <= maxExponentDigits
}

// ParseQuantity parses a quantity. It returns false if the text is invalid, too long, or has too large an exponent.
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
