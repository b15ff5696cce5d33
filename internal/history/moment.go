package history

import (
	"bytes"
	"context"
	"database/sql"
	"errors"
	"iter"
	"math"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/history/chain"
	"github.com/fleetgate/fleetgate/internal/history/database"
	"github.com/fleetgate/fleetgate/internal/object"
)

// A Moment reads the history at one instant. It belongs to one goroutine, holds nothing that must be released, and its errors are Statuses.
type Moment struct {
	*reader
	at int64
}

// At returns the Moment of a time that is not in the future. One before the span is a 400.
func (s *Store) At(ctx context.Context, at time.Time) (*Moment, error) {
	nanos := nanosOf(at) | 1
	r, err := s.newReader(ctx, nanos)
	if err != nil {
		return nil, err
	}
	if r.earliest = nanos; nanos < s.reach(r.meta) {
		return nil, r.errBeforeSpan(nanos)
	}
	return &Moment{r, nanos}, nil
}

// nanosOf takes a time before 1970 for that year, since much earlier ones have no such number.
func nanosOf(t time.Time) int64 {
	if t.Unix() < 0 {
		return 0
	}
	return t.UnixNano()
}

// A State says how well a stream was known at some time.
type State struct {
	// State is that of the cache then, or fleet.Unrecorded. Since is when it began, or zero if that is not known.
	State fleet.SyncState
	Since time.Time
	// Listed says that the stream has objects by then, if only the last known ones.
	Listed bool
}

// States returns that of a type in each cluster that had been recorded by then, or in one.
func (m *Moment) States(ctx context.Context, t *Type, only *Cluster) (map[*Cluster]State, error) {
	first, last := streamRange(t, only)
	states := map[*Cluster]State{}
	return states, m.exchange(ctx, func(ctx context.Context) error {
		return m.db.Query(ctx, scanSpans(func(s span) {
			state := State{State: s.state, Since: timeOf(s.start), Listed: s.listed != 0}
			if finish := min(s.finish, m.meta.through+1); finish <= m.at {
				state.State, state.Since = fleet.Unrecorded, timeOf(finish)
			}
			if cluster := m.clusters[uint32(s.stream>>32)]; cluster != nil {
				states[cluster] = state
			}
		}), "SELECT "+spanColumns+` FROM history_clusters c CROSS JOIN history_spans s WHERE c.id BETWEEN ? AND ? AND s.stream = (c.id << 32) + ?
			AND s.start = (SELECT max(start) FROM history_spans WHERE stream = (c.id << 32) + ? AND start <= ?)`, first>>32, last>>32, t.id, t.id, min(m.at, m.meta.through))
	})
}

// streamRange returns the least and the greatest ID of a type's streams in one cluster, or in all for nil.
func streamRange(t *Type, only *Cluster) (first, last int64) {
	if only == nil {
		return 0, math.MaxInt64
	}
	return Stream{t, only}.id(), Stream{t, only}.id()
}

// A Selection is some objects of a type. The zero value is all.
type Selection struct {
	Namespace, Name string
	// Cluster, if set, is the only one.
	Cluster *Cluster
	// After leaves out the objects up to a key.
	After object.Key
	// Keep, if set, is asked before an object is read.
	Keep func(c *Cluster, namespace string) bool
}

// A Found is one object of a Moment. It is not compressed: see object.Object.Compact.
type Found struct {
	object.Object
	Cluster *Cluster
}

// Objects yields the selected objects in the order of their keys. They are the last that were recorded by then, whatever
// States says. An error is the last thing yielded.
func (m *Moment) Objects(ctx context.Context, t *Type, sel Selection) iter.Seq2[Found, error] {
	return func(yield func(Found, error) bool) {
		from, to := nameRange(t, sel.Namespace, sel.Name)
		if after := append(t.prefix(sel.After), 1); sel.After != "" && bytes.Compare(after, from) > 0 {
			from = after
		}
		for from != nil {
			var chains []storedChain
			err := m.exchange(ctx, func(ctx context.Context) (err error) {
				chains, from, err = m.readChains(ctx, t, sel, from, to)
				return err
			})
			if err == nil {
				err = m.yieldStates(ctx, chains, yield)
			}
			if errors.Is(err, database.ErrEnough) {
				return
			} else if err != nil {
				yield(Found{}, m.failed(ctx, err))
				return
			}
		}
	}
}

