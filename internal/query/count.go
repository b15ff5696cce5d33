package query

import (
	"context"
	"encoding/binary"
	"iter"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
)

// A group costs a map entry and its sums, and several copies of its values while the reply is written.
const groupOverhead, sumOverhead, valueCopies = 256, 256, 8

// Counter counts the rows of one reply by the query's keys, and adds up its sums. The memory that it reserves also
// covers the reply, so it stays reserved until the request ends.
type Counter struct {
	query  *Query
	memory *budget.Tally

	mu    sync.Mutex // guards the rest
	total group
	// groups are by their values, each after its length.
	groups map[string]*group
	// formats has for each sum how its quantities were written. It is empty for plain numbers.
	formats []resource.Format
}

// group is the rows that have the same value of each key.
type group struct {
	count int
	sums  []resource.Quantity
}

// NewCounter returns a Counter that has seen no row.
func (q *Query) NewCounter(ctx context.Context) *Counter {
	c := &Counter{query: q, groups: map[string]*group{}, formats: make([]resource.Format, len(q.sums))}
	c.total.sums = make([]resource.Quantity, len(q.sums))
	c.memory = budget.From(ctx).Tally(func(limit int64) error {
		return apistatus.BadRequest("%s=%.300s has too many or too long values: their counts need over %d bytes, a quarter of --max-request-memory; count by another key, or select fewer objects",
			fleet.CountByParameter, strings.Join(namesOf(q.countBy), ","), limit)
	})
	for i, k := range q.sums {
		if k.field.quantity {
			c.formats[i] = resource.DecimalSI
		}
	}
	return c
}

// Add counts more rows.
func (c *Counter) Add(ctx context.Context, rows iter.Seq[Row]) error {
	return c.query.compiler.Scan(ctx, rows, func() Reader { return newCountReader(c) })
}

// groupOf returns the group of some values, in the form of a key of groups.
func (c *Counter) groupOf(values []byte) (*group, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	g := c.groups[string(values)]
	if g != nil {
		return g, nil
	}
	written := len(values) // as long as JSON's escapes may make them
	for _, b := range values {
		if b < ' ' || b > '~' || b == '"' || b == '\\' || b == '<' || b == '>' || b == '&' {
			written += len(`u0000`)
		}
	}
	if err := c.memory.Add(groupOverhead + sumOverhead*len(c.formats) + valueCopies*min(2, len(c.query.countBy))*written); err != nil {
		return nil, err
	}
	g = &group{sums: make([]resource.Quantity, len(c.formats))}
	c.groups[string(values)] = g
	return g, nil
}

// Counts returns the counts so far.
func (c *Counter) Counts() *fleet.Counts {
	counts := &fleet.Counts{
		By: strings.Join(namesOf(c.query.countBy), ","), Summed: namesOf(c.query.sums),
		Total: c.total.count, Sums: c.sumsOf(&c.total), Items: make([]fleet.Count, 0, len(c.groups)),
	}
	counts.APIVersion, counts.Kind = fleet.CountsAPIVersion, fleet.CountsKind
	for packed, g := range c.groups {
		item := fleet.Count{Count: g.count, Sums: c.sumsOf(g)}
		for packed != "" {
			length, n := binary.Uvarint([]byte(packed[:min(len(packed), binary.MaxVarintLen32)]))
			item.Values, packed = append(item.Values, packed[n:n+int(length)]), packed[n+int(length):]
		}
		if item.Value = strings.Join(item.Values, ","); len(item.Values) == 1 {
			item.Values = nil
		}
		counts.Items = append(counts.Items, item)
	}
	counts.Sort()
	return counts
}

func (c *Counter) sumsOf(g *group) (sums []fleet.Sum) {
	for i, amount := range g.sums {
		sums = append(sums, fleet.NewSum(amount, c.formats[i]))
	}
	return sums
}
