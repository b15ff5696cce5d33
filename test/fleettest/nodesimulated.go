package fleettest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/kubernetes"
)

// SimulatedNode runs nothing. It renews its Lease, and writes the statuses that a kubelet would write for its node
// and for pods with a Behavior. The controllers and the scheduler take it for a real one. For logs, add a Kubelet.
type SimulatedNode struct {
	// Name is also the value of the label kubernetes.io/hostname.
	Name string

	client           kubernetes.Interface
	silent, pressure atomic.Bool

	mu      sync.Mutex              // guards started
	started map[types.UID]time.Time // when each pod's containers first ran
}

// NewSimulatedNode gives the member a node until the test ends, and returns once it takes pods. That needs RunControllers.
func (m *Member) NewSimulatedNode(t testing.TB, name string) *SimulatedNode {
	t.Helper()
	n := &SimulatedNode{Name: name, client: m.Client, started: map[types.UID]time.Time{}}
	if err := n.register(t.Context()); err != nil {
		t.Fatal(err)
	}
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	repeat := func(period time.Duration, step func(context.Context) error) {
		wg.Go(func() {
			// As with a kubelet, what fails is done in the next round.
			_ = wait.PollUntilContextCancel(t.Context(), period, false, func(ctx context.Context) (bool, error) {
				if !n.silent.Load() {
					_ = step(ctx)
				}
				return false, nil
			})
		})
	}
	repeat(time.Second, n.syncNode)
	repeat(time.Second/2, n.syncPods)
	Eventually(t, func() error { return m.takesPods(t.Context(), name) })
	return n
}

// Silence makes it write nothing until Restore, as when its machine has died.
func (n *SimulatedNode) Silence() { n.silent.Store(true) }

// Restore ends Silence.
func (n *SimulatedNode) Restore() { n.silent.Store(false) }

// SetMemoryPressure sets that condition of the node. It evicts no pod.
func (n *SimulatedNode) SetMemoryPressure(short bool) { n.pressure.Store(short) }

// register creates the node, which is not ready at first.
func (n *SimulatedNode) register(ctx context.Context) error {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: n.Name, Labels: map[string]string{corev1.LabelHostname: n.Name, corev1.LabelOSStable: "linux"}}}
	node.Status.NodeInfo.KubeletVersion = "v" + KubernetesVersion
	node.Status.Capacity = corev1.ResourceList{
		corev1.ResourceCPU: resource.MustParse("8"), corev1.ResourceMemory: resource.MustParse("32Gi"), corev1.ResourcePods: resource.MustParse("250"),
	}
	setNodeCondition(node, corev1.NodeReady, corev1.ConditionFalse, "KubeletNotReady", "container runtime status check may not have completed yet")
	_, nodeErr := n.client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
	_, leaseErr := n.client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Create(ctx, &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: n.Name}}, metav1.CreateOptions{})
	return errors.Join(nodeErr, leaseErr)
}

func (n *SimulatedNode) syncNode(ctx context.Context) error {
	renewal := `{"spec":{"renewTime":"` + time.Now().UTC().Format(metav1.RFC3339Micro) + `"}}`
	_, leaseErr := n.client.CoordinationV1().Leases(corev1.NamespaceNodeLease).Patch(ctx, n.Name, types.MergePatchType, []byte(renewal), metav1.PatchOptions{})
	node, err := n.client.CoreV1().Nodes().Get(ctx, n.Name, metav1.GetOptions{})
	if err := errors.Join(leaseErr, err); err != nil {
		return err
	}
	before := node.Status.DeepCopy()
	setNodeCondition(node, corev1.NodeReady, corev1.ConditionTrue, "KubeletReady", "kubelet is posting ready status")
	setNodeCondition(node, corev1.NodeDiskPressure, corev1.ConditionFalse, "KubeletHasNoDiskPressure", "kubelet has no disk pressure")
	setNodeCondition(node, corev1.NodePIDPressure, corev1.ConditionFalse, "KubeletHasSufficientPID", "kubelet has sufficient PID available")
	if n.pressure.Load() {
		setNodeCondition(node, corev1.NodeMemoryPressure, corev1.ConditionTrue, "KubeletHasInsufficientMemory", "kubelet has insufficient memory available")
	} else {
		setNodeCondition(node, corev1.NodeMemoryPressure, corev1.ConditionFalse, "KubeletHasSufficientMemory", "kubelet has sufficient memory available")
	}
	if !equality.Semantic.DeepEqual(before, &node.Status) {
		_, err = n.client.CoreV1().Nodes().UpdateStatus(ctx, node, metav1.UpdateOptions{})
	}
	return err
}

func setNodeCondition(node *corev1.Node, name corev1.NodeConditionType, status corev1.ConditionStatus, reason, message string) {
	now, all := metav1.Now(), node.Status.Conditions
	condition := corev1.NodeCondition{Type: name, Status: status, Reason: reason, Message: message, LastHeartbeatTime: now, LastTransitionTime: now}
	if i := slices.IndexFunc(all, func(c corev1.NodeCondition) bool { return c.Type == name }); i < 0 {
		node.Status.Conditions = append(all, condition)
	} else if all[i].Status != status {
		all[i] = condition
	}
}

func (n *SimulatedNode) syncPods(ctx context.Context) error {
	list, err := n.client.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + n.Name})
	if err != nil {
		return err
	}
	var pods errgroup.Group
	for i := range list.Items {
		pods.Go(func() error { return n.syncPod(ctx, &list.Items[i]) })
	}
	return pods.Wait()
}

func (n *SimulatedNode) syncPod(ctx context.Context, pod *corev1.Pod) error {
	pods := n.client.CoreV1().Pods(pod.Namespace)
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		if pod.DeletionTimestamp == nil {
			return nil
		}
		return pods.Delete(ctx, pod.Name, metav1.DeleteOptions{GracePeriodSeconds: new(int64(0)), Preconditions: &metav1.Preconditions{UID: &pod.UID}})
	}
	before := pod.Status.DeepCopy()
	err := n.advance(ctx, pod, time.Now().Truncate(time.Second))
	if err == nil && !equality.Semantic.DeepEqual(before, &pod.Status) {
		_, err = pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
	}
	return err
}
