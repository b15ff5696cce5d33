package store

import (
	"slices"

	"github.com/fleetgate/fleetgate/internal/object"
)

// maxFields bounds the distinct fields that are read from each changed object to wake watchers.
// A watcher of a further one is woken more often, and sorts the changes out itself.
const maxFields = 8

// Interest says which changes can concern a watcher, so that all others leave it asleep. One field
// is used, the first that is set; the zero value is woken by every change.
type Interest struct {
	Name string
	// Terms are labels, of which an object has at least one.
	Terms     []object.Term
	Namespace string
	Field     *FieldInterest
	Cluster   string
}

// FieldInterest is an interest in the objects that have a value in a field.
type FieldInterest struct {
	// Name is equal for interests whose Values do the same.
	Name   string
	Values func(o *object.Object, u *object.Unpacked, visit func([]byte) bool)
	Value  string
}

type topic struct {
	kind         topicKind
	field, value string
}

type topicKind uint8

const (
	topicAll topicKind = iota
	topicName
	topicTerm
	topicNamespace
	topicField
	topicCluster
	topicKinds
)

// watchers finds the watchers that a change can concern.
type watchers struct {
	byTopic  map[topic][]*Watcher
	kinds    [topicKinds]int
	fields   map[string]*watchedField
	count    int
	unpacked object.Unpacked
}

type watchedField struct {
	*FieldInterest
	watchers int
}

func (ws *watchers) topicsOf(in Interest) (topics []topic) {
	switch {
	case in.Name != "":
		return []topic{{kind: topicName, value: in.Name}}
	case len(in.Terms) > 0:
		for _, term := range in.Terms {
			topics = append(topics, topic{kind: topicTerm, value: string(term)})
		}
		return topics
	case in.Namespace != "":
		return []topic{{kind: topicNamespace, value: in.Namespace}}
	case in.Field != nil && (ws.fields[in.Field.Name] != nil || len(ws.fields) < maxFields):
		return []topic{{topicField, in.Field.Name, in.Field.Value}}
	case in.Cluster != "":
		return []topic{{kind: topicCluster, value: in.Cluster}}
	}
	return []topic{{kind: topicAll}}
}

func (ws *watchers) add(w *Watcher, in Interest) {
	if ws.byTopic == nil {
		ws.byTopic, ws.fields = map[topic][]*Watcher{}, map[string]*watchedField{}
	}
	w.topics = ws.topicsOf(in)
	for _, t := range w.topics {
		ws.byTopic[t] = append(ws.byTopic[t], w)
		if ws.kinds[t.kind]++; t.kind == topicField {
			if ws.fields[t.field] == nil {
				ws.fields[t.field] = &watchedField{FieldInterest: in.Field}
			}
			ws.fields[t.field].watchers++
		}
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
		if ws.kinds[t.kind]--; t.kind == topicField {
			if ws.fields[t.field].watchers--; ws.fields[t.field].watchers == 0 {
				delete(ws.fields, t.field)
			}
		}
	}
	if ws.count--; len(ws.fields) == 0 {
		ws.unpacked = object.Unpacked{}
	}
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
				ws.wakeTopic(topic{kind: topicTerm, value: string(term)}, event.Version)
			}
		}
		for name, field := range ws.fields {
			field.Values(&e.Object, &ws.unpacked, func(value []byte) bool {
				ws.wakeTopic(topic{topicField, name, string(value)}, event.Version)
				return true
			})
		}
		if e == event.Cur || event.Cur == nil {
			ws.wakeTopic(topic{kind: topicAll}, event.Version)
			ws.wakeTopic(topic{kind: topicName, value: e.Name()}, event.Version)
			ws.wakeTopic(topic{kind: topicNamespace, value: e.Namespace()}, event.Version)
			ws.wakeTopic(topic{kind: topicCluster, value: e.Cluster.Name}, event.Version)
		}
	}
}

func (ws *watchers) wakeTopic(t topic, version int64) {
	if ws.kinds[t.kind] == 0 {
		return
	}
	for _, w := range ws.byTopic[t] {
		w.note(version)
	}
}
