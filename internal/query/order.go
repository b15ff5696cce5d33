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

// sortEntry is the fixed-size summary of one row's value. A string is summarized by the offset at which it first differs
// from the pivot, which is another row's string, and by its next few bytes.
type sortEntry struct {
	// For a string, number has the sign of its comparison with the pivot, and is nearer zero the more they share.
	number float64
	row    uint32
	rank   uint8
	// length is the number of bytes in text, or len(text)+1 if the value did not fit.
	length uint8
	text   [18]byte
}

func newSortEntry(v sortValue, pivot []byte) sortEntry {
	e := sortEntry{rank: v.rank, number: v.number}
	if v.rank == rankString {
		shared := sharedPrefix(v.text, pivot)
		e.number = float64(bytes.Compare(v.text[shared:], pivot[shared:])) / float64(1+shared)
		v.text = v.text[shared:]
	}
	e.length = uint8(min(len(v.text), len(e.text)+1))
	copy(e.text[:], v.text)
	return e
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

func (e *sortEntry) compare(other *sortEntry) int {
	if e.rank != other.rank || e.number != other.number {
		return cmp.Or(cmp.Compare(e.rank, other.rank), cmp.Compare(e.number, other.number))
	}
	return cmp.Or(bytes.Compare(e.text[:], other.text[:]), cmp.Compare(e.length, other.length))
}

// truncated reports whether the string did not fit, so that rows with equal entries may still differ.
func (e *sortEntry) truncated() bool { return e.rank == rankString && int(e.length) > len(e.text) }

// sortValueOf returns a row's first value of the key.
func (k *key) sortValueOf(row Row, u *object.Unpacked) (v sortValue) {
	if k.cluster != "" {
		if text, ok := k.ofCluster(row); ok {
			v = sortValue{rank: rankString, text: []byte(text)}
		}
		return v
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

// numberValue parses a number. An integer too large for a float64 also keeps its exact bytes in text, to break ties.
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

// Sort returns the indexes of rows in the query's order. The sort is stable: rows that tie keep the order that they came
// in.
func (q *Query) Sort(ctx context.Context, rows Rows) ([]int, error) {
	account, held := budget.From(ctx), int64(rows.Len())*int64(unsafe.Sizeof(sortEntry{})+unsafe.Sizeof(0))
	if err := account.Reserve(ctx, held); err != nil {
		return nil, err
	}
	defer account.Release(held)
	entries := make([]sortEntry, rows.Len())
	for i := range entries {
		entries[i].row = uint32(i)
	}
	s := sorter{ctx: ctx, cores: q.compiler.cores, rows: rows}
	if err := s.sort(entries, q.order); err != nil {
		return nil, err
	}
	indexes := make([]int, len(entries))
	for i := range entries {
		indexes[i] = int(entries[i].row)
	}
	return indexes, nil
}

type sorter struct {
	ctx   context.Context
	cores cores
	rows  Rows
	pivot []byte
}

// sort orders entries by keys. The entries tie on all earlier keys.
func (s *sorter) sort(entries []sortEntry, keys []key) error {
	if len(entries) < 2 || len(keys) == 0 {
		return nil
	}
	if err := s.read(entries, &keys[0]); err != nil {
		return err
	}
	compared, cancelled := 0, false
	slices.SortFunc(entries, func(a, b sortEntry) int {
		compared++
		if cancelled || compared%(1<<16) == 0 && s.ctx.Err() != nil {
			cancelled = true
			return 0 // all equal, which ends the sort quickly
		}
		order := a.compare(&b)
		if keys[0].descending {
			order = -order
		}
		return cmp.Or(order, cmp.Compare(a.row, b.row))
	})
	for len(entries) > 0 && s.ctx.Err() == nil {
		tied, next := 1, keys[1:]
		for tied < len(entries) && entries[tied].compare(&entries[0]) == 0 {
			tied++
		}
		if entries[0].truncated() { // sort by the same key again; this ends because the pivot's row is never truncated
			next = keys
		}
		if err := s.sort(entries[:tied], next); err != nil {
			return err
		}
		entries = entries[tied:]
	}
	return s.ctx.Err()
}

// read fills the entries with their rows' values of k. The pivot is random, so no input can force many passes.
func (s *sorter) read(entries []sortEntry, k *key) error {
	err := s.cores.scan(s.ctx, 1, func(_ int, u *object.Unpacked) error {
		s.pivot = append(s.pivot[:0], k.sortValueOf(s.rows.Row(int(entries[rand.N(len(entries))].row)), u).text...)
		return nil
	})
	if err != nil {
		return err
	}
	return s.cores.scan(s.ctx, len(entries), func(i int, u *object.Unpacked) error {
		row := entries[i].row
		entries[i] = newSortEntry(k.sortValueOf(s.rows.Row(int(row)), u), s.pivot)
		entries[i].row = row
		return nil
	})
}
