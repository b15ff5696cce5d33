package query

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/object"
)

const (
	// A distinct value costs a map entry, and several copies of its text while the reply is written.
	valueOverhead, valueCopies = 256, 8
	// A counter reserves memory in steps of this size.
	reserveStep = 256 << 10
)

// Counter counts the rows of one reply by the query's key. The memory that it reserves also covers the reply, so it
// stays reserved until the request ends.
type Counter struct {
	query *Query
	total int

	mu     sync.Mutex
	values map[string]*tally
	held   int64
	// reserved is the memory reserved so far. held, the memory in use, may grow to it without another reservation.
	reserved int64
}

type tally struct {
	count int
	// last is the number, from 1, of the row counted last. It keeps a row that repeats a value from counting twice.
	last int
}

// NewCounter returns a Counter that has seen no row.
func (q *Query) NewCounter() *Counter { return &Counter{query: q, values: map[string]*tally{}} }

// Count counts rows by the query's key.
func (q *Query) Count(ctx context.Context, rows Rows) (*fleet.Counts, error) {
	counter := q.NewCounter()
	if err := counter.Add(ctx, rows); err != nil {
		return nil, err
	}
	return counter.Counts(), nil
}

// Add counts more rows. It is not for concurrent use.
func (c *Counter) Add(ctx context.Context, rows Rows) error {
	before := c.total
	c.total += rows.Len()
	return c.query.compiler.cores.scan(ctx, rows.Len(), func(i int, u *object.Unpacked) error {
		return c.count(ctx, rows.Row(i).Object, before+i+1, u)
	})
}

// count adds one row's values. It holds the lock from the first value to the last, so that tally.last stays valid.
func (c *Counter) count(ctx context.Context, o *object.Object, row int, u *object.Unpacked) (err error) {
	locked := false
	add := func(value []byte) bool {
		if !locked {
			c.mu.Lock()
			locked = true
		}
		t := c.values[string(value)]
		if t == nil {
			if err = c.reserve(ctx, value); err != nil {
				return false
			}
			t = &tally{}
			c.values[string(value)] = t
		}
		if t.last != row {
			t.count, t.last = t.count+1, row
		}
		return true
	}
	if by := c.query.countBy; by.name == fleet.ClusterKey {
		add([]byte(o.Origin().Cluster))
	} else {
		by.field.Values(o, u, add)
	}
	if locked {
		c.mu.Unlock()
	}
	return err
}

// reserve reserves memory for a new value, at the length that it may have once JSON has escaped it.
func (c *Counter) reserve(ctx context.Context, value []byte) error {
	written := len(value)
	for _, b := range value {
		if b < ' ' || b > '~' || b == '"' || b == '\\' || b == '<' || b == '>' || b == '&' {
			written += len(`u0000`)
		}
	}
	account := budget.From(ctx)
	c.held += int64(valueOverhead + valueCopies*written)
	if c.held > account.Limit() {
		return apistatus.BadRequest("%s=%.300s has too many or too long values: their counts need over %d bytes, a quarter of --max-request-memory; count by another key, or select fewer objects",
			fleet.CountByParameter, c.query.countBy.name, account.Limit())
	}
	if c.held <= c.reserved {
		return nil
	}
	// Other scans are waiting for this core, so a cancelled context makes Reserve fail where it would wait.
	step := min(c.held+reserveStep, account.Limit()) - c.reserved
	now, cancel := context.WithCancel(ctx)
	cancel()
	if err := account.Reserve(now, step); errors.Is(err, context.Canceled) {
		return apierrors.NewTooManyRequests("other requests hold the memory that these counts need (--max-request-memory); try again", 1)
	} else if err != nil {
		return err
	}
	c.reserved += step
	return nil
}

// Counts returns the counts so far.
func (c *Counter) Counts() *fleet.Counts {
	counts := &fleet.Counts{By: c.query.countBy.name, Total: c.total, Items: make([]fleet.Count, 0, len(c.values))}
	counts.APIVersion, counts.Kind = fleet.CountsAPIVersion, fleet.CountsKind
	for value, t := range c.values {
		counts.Items = append(counts.Items, fleet.Count{Value: value, Count: t.count})
	}
	slices.SortFunc(counts.Items, func(a, b fleet.Count) int { return cmp.Or(b.Count-a.Count, strings.Compare(a.Value, b.Value)) })
	return counts
}
