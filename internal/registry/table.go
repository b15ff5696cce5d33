package registry

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/redact"
)

type object interface {
	runtime.Object
	metav1.Object
}

// Column is one column after Name in the Table of T.
type Column[T object] struct {
	Name, Description string
	Wide              bool
	// Kind is the column's OpenAPI type. Empty means string.
	Kind string
	Cell func(T) any
	// CellAt takes the place of Cell where that depends on the time.
	CellAt func(T, time.Time) any
}

// Table converts objects and lists of T to Tables.
type Table[T object] []Column[T]

func (t Table[T]) ConvertToTable(_ context.Context, obj, options runtime.Object) (*metav1.Table, error) {
	return t.convertAt(time.Now(), obj, options)
}

func (t Table[T]) convertAt(now time.Time, obj, options runtime.Object) (*metav1.Table, error) {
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
			if c.CellAt != nil {
				cells = append(cells, c.CellAt(item, now))
			} else {
				cells = append(cells, c.Cell(item))
			}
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

func (t Table[T]) definitions() []metav1.TableColumnDefinition {
	out := []metav1.TableColumnDefinition{{Name: "Name", Type: "string", Format: "name", Description: "The object's name."}}
	for _, c := range t {
		definition := metav1.TableColumnDefinition{Name: c.Name, Type: cmp.Or(c.Kind, "string"), Description: c.Description}
		if c.Wide {
			definition.Priority = 1
		}
		out = append(out, definition)
	}
	return out
}

func ageColumn[T object]() Column[T] {
	return Column[T]{Name: "Age", Description: "The time since the object was created.", CellAt: func(o T, now time.Time) any {
		return duration.HumanDuration(now.Sub(o.GetCreationTimestamp().Time))
	}}
}

func clusterTable() Table[*clusterv1alpha1.Cluster] {
	type row = *clusterv1alpha1.Cluster
	const none = "<none>"
	return Table[row]{
		{Name: "Version", Description: "The member's Kubernetes version.", Cell: func(c row) any { return c.Summary().Version }},
		{Name: "Mode", Description: "Which side opens the connection.", Cell: func(c row) any { return string(c.Spec.SyncMode) }},
		{Name: "Ready", Description: "The status of the Ready condition.", Cell: func(c row) any {
			if ready := meta.FindStatusCondition(c.Status.Conditions, clusterv1alpha1.ClusterConditionReady); ready != nil {
				return string(ready.Status)
			}
			return string(metav1.ConditionUnknown)
		}},
		ageColumn[row](),
		{Name: "Zones", Description: "The zones that the member spans.", Wide: true, Cell: func(c row) any { return cmp.Or(strings.Join(c.Spec.Zones, ","), none) }},
		{Name: "Region", Description: "The member's region.", Wide: true, Cell: func(c row) any { return cmp.Or(c.Spec.Region, none) }},
		{Name: "Provider", Description: "Who hosts the member.", Wide: true, Cell: func(c row) any { return cmp.Or(c.Spec.Provider, none) }},
		{Name: "API-Endpoint", Description: "The URL of the member's API server.", Wide: true, Cell: func(c row) any { return redact.Address(c.Spec.APIEndpoint) }},
		{Name: "Proxy-URL", Description: "The proxy on the way, without its login.", Wide: true, Cell: func(c row) any {
			return cmp.Or(redact.Address(c.Spec.ProxyURL), none)
		}},
		{Name: "Guards", Description: "Whether the gateway refuses changes to the member.", Wide: true, CellAt: func(c row, now time.Time) any {
			return cmp.Or(fleet.GuardsOf(c.Annotations).Summary(now), none)
		}},
	}
}

func absentClusterTable() Table[*fleetv1.AbsentCluster] {
	type row = *fleetv1.AbsentCluster
	return Table[row]{
		{Name: "Cluster", Description: "The name that the cluster had.", Cell: func(a row) any { return a.Spec.ClusterName }},
		{Name: "API-Endpoint", Description: "The URL that its API server had.", Cell: func(a row) any { return redact.Address(a.Spec.ClusterSpec.APIEndpoint) }},
		ageColumn[row](),
	}
}

func resourceRegistryTable() Table[*searchv1alpha1.ResourceRegistry] {
	type row = *searchv1alpha1.ResourceRegistry
	return Table[row]{
		{Name: "Created At", Description: "When the object was created.", Kind: "date", Cell: func(r row) any {
			return r.CreationTimestamp.UTC().Format(time.RFC3339)
		}},
	}
}

func secretTable() Table[*corev1.Secret] {
	type row = *corev1.Secret
	return Table[row]{
		{Name: "Type", Description: "The Secret's type.", Cell: func(s row) any { return string(s.Type) }},
		{Name: "Data", Description: "The number of keys.", Kind: "integer", Cell: func(s row) any { return int64(len(s.Data)) }},
		ageColumn[row](),
	}
}
