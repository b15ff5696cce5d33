package query

import (
	"cmp"
	"encoding/binary"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query/shape"
)

// maxPairings bounds the values that are tried with each other for one row. An amount that is added counts as
// takenCost of them, since it is also remembered.
const maxPairings, takenCost = 1 << 21, 32

// countReader is one goroutine's part of a count. It works out what a row adds to each group, and only counts
// the rows after it that add the same.
//
// A row is in a group for each way to take one value of every key. Values that lie in the same list go together only
// if they are in the same element, so a container's image goes with that container's name and CPU.
type countReader struct {
	counter    *Counter
	keys, sums []values
	formats    []resource.Format

	// shares are the groups that the last row adds to, after the total. rows is how many rows have yet to add the same.
	shares []*group
	rows   int
	// added holds the sums of the shares, one after another.
	added []resource.Quantity

	// The rest is used while a row's shares are worked out.
	amounts  [][]resource.Quantity // of each value of each sum
	chosen   []*value
	packed   []byte
	shareOf  map[*group]int
	taken    map[[3]int]bool // by share, sum and value
	pairings int
}

func newCountReader(c *Counter) *countReader {
	q := c.query
	return &countReader{
		counter: c, keys: newValues(q.countBy), sums: newValues(q.sums),
		formats: make([]resource.Format, len(q.sums)), amounts: make([][]resource.Quantity, len(q.sums)),
	}
}

func (r *countReader) Read(row Row, u *object.Unpacked) error {
	changed := false
	for i := range r.keys {
		changed = r.keys[i].read(row, u) || changed
	}
	for i := range r.sums {
		changed = r.sums[i].read(row, u) || changed
	}
	if changed {
		_ = r.Flush()
		if err := r.findShares(row.Object); err != nil {
			r.shares = nil
			return err
		}
	}
	r.rows++
	return nil
}

// Flush adds the rows that have been read to the Counter.
func (r *countReader) Flush() error {
	c := r.counter
	c.mu.Lock()
	defer c.mu.Unlock()
	for s, g := range r.shares {
		g.count += r.rows
		for i := range g.sums {
			amount := &r.added[s*len(r.sums)+i]
			amount.Mul(int64(r.rows))
			g.sums[i].Add(*amount)
		}
	}
	for i, format := range r.formats {
		c.formats[i] = widerFormat(c.formats[i], format)
	}
	r.shares, r.added, r.rows = r.shares[:0], r.added[:0], 0
	return nil
}

// widerFormat returns the format of a sum whose parts have these two.
func widerFormat(a, b resource.Format) resource.Format {
	if a == resource.BinarySI || b == resource.BinarySI {
		return resource.BinarySI
	} else if a != "" || b != "" {
		return resource.DecimalSI
	}
	return ""
}

func (r *countReader) findShares(o *object.Object) error {
	r.addShare(&r.counter.total)
	for i := range r.sums {
		r.amounts[i] = r.amounts[i][:0]
		for _, v := range r.sums[i].all {
			amount, ok := resource.Quantity{}, v.absent
			if !ok {
				amount, ok = shape.ParseQuantity(string(v.text))
			}
			if !ok { // the value may be a Secret's
				return apistatus.BadRequest("%s cannot add up %.300q: in %.300s it is neither a number nor a quantity; leave that object out, or count by the path instead",
					fleet.SumParameter, r.sums[i].key.name, nameInView(o))
			}
			if v.isString {
				r.formats[i] = widerFormat(r.formats[i], amount.Format)
			}
			r.amounts[i] = append(r.amounts[i], amount)
			r.added[i].Add(amount)
		}
	}
	if len(r.keys) == 0 {
		return nil
	}
	r.shareOf, r.taken, r.pairings = emptied(r.shareOf), emptied(r.taken), 0
	err := r.choose()
	if r.pairings > maxPairings {
		err = cmp.Or(err, apistatus.BadRequest("%s has too many ways to combine the values of %.300s; count by fewer keys that lie in lists", fleet.CountByParameter, nameInView(o)))
	}
	return err
}

// emptied returns an empty map. Clearing one takes time for its largest size so far, so a large one is dropped.
func emptied[K comparable, V int | bool](m map[K]V) map[K]V {
	if m == nil || len(m) > 64 {
		return map[K]V{}
	}
	clear(m)
	return m
}

func (r *countReader) addShare(g *group) {
	r.shares = append(r.shares, g)
	for range r.sums {
		r.added = append(r.added, resource.Quantity{})
	}
}

// choose tries each value of the next key that goes with those chosen so far.
func (r *countReader) choose() error {
	if len(r.chosen) == len(r.keys) {
		return r.joinGroup()
	}
	all := r.keys[len(r.chosen)].all
	// A plain count by one key is about objects, so only one that has no value at all is under the empty one.
	skipsAbsent := len(r.keys)+len(r.sums) == 1 && slices.ContainsFunc(all, func(v value) bool { return !v.absent })
	for i := 0; i < len(all) && r.pairings <= maxPairings; i++ {
		if all[i].absent && skipsAbsent || !r.fits(&all[i]) {
			continue
		}
		r.chosen = append(r.chosen, &all[i])
		err := r.choose()
		if r.chosen = r.chosen[:len(r.chosen)-1]; err != nil {
			return err
		}
	}
	return nil
}

func (r *countReader) fits(v *value) bool {
	r.pairings++
	return !slices.ContainsFunc(r.chosen, func(other *value) bool { return !v.goesWith(other) })
}

// joinGroup gives the row a share in the group of the chosen values, and adds to that the amounts that go with them.
func (r *countReader) joinGroup() error {
	r.packed = r.packed[:0]
	for _, v := range r.chosen {
		r.packed = append(binary.AppendUvarint(r.packed, uint64(len(v.text))), v.text...)
	}
	r.pairings += len(r.packed) / 64
	g, err := r.counter.groupOf(r.packed)
	if err != nil {
		return err
	}
	s, known := r.shareOf[g]
	if !known {
		s = len(r.shares)
		r.shareOf[g] = s
		r.addShare(g)
	}
	for i := range r.sums {
		for j := range r.sums[i].all {
			if id := [3]int{s, i, j}; r.fits(&r.sums[i].all[j]) && !r.taken[id] {
				r.taken[id], r.pairings = true, r.pairings+takenCost
				r.added[s*len(r.sums)+i].Add(r.amounts[i][j])
			}
		}
	}
	return nil
}
