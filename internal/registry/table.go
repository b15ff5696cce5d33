package registry

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/redact"
)

type object interface {
	runtime.Object
	metav1.Object
}

// column is one column after Name in the Table of T.
type column[T object] struct {
	name, description string
	wide              bool
	// kind is the column's OpenAPI type. Empty means string.
	kind string
	cell func(T) any
}

// table converts objects and lists of T to Tables.
type table[T object] []column[T]

func (t table[T]) ConvertToTable(_ context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	out := &metav1.Table{Rows: []metav1.TableRow{}}
	if o, ok := options.(*metav1.TableOptions); !ok || o == nil || !o.NoHeaders {
		out.ColumnDefinitions = t.definitions()
	}
	addRow := func(obj runtime.Object) error {
		item, ok := obj.(T)
		if !ok {
			return fmt.Errorf("make a table row: got %T, want %T", obj, item)
		}
		cells := []any{item.GetName()}
		for _, c := range t {
			cells = append(cells, c.cell(item))
		}
		out.Rows = append(out.Rows, metav1.TableRow{Cells: cells, Object: runtime.RawExtension{Object: obj}})
		return nil
	}
	if item, ok := obj.(T); ok {
		out.ResourceVersion = item.GetResourceVersion()
		return out, addRow(obj)
	}
	list, err := meta.ListAccessor(obj)
	if err != nil {
		return nil, err
	}
	out.ResourceVersion = list.GetResourceVersion()
	out.Continue = list.GetContinue()
	out.RemainingItemCount = list.GetRemainingItemCount()
	if !meta.IsListType(obj) {
		return out, nil // the Status of a delete
	}
	return out, meta.EachListItem(obj, addRow)
}

func (t table[T]) definitions() []metav1.TableColumnDefinition {
	out := []metav1.TableColumnDefinition{{Name: "Name", Type: "string", Format: "name", Description: "The object's name."}}
	for _, c := range t {
		definition := metav1.TableColumnDefinition{Name: c.name, Type: cmp.Or(c.kind, "string"), Description: c.description}
		if c.wide {
			definition.Priority = 1
		}
		out = append(out, definition)
	}
	return out
}

func ageColumn[T object]() column[T] {
	return column[T]{name: "Age", description: "The time since the object was created.", cell: func(o T) any {
		return metatable.ConvertToHumanReadableDateType(o.GetCreationTimestamp())
	}}
}

func clusterTable() table[*clusterv1alpha1.Cluster] {
	type row = *clusterv1alpha1.Cluster
	const none = "<none>"
	return table[row]{
		{name: "Version", description: "The member's Kubernetes version.", cell: func(c row) any { return c.Status.KubernetesVersion }},
		{name: "Mode", description: "Which side opens the connection.", cell: func(c row) any { return string(c.Spec.SyncMode) }},
		{name: "Ready", description: "The status of the Ready condition.", cell: func(c row) any {
			if ready := meta.FindStatusCondition(c.Status.Conditions, clusterv1alpha1.ClusterConditionReady); ready != nil {
				return string(ready.Status)
			}
			return string(metav1.ConditionUnknown)
		}},
		ageColumn[row](),
		{name: "Zones", description: "The zones that the member spans.", wide: true, cell: func(c row) any { return cmp.Or(strings.Join(c.Spec.Zones, ","), none) }},
		{name: "Region", description: "The member's region.", wide: true, cell: func(c row) any { return cmp.Or(c.Spec.Region, none) }},
		{name: "Provider", description: "Who hosts the member.", wide: true, cell: func(c row) any { return cmp.Or(c.Spec.Provider, none) }},
		{name: "API-Endpoint", description: "The URL of the member's API server.", wide: true, cell: func(c row) any { return redact.Address(c.Spec.APIEndpoint) }},
		{name: "Proxy-URL", description: "The proxy on the way, without its login.", wide: true, cell: func(c row) any {
			return cmp.Or(redact.Address(c.Spec.ProxyURL), none)
		}},
	}
}

func absentClusterTable() table[*fleetv1.AbsentCluster] {
	type row = *fleetv1.AbsentCluster
	return table[row]{
		{name: "Cluster", description: "The name that the cluster had.", cell: func(a row) any { return a.Spec.ClusterName }},
		{name: "API-Endpoint", description: "The URL that its API server had.", cell: func(a row) any { return redact.Address(a.Spec.ClusterSpec.APIEndpoint) }},
		ageColumn[row](),
	}
}

func resourceRegistryTable() table[*searchv1alpha1.ResourceRegistry] {
	type row = *searchv1alpha1.ResourceRegistry
	return table[row]{
		{name: "Created At", description: "When the object was created.", kind: "date", cell: func(r row) any {
			return r.CreationTimestamp.UTC().Format(time.RFC3339)
		}},
	}
}

func secretTable() table[*corev1.Secret] {
	type row = *corev1.Secret
	return table[row]{
		{name: "Type", description: "The Secret's type.", cell: func(s row) any { return string(s.Type) }},
		{name: "Data", description: "The number of keys.", kind: "integer", cell: func(s row) any { return int64(len(s.Data)) }},
		ageColumn[row](),
	}
}
