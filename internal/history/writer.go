package history

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/history/chain"
	"github.com/fleetgate/fleetgate/internal/history/database"
	"github.com/fleetgate/fleetgate/internal/member"
)

// unfinished is the finish of a span that lasts.
const unfinished = math.MaxInt64

// A Writer is one term of recording. It belongs to one goroutine, and is of no more use after any error.
//
// What it appends can be read once Commit has passed its time. A stream counts as complete only from when Commit
// has been told so, and never beyond the last Commit. So whatever ends a term leaves a gap, and nothing wrong.
type Writer struct {
	store *Store
	db    *database.DB
	term  int64
	meta
	// fence is the through that the database must have. Another means that it has lost a commit.
	fence   int64
	catalog *catalog
	// spans has the last of each stream.
	spans map[int64]span
	// comparing has the streams whose Heads were read after the last Commit.
	comparing sets.Set[int64]
	prunedAt  time.Time

	encoder chain.Encoder
	replay  chain.Replay
}

// span is a row of history_spans. listed is when the stream was first complete, or zero.
type span struct {
	stream, start, finish int64
	state                 fleet.SyncState
	listed                int64
}

const spanColumns = "stream, start, finish, state, listed"

func scanSpans(each func(span)) func(*sql.Rows) error {
	return func(rows *sql.Rows) error {
		var s span
		err := rows.Scan(&s.stream, &s.start, &s.finish, &s.state, &s.listed)
		each(s)
		return err
	}
}

var (
	errReplaced = errors.New("another recorder has taken over, or the database has lost a write")
	errLost     = errors.New("its file has been deleted or replaced")
)

