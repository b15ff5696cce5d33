package database

import (
	"context"
	"fmt"
	"strings"
)

// Format is the version of the tables and of all that their rows hold.
const Format = 1

// schema has <id> for the type of a key that is one number, and <bytes> for that of bytes. Times are Unix nanoseconds.
// A stream is one type in one cluster.
const schema = `
-- One row. The history is complete from since to through. newest is the time of the last step, and serial the last ID.
-- writer is the recorder's term, and catalog changes with the next two tables. bytes counts what all rows hold.
CREATE TABLE history_meta (format bigint NOT NULL, gateway text NOT NULL, writer bigint NOT NULL, catalog bigint NOT NULL,
	since bigint NOT NULL, through bigint NOT NULL, newest bigint NOT NULL, serial bigint NOT NULL, bytes bigint NOT NULL);
CREATE TABLE history_types (id <id>, data text NOT NULL);
CREATE TABLE history_clusters (id <id>, data text NOT NULL);

-- How well a stream was known from start to just before finish. A time without a span was not recorded.
CREATE TABLE history_spans (stream bigint NOT NULL, start bigint NOT NULL, finish bigint NOT NULL, state text NOT NULL,
	listed bigint NOT NULL, PRIMARY KEY (stream, start));
CREATE INDEX history_spans_finish ON history_spans (finish);

-- Each object with its latest chain. gone is when it ended, or 0. digest and version are those of its last state.
CREATE TABLE history_objects (id <id>, name <bytes> NOT NULL UNIQUE, stream bigint NOT NULL, gone bigint NOT NULL,
	digest bigint NOT NULL, version text NOT NULL, start bigint NOT NULL, data <bytes> NOT NULL);
CREATE INDEX history_objects_stream ON history_objects (stream);
CREATE INDEX history_objects_gone ON history_objects (gone) WHERE gone > 0;

-- The earlier chains, by the time at which the next one starts.
CREATE TABLE history_chains (finish <id>, object bigint NOT NULL, start bigint NOT NULL, data <bytes> NOT NULL);
CREATE INDEX history_chains_object ON history_chains (object, start);

-- What chains share, and how many of them use it.
CREATE TABLE history_blobs (hash <bytes> NOT NULL PRIMARY KEY, data <bytes> NOT NULL);
CREATE TABLE history_uses (hash <bytes> NOT NULL PRIMARY KEY, uses bigint NOT NULL);

-- Which objects changed when, many to a row, by the time of the last.
CREATE TABLE history_log (finish <id>, data <bytes> NOT NULL);

-- The writes that callers have made through the gateway, by a hash of the object's names.
CREATE TABLE history_writes (object bigint NOT NULL, sent bigint NOT NULL, data text NOT NULL);
CREATE INDEX history_writes_object ON history_writes (object, sent);
CREATE INDEX history_writes_sent ON history_writes (sent);
`

// FormatError refuses a database that a later release has written.
type FormatError struct {
	Place string
	Found int
}

func (e FormatError) Error() string {
	return fmt.Sprintf("the history in %s has format %d, but this fleetgate knows only format %d; upgrade it, or turn recording off with --record 0", e.Place, e.Found, Format)
}

// checkFormat reports whether there are tables. countMeta counts those that are called history_meta.
func checkFormat(ctx context.Context, r Runner, engine Engine, countMeta string) (exists bool, _ error) {
	var tables, format int
	if err := r.Query(ctx, Into(&tables), countMeta); err != nil || tables == 0 {
		return false, err
	}
	if err := r.Query(ctx, Into(&format), "SELECT format FROM history_meta"); err != nil {
		return true, err
	}
	if format > Format {
		return true, FormatError{engine.Place(), format}
	}
	return true, nil
}

// createTables runs in a transaction.
func createTables(ctx context.Context, r Runner, id, bytes string) error {
	if _, err := r.tx.ExecContext(ctx, strings.NewReplacer("<id>", id, "<bytes>", bytes).Replace(schema)); err != nil {
		return err
	}
	_, err := r.Exec(ctx, "INSERT INTO history_meta VALUES (?, '', 0, 0, 0, 0, 0, 0, 0)", Format)
	return err
}
