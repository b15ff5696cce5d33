package cache

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

// maxPendingWrites bounds the writes that are remembered by name. Further ones are remembered
// together, as anyObject, and only a whole list resolves that.
const maxPendingWrites = 1024

var errBehind = errors.New("the watch did not bring a write")

type objectName struct{ namespace, name string }

// anyObject stands for writes whose names were not remembered.
var anyObject objectName

// in reports whether the object may be in a namespace.
func (n objectName) in(namespace string) bool {
	return namespace == "" || n.namespace == namespace || n == anyObject
}

// pendingWrites are the writes that a member has accepted and that the store may lack. While there
// is one, the cluster is Behind in its namespace.
type pendingWrites struct {
	byName map[objectName]pendingWrite
	count  int // of all that were ever added
}

type pendingWrite struct {
	number int // orders it against the start of a list, which at cannot do under a coarse clock
	at     time.Time
}

func (p *pendingWrites) add(n objectName) {
	if len(p.byName) >= maxPendingWrites {
		n = anyObject
	}
	p.count++
	p.byName[n] = pendingWrite{p.count, time.Now()}
}

// last returns the time of the last pending write in some namespaces, or zero if there is none.
func (p *pendingWrites) last(namespaces []string) (at time.Time) {
	for n, w := range p.byName {
		if slices.ContainsFunc(namespaces, n.in) {
			at = latest(at, w.at)
		}
	}
	return at
}

// resolve forgets a namespace's writes up to a count, and returns the names of its later ones.
func (p *pendingWrites) resolve(namespace string, count int) (left []objectName) {
	maps.DeleteFunc(p.byName, func(n objectName, w pendingWrite) bool { return n.in(namespace) && w.number <= count })
	return slices.DeleteFunc(slices.Collect(maps.Keys(p.byName)), func(n objectName) bool { return !n.in(namespace) })
}

// writeCount is read before a list, which then shows all writes up to that count.
func (s *clusterSync) writeCount() int {
	s.typ.mu.Lock()
	defer s.typ.mu.Unlock()
	return s.pending.count
}

// resolvePendingWrites follows a list that began at a writeCount. It lets CatchUp find the
// reflector, and fetches the objects that were written while the list was under way.
func (r *reflector) resolvePendingWrites(ctx context.Context, count int) error {
	s := r.owner
	for {
		var left []objectName
		s.update(func() {
			left, count = s.pending.resolve(r.namespace, count), s.pending.count
			s.watching[r.namespace] = r
		})
		if len(left) == 0 {
			return nil
		}
		if slices.Contains(left, anyObject) {
			return errBehind
		}
		for _, n := range left {
			fetching, cancel := context.WithTimeout(ctx, stallTimeout)
			current, version, err := r.fetch(fetching, n)
			cancel()
			if err == nil {
				err = r.storeAhead(n, current, version)
			}
			if err != nil {
				return err
			}
		}
	}
}
