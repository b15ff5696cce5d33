package history

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/fleetgate/fleetgate/internal/history/chain"
	"github.com/fleetgate/fleetgate/internal/history/database"
)

const (
	// Past fullPercent of its capacity, the store gives up a cutShare of its time, and again until it is below.
	fullPercent = 85
	cutShare    = 64
	minCut      = 10 * time.Millisecond

	pruneInterval = 5 * time.Second
	// readerGrace lets a read that began within the span come to its end.
	readerGrace = time.Minute
)

var errFull = errors.New("the objects alone fill it, with no past to give up; raise --record-bytes, or give it a larger disk")

// prune deletes some of what has passed the span. It leaves the rest to the next Commit.
func (w *Writer) prune(ctx context.Context) error {
	if time.Since(w.prunedAt) < pruneInterval || w.since == 0 {
		return nil
	}
	span := w.store.opts.Span
	w.since = max(w.since, min(time.Now().Add(-span-min(span/4, readerGrace)).UnixNano(), w.through))
	deleted, err := w.deleteOldest(ctx)
	if err == nil && !deleted {
		w.prunedAt, err = time.Now(), w.makeRoom(ctx)
	}
	return err
}

// makeRoom gives up the oldest of the history until there is room for a transaction.
func (w *Writer) makeRoom(ctx context.Context) error {
	for {
		usage, err := w.Usage(ctx)
		if err != nil || usage.Used*100 <= usage.Capacity*fullPercent {
			return err
		}
		switch deleted, err := w.deleteOldest(ctx); {
		case err != nil:
			return err
		case deleted:
		case w.since < w.through:
			w.since = min(w.since+max((w.through-w.since)/cutShare, int64(minCut)), w.through)
		case usage.Used >= usage.Capacity:
			return errFull
		default:
			return nil
		}
	}
}

// deleteOldest deletes some rows that no time from since on needs, and reports whether there were any.
func (w *Writer) deleteOldest(ctx context.Context) (deleted bool, _ error) {
	limit := min(w.db.TransactionBytes/observationBytes, maxObservations) / 4
	err := w.update(ctx, func(ctx context.Context, tx database.Runner) (int, error) {
		size, chains := 0, []chain.Chain{}
		withChain := func(rows *sql.Rows) error {
			var nameBytes int
			var data []byte
			err := rows.Scan(&nameBytes, &data)
			size, chains = size+rowBytes+nameBytes+len(data), append(chains, data)
			return err
		}
		for _, table := range []struct {
			each func(*sql.Rows) error
			text string
		}{
			{withChain, "DELETE FROM history_chains WHERE finish IN (SELECT finish FROM history_chains WHERE finish < ? ORDER BY finish LIMIT ?) RETURNING 0, data"},
			{withChain, "DELETE FROM history_objects WHERE id IN (SELECT id FROM history_objects WHERE gone > 0 AND gone < ? ORDER BY gone LIMIT ?) RETURNING length(name), data"},
			{addBytes(&size, rowBytes), "DELETE FROM history_log WHERE finish IN (SELECT finish FROM history_log WHERE finish < ? ORDER BY finish LIMIT ?) RETURNING length(data)"},
			{addBytes(&size, rowBytes), "DELETE FROM history_writes WHERE sent IN (SELECT sent FROM history_writes WHERE sent < ? ORDER BY sent LIMIT ?) RETURNING length(data)"},
		} {
			if err := tx.Query(ctx, table.each, table.text, w.since, limit); err != nil {
				return 0, err
			}
		}
		blobBytes, err := release(ctx, tx, chains)
		if err == nil {
			deleted, err = w.deleteSpans(ctx, tx, limit)
		}
		deleted = deleted || size > 0
		return -size - blobBytes, err
	})
	return deleted, err
}

// deleteSpans also gives up the objects of a stream whose last span it deletes, as that of a removed cluster. They
// count as gone at the start of time.
func (w *Writer) deleteSpans(ctx context.Context, tx database.Runner, limit int) (deleted bool, _ error) {
	var ended [][]any
	err := tx.Query(ctx, scanSpans(func(s span) {
		if deleted = true; w.spans[s.stream].start == s.start && !w.comparing.Has(s.stream) {
			delete(w.spans, s.stream)
			ended = append(ended, []any{s.stream})
		}
	}), "DELETE FROM history_spans WHERE (stream, start) IN (SELECT stream, start FROM history_spans WHERE finish < ? ORDER BY finish LIMIT ?) RETURNING "+spanColumns, w.since, limit)
	if err != nil {
		return false, err
	}
	return deleted, tx.ExecBatch(ctx, "UPDATE history_objects SET gone = 1 WHERE gone = 0 AND stream IN "+database.Batch, ended)
}

// forgetClusters deletes those of which nothing is left.
func forgetClusters(ctx context.Context, tx database.Runner) error {
	const inCluster = " WHERE stream >= history_clusters.id << 32 AND stream < (history_clusters.id + 1) << 32)"
	_, err := tx.Exec(ctx, "DELETE FROM history_clusters WHERE NOT EXISTS (SELECT 1 FROM history_spans"+inCluster+" AND NOT EXISTS (SELECT 1 FROM history_objects"+inCluster)
	return err
}