// Begin starts a term, and ends that of any other Writer. cause is what has ended this process's last one, or nil.
func (s *Store) Begin(ctx context.Context, cause error) (*Writer, error) {
	if cause != nil || s.db.Load() == nil {
		if err := s.reopen(ctx, cause); err != nil {
			return nil, err
		}
	}
	db, err := s.database()
	if err != nil {
		return nil, err
	}
	w := &Writer{
		store: s, db: db, term: rand.Int64(), spans: map[int64]span{}, comparing: sets.New[int64](),
		encoder: chain.Encoder{Compressor: s.compressor}, replay: chain.Replay{Compressor: s.compressor},
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return w, db.Update(ctx, func(tx database.Runner) error { return w.begin(ctx, tx) })
}

func (w *Writer) begin(ctx context.Context, tx database.Runner) (err error) {
	if _, err := tx.Exec(ctx, "UPDATE history_meta SET writer = ?, catalog = ?", w.term, w.term); err != nil {
		return err
	}
	if w.meta, err = readMeta(ctx, tx); err != nil {
		return err
	}
	w.fence = w.through
	if _, err := tx.Exec(ctx, "UPDATE history_spans SET finish = ? WHERE finish = ?", w.through+1, int64(unfinished)); err != nil {
		return err
	}
	if err := forgetClusters(ctx, tx); err != nil {
		return err
	}
	if w.catalog, err = readCatalog(ctx, tx, w.term); err != nil {
		return err
	}
	return tx.Query(ctx, scanSpans(func(s span) { w.spans[s.stream] = s }), "SELECT "+spanColumns+" FROM history_spans ORDER BY stream, start")
}

// update runs a transaction, which counts only while the term lasts. change returns by how much the rows have grown.
func (w *Writer) update(ctx context.Context, change func(context.Context, database.Runner) (bytes int, _ error)) error {
	if w.db.Lost() {
		return errLost
	}
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	err := w.db.Update(ctx, func(tx database.Runner) error {
		bytes, err := change(ctx, tx)
		if err != nil {
			return err
		}
		held, err := tx.Exec(ctx, "UPDATE history_meta SET catalog = ?, since = ?, through = ?, newest = ?, serial = ?, bytes = bytes + ? WHERE writer = ? AND through = ?",
			w.meta.catalog, w.since, w.through, w.newest, w.serial, bytes, w.term, w.fence)
		if err == nil && held == 0 {
			return errReplaced
		}
		return err
	})
	w.fence = w.through
	return err
}

// Type returns the record of a resource's type, and makes one if need be.
func (w *Writer) Type(ctx context.Context, r member.Resource) (*Type, error) {
	if t := w.catalog.Type(r); t != nil {
		return t, nil
	}
	t := newType(uint32(len(w.catalog.types)+1), r)
	w.catalog.types[t.id] = t
	data, _ := json.Marshal(storedType{r.GVR.Group, r.GVR.Version, r.GVR.Resource, r.Kind, r.Namespaced}) // strings always encode
	return t, w.putInCatalog(ctx, "history_types", t.id, data)
}

// Cluster returns the record of a cluster, and makes or renews it if need be.
func (w *Writer) Cluster(ctx context.Context, identity member.Identity, set labels.Set) (*Cluster, error) {
	c := w.catalog.Cluster(identity)
	if c == nil {
		c = &Cluster{id: slices.Max(append(slices.Collect(maps.Keys(w.catalog.clusters)), 0)) + 1}
		w.catalog.clusters[c.id], w.catalog.named[identity.Name] = c, append(w.catalog.named[identity.Name], c)
	} else if identity = identity.Or(c.Identity); identity == c.Identity && maps.Equal(set, c.Labels) {
		return c, nil
	}
	c.Identity, c.Labels = identity, set
	data, _ := json.Marshal(c) // strings always encode
	return c, w.putInCatalog(ctx, "history_clusters", c.id, data)
}

func (w *Writer) putInCatalog(ctx context.Context, table string, id uint32, data []byte) error {
	w.meta.catalog = rand.Int64()
	return w.update(ctx, func(ctx context.Context, tx database.Runner) (int, error) {
		_, err := tx.Exec(ctx, "INSERT INTO "+table+" VALUES (?, ?) ON CONFLICT (id) DO UPDATE SET data = excluded.data", id, string(data))
		return 0, err
	})
}

// Listed reports whether a stream has been complete at some time.
func (w *Writer) Listed(s Stream) bool { return w.spans[s.id()].listed != 0 }

// A Transition says how well a stream is known from some time on.
type Transition struct {
	Stream Stream
	// State is fleet.Unrecorded where nothing is known. The objects are current only if it is Synced, or Partly so.
	State fleet.SyncState
	// At is moved into the time that the Commit covers. Zero means its end, which is after all that has been appended.
	At time.Time
}

// Commit says that all that was seen up to a time has been appended. The transitions of a stream must be in order.
func (w *Writer) Commit(ctx context.Context, through time.Time, transitions []Transition) error {
	if err := w.prune(ctx); err != nil {
		return err
	}
	earliest := w.through + 1
	w.through = max(through.UnixNano(), w.newest, earliest) | 1
	if w.since == 0 {
		w.since, earliest = w.through, w.through
	}
	changed := map[[2]int64]span{}
	for _, t := range transitions {
		last, at := w.spans[t.Stream.id()], w.through
		if !t.At.IsZero() {
			at = min(max(t.At.UnixNano(), earliest, last.start), at)
		}
		if last.finish == unfinished && last.state == t.State {
			continue
		} else if last.finish == unfinished {
			last.finish = at
			changed[[2]int64{last.stream, last.start}] = last
		}
		if t.State != fleet.Unrecorded {
			last = span{stream: t.Stream.id(), start: at, finish: unfinished, state: t.State, listed: last.listed}
			if last.listed == 0 && isCurrent(t.State) {
				last.listed = at
			}
			changed[[2]int64{last.stream, last.start}] = last
		}
		w.spans[t.Stream.id()] = last
	}
	var rows [][]any
	for _, s := range changed {
		rows = append(rows, []any{s.stream, s.start, s.finish, string(s.state), s.listed})
	}
	clear(w.comparing)
	return w.update(ctx, func(ctx context.Context, tx database.Runner) (int, error) {
		return 0, tx.ExecBatch(ctx, "INSERT INTO history_spans VALUES "+database.Batch+
			" ON CONFLICT (stream, start) DO UPDATE SET finish = excluded.finish, state = excluded.state, listed = excluded.listed", rows)
	})
}

func isCurrent(state fleet.SyncState) bool { return state == fleet.Synced || state.Partly() }

// Usage returns how full the store is.
func (w *Writer) Usage(ctx context.Context) (database.Usage, error) {
	ctx, cancel := context.WithTimeout(ctx, storeTimeout)
	defer cancel()
	return w.db.Usage(ctx)
}
