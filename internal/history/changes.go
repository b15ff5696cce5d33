package history

import (
	"cmp"
	"context"
	"database/sql"
	"iter"
	"slices"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/history/chain"
	"github.com/fleetgate/fleetgate/internal/history/database"
	"github.com/fleetgate/fleetgate/internal/object"
)

// chainsAhead is how many of an object's chains are looked through at a time.
const chainsAhead = 32

// A Search is some of a Window's changes.
type Search struct {
	Types []*Type
	// Namespace, if set, holds for the types that have namespaces. Name needs one type, in any of its versions.
	Namespace, Name string
	// Status also asks for the changes to nothing but the status.
	Status bool
	// Keep is asked once about each object, before any of its states is read.
	Keep func(s Stream, namespace, name string) bool
}

// ByName reports whether the search looks its objects up by their name. Keep is then also asked about those that have not changed.
func (s Search) ByName() bool {
	return s.Name != "" && (s.Namespace != "" || !slices.ContainsFunc(s.Types, func(t *Type) bool { return t.Namespaced }))
}

// A Change is one step that somebody has taken. Its objects are not compressed.
type Change struct {
	Stream   Stream
	Time     time.Time
	Action   fleet.ChangeAction
	AfterGap bool
	// Before is nil for a creation, and After for a deletion. Version is that of the step in the member.
	Before, After *object.Object
	Version       string
	// Writes are callers' writes to an object of that name at about that time.
	Writes []Write
}

// Object returns the state that the change has left, or else the last one.
func (c Change) Object() *object.Object { return cmp.Or(c.After, c.Before) }

// searcher is a Search while it runs.
type searcher struct {
	*Window
	Search
	// objects has those that have been met, by their IDs. The ones that are not kept are nil.
	objects map[int64]*storedChain
}

// Changes yields the changes, the oldest first. An error is the last thing yielded.
func (w *Window) Changes(ctx context.Context, search Search) iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		s := &searcher{Window: w, Search: search, objects: map[int64]*storedChain{}}
		next := s.nextInLog
		if search.ByName() {
			next = s.nextOfName
		}
		for after := w.Since.UnixNano(); after < w.through(); {
			var entries []logEntry
			var chains []storedChain
			var writes map[int64][]Write
			w.earliest = after
			err := w.exchange(ctx, func(ctx context.Context) (err error) {
				if entries, after, err = next(ctx, after); err == nil {
					chains, err = s.chainsOf(ctx, entries)
				}
				if err == nil && len(chains) < len(entries) {
					entries, after = entries[:len(chains)], entries[len(chains)-1].time
				}
				if err == nil {
					writes, err = s.writesAbout(ctx, entries, chains)
				}
				return err
			})
			for i := 0; i < len(entries) && err == nil; i++ {
				var change Change
				change, err = s.changeAt(ctx, chains[i:], entries[i].time)
				if change.Writes = writes[chains[i].writesKey()]; err == nil && !yield(change, nil) {
					return
				}
			}
			if err != nil {
				yield(Change{}, w.failed(ctx, err))
				return
			}
		}
	}
}

// nextInLog returns the next changes that are searched for, and the time up to which there are no others.
func (s *searcher) nextInLog(ctx context.Context, after int64) (entries []logEntry, through int64, _ error) {
	types, namespace, count := map[uint32]*Type{}, hashNamespace(s.Namespace), 0
	for _, t := range s.Types {
		types[t.id] = t
	}
	through = s.through()
	err := s.db.Query(ctx, func(rows *sql.Rows) error {
		var finish int64
		var data sql.RawBytes
		if err := rows.Scan(&finish, &data); err != nil {
			return err
		}
		err := readLogRow(finish, data, func(e logEntry) {
			if t := types[e.typ]; t != nil && e.time > after && e.time <= through && (s.Status || !e.statusOnly) && (s.Namespace == "" || !t.Namespaced || e.namespace == namespace) {
				entries = append(entries, e)
			}
		})
		if count++; err != nil || count < chunkRows && len(entries) < chunkRows && finish < through {
			return err
		}
		through = min(through, finish)
		return database.ErrEnough
	}, "SELECT finish, data FROM history_log WHERE finish > ? ORDER BY finish LIMIT ?", after, chunkRows)
	if err != nil {
		return nil, 0, err
	}
	if len(s.objects) > 16*chunkRows {
		clear(s.objects)
	}
	var unknown [][]any
	for _, e := range entries {
		if _, met := s.objects[e.object]; !met {
			s.objects[e.object], unknown = nil, append(unknown, []any{e.object})
		}
	}
	err = s.db.QueryBatch(ctx, s.meet, "SELECT id, name FROM history_objects WHERE id IN "+database.Batch, unknown)
	return slices.DeleteFunc(entries, func(e logEntry) bool { return s.objects[e.object] == nil }), through, err
}

// meet takes the ID and the name of an object.
func (s *searcher) meet(rows *sql.Rows) error {
	var id int64
	var name sql.RawBytes
	if err := rows.Scan(&id, &name); err != nil {
		return err
	}
	stream, key := s.streamOf(name)
	namespace, own, _ := key.Split()
	if stream.Cluster != nil && (s.Namespace == "" || !stream.Type.Namespaced || namespace == s.Namespace) && cmp.Or(s.Name, own) == own && s.Keep(stream, namespace, own) {
		s.objects[id] = &storedChain{stream: stream, key: key}
	}
	return nil
}

