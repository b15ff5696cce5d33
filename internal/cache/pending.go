package cache

import (
	"errors"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/object"
)

const (
	// maxPendingWrites bounds the writes that are remembered by name. Further ones are remembered
	// together, as anyObject, and only a whole list resolves that.
	maxPendingWrites = 1024
	// maxFetchFailures is how often in a row the fetch of a write may fail, other than for overload, before a list takes its place.
	maxFetchFailures = 3
)

var errBehind = relistError{errors.New("the watch did not bring a write")}

type objectName struct{ namespace, name string }

// anyObject stands for writes whose names were not remembered.
var anyObject objectName

// in reports whether the object may be in a namespace.
func (n objectName) in(namespace string) bool {
	return namespace == "" || n.namespace == namespace || n == anyObject
}

func (n objectName) key(m *Member) object.Key { return object.NewKey(n.namespace, n.name, m.Name) }

// pendingWrites are the writes that a member has accepted and that the store may lack. While there
// is one, the cluster is Behind in its namespace.
type pendingWrites struct {
	byName map[objectName]pendingWrite // nil while there is none
	count  int                         // of all that were ever added
}

type pendingWrite struct {
	number int // orders it against the start of a list or a fetch, which at cannot do under a coarse clock
	at     time.Time
	// version, if known, is where the watch has brought the write.
	version string
}

func (p *pendingWrites) add(n objectName, version string) {
	if len(p.byName) >= maxPendingWrites {
		n, version = anyObject, ""
	}
	if earlier, ok := p.byName[n]; ok && (earlier.version == "" || !atLeast(version, earlier.version)) {
		version = ""
	}
	if p.byName == nil {
		p.byName = map[objectName]pendingWrite{}
	}
	p.count++
	p.byName[n] = pendingWrite{p.count, time.Now(), version}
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

// in returns the names of a namespace's writes.
func (p *pendingWrites) in(namespace string) []objectName {
	return slices.DeleteFunc(slices.Collect(maps.Keys(p.byName)), func(n objectName) bool { return !n.in(namespace) })
}

// resolve forgets a namespace's writes up to a count.
func (p *pendingWrites) resolve(namespace string, count int) {
	p.forget(func(n objectName, w pendingWrite) bool { return n.in(namespace) && w.number <= count })
}

func (p *pendingWrites) forget(done func(objectName, pendingWrite) bool) {
	maps.DeleteFunc(p.byName, done)
	if len(p.byName) == 0 {
		p.byName = nil
	}
}

// writeCount is read before a list, which then shows all writes up to that count.
func (s *clusterSync) writeCount() int {
	s.typ.mu.Lock()
	defer s.typ.mu.Unlock()
	return s.pending.count
}

func (src *source) hasPendingWrites() bool {
	src.typ.mu.Lock()
	defer src.typ.mu.Unlock()
	return !src.owner.pending.last([]string{src.namespace}).IsZero()
}

// resolveWrites fetches the written objects that the watch has not brought, and returns the time until it should be called again.
func (c *streamCheck) resolveWrites() time.Duration {
	r, s := c.r, c.r.owner
	if !r.hasPendingWrites() {
		return never
	}
	var left []objectName
	count, reached := 0, r.version()
	s.update(func() {
		s.pending.forget(func(n objectName, w pendingWrite) bool {
			return n.in(r.namespace) && w.version != "" && atLeast(reached, w.version)
		})
		left, count = s.pending.in(r.namespace), s.pending.count
	})
	if slices.Contains(left, anyObject) {
		c.interrupt(errBehind)
		return never
	}
	if wait := c.fetchAt - c.age(); wait > 0 {
		return min(wait, eventWait)
	}

	done, err := r.refresh(c.ctx, left)
	s.update(func() {
		s.pending.forget(func(n objectName, w pendingWrite) bool { return w.number <= count && slices.Contains(done, n) })
	})
	switch {
	case err == nil:
		c.fetchRetry = backoff{}
	case needsList(err), apierrors.IsForbidden(err), !isOverload(err) && c.fetchRetry.failures+1 >= maxFetchFailures:
		c.interrupt(errBehind)
	default:
		c.fetchAt = c.age() + c.fetchRetry.after(err)
	}
	return 0
}
