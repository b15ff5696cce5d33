package capacity

import (
	"context"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/member"
)

const (
	pageSize     = "250"
	maxPageBytes = 32 << 20
	// maxResources keeps a member from filling its Cluster with resource names.
	maxResources = 64
)

// node is the part of a Node, or of a NodeMetrics, that is counted.
type node struct {
	Metadata struct {
		Labels map[string]string `json:"labels"`
	} `json:"metadata"`
	Status struct {
		Capacity    corev1.ResourceList `json:"capacity"`
		Allocatable corev1.ResourceList `json:"allocatable"`
		Conditions  []condition         `json:"conditions"`
	} `json:"status"`
	Usage corev1.ResourceList `json:"usage"`
}

type condition struct {
	Type   corev1.NodeConditionType `json:"type"`
	Status corev1.ConditionStatus   `json:"status"`
}

// read adds up a member's nodes. It returns no sample if they cannot be listed for now.
// A sample may come with an error, which says what it lacks.
func read(ctx context.Context, state *member.State) (*Sample, error) {
	nodes := corev1.SchemeGroupVersion.WithResource("nodes")
	if _, served := state.APIs.Find(nodes); !served {
		return &Sample{}, nil
	}
	m := &clusterv1alpha1.Metrics{Capacity: corev1.ResourceList{}, Allocatable: corev1.ResourceList{}}
	switch err := list(ctx, state.Conn, nodes, func(n *node) { count(m, n) }); {
	case apierrors.IsForbidden(err):
		return &Sample{}, err
	case err != nil:
		return nil, err
	}
	nodeMetrics := schema.GroupVersionResource{Group: "metrics.k8s.io", Version: "v1beta1", Resource: "nodes"}
	if _, served := state.APIs.Find(nodeMetrics); !served {
		return &Sample{Metrics: m}, nil
	}
	usage := corev1.ResourceList{}
	err := list(ctx, state.Conn, nodeMetrics, func(n *node) { add(usage, n.Usage) })
	if err == nil {
		m.Usage = usage
	}
	return &Sample{Metrics: m}, err
}

func count(m *clusterv1alpha1.Metrics, n *node) {
	m.Nodes++
	if slices.Contains(n.Status.Conditions, condition{corev1.NodeReady, corev1.ConditionTrue}) {
		m.ReadyNodes++
	}
	_, controlPlane := n.Metadata.Labels["node-role.kubernetes.io/control-plane"]
	_, master := n.Metadata.Labels["node-role.kubernetes.io/master"]
	if controlPlane || master {
		m.ControlPlaneNodes++
	}
	add(m.Capacity, n.Status.Capacity)
	add(m.Allocatable, n.Status.Allocatable)
}

func add(total, more corev1.ResourceList) {
	for _, name := range slices.Sorted(maps.Keys(more)) {
		if sum, known := total[name]; known || len(total) < maxResources {
			sum.Add(more[name])
			total[name] = sum
		}
	}
}

func list(ctx context.Context, conn *member.Conn, resource schema.GroupVersionResource, visit func(*node)) error {
	query := url.Values{"limit": {pageSize}}
	for {
		var p struct {
			Metadata metav1.ListMeta `json:"metadata"`
			Items    []node          `json:"items"`
		}
		if err := conn.ReadJSON(ctx, member.Request{AsGateway: true, Verb: "list", Resource: resource, Query: query}, maxPageBytes, &p); err != nil {
			return fmt.Errorf("list %s: %w", resource.GroupResource(), err)
		}
		for i := range p.Items {
			visit(&p.Items[i])
		}
		if p.Metadata.Continue == "" {
			return nil
		}
		query.Set("continue", p.Metadata.Continue)
	}
}

// Sample is the outcome of one read of a member. It is immutable.
type Sample struct {
	// Metrics are nil if the member has no nodes API, or refuses it.
	Metrics *clusterv1alpha1.Metrics
}

// ApplyTo puts the sample in a status, keeping what other controllers wrote. It replaces the
// status's pointers, and changes nothing behind them. A nil sample changes nothing.
func (s *Sample) ApplyTo(status *clusterv1alpha1.ClusterStatus) {
	if s == nil {
		return
	}
	m := s.Metrics
	if m == nil {
		m, status.NodeSummary = &clusterv1alpha1.Metrics{}, nil
	} else {
		status.NodeSummary = &clusterv1alpha1.NodeSummary{TotalNum: m.Nodes, ReadyNum: m.ReadyNodes, ControlPlaneNum: m.ControlPlaneNodes}
	}
	var resources clusterv1alpha1.ResourceSummary
	if status.ResourceSummary != nil {
		resources = *status.ResourceSummary
	}
	resources.Capacity, resources.Allocatable = m.Capacity.DeepCopy(), m.Allocatable.DeepCopy()
	if moved(resources.Usage, m.Usage, m.Capacity) {
		resources.Usage = m.Usage.DeepCopy()
	}
	status.ResourceSummary = &resources
	if equality.Semantic.DeepEqual(resources, clusterv1alpha1.ResourceSummary{}) {
		status.ResourceSummary = nil
	}
}

// moved reports whether a usage differs from the stored one by more than a tenth, and by more than
// a fiftieth of the capacity. Usage differs at every read, and each write reaches every watcher.
func moved(stored, now, capacity corev1.ResourceList) bool {
	for name, quantity := range now {
		old, known := stored[name]
		limit := capacity[name]
		was := old.AsApproximateFloat64()
		if !known || math.Abs(quantity.AsApproximateFloat64()-was) > max(was/10, limit.AsApproximateFloat64()/50) {
			return true
		}
	}
	return len(stored) != len(now)
}
