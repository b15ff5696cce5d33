package query

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"strconv"
	"unsafe"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/query/shape"
)

// A sort holds a few bytes for each row, however many keys there are and however long their values.
// It orders the rows by those bytes, and reads again only the rows that tie.

// The ranks order values of different types.
const (
	rankAbsent = iota
	rankBool
	rankNumber
	rankString
)

// sortValue is a row's value of a key. Its text is valid until the next object is unpacked.
type sortValue struct {
	rank   uint8
	number float64
	text   []byte
}

// mark is what a sort holds of one row's value. A string is marked by where it departs from a
// pivot, which is another row's string, and by its first bytes from there on.
type mark struct {
	// number is, for a string, zero if it equals the pivot, and nearer to zero the later it departs.
	number float64
	row    uint32
	rank   uint8
	// length is one more than text can hold if the value goes on.
	length uint8
	text   [18]byte
}

func markOf(v sortValue, pivot []byte) mark {
	m := mark{rank: v.rank, number: v.number}
	if v.rank == rankString {
		shared := sharedPrefix(v.text, pivot)
		m.number = float64(bytes.Compare(v.text[shared:], pivot[shared:])) / float64(1+shared)
		v.text = v.text[shared:]
	}
	m.length = uint8(min(len(v.text), len(m.text)+1))
	copy(m.text[:], v.text)
	return m
}

func sharedPrefix(a, b []byte) (n int) {
	const block = 256
	most := min(len(a), len(b))
	for n+block <= most && bytes.Equal(a[n:n+block], b[n:n+block]) {
		n += block
	}
	for n < most && a[n] == b[n] {
		n++
	}
	return n
}

func (m *mark) compare(other *mark) int {
	if m.rank != other.rank || m.number != other.number {
		return cmp.Or(cmp.Compare(m.rank, other.rank), cmp.Compare(m.number, other.number))
	}
	return cmp.Or(bytes.Compare(m.text[:], other.text[:]), cmp.Compare(m.length, other.length))
}

// cut reports whether values with this mark can still differ.
func (m *mark) cut() bool { return m.rank == rankString && int(m.length) > len(m.text) }

// sortValueOf returns a row's first value of the key.
func (k *key) sortValueOf(row Row, u *object.Unpacked) (v sortValue) {
	if k.name == fleet.ClusterKey {
		return sortValue{rank: rankString, text: []byte(row.Object.Origin().Cluster)}
	}
	if k.name == versionField {
		return numberValue([]byte(object.Style{Version: row.Version}.ResourceVersion(row.Object)))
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
		return sortValue{rank: rankBool, text: value}
	case '"':
		text := jsonscan.Text(value)
		if k.field.quantity {
			if quantity, ok := shape.ParseQuantity(string(text)); ok {
				return sortValue{rank: rankNumber, number: quantity.AsApproximateFloat64()}
			}
		}
		return sortValue{rank: rankString, text: text}
	}
	return numberValue(value)
}

// numberValue keeps in the text what a float loses of a long integer.
func numberValue(text []byte) sortValue {
	const exact = 1 << 53
	number, err := strconv.ParseFloat(string(text), 64)
	if err != nil && number == 0 {
		return sortValue{rank: rankString, text: text}
	}
	v := sortValue{rank: rankNumber, number: number}
	if number >= exact || number <= -exact {
		if whole, err := strconv.ParseInt(string(text), 10, 64); err == nil {
			v.text = binary.BigEndian.AppendUint64(nil, uint64(whole))
		}
	}
	return v
}

// Sort returns the indexes of rows in the query's order. Ties keep the order that they came in,
// so the result is total if that was.
func (q *Query) Sort(ctx context.Context, rows Rows) ([]int, error) {
	account, held := budget.From(ctx), int64(rows.Len())*int64(unsafe.Sizeof(mark{})+unsafe.Sizeof(0))
	if err := account.Reserve(ctx, held); err != nil {
		return nil, err
	}
	defer account.Release(held)
	marks := make([]mark, rows.Len())
	for i := range marks {
		marks[i].row = uint32(i)
	}
	s := sorter{ctx: ctx, cores: q.compiler.cores, rows: rows}
	if err := s.sort(marks, q.order); err != nil {
		return nil, err
	}
	indexes := make([]int, len(marks))
	for i := range marks {
		indexes[i] = int(marks[i].row)
	}
	return indexes, nil
}

type sorter struct {
	ctx   context.Context
	cores cores
	rows  Rows
	pivot []byte
}

// sort orders rows that tie on all keys before these.
func (s *sorter) sort(marks []mark, keys []key) error {
	if len(marks) < 2 || len(keys) == 0 {
		return nil
	}
	if err := s.read(marks, &keys[0]); err != nil {
		return err
	}
	compared, cancelled := 0, false
	slices.SortFunc(marks, func(a, b mark) int {
		compared++
		if cancelled || compared%(1<<16) == 0 && s.ctx.Err() != nil {
			cancelled = true
			return 0 // all equal, which ends the sort quickly
		}
		order := a.compare(&b)
		if keys[0].downward {
			order = -order
		}
		return cmp.Or(order, cmp.Compare(a.row, b.row))
	})
	for len(marks) > 0 && s.ctx.Err() == nil {
		tied, next := 1, keys[1:]
		for tied < len(marks) && marks[tied].compare(&marks[0]) == 0 {
			tied++
		}
		if marks[0].cut() { // never the pivot's row, so the ties get fewer
			next = keys
		}
		if err := s.sort(marks[:tied], next); err != nil {
			return err
		}
		marks = marks[tied:]
	}
	return s.ctx.Err()
}

// read marks the rows by a key. The pivot is picked at random, so that no set of values takes many passes.
func (s *sorter) read(marks []mark, k *key) error {
	err := s.cores.scan(s.ctx, 1, func(_ int, u *object.Unpacked) error {
		s.pivot = append(s.pivot[:0], k.sortValueOf(s.rows.Row(int(marks[rand.N(len(marks))].row)), u).text...)
		return nil
	})
	if err != nil {
		return err
	}
	return s.cores.scan(s.ctx, len(marks), func(i int, u *object.Unpacked) error {
		row := marks[i].row
		marks[i] = markOf(k.sortValueOf(s.rows.Row(int(row)), u), s.pivot)
		marks[i].row = row
		return nil
	})
}
