package fleettest

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// The names of images lead to a closed port, so that no node asks a registry.
const (
	// Image is the one that every node has. It holds busybox.
	Image = "127.0.0.1:1/busybox:1"
	// MissingImage cannot be pulled.
	MissingImage = "127.0.0.1:1/missing:1"
)

// A Behavior is what a container does, on a real node and on a simulated one alike. Its value is a shell script.
type Behavior string

// The behaviors that a simulated node knows. It takes any other container for one that serves.
const (
	// Serves runs until it is told to stop.
	Serves Behavior = "trap exit TERM; echo serving; sleep inf & wait"
	// NeverReady runs too, but fails its readiness probe.
	NeverReady Behavior = "trap exit TERM; echo waiting; sleep inf & wait"
	// Completes exits with the status 0.
	Completes Behavior = "echo done"
	// Crashes exits with the status 1, after it has been ready for a moment.
	Crashes Behavior = "sleep 2; echo giving up; exit 1"
	// ExceedsMemory is killed by the kernel at its memory limit.
	ExceedsMemory Behavior = "sleep 1; exec tail /dev/zero"
)

// Container returns a container called "main" that behaves so.
func (b Behavior) Container() corev1.Container {
	c := corev1.Container{Name: "main", Image: Image, Command: []string{"sh", "-c", string(b)}}
	switch b {
	case NeverReady:
		c.ReadinessProbe = &corev1.Probe{ProbeHandler: corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"false"}}}}
	case ExceedsMemory:
		c.Resources.Limits = corev1.ResourceList{corev1.ResourceMemory: resource.MustParse("32Mi")}
	}
	return c
}

// HasRealNodes reports whether NewNode starts a real node, which takes root on Linux.
func HasRealNodes() bool { return runtime.GOOS == "linux" && os.Geteuid() == 0 }

// NewNode gives the member a node until the test ends, and returns its name once it takes pods. That needs
// RunControllers. The node is real if HasRealNodes, and simulated otherwise. A member can have one such node.
func (m *Member) NewNode(t testing.TB) string {
	t.Helper()
	// The API server reaches a kubelet by its node's name.
	const name = "localhost"
	if !HasRealNodes() {
		return m.NewSimulatedNode(t, name).Name
	}
	n, err := m.startRealNode(t.Context(), name)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := n.stop(context.WithoutCancel(t.Context())); err != nil {
			t.Error(err)
		}
		if t.Failed() {
			t.Logf("the kubelet's log ends:\n%s", n.logTail())
		}
	})
	if err := n.process.await(t.Context(), startTimeout, func() error { return m.takesPods(t.Context(), name) }); err != nil {
		t.Fatalf("start the node of %q: %v", m.Name, err)
	}
	return name
}

// takesPods succeeds once the controllers have seen that a node is ready.
func (m *Member) takesPods(ctx context.Context, name string) error {
	node, err := m.Client.CoreV1().Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return err
	}
	ready := slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	if !ready || len(node.Spec.Taints) > 0 {
		return fmt.Errorf("node %q has the taints %v and the conditions %v", name, node.Spec.Taints, node.Status.Conditions)
	}
	return nil
}
