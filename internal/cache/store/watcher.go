package store

import (
	"slices"

	"github.com/fleetgate/fleetgate/internal/object"
)

// readBatch bounds how long a watcher holds the store's lock.
const readBatch = 256

// Interest says which changes can concern a watcher, so that all others leave it asleep. One field
// is used, the first that is set; the zero value is woken by every change.
type Interest struct {
	Name string
	// Terms are labels, of which an object has at least one.
	Terms     []object.Term
	Namespace string
	Cluster   string
}

type topic struct {
	kind  topicKind
	value string
}

type topicKind uint8

const (
	topicAll topicKind = iota
	topicName
	topicTerm
	topicNamespace
	topicCluster
	topicKinds
)

func (in Interest) topics() []topic {
	switch {
	case in.Name != "":
		return []topic{{topicName, in.Name}}
	case len(in.Terms) > 0:
		topics := make([]topic, len(in.Terms))
		for i, term := range in.Terms {
			topics[i] = topic{topicTerm, string(term)}
		}
		return topics
	case in.Namespace != "":
		return []topic{{topicNamespace, in.Namespace}}
	case in.Cluster != "":
		return []topic{{topicCluster, in.Cluster}}
	}
	return []topic{{kind: topicAll}}
}

// Watcher is a cursor into a store's history. It belongs to one goroutine.
type Watcher struct {
	store  *Store
	topics []topic
	wake   chan struct{}

	// The store changes these under its write lock, and the owner under the read lock.
	cursor int64
	// asleep means that no change after cursor concerns the watcher. The first one that does moves
	// the cursor to just before itself, so a quiet watcher never falls off a busy history.
	asleep bool
}

// Watch returns a watcher of the changes after a version, or ErrExpired. The caller closes it.
func (s *Store) Watch(after int64, interest Interest) (*Watcher, error) {
	w := &Watcher{store: s, topics: interest.topics(), wake: make(chan struct{}, 1), cursor: after}
	s.mu.Lock()
	defer s.mu.Unlock()
	if after < s.history.floor {
		return nil, ErrExpired
	}
	s.watchers.add(w)
	w.asleep = after >= s.head
	return w, nil
}

// Read appends the next changes to dst, without waiting; some may be outside the interest. No
// change of interest up to the version returned is still to come. If more is false, Wake tells
// when to read again. ErrExpired means that the watcher fell too far behind.
func (w *Watcher) Read(dst []Event) (events []Event, through int64, more bool, err error) {
	s := w.store
	s.mu.RLock()
	defer s.mu.RUnlock()
	if !w.asleep {
		if w.cursor < s.history.floor {
			return dst, 0, false, ErrExpired
		}
		before := len(dst)
		if dst = s.history.appendAfter(dst, w.cursor, readBatch); len(dst)-before == readBatch {
			w.cursor = dst[len(dst)-1].Version
			return dst, w.cursor, true, nil
		}
	}
	w.cursor, w.asleep = s.clock.Now(), true
	return dst, w.cursor, false, nil
}

// Wake receives a value when there may be something to read.
func (w *Watcher) Wake() <-chan struct{} { return w.wake }

// Close detaches the watcher from its store.
func (w *Watcher) Close() {
	w.store.mu.Lock()
	defer w.store.mu.Unlock()
	w.store.watchers.remove(w)
}

// watchers finds the watchers that a change can concern.
type watchers struct {
	byTopic map[topic][]*Watcher
	kinds   [topicKinds]int
	count   int
}

func (ws *watchers) add(w *Watcher) {
	if ws.byTopic == nil {
		ws.byTopic = map[topic][]*Watcher{}
	}
	for _, t := range w.topics {
		ws.byTopic[t] = append(ws.byTopic[t], w)
		ws.kinds[t.kind]++
	}
	ws.count++
}

func (ws *watchers) remove(w *Watcher) {
	for _, t := range w.topics {
		list := ws.byTopic[t]
		last := len(list) - 1
		list[slices.Index(list, w)] = list[last]
		if list[last], ws.byTopic[t] = nil, list[:last]; last == 0 {
			delete(ws.byTopic, t)
		}
		ws.kinds[t.kind]--
	}
	ws.count--
}

func (ws *watchers) wake(event Event) {
	if ws.count == 0 {
		return
	}
	for _, e := range [...]*Entry{event.Prev, event.Cur} {
		if e == nil {
			continue
		}
		if ws.kinds[topicTerm] > 0 {
			for term := range e.Labels().Terms() {
				ws.wakeTopic(topic{topicTerm, string(term)}, event.Version)
			}
		}
		if e == event.Cur || event.Cur == nil {
			ws.wakeTopic(topic{kind: topicAll}, event.Version)
			ws.wakeTopic(topic{topicName, e.Name()}, event.Version)
			ws.wakeTopic(topic{topicNamespace, e.Namespace()}, event.Version)
			ws.wakeTopic(topic{topicCluster, e.Cluster.Name}, event.Version)
		}
	}
}

func (ws *watchers) wakeTopic(t topic, version int64) {
	if ws.kinds[t.kind] == 0 {
		return
	}
	for _, w := range ws.byTopic[t] {
		if w.asleep {
			w.cursor, w.asleep = version-1, false
			select {
			case w.wake <- struct{}{}:
			default:
			}
		}
	}
}
