package history

import (
	"encoding/binary"
	"slices"

	"github.com/cespare/xxhash/v2"

	"github.com/fleetgate/fleetgate/internal/history/chain"
)

// logRowEntries keeps a row of the log well within a page.
const logRowEntries = 100

// A logEntry says that an object has changed. It has enough for most searches to pass over it without another read.
type logEntry struct {
	time, object int64
	typ          uint32
	namespace    uint8
	statusOnly   bool
}

func hashNamespace(namespace string) uint8 { return uint8(xxhash.Sum64String(namespace)) }

// logRows returns the rows of history_log that hold some entries, and their bytes.
func logRows(entries []logEntry) (rows [][]any, size int) {
	for some := range slices.Chunk(entries, logRowEntries) {
		var data []byte
		finish := some[len(some)-1].time
		last := finish
		for _, e := range some {
			typ := uint64(e.typ) << 1
			if e.statusOnly {
				typ |= 1
			}
			data = append(binary.AppendUvarint(binary.AppendUvarint(binary.AppendVarint(data, e.time-last), uint64(e.object)), typ), e.namespace)
			last = e.time
		}
		rows, size = append(rows, []any{finish, data}), size+rowBytes+len(data)
	}
	return rows, size
}

// readLogRow calls each for the entries of a row, in order.
func readLogRow(finish int64, data []byte, each func(logEntry)) error {
	for last := finish; len(data) > 0; {
		elapsed, a := binary.Varint(data)
		id, b := binary.Uvarint(data[max(a, 0):])
		typ, c := binary.Uvarint(data[max(a, 0)+max(b, 0):])
		if min(a, b, c) <= 0 || a+b+c == len(data) {
			return chain.ErrDamaged
		}
		last += elapsed
		each(logEntry{time: last, object: int64(id), typ: uint32(typ >> 1), statusOnly: typ&1 != 0, namespace: data[a+b+c]})
		data = data[a+b+c+1:]
	}
	return nil
}
