package fleet

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The type of a reply to CountByParameter or SumParameter.
const (
	CountsAPIVersion = "fleetgate.dev/v1"
	CountsKind       = "Counts"
)

// Counts says how many of a list's objects have each value of some keys, and what some of their fields add up to.
type Counts struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata"`

	// By is the keys, with commas between them. Without any, there are no Items.
	By string `json:"by"`
	// Summed are the paths that were added up. Each list of Sums is in their order.
	Summed []string `json:"summed,omitempty"`
	// Total is the number of objects. One with several values is in several Items.
	Total int `json:"total"`
	// Sums are those of all objects.
	Sums []Sum `json:"sums,omitempty"`
	// Failed is the number of objects on which the expression failed. They are not in Total.
	Failed int `json:"failed,omitempty"`
	// Items are sorted by the first sum, then by count, each with the largest first, and then by value.
	Items []Count `json:"items"`
}

// Count is one value of each key. Objects that lack a key have the empty value.
type Count struct {
	// Value is that of the only key. With several keys, it is Values with commas between them.
	Value  string   `json:"value"`
	Values []string `json:"values,omitempty"`
	Count  int      `json:"count"`
	Sums   []Sum    `json:"sums,omitempty"`
}

// KeyValues returns the value of each key.
func (c Count) KeyValues() []string {
	if len(c.Values) > 0 {
		return c.Values
	}
	return []string{c.Value}
}

// Keys returns the keys of By.
func (c *Counts) Keys() []string {
	if c.By == "" {
		return nil
	}
	return strings.Split(c.By, ",")
}

// Rows returns the Items, or without keys the totals as the only one.
func (c *Counts) Rows() []Count {
	if c.By == "" {
		return []Count{{Count: c.Total, Sums: c.Sums}}
	}
	return c.Items
}

// Sort puts the Items in their order.
func (c *Counts) Sort() {
	size := func(item Count) (first float64) {
		if len(item.Sums) > 0 {
			first, _ = item.Sums[0].Value.Float64()
		}
		return first
	}
	slices.SortFunc(c.Items, func(a, b Count) int {
		if order := cmp.Or(cmp.Compare(size(b), size(a)), b.Count-a.Count); order != 0 {
			return order
		}
		return cmp.Or(slices.Compare(a.Values, b.Values), strings.Compare(a.Value, b.Value))
	})
}

// Sum is an exact amount.
type Sum struct {
	// Value is a decimal number, such as 1.5 for the quantity 1500m.
	Value json.Number `json:"value"`
	// Quantity is set if quantities were added, and not plain numbers.
	Quantity string `json:"quantity,omitempty"`
}

// NewSum returns an amount as a Sum. The format is that of its Quantity, or empty for a plain number.
func NewSum(amount resource.Quantity, format resource.Format) Sum {
	amount = amount.DeepCopy()
	digits := amount.AsDec().String()
	if strings.Contains(digits, ".") {
		digits = strings.TrimSuffix(strings.TrimRight(digits, "0"), ".")
	}
	sum := Sum{Value: json.Number(digits)}
	if format != "" {
		if math.Abs(amount.AsApproximateFloat64()) > math.MaxInt64 { // the suffixes end there
			format = resource.DecimalExponent
		}
		sum.Quantity = resource.NewDecimalQuantity(*amount.AsDec(), format).String()
	}
	return sum
}

// Plus returns the sum of two.
func (s Sum) Plus(other Sum) (Sum, error) {
	var total resource.Quantity
	var format resource.Format
	for _, part := range []Sum{s, other} {
		amount, err := resource.ParseQuantity(string(part.Value))
		if err != nil {
			return Sum{}, err
		}
		if total.Add(amount); strings.HasSuffix(part.Quantity, "i") {
			format = resource.BinarySI
		} else if part.Quantity != "" {
			format = cmp.Or(format, resource.DecimalSI)
		}
	}
	return NewSum(total, format), nil
}

// String returns the quantity, or else the number.
func (s Sum) String() string { return cmp.Or(s.Quantity, string(s.Value)) }
