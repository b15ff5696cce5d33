package store

import "github.com/fleetgate/fleetgate/internal/wakeup"

// readBatch bounds how long a watcher holds the store's lock.
const readBatch = 256

// maxDue bounds the changes that a watcher is told of one by one. Past it, it reads all.
const maxDue = 16

// Watcher is a cursor into a store's change log. It belongs to one goroutine.
type Watcher struct {
	store *Store
	keys  []wakeKey
	wake  chan struct{}

	// The store changes these under its write lock, and the owner under the read lock.
	cursor int64
	// exact means that due holds the version of each change after cursor that concerns the watcher.
	// The first one moves the cursor to just before itself, so a quiet watcher does not expire in a
	// busy change log.
	exact bool
	due   []int64
}

// Watch returns a watcher of the changes after a version, or ErrExpired. The caller closes it.
func (s *Store) Watch(after int64, interest Interest) (*Watcher, error) {
	w := &Watcher{store: s, wake: make(chan struct{}, 1), cursor: after}
	s.mu.Lock()
	defer s.mu.Unlock()
	if after < s.log.floor {
		return nil, ErrExpired
	}
	s.watchers.add(w, interest)
	w.exact = after >= s.head
	return w, nil
}

// Read appends the next changes to dst, without waiting; some may be outside the interest. No
// change of interest up to the version returned is still to come. If more is false, Wake tells
// when to read again. ErrExpired means that the watcher fell too far behind.
func (w *Watcher) Read(dst []Event) (events []Event, through int64, more bool, err error) {
	s := w.store
	s.mu.RLock()
	defer s.mu.RUnlock()
	if (!w.exact || len(w.due) > 0) && w.cursor < s.log.floor {
		return dst, 0, false, ErrExpired
	}
	for _, version := range w.due {
		dst = s.log.appendAfter(dst, version-1, 1)
	}
	w.due = w.due[:0]
	if !w.exact {
		before := len(dst)
		dst = s.log.appendAfter(dst, w.cursor, readBatch)
		if len(dst)-before == readBatch {
			w.cursor = dst[len(dst)-1].Version
			return dst, w.cursor, true, nil
		}
	}
	w.cursor, w.exact = s.clock.Now(), true
	return dst, w.cursor, false, nil
}

// note tells the watcher of a change that may concern it, perhaps not for the first time.
func (w *Watcher) note(version int64) {
	switch n := len(w.due); {
	case !w.exact || n > 0 && w.due[n-1] == version:
	case n == maxDue:
		w.exact, w.due = false, w.due[:0]
	case n > 0:
		w.due = append(w.due, version)
	default:
		w.cursor, w.due = version-1, append(w.due, version)
		wakeup.Signal(w.wake)
	}
}

// Wake receives a value when there may be something to read.
func (w *Watcher) Wake() <-chan struct{} { return w.wake }

// Close detaches the watcher from its store.
func (w *Watcher) Close() {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	w.store.watchers.remove(w)
}
