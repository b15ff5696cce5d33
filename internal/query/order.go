package query

import (
	"cmp"
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// maxOrderKeys bounds the keys of one order, since a sort holds a value of each for every row.
const maxOrderKeys = 8

// key is something to sort or count by.
type key struct {
	name     string
	field    Field
	downward bool
}

func (q *Query) parseKey(in Input, parameter, name string) (k key, err error) {
	k.name = strings.TrimPrefix(name, ".")
	switch path := k.name; path {
	case fleet.ClusterKey:
	case fleet.NamespaceKey, fleet.NameKey:
		k.field.paths = []Path{Path("metadata." + path)}
	default:
		if k.field, err = fieldOf(in, path); err != nil {
			return k, badRequest("%s cannot use %.300q: %v", parameter, name, err)
		}
		q.noteOpenPath(OpenPath{Name: name}, k.field)
	}
	return k, nil
}

func (q *Query) parseKeys(in Input) error {
	if err := in.Limits.checkSize("key", in.OrderBy+in.CountBy); err != nil {
		return err
	}
	switch names := strings.Split(in.OrderBy, ","); {
	case in.OrderBy != "" && in.CountBy != "":
		return badRequest("counts come sorted by count, so leave %s out", fleet.OrderByParameter)
	case in.CountBy != "":
		k, err := q.parseKey(in, fleet.CountByParameter, in.CountBy)
		q.countBy = &k
		return err
	case len(names) > maxOrderKeys:
		return badRequest("%s has %d keys, and the limit is %d", fleet.OrderByParameter, len(names), maxOrderKeys)
	case in.OrderBy != "":
		for _, name := range names {
			name, downward := strings.CutPrefix(strings.TrimSpace(name), "-")
			k, err := q.parseKey(in, fleet.OrderByParameter, name)
			if err != nil {
				return err
			}
			k.downward = downward
			q.order = append(q.order, k)
		}
	}
	return nil
}

// Sorts reports whether the query has an order of its own.
func (q *Query) Sorts() bool { return len(q.order) > 0 }

// Counts reports whether the query asks for counts in place of objects.
func (q *Query) Counts() bool { return q.countBy != nil }

// sortValue orders values of any type: absent, then booleans, numbers and strings.
type sortValue struct {
	rank   uint8
	number float64
	text   string
}

const (
	rankAbsent = iota
	rankBool
	rankNumber
	rankString
)

func (a sortValue) compare(b sortValue) int {
	if c := cmp.Or(cmp.Compare(a.rank, b.rank), cmp.Compare(a.number, b.number)); c != 0 {
		return c
	}
	if a.number < 0 { // integers too long for a float, where more is less
		a, b = b, a
	}
	return strings.Compare(a.text, b.text)
}

// sortValueOf returns a row's first value of the key.
func (k *key) sortValueOf(row Row, u *object.Unpacked) (v sortValue) {
	if k.name == fleet.ClusterKey {
		return sortValue{rank: rankString, text: row.Object.Origin().Cluster}
	}
	if k.name == versionField {
		return numberValue(object.Style{Version: row.Version}.ResourceVersion(row.Object))
	}
	found := k.field.walk(row.Object, u, func(value []byte) bool {
		v = k.typed(value)
		return false
	})
	if !found && k.field.absent != "" {
		return k.typed([]byte(k.field.absent))
	}
	return v
}

func (k *key) typed(value []byte) sortValue {
	switch value[0] {
	case 't', 'f':
		return sortValue{rank: rankBool, text: string(value)}
	case '"':
		text := string(jsonscan.Text(value))
		if k.field.quantity {
			if quantity, err := resource.ParseQuantity(text); err == nil {
				return sortValue{rank: rankNumber, number: quantity.AsApproximateFloat64()}
			}
		}
		return sortValue{rank: rankString, text: text}
	}
	return numberValue(string(value))
}

func numberValue(text string) sortValue {
	const exact = 1 << 53
	number, err := strconv.ParseFloat(text, 64)
	switch {
	case err != nil && number == 0:
		return sortValue{rank: rankString, text: text}
	case number > exact || number < -exact:
		return sortValue{rank: rankNumber, number: number, text: text}
	}
	return sortValue{rank: rankNumber, number: number}
}

// Sort returns the indexes of rows in the query's order. Ties keep the order that they came in,
// so the result is total if that was.
func (q *Query) Sort(ctx context.Context, rows Rows) ([]int, error) {
	width := len(q.order)
	values, indexes := make([]sortValue, width*rows.Len()), make([]int, rows.Len())
	err := scan(ctx, rows.Len(), func(u *object.Unpacked) func(int) error {
		return func(i int) error {
			indexes[i] = i
			for n := range q.order {
				values[i*width+n] = q.order[n].sortValueOf(rows.Row(i), u)
			}
			return nil
		}
	})
	if err != nil {
		return nil, err
	}
	compared, cancelled := 0, false
	slices.SortFunc(indexes, func(a, b int) int {
		if compared++; cancelled || compared%(1<<16) == 0 && ctx.Err() != nil {
			cancelled = true
			return 0 // all equal, which ends the sort quickly
		}
		for n := range q.order {
			if c := values[a*width+n].compare(values[b*width+n]); c != 0 && q.order[n].downward {
				return -c
			} else if c != 0 {
				return c
			}
		}
		return a - b
	})
	return indexes, ctx.Err()
}

// Count counts rows by the query's key.
func (q *Query) Count(ctx context.Context, rows Rows) (*fleet.Counts, error) {
	var mu sync.Mutex
	var tallies []map[string]int
	err := scan(ctx, rows.Len(), func(u *object.Unpacked) func(int) error {
		tally := map[string]int{}
		mu.Lock()
		defer mu.Unlock()
		tallies = append(tallies, tally)
		var values []string
		return func(i int) error {
			o := rows.Row(i).Object
			if values = values[:0]; q.countBy.name == fleet.ClusterKey {
				values = append(values, o.Origin().Cluster)
			} else {
				q.countBy.field.Values(o, u, func(value []byte) bool {
					values = append(values, string(value))
					return true
				})
			}
			slices.Sort(values)
			for _, value := range slices.Compact(values) {
				tally[value]++
			}
			return nil
		}
	})
	if err != nil {
		return nil, err
	}
	for _, tally := range tallies[1:] {
		for value, count := range tally {
			tallies[0][value] += count
		}
	}
	counts := &fleet.Counts{By: q.countBy.name, Total: rows.Len(), Items: []fleet.Count{}}
	counts.APIVersion, counts.Kind = fleet.CountsAPIVersion, fleet.CountsKind
	for value, count := range tallies[0] {
		counts.Items = append(counts.Items, fleet.Count{Value: value, Count: count})
	}
	slices.SortFunc(counts.Items, func(a, b fleet.Count) int { return cmp.Or(b.Count-a.Count, strings.Compare(a.Value, b.Value)) })
	return counts, nil
}
