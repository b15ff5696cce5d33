package recorder

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// objectOf returns what is recorded of an entry, which may be nil.
func (f *feed) objectOf(e *store.Entry) *object.Object {
	switch {
	case e == nil:
		return nil
	case f.secrets != nil:
		return withoutContent(e, f.secrets)
	}
	return &e.Object
}

// withoutContent returns a Secret with nothing but what tells that it has changed, and by which field manager. Even the
// names of its keys and a hash of its values would tell more.
func withoutContent(e *store.Entry, typ *object.Type) *object.Object {
	var u object.Unpacked
	u.Unpack(&e.Object)
	var whole metav1.ObjectMeta
	_ = json.Unmarshal(jsonscan.Find(u.Text(), "metadata"), &whole) // what does not parse is left out too
	kept := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		Name: e.Name(), Namespace: e.Namespace(), ResourceVersion: e.MemberVersion(), UID: whole.UID, DeletionTimestamp: whole.DeletionTimestamp,
	}}
	for _, entry := range whole.ManagedFields {
		kept.ManagedFields = append(kept.ManagedFields, metav1.ManagedFieldsEntry{Manager: entry.Manager, Operation: entry.Operation, Time: entry.Time})
	}
	text, _ := json.Marshal(kept) // it has only strings and times
	decoder := object.Decoder{Type: typ, Cluster: e.Cluster.Name, MaxBytes: len(text)}
	_, _ = decoder.ReadObject(text) // the cache has accepted the same names
	return new(decoder.Pack())
}