// readChains returns the chain that each of the next objects had then, and where to go on, or nil.
func (m *Moment) readChains(ctx context.Context, t *Type, sel Selection, from, to []byte) (chains []storedChain, next []byte, _ error) {
	const earlier = " FROM history_chains WHERE object = o.id AND start <= ? ORDER BY start DESC LIMIT 1) END"
	at := min(m.at, m.meta.through)
	first, last := streamRange(t, sel.Cluster)
	count, size := 0, 0
	// The sum keeps the planner from the index of streams, which has no order.
	err := m.db.Query(ctx, func(rows *sql.Rows) error {
		var name sql.RawBytes
		var start sql.NullInt64
		var data []byte
		if err := rows.Scan(&name, &start, &data); err != nil {
			return err
		}
		stream, key := m.streamOf(name)
		namespace, own, _ := key.Split()
		if start.Valid && stream.Cluster != nil && (sel.Name == "" || sel.Name == own) && (sel.Keep == nil || sel.Keep(stream.Cluster, namespace)) {
			chains, size = append(chains, storedChain{stream, key, start.Int64, data}), size+len(data)
		}
		if count++; count < chunkRows && size < chunkBytes {
			return nil
		}
		next = bytes.Clone(name)
		return database.ErrEnough
	}, `SELECT name, CASE WHEN start <= ? THEN start ELSE (SELECT start`+earlier+`, CASE WHEN start <= ? THEN data ELSE (SELECT data`+earlier+`
		FROM history_objects o WHERE name > ? AND name < ? AND (gone = 0 OR gone > ?) AND stream + 0 BETWEEN ? AND ? ORDER BY name LIMIT ?`,
		at, at, at, at, from, to, at, first, last, chunkRows)
	return chains, next, err
}

// yieldStates yields the objects that some chains have then. It returns database.ErrEnough if yield wants no more.
// Decompressing takes a third of the time, and so runs ahead on another core.
func (m *Moment) yieldStates(ctx context.Context, chains []storedChain, yield func(Found, error) bool) error {
	unpacked, done := make(chan chain.Chain, chainsAhead), make(chan struct{})
	var unpacking sync.WaitGroup
	defer unpacking.Wait()
	defer close(done)
	unpacking.Go(func() {
		for _, c := range chains {
			steps, _ := m.store.compressor.Unpack(c.chain) // without steps, it reads as damaged
			select {
			case unpacked <- steps:
			case <-done:
				return
			}
		}
	})
	for i := range chains {
		if found, err := m.stateOf(ctx, chains[i:], <-unpacked); err != nil {
			return err
		} else if found.Cluster != nil && !yield(found, nil) {
			return database.ErrEnough
		}
	}
	return nil
}

// stateOf returns the state that the first of some chains has then, given its steps. The result is zero if the object did not exist.
func (m *Moment) stateOf(ctx context.Context, chains []storedChain, steps chain.Chain) (Found, error) {
	c, version, exists := chains[0], "", false
	origin, err := m.open(ctx, chains)
	if err != nil {
		return Found{}, err
	}
	for step, err := range steps.Steps(c.start) {
		if err == nil && step.Time > min(m.at, m.meta.through) {
			break
		} else if err == nil {
			err = m.replay.Apply(step)
		}
		if err != nil {
			return Found{}, err
		}
		version, exists = step.Version, !step.Kind.Ends()
	}
	if !exists {
		return Found{}, nil
	}
	o, err := m.object(origin, c.key, version)
	return Found{o, c.stream.Cluster}, err
}
