package search

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// record is what a watch remembers of an object that it has printed.
type record struct {
	identity
	cluster string
	// content is a digest of the object without its version, which differs in each run of the gateway.
	content [sha256.Size]byte
	// unconfirmed is set if the last list lacked the object, and no event has shown it since.
	unconfirmed bool
}

func recordOf(it item) (*record, error) {
	var object unstructured.Unstructured
	decoder := json.NewDecoder(bytes.NewReader(it.object))
	decoder.UseNumber()
	if err := decoder.Decode(&object.Object); err != nil {
		return nil, fmt.Errorf("read an object of the gateway's answer: %w", err)
	}
	object.SetResourceVersion("")
	object.SetGroupVersionKind(schema.GroupVersionKind{}) // the items of a built-in list have none
	content, err := json.Marshal(object.Object)
	return &record{identity: it.meta, cluster: object.GetLabels()[fleet.ClusterLabel], content: sha256.Sum256(content)}, err
}

// settledBy reports whether the object is unconfirmed, and a list with these gaps can tell if it has gone.
func (r *record) settledBy(gaps fleet.Gaps) bool {
	return r.unconfirmed && (gaps.Empty() || r.cluster != "" && !gaps.Has(r.cluster))
}

// deletion returns the event for an object whose last state is not known.
func (r *record) deletion(columns []metav1.TableColumnDefinition) item {
	object, _ := json.Marshal(map[string]identity{"metadata": r.identity}) // strings always encode
	return item{event: watch.Deleted, meta: r.identity, object: object, columns: columns}
}
