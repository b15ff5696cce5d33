package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/klog/v2"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/fleetgate/fleetgate/internal/datadir"
)

const (
	// File is the embedded database's name in its folder.
	File = "history.db"
	// MinBytes is the least bound that leaves room for tables and a write-ahead log.
	MinBytes = 4 << 20

	pageBytes       = 4096
	maxJournalBytes = 64 << 20
	readers         = 4
	// leastShare is what the file may take of any disk.
	leastShare = 64 << 20
	// shrinkPages is how much of a file that is past its bound is given back before one transaction.
	shrinkPages = 256
	sqliteMeta  = "SELECT count(*) FROM sqlite_schema WHERE name = 'history_meta'"
)

// embedded is SQLite in a folder. Of its bound, journalBytes are for the write-ahead log, and maxPages for the file.
type embedded struct {
	path                   string
	journalBytes, maxPages int64
}

// Embedded returns the engine that keeps at most maxBytes in a folder of its own.
func Embedded(folder string, maxBytes int64) Engine {
	journal := min(maxBytes/4, maxJournalBytes)
	return embedded{path: filepath.Join(folder, File), journalBytes: journal, maxPages: (maxBytes - journal) / pageBytes}
}

func (embedded) Name() string { return "embedded" }

func (e embedded) Place() string { return e.path }

// IsDamaged reports whether an error says that the embedded database cannot be read.
func IsDamaged(err error) bool { return hasCode(err, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) }

// IsFull reports whether an error says that the embedded database cannot grow.
func IsFull(err error) bool { return hasCode(err, sqlite3.SQLITE_FULL) }

func hasCode(err error, codes ...int) bool {
	failure, ok := errors.AsType[*sqlite.Error](err)
	return ok && slices.Contains(codes, failure.Code()&0xff)
}

// Discard sets a damaged embedded database aside, so that the next Open starts an empty one.
func Discard(ctx context.Context, engine Engine, cause error) error {
	path := engine.(embedded).path
	klog.FromContext(ctx).Error(cause, "The history is damaged, and a new one begins", "keptAs", path+".damaged")
	return os.Rename(path, path+".damaged")
}

func (e embedded) open(connections int, parameters url.Values) *pool {
	parameters.Add("_pragma", "busy_timeout(5000)")
	// sql.Open fails only for an unknown driver.
	db, _ := sql.Open("sqlite", (&url.URL{Scheme: "file", Path: e.path, RawQuery: parameters.Encode()}).String())
	db.SetMaxOpenConns(connections)
	db.SetMaxIdleConns(connections)
	return &pool{DB: db, dialect: dialect{batchRows: 32, local: true}}
}

func (e embedded) connect(ctx context.Context) (_ *DB, err error) {
	if err := e.createFile(); err != nil {
		return nil, err
	}
	db := &DB{
		engine: e, TransactionBytes: int(e.journalBytes / 4), Runner: Runner{pool: e.open(readers, url.Values{"mode": {"ro"}})},
		// Without a sync at each commit, a power cut may lose the last ones, but leaves the file whole.
		writes: e.open(1, url.Values{"mode": {"rw"}, "_txlock": {"immediate"}, "_auto_vacuum": {"incremental"}, "_journal_mode": {"wal"}, "_pragma": {
			"synchronous(normal)", "cache_size(-16384)", "temp_store(memory)", fmt.Sprintf("max_page_count(%d)", e.maxPages),
			fmt.Sprintf("wal_autocheckpoint(%d)", e.journalBytes/4/pageBytes), fmt.Sprintf("journal_size_limit(%d)", e.journalBytes/4),
		}}),
	}
	exists, err := checkFormat(ctx, db.Runner, e, sqliteMeta)
	if err == nil {
		db.file, err = os.Stat(e.path)
	}
	if err == nil && !exists {
		err = db.Update(ctx, func(tx Runner) error { return createTables(ctx, tx, "INTEGER PRIMARY KEY", "BLOB") })
	}
	if err != nil {
		_ = db.Close()
		return nil, err
	}
	return db, nil
}

// createFile makes an empty database that only this user can read, unless there is one.
func (e embedded) createFile() error {
	if _, err := os.Stat(e.path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	for _, companion := range []string{"-wal", "-shm"} { // those of a file that has gone would be taken for this one's
		if err := os.RemoveAll(e.path + companion); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(e.path), 0o700); err != nil {
		return err
	}
	return os.WriteFile(e.path, nil, 0o600)
}

func (e embedded) usage(ctx context.Context, db *DB) (Usage, error) {
	var pages, free int64
	r := Runner{pool: db.writes}
	room, err := datadir.FreeBytes(filepath.Dir(e.path))
	err = errors.Join(err, r.Query(ctx, Into(&pages), "PRAGMA page_count"), r.Query(ctx, Into(&free), "PRAGMA freelist_count"))
	return Usage{Used: (pages - free) * pageBytes, Capacity: e.capacity(pages*pageBytes, room)}, err
}

// capacity returns how large a file may become. On a disk that is too small for the bound, it leaves half of the room to
// others. It keeps the size that it has, so a disk that something else fills costs little of the past.
func (e embedded) capacity(fileBytes, freeBytes int64) int64 {
	return min(e.maxPages*pageBytes, max(fileBytes, leastShare, (fileBytes+freeBytes-datadir.ReserveBytes)/2))
}

func (e embedded) beforeWrite(ctx context.Context, db *DB) error {
	r, ignore := Runner{pool: db.writes}, func(*sql.Rows) error { return nil }
	// Readers that overlap keep the log from starting over by itself.
	if sizeOf(e.path+"-wal") > e.journalBytes/2 {
		var busy, frames, copied int
		if err := r.Query(ctx, Into(&busy, &frames, &copied), "PRAGMA wal_checkpoint(truncate)"); err != nil {
			return err
		} else if busy != 0 {
			return errors.New("another program has kept the database open for too long")
		}
	}
	if sizeOf(e.path) > e.maxPages*pageBytes { // the bound has been lowered
		for _, pragma := range []string{fmt.Sprintf("incremental_vacuum(%d)", shrinkPages), fmt.Sprintf("max_page_count(%d)", e.maxPages), "wal_checkpoint"} {
			if err := r.Query(ctx, ignore, "PRAGMA "+pragma); err != nil {
				return err
			}
		}
	}
	free, err := datadir.FreeBytes(filepath.Dir(e.path))
	if err != nil {
		return err
	}
	return datadir.CheckRoom(free, int64(db.TransactionBytes))
}

func (e embedded) diskBytes(context.Context, *DB) (int64, error) {
	return sizeOf(e.path) + sizeOf(e.path+"-wal") + sizeOf(e.path+"-shm"), nil
}

// sizeOf returns zero for a file that is not there.
func sizeOf(path string) int64 {
	if info, err := os.Stat(path); err == nil {
		return info.Size()
	}
	return 0
}