// nextOfName is nextInLog for the objects of one name. It reads their chains, and so nothing of any other object.
func (s *searcher) nextOfName(ctx context.Context, after int64) (entries []logEntry, through int64, _ error) {
	for i := 0; i < len(s.Types) && after == s.Since.UnixNano(); i++ {
		namespace := s.Namespace
		if !s.Types[i].Namespaced {
			namespace = ""
		}
		from, to := nameRange(s.Types[i], namespace, s.Name)
		if err := s.db.Query(ctx, s.meet, "SELECT id, name FROM history_objects WHERE name > ? AND name < ? AND (gone = 0 OR gone > ?)", from, to, after); err != nil {
			return nil, 0, err
		}
	}
	through = s.through()
	for id := range s.objects {
		count := 0
		err := s.db.Query(ctx, func(rows *sql.Rows) error {
			var start int64
			var data sql.RawBytes
			if err := rows.Scan(&start, &data); err != nil {
				return err
			}
			if count++; count == chainsAhead { // this one and the later ones are left for the next time
				through = min(through, start-1)
			}
			steps, err := s.replay.Unpack(chain.Chain(data))
			if err != nil {
				return err
			}
			for step, err := range steps.Steps(start) {
				if err != nil {
					return err
				} else if step.Time > after && step.Kind.IsChange() && (s.Status || !step.StatusOnly) {
					entries = append(entries, logEntry{time: step.Time, object: id})
				}
			}
			return nil
		}, `SELECT start, data FROM history_chains WHERE object = ? AND start <= ?
				AND start >= coalesce((SELECT max(start) FROM history_chains WHERE object = ? AND start <= ?), 0)
			UNION ALL SELECT start, data FROM history_objects WHERE id = ? AND start <= ? ORDER BY start LIMIT ?`, id, through, id, after+1, id, through, chainsAhead)
		if err != nil {
			return nil, 0, err
		}
	}
	entries = slices.DeleteFunc(entries, func(e logEntry) bool { return e.time > through })
	slices.SortFunc(entries, func(a, b logEntry) int { return cmp.Compare(a.time, b.time) })
	if len(entries) > chunkRows {
		entries, through = entries[:chunkRows], entries[chunkRows-1].time
	}
	return entries, through, nil
}

// chainsOf returns the chain that holds each entry. It may stop after any but the first.
func (s *searcher) chainsOf(ctx context.Context, entries []logEntry) (chains []storedChain, _ error) {
	// reach is the time of the last step in the chain that was read last of an object.
	type lastRead struct {
		storedChain
		reach int64
	}
	read, size := map[int64]lastRead{}, 0
	for i := 0; i < len(entries) && size < chunkBytes; i++ {
		e := entries[i]
		if read[e.object].reach < e.time {
			c := lastRead{storedChain: *s.objects[e.object]}
			err := s.db.Query(ctx, database.Into(&c.start, (*[]byte)(&c.chain)), `SELECT start, data FROM history_objects WHERE id = ? AND start <= ?
				UNION ALL SELECT * FROM (SELECT start, data FROM history_chains WHERE object = ? AND start <= ? ORDER BY start DESC LIMIT 1) earlier
				ORDER BY start DESC LIMIT 1`, e.object, e.time, e.object, e.time)
			if err == nil {
				c.chain, err = s.replay.Unpack(c.chain)
			}
			if err != nil {
				return nil, err
			}
			for step := range c.chain.Steps(c.start) {
				c.reach = step.Time
			}
			read[e.object], size = c, size+len(c.chain)
		}
		chains = append(chains, read[e.object].storedChain)
	}
	return chains, nil
}

// changeAt returns the step that the first of some chains has at a time.
func (s *searcher) changeAt(ctx context.Context, chains []storedChain, at int64) (Change, error) {
	c, version := chains[0], ""
	origin, err := s.open(ctx, chains)
	if err != nil {
		return Change{}, err
	}
	for step, err := range c.chain.Steps(c.start) {
		if err != nil {
			return Change{}, err
		} else if step.Time == at {
			return s.take(step, origin, c, version)
		} else if err := s.replay.Apply(step); err != nil {
			return Change{}, err
		}
		version = step.Version
	}
	return Change{}, chain.ErrDamaged
}

// take applies one more step, and returns it with the states around it. version is that of the one before.
func (s *searcher) take(step chain.Step, origin origin, c storedChain, version string) (Change, error) {
	change := Change{Stream: c.stream, Time: timeOf(step.Time), Action: fleet.Created, AfterGap: step.AfterGap, Version: step.Version}
	if step.Kind != chain.Created {
		before, err := s.object(origin, c.key, version)
		if change.Before, change.Action = &before, fleet.Deleted; err != nil || step.Kind == chain.Deleted {
			return change, err
		}
		change.Action = fleet.Updated
	}
	if err := s.replay.Apply(step); err != nil {
		return change, err
	}
	after, err := s.object(origin, c.key, step.Version)
	change.After = &after
	return change, err
}
