package history

import (
	"bytes"
	"context"
	"database/sql"
	"encoding/json"

	"github.com/fleetgate/fleetgate/internal/history/chain"
	"github.com/fleetgate/fleetgate/internal/history/database"
	"github.com/fleetgate/fleetgate/internal/object"
)

// rowBytes is what a row counts for beside its data.
const rowBytes = 64

// A blob is the base of some chains, or their layout. It is stored once, for as long as one of them is.
type blob struct {
	hash    chain.Hash
	content []byte
	// uses counts the chains of this transaction.
	uses int
}

// layout says how the payloads of a chain are to be read.
type layout struct {
	Rules   uint64          `json:"rules"`
	Columns json.RawMessage `json:"columns"`
}

// blobs are those that one transaction has met.
type blobs struct {
	byHash   map[chain.Hash]*blob
	bases    map[*object.Object]*blob
	layouts  map[*object.Columns]*blob
	unpacked object.Unpacked
}

func newBlobs() *blobs {
	return &blobs{byHash: map[chain.Hash]*blob{}, bases: map[*object.Object]*blob{}, layouts: map[*object.Columns]*blob{}}
}

func (b *blobs) add(content []byte) *blob {
	hash := chain.HashOf(content)
	if b.byHash[hash] == nil {
		b.byHash[hash] = &blob{hash: hash, content: bytes.Clone(content)}
	}
	return b.byHash[hash]
}

func (b *blobs) baseOf(base *object.Object) *blob {
	if b.bases[base] == nil {
		b.unpacked.Unpack(base)
		b.bases[base] = b.add(b.unpacked.Payload())
	}
	return b.bases[base]
}

func (b *blobs) layoutOf(o *object.Object) *blob {
	origin := o.Origin()
	if b.layouts[origin.Columns] == nil {
		content, _ := json.Marshal(layout{origin.Type.Rules(), origin.Columns.Export()}) // it holds valid JSON
		b.layouts[origin.Columns] = b.add(content)
	}
	return b.layouts[origin.Columns]
}

// use counts one more chain.
func (*blobs) use(used *blob) chain.Hash {
	used.uses++
	return used.hash
}

// read returns the content of a blob, whether it is stored yet or not.
func (b *blobs) read(ctx context.Context, tx database.Runner, compressor chain.Compressor, hash chain.Hash) ([]byte, error) {
	if known := b.byHash[hash]; known != nil {
		return known.content, nil
	}
	var stored []byte
	if err := tx.Query(ctx, database.Into(&stored), "SELECT data FROM history_blobs WHERE hash = ?", hash[:]); err != nil {
		return nil, err
	}
	return compressor.Decompress(stored)
}

// store writes the blobs that are new, and counts all uses. It returns the bytes that it has added.
func (b *blobs) store(ctx context.Context, tx database.Runner, compressor chain.Compressor) (size int, _ error) {
	uses := map[chain.Hash]int{}
	for hash, met := range b.byHash {
		if met.uses > 0 {
			uses[hash] = met.uses
		}
	}
	totals, err := countUses(ctx, tx, uses)
	if err != nil {
		return 0, err
	}
	var rows [][]any
	for hash, total := range totals {
		if total == uses[hash] {
			stored := compressor.Compress(b.byHash[hash].content)
			rows, size = append(rows, []any{hash[:], stored}), size+2*rowBytes+len(stored)
		}
	}
	return size, tx.ExecBatch(ctx, "INSERT INTO history_blobs VALUES "+database.Batch, rows)
}

// countUses adds to the uses of some blobs, and returns their totals.
func countUses(ctx context.Context, tx database.Runner, more map[chain.Hash]int) (map[chain.Hash]int, error) {
	var rows [][]any
	for hash, uses := range more {
		rows = append(rows, []any{hash[:], uses})
	}
	totals := map[chain.Hash]int{}
	return totals, tx.QueryBatch(ctx, func(rows *sql.Rows) error {
		var hash sql.RawBytes
		var total int
		err := rows.Scan(&hash, &total)
		if err == nil {
			totals[chain.Hash(hash)] = total
		}
		return err
	}, "INSERT INTO history_uses VALUES "+database.Batch+" ON CONFLICT (hash) DO UPDATE SET uses = history_uses.uses + excluded.uses RETURNING hash, uses", rows)
}

// release takes some chains off the uses of their blobs, and deletes the blobs that have none left. It returns their bytes.
func release(ctx context.Context, tx database.Runner, chains []chain.Chain) (size int, _ error) {
	uses := map[chain.Hash]int{}
	for _, c := range chains {
		if base, layout, err := c.Blobs(); err == nil {
			uses[base]--
			uses[layout]--
		}
	}
	totals, err := countUses(ctx, tx, uses)
	if err != nil {
		return 0, err
	}
	var unused [][]any
	for hash, total := range totals {
		if total <= 0 {
			unused = append(unused, []any{hash[:]})
		}
	}
	if err := tx.ExecBatch(ctx, "DELETE FROM history_uses WHERE hash IN "+database.Batch, unused); err != nil {
		return 0, err
	}
	err = tx.QueryBatch(ctx, addBytes(&size, 2*rowBytes), "DELETE FROM history_blobs WHERE hash IN "+database.Batch+" RETURNING length(data)", unused)
	return size, err
}

// addBytes returns a function for a query whose rows are lengths. Each counts with an overhead.
func addBytes(sum *int, overhead int) func(*sql.Rows) error {
	return func(rows *sql.Rows) error {
		var length int
		err := rows.Scan(&length)
		*sum += length + overhead
		return err
	}
}
