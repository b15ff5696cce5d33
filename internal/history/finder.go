package history

import (
	"context"
	"errors"
	"iter"
	"time"

	"github.com/fleetgate/fleetgate/internal/history/database"
	"github.com/fleetgate/fleetgate/internal/object"
)

// chainsBack is how many of an object's chains are looked through for its last changes. A status that flaps fills them.
const chainsBack = 32

// ErrBuried ends a search for an object's last changes that has met too many others, such as those to its status.
var ErrBuried = errors.New("it has changed too often to look further back")

// A Finder reads the last changes of single objects. Unlike a Window's, its cost does not grow with the fleet. It belongs to
// one goroutine, holds nothing that must be released, and its errors are Statuses or ErrBuried.
type Finder struct {
	*reader
	// Since is where the history begins.
	Since time.Time
}

// Finder returns one that has all changes up to a time that is not in the future, if the recorder is keeping up.
func (s *Store) Finder(ctx context.Context, through time.Time) (*Finder, error) {
	r, err := s.newReader(ctx, nanosOf(through))
	if err != nil {
		return nil, err
	}
	return &Finder{r, timeOf(s.reach(r.meta))}, nil
}

// Backward yields an object's changes after one time and up to another, the newest first. It passes over those to nothing
// but the status. An error is the last thing yielded.
func (f *Finder) Backward(ctx context.Context, s Stream, namespace, name string, after, until time.Time) iter.Seq2[Change, error] {
	return func(yield func(Change, error) bool) {
		c := storedChain{stream: s, key: object.NewKey(namespace, name, s.Cluster.Name)}
		from, to := max(nanosOf(after), f.Since.UnixNano()), min(nanosOf(until), f.meta.through)
		for left := chainsBack; to > from; left-- {
			if left == 0 {
				yield(Change{}, ErrBuried)
				return
			}
			times, err := f.readChainAt(ctx, &c, to)
			for i := len(times) - 1; err == nil && i >= 0 && times[i] > from; i-- {
				var change Change
				if change, err = f.changeWithWrites(ctx, c, times[i]); err == nil && !yield(change, nil) {
					return
				}
			}
			if err != nil {
				yield(Change{}, f.failed(ctx, err))
				return
			}
			to = c.start - 1
		}
	}
}

// readChainAt sets c to the chain that its object had at a time, and returns the times of the changes in it up to then.
// If there is no such chain, the start of c is zero.
func (f *Finder) readChainAt(ctx context.Context, c *storedChain, at int64) (times []int64, _ error) {
	name := c.stream.nameOf(c.key)
	c.start, c.chain, f.earliest = 0, nil, at
	err := f.exchange(ctx, func(ctx context.Context) error {
		return f.db.Query(ctx, database.Into(&c.start, (*[]byte)(&c.chain)), `SELECT start, data FROM history_objects WHERE name = ? AND start <= ?
			UNION ALL SELECT * FROM (SELECT start, data FROM history_chains
				WHERE object = (SELECT id FROM history_objects WHERE name = ?) AND start <= ? ORDER BY start DESC LIMIT 1) earlier
			ORDER BY start DESC LIMIT 1`, name, at, name, at)
	})
	if err != nil || c.start == 0 {
		return nil, err
	} else if c.chain, err = f.replay.Unpack(c.chain); err != nil {
		return nil, err
	}
	for step, err := range c.chain.Steps(c.start) {
		if err != nil {
			return nil, err
		} else if step.Time <= at && step.Kind.IsChange() && !step.StatusOnly {
			times = append(times, step.Time)
		}
	}
	return times, nil
}

func (f *Finder) changeWithWrites(ctx context.Context, c storedChain, at int64) (Change, error) {
	f.earliest = at
	chains := []storedChain{c}
	change, err := (&searcher{Window: &Window{reader: f.reader}}).changeAt(ctx, chains, at)
	if err != nil {
		return change, err
	}
	err = f.exchange(ctx, func(ctx context.Context) error {
		writes, err := f.writesAbout(ctx, []logEntry{{time: at}}, chains)
		change.Writes = writes[c.writesKey()]
		return err
	})
	return change, err
}

// Interruptions returns those of one stream between two times, in order. The stream may have no Cluster.
func (f *Finder) Interruptions(ctx context.Context, s Stream, since, until time.Time) ([]Interruption, error) {
	var id int64
	if s.Cluster != nil {
		id = s.id()
	}
	w, err := f.window(ctx, since, until, " AND stream = ?", id)
	if err != nil {
		return nil, err
	}
	return w.Interruptions(s, until), nil
}
