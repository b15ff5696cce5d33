package store

import (
	"slices"

	"github.com/fleetgate/fleetgate/internal/object"
)

// maxFields bounds the distinct fields that are read from each changed object to wake watchers.
// A watcher of a further one is woken more often, and sorts the changes out itself.
const maxFields = 8

// Interest says which changes can concern a watcher, so that no others wake it. One field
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

// wakeKey is a property of an object, such as its name or one label, whose changes wake a watcher.
type wakeKey struct {
	kind         keyKind
	field, value string
}

type keyKind uint8

const (
	keyAll keyKind = iota
	keyName
	keyTerm
	keyNamespace
	keyField
	keyCluster
	keyKinds
)

// watchers finds the watchers that a change can concern.
type watchers struct {
	byKey    map[wakeKey][]*Watcher
	kinds    [keyKinds]int
	fields   map[string]*watchedField
	count    int
	unpacked object.Unpacked
}

type watchedField struct {
	*FieldInterest
	watchers int
}

func (ws *watchers) keysOf(in Interest) (keys []wakeKey) {
	switch {
	case in.Name != "":
		return []wakeKey{{kind: keyName, value: in.Name}}
	case len(in.Terms) > 0:
		for _, term := range in.Terms {
			keys = append(keys, wakeKey{kind: keyTerm, value: string(term)})
		}
		return keys
	case in.Namespace != "":
		return []wakeKey{{kind: keyNamespace, value: in.Namespace}}
	case in.Field != nil && (ws.fields[in.Field.Name] != nil || len(ws.fields) < maxFields):
		return []wakeKey{{keyField, in.Field.Name, in.Field.Value}}
	case in.Cluster != "":
		return []wakeKey{{kind: keyCluster, value: in.Cluster}}
	}
	return []wakeKey{{kind: keyAll}}
}

func (ws *watchers) add(w *Watcher, in Interest) {
	w.keys = ws.keysOf(in)
	for _, key := range w.keys {
		ws.byKey[key] = append(ws.byKey[key], w)
		ws.kinds[key.kind]++
		if key.kind == keyField {
			if ws.fields[key.field] == nil {
				ws.fields[key.field] = &watchedField{FieldInterest: in.Field}
			}
			ws.fields[key.field].watchers++
		}
	}
	ws.count++
}

func (ws *watchers) remove(w *Watcher) {
	for _, key := range w.keys {
		list := ws.byKey[key]
		last := len(list) - 1
		list[slices.Index(list, w)] = list[last]
		list[last], ws.byKey[key] = nil, list[:last]
		if last == 0 {
			delete(ws.byKey, key)
		}
		ws.kinds[key.kind]--
		if key.kind == keyField {
			ws.fields[key.field].watchers--
			if ws.fields[key.field].watchers == 0 {
				delete(ws.fields, key.field)
			}
		}
	}
	ws.count--
	if len(ws.fields) == 0 {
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
		if ws.kinds[keyTerm] > 0 {
			for term := range e.Labels().Terms() {
				ws.wakeByKey(wakeKey{kind: keyTerm, value: string(term)}, event.Version)
			}
		}
		for name, field := range ws.fields {
			field.Values(&e.Object, &ws.unpacked, func(value []byte) bool {
				ws.wakeByKey(wakeKey{keyField, name, string(value)}, event.Version)
				return true
			})
		}
		if e == event.Cur || event.Cur == nil {
			ws.wakeByKey(wakeKey{kind: keyAll}, event.Version)
			ws.wakeByKey(wakeKey{kind: keyName, value: e.Name()}, event.Version)
			ws.wakeByKey(wakeKey{kind: keyNamespace, value: e.Namespace()}, event.Version)
			ws.wakeByKey(wakeKey{kind: keyCluster, value: e.Cluster.Name}, event.Version)
		}
	}
}

func (ws *watchers) wakeByKey(key wakeKey, version int64) {
	if ws.kinds[key.kind] == 0 {
		return
	}
	for _, w := range ws.byKey[key] {
		w.note(version)
	}
}
