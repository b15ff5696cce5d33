package capacity

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"

	corev1 "k8s.io/api/core/v1"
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

var errRefused = errors.New("the credential may not list them")

// node is the part of a Node, or of a NodeMetrics, that is counted.
type node struct {
	Metadata struct {
		Labels map[string]string `json:"labels"`
	} `json:"metadata"`
	Status struct {
		Capacity    corev1.ResourceList `json:"capacity"`
		Allocatable corev1.ResourceList `json:"allocatable"`
		Conditions  []struct {
			Type   corev1.NodeConditionType `json:"type"`
			Status corev1.ConditionStatus   `json:"status"`
		} `json:"conditions"`
	} `json:"status"`
	Usage corev1.ResourceList `json:"usage"`
}

type page struct {
	Metadata struct {
		Continue string `json:"continue"`
	} `json:"metadata"`
	Items []node `json:"items"`
}

// read returns no sample if the outcome is unknown. A sample may come with an error, which says what it lacks.
func read(ctx context.Context, state *member.State) (*Sample, error) {
	if _, served := state.APIs.Find(corev1.SchemeGroupVersion.WithResource("nodes")); !served {
		return &Sample{}, nil
	}
	m := &clusterv1alpha1.Metrics{Capacity: corev1.ResourceList{}, Allocatable: corev1.ResourceList{}}
	switch err := list(ctx, state.Conn, "/api/v1/nodes", func(n *node) { count(m, n) }); {
	case errors.Is(err, errRefused):
		return &Sample{}, err
	case err != nil:
		return nil, err
	}
	if _, served := state.APIs.Find(schema.GroupVersionResource{Group: "metrics.k8s.io", Version: "v1beta1", Resource: "nodes"}); !served {
		return &Sample{Metrics: m}, nil
	}
	usage := corev1.ResourceList{}
	err := list(ctx, state.Conn, "/apis/metrics.k8s.io/v1beta1/nodes", func(n *node) { add(usage, n.Usage) })
	if err == nil {
		m.Usage = usage
	}
	return &Sample{Metrics: m}, err
}

func count(m *clusterv1alpha1.Metrics, n *node) {
	m.Nodes++
	for _, c := range n.Status.Conditions {
		if c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue {
			m.ReadyNodes++
			break
		}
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

func list(ctx context.Context, conn *member.Conn, path string, visit func(*node)) error {
	query := url.Values{"limit": {pageSize}}
	for {
		p, err := get(ctx, conn, path+"?"+query.Encode())
		if err != nil {
			return fmt.Errorf("list %s: %w", path, err)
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

func get(ctx context.Context, conn *member.Conn, target string) (*page, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, target, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	resp, err := conn.Own(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	switch resp.StatusCode {
	case http.StatusOK:
		var p page
		return &p, json.NewDecoder(io.LimitReader(resp.Body, maxPageBytes)).Decode(&p)
	case http.StatusForbidden:
		return nil, errRefused
	}
	return nil, fmt.Errorf("the cluster answered %s", resp.Status)
}
