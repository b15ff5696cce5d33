// Package database runs the history's SQL on one of two engines: SQLite in a file, or PostgreSQL. It owns the
// tables and their format number, and knows nothing of what the rows mean.
//
// Make an Engine with Embedded or Postgres, and give it to Open. Read through the DB, and change it in DB.Update.
// Statements have "?" for each argument.
package database

import (
	"context"
	"database/sql"
	"errors"
	"io/fs"
	"math/bits"
	"os"
	"strings"
	"sync"
)

// An Engine is a place for a database.
type Engine interface {
	// Name is how reports call the engine. Place says where the data are, and holds no password.
	Name() string
	Place() string

	// connect creates the tables if there are none.
	connect(ctx context.Context) (*DB, error)
	// usage is DB.Usage.
	usage(ctx context.Context, db *DB) (Usage, error)
	// beforeWrite may refuse a transaction.
	beforeWrite(ctx context.Context, db *DB) error
	// diskBytes is DB.DiskBytes.
	diskBytes(ctx context.Context, db *DB) (int64, error)
}

// Usage is how much room the rows take, in bytes.
type Usage struct {
	// Used may grow to Capacity without the bound being passed. Deleting rows lowers it at once.
	Used, Capacity int64
}

// A DB is an open database. Its methods are safe for concurrent use.
type DB struct {
	// Runner only reads.
	Runner
	// TransactionBytes is about the most that one transaction should write.
	TransactionBytes int

	engine Engine
	writes *pool
	file   fs.FileInfo // nil unless the engine is embedded
}

// Open connects to an engine. It refuses a newer format with a FormatError, and has then changed nothing.
func Open(ctx context.Context, engine Engine) (*DB, error) { return engine.connect(ctx) }

// Close ends all connections.
func (db *DB) Close() error { return errors.Join(db.pool.Close(), db.writes.Close()) }

// Lost reports whether the database has been deleted or replaced, so that it must be opened again.
func (db *DB) Lost() bool {
	if db.file == nil {
		return false
	}
	now, err := os.Stat(db.engine.Place())
	return err != nil || !os.SameFile(now, db.file)
}

// DiskBytes returns what the database takes on its disk.
func (db *DB) DiskBytes(ctx context.Context) (int64, error) { return db.engine.diskBytes(ctx, db) }

// Usage returns how full the database is.
func (db *DB) Usage(ctx context.Context) (Usage, error) { return db.engine.usage(ctx, db) }

// Update calls change in a transaction, and commits that unless there is an error.
func (db *DB) Update(ctx context.Context, change func(Runner) error) error {
	if err := db.engine.beforeWrite(ctx, db); err != nil {
		return err
	}
	return db.writes.update(ctx, change)
}

// pool is some connections, and the statements that have been prepared on them.
type pool struct {
	*sql.DB
	dialect
	statements sync.Map // of *sql.Stmt, by their text
}

// dialect is what differs in the way that statements are sent.
type dialect struct {
	// rebind, if set, turns a statement's placeholders into the engine's.
	rebind func(string) string
	// begin, if set, is the first statement of each transaction.
	begin string
	// batchRows is the most rows of one statement. It is a power of two.
	batchRows int
	// local says that a statement waits for no network. It is then not worth a goroutine that could interrupt it.
	local bool
}

func (p *pool) update(ctx context.Context, change func(Runner) error) error {
	conn, err := p.Conn(ctx)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	r := Runner{pool: p, prepared: map[string]*sql.Stmt{}}
	if r.tx, err = conn.BeginTx(r.statementContext(ctx), nil); err != nil {
		return err
	}
	defer func() { _ = r.tx.Rollback() }()
	if p.begin != "" {
		if _, err := r.tx.ExecContext(ctx, p.begin); err != nil {
			return err
		}
	}
	if err := change(r); err != nil {
		return err
	}
	return r.tx.Commit()
}

