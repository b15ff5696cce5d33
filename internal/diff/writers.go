package diff

import (
	"bytes"
	"encoding/json"
	"slices"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// writers are an object's managedFields. They hold what clients sent, and not what the API server,
// its admission or a binding added. Nil means that it is not known who set what.
type writers []writer

type writer struct {
	manager, subresource string
	fields               fieldpath.Set
}

func writersOf(meta node) (all writers) {
	for _, entry := range meta.each("managedFields") {
		w := writer{manager: entry.text("manager"), subresource: entry.text("subresource")}
		data, err := json.Marshal(entry.at("fieldsV1"))
		if err != nil || entry.at("fieldsV1") == nil || w.fields.FromJSON(bytes.NewReader(data)) != nil {
			return nil
		}
		all = append(all, w)
	}
	return all
}

// sent reports whether a client may have sent the field at a path of names and keys.
func (all writers) sent(path ...any) bool {
	return all == nil || slices.ContainsFunc(all, func(w writer) bool { return w.has(path) })
}

// sentByUser is like sent, but does not count Kubernetes' own controllers, which write as clients too.
func (all writers) sentByUser(path ...any) bool {
	return all == nil || slices.ContainsFunc(all, func(w writer) bool { return !w.isController() && w.has(path) })
}

// isController reports whether the writer is one of Kubernetes' own controllers. k3s has them all in one program.
func (w writer) isController() bool {
	return w.manager == "kube-controller-manager" || w.manager == "kube-scheduler" || w.manager == "k3s"
}

// sentStatus reports whether the status was sent with the object, as it is where a CRD has no subresource for it.
func (all writers) sentStatus() bool {
	status := fieldpath.MakePathOrDie("status")
	return slices.ContainsFunc(all, func(w writer) bool {
		return w.subresource == "" && (w.fields.Has(status) || !w.fields.WithPrefix(status[0]).Empty())
	})
}

func (w writer) has(path []any) bool { return w.fields.Has(fieldpath.MakePathOrDie(path...)) }

// keyOf returns the step of a path that leads to an element of a list, by the fields that identify it.
func keyOf(element node, names ...string) *value.FieldList {
	var pairs []any
	for _, name := range names {
		if number, ok := element[name].(json.Number); ok {
			whole, _ := number.Int64()
			pairs = append(pairs, name, whole)
		} else {
			pairs = append(pairs, name, element.text(name))
		}
	}
	return fieldpath.KeyByFields(pairs...)
}
