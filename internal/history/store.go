// Package history keeps the past states of the fleet's objects, and says for which times it is complete. It knows
// nothing of the cache or of callers' rights.
//
// Open a Store. One Writer at a time appends to it; package recorder feeds that from the cache. To read, take a
// Moment with Store.At, or a Window with Store.Between.
//
// All times are those at which the recording gateway saw something. Every step has a time of its own, which is even
// when counted in nanoseconds. A chain that takes over from another starts at the odd one that follows.
package history

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/utils/lru"

	"github.com/fleetgate/fleetgate/internal/history/chain"
	"github.com/fleetgate/fleetgate/internal/history/database"
)

// storeTimeout bounds one exchange with the database.
const storeTimeout = 15 * time.Second

// Options configure a Store.
type Options struct {
	Engine database.Engine
	// Span is how far back the history reaches, unless it meets the engine's bound first.
	Span time.Duration
	// Gateway, if set, keeps other gateways from using the same database.
	Gateway string
}

// A Store is one history. Its methods are safe for concurrent use.
type Store struct {
	opts       Options
	compressor chain.Compressor
	// blobs has the content of some that were read lately, by their hashes.
	blobs *lru.Cache
	// wanted has a value while a reader waits for the writer's next commit.
	wanted  chan struct{}
	catalog atomic.Pointer[catalog]
	// readFailure is the last error of a read, whose caller is not told of it.
	readFailure atomic.Pointer[failure]

	db        atomic.Pointer[database.DB] // nil while it cannot be opened
	reopening sync.Mutex
}

type failure struct {
	err error
	at  time.Time
}

// ErrOtherGateway refuses a database that another fleet is recorded in.
var ErrOtherGateway = errors.New("it holds the history of another gateway; give each gateway a database of its own")

// Open returns a Store, which the caller closes. With an error, the Store is still of use: Begin tries again.
func Open(ctx context.Context, o Options) (*Store, error) {
	s := &Store{opts: o, compressor: chain.NewCompressor(), blobs: lru.New(sharedBlobs), wanted: make(chan struct{}, 1)}
	return s, s.reopen(ctx, nil)
}

// Close ends the Store's connections.
func (s *Store) Close() {
	if db := s.db.Swap(nil); db != nil {
		_ = db.Close()
	}
}

// Engine returns where the history is kept.
func (s *Store) Engine() database.Engine { return s.opts.Engine }

// Wanted receives a value when a reader waits for the next Commit.
func (s *Store) Wanted() <-chan struct{} { return s.wanted }

// reopen connects anew. cause is what has gone wrong with the last connection, if anything.
func (s *Store) reopen(ctx context.Context, cause error) (err error) {
	s.reopening.Lock()
	defer s.reopening.Unlock()
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	var db *database.DB
	if old := s.db.Load(); old != nil && old.Lost() {
		s.Close()
	} else if database.IsDamaged(cause) {
		err = cause
	}
	if err == nil {
		db, err = database.Open(ctx, s.opts.Engine)
	}
	if database.IsDamaged(err) {
		s.Close()
		if err = database.Discard(ctx, s.opts.Engine, err); err == nil {
			db, err = database.Open(ctx, s.opts.Engine)
		}
	}
	if err != nil {
		return err
	}
	if err := s.claim(ctx, db); err != nil {
		_ = db.Close()
		return err
	}
	// Connections that are still there may have readers. The new ones have then only seen to the tables.
	if !s.db.CompareAndSwap(nil, db) {
		_ = db.Close()
	}
	return nil
}

func (s *Store) claim(ctx context.Context, db *database.DB) error {
	if s.opts.Gateway == "" {
		return nil
	}
	return db.Update(ctx, func(tx database.Runner) error {
		claimed, err := tx.Exec(ctx, "UPDATE history_meta SET gateway = ? WHERE gateway IN ('', ?)", s.opts.Gateway, s.opts.Gateway)
		if err == nil && claimed == 0 {
			return ErrOtherGateway
		}
		return err
	})
}

func (s *Store) database() (*database.DB, error) {
	if db := s.db.Load(); db != nil {
		return db, nil
	}
	return nil, fmt.Errorf("%s is not open", s.opts.Engine.Place())
}

// meta is the row of history_meta.
type meta struct{ catalog, since, through, newest, serial int64 }

func readMeta(ctx context.Context, r database.Runner) (m meta, _ error) {
	err := r.Query(ctx, database.Into(&m.catalog, &m.since, &m.through, &m.newest, &m.serial), "SELECT catalog, since, through, newest, serial FROM history_meta")
	return m, err
}

// An Extent is how much a Store holds.
type Extent struct {
	// Since and Through are zero while there is nothing.
	Since, Through time.Time
	Bytes          int64
	// ReadFailure is an error that a read has met in the last minute, or nil.
	ReadFailure error
}

// Extent asks the database.
func (s *Store) Extent(ctx context.Context) (e Extent, _ error) {
	db, err := s.database()
	if err != nil {
		return e, err
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	m, err := readMeta(ctx, db.Runner)
	if err != nil {
		return e, err
	}
	if m.through > 0 {
		e.Since, e.Through = timeOf(s.reach(m)), timeOf(m.through)
	}
	if f := s.readFailure.Load(); f != nil && time.Since(f.at) < time.Minute {
		e.ReadFailure = f.err
	}
	e.Bytes, err = db.DiskBytes(ctx)
	return e, err
}

// reach returns the earliest time that can be read.
func (s *Store) reach(m meta) int64 { return max(m.since, time.Now().Add(-s.opts.Span).UnixNano()) }

func timeOf(nanos int64) time.Time { return time.Unix(0, nanos).UTC() }