// A Runner runs statements, either in one transaction or each by itself.
type Runner struct {
	pool     *pool
	tx       *sql.Tx
	prepared map[string]*sql.Stmt // those of tx
}

func (r Runner) statementContext(ctx context.Context) context.Context {
	if r.pool.local && r.prepared != nil {
		return context.WithoutCancel(ctx)
	}
	return ctx
}

func (r Runner) statement(ctx context.Context, text string) (s *sql.Stmt, err error) {
	if s := r.prepared[text]; s != nil {
		return s, ctx.Err()
	} else if s, known := r.pool.statements.Load(text); known && r.tx == nil {
		return s.(*sql.Stmt), nil
	}
	own := text
	if r.pool.rebind != nil {
		own = r.pool.rebind(text)
	}
	if r.tx != nil {
		if s, err = r.tx.PrepareContext(ctx, own); err == nil {
			r.prepared[text] = s
		}
		return s, err
	}
	if s, err = r.pool.PrepareContext(ctx, own); err != nil {
		return nil, err
	}
	first, raced := r.pool.statements.LoadOrStore(text, s)
	if raced {
		_ = s.Close()
	}
	return first.(*sql.Stmt), nil
}

// Exec runs a statement, and returns the number of rows that it has changed.
func (r Runner) Exec(ctx context.Context, text string, args ...any) (int64, error) {
	s, err := r.statement(ctx, text)
	if err != nil {
		return 0, err
	}
	result, err := s.ExecContext(r.statementContext(ctx), args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// ErrEnough, returned by the function that Query calls, ends the query without an error.
var ErrEnough = errors.New("enough rows")

// Query calls each for every row. That function must run no statement itself.
func (r Runner) Query(ctx context.Context, each func(*sql.Rows) error, text string, args ...any) error {
	s, err := r.statement(ctx, text)
	if err != nil {
		return err
	}
	rows, err := s.QueryContext(r.statementContext(ctx), args...)
	if err != nil {
		return err
	}
	defer func() { _ = rows.Close() }()
	for rows.Next() {
		if err := each(rows); errors.Is(err, ErrEnough) {
			return nil
		} else if err != nil {
			return err
		}
	}
	return rows.Err()
}

// Into returns a function for Query that scans a row into some variables.
func Into(variables ...any) func(*sql.Rows) error {
	return func(rows *sql.Rows) error { return rows.Scan(variables...) }
}

// Batch is the place in a statement that ExecBatch and QueryBatch fill with many rows or values.
const Batch = "(...)"

// ExecBatch runs a statement for all rows, a few at a time. A statement without VALUES takes one value for each, as IN does.
func (r Runner) ExecBatch(ctx context.Context, text string, rows [][]any) error {
	return r.inBatches(text, rows, func(text string, args []any) error {
		_, err := r.Exec(ctx, text, args...)
		return err
	})
}

// QueryBatch is Query for a statement with IN. more are the arguments that follow the list.
func (r Runner) QueryBatch(ctx context.Context, each func(*sql.Rows) error, text string, rows [][]any, more ...any) error {
	return r.inBatches(text, rows, func(text string, args []any) error { return r.Query(ctx, each, text, append(args, more...)...) })
}

// inBatches takes numbers of rows that are powers of two, so that there are few statements to prepare.
func (r Runner) inBatches(text string, rows [][]any, run func(text string, args []any) error) error {
	for len(rows) > 0 {
		count := min(r.pool.batchRows, 1<<(bits.Len(uint(len(rows)))-1))
		places := "(?" + strings.Repeat(",?", count-1) + ")"
		if strings.Contains(text, "VALUES") {
			row := "(?" + strings.Repeat(",?", len(rows[0])-1) + ")"
			places = row + strings.Repeat(","+row, count-1)
		}
		args := make([]any, 0, count*len(rows[0]))
		for _, row := range rows[:count] {
			args = append(args, row...)
		}
		if err := run(strings.Replace(text, Batch, places, 1), args); err != nil {
			return err
		}
		rows = rows[count:]
	}
	return nil
}
