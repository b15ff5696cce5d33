package fleettest

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Kubelet stands in for the kubelets of some nodes, so that a real API server has logs to serve. It runs nothing and
// watches nothing: its user writes the logs, and the status of the pods. Its methods may be called concurrently.
type Kubelet struct {
	member *Member
	nodes  []string
	server *httptest.Server

	mu      sync.Mutex // guards logs and handler
	logs    map[[3]string]*ContainerLog
	handler http.Handler
}

// StartKubelet serves the logs of the pods on some nodes until Close. It registers the nodes that do not exist yet, and
// changes only the address of the others.
func (m *Member) StartKubelet(ctx context.Context, nodes ...string) (*Kubelet, error) {
	k := &Kubelet{member: m, nodes: nodes, logs: map[[3]string]*ContainerLog{}}
	mux := http.NewServeMux()
	mux.HandleFunc("GET /containerLogs/{namespace}/{pod}/{container}", func(w http.ResponseWriter, req *http.Request) {
		k.Log(req.PathValue("namespace"), req.PathValue("pod"), req.PathValue("container")).ServeHTTP(w, req)
	})
	k.handler = mux
	k.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		k.mu.Lock()
		handler := k.handler
		k.mu.Unlock()
		handler.ServeHTTP(w, req)
	}))
	k.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	k.server.EnableHTTP2, k.server.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	k.server.StartTLS()
	m.fleet.onClose(k.Close)

	address := fmt.Appendf(nil, `{"status":{"addresses":[{"type":"Hostname","address":"localhost"}],"daemonEndpoints":{"kubeletEndpoint":{"Port":%d}}}}`,
		k.server.Listener.Addr().(*net.TCPAddr).Port)
	for _, name := range nodes {
		_, err := m.Client.CoreV1().Nodes().Create(ctx, &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
		if err == nil || apierrors.IsAlreadyExists(err) {
			_, err = m.Client.CoreV1().Nodes().Patch(ctx, name, types.StrategicMergePatchType, address, metav1.PatchOptions{}, "status")
		}
		if err != nil {
			return nil, fmt.Errorf("register the node %q in %q: %w", name, m.Name, err)
		}
	}
	return k, nil
}

// NewKubelet is StartKubelet for a test.
func (m *Member) NewKubelet(t testing.TB, nodes ...string) *Kubelet {
	t.Helper()
	k, err := m.StartKubelet(t.Context(), nodes...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(k.Close)
	return k
}

// Log returns the log of a container. At first it is empty, and the container runs.
func (k *Kubelet) Log(namespace, pod, container string) *ContainerLog {
	k.mu.Lock()
	defer k.mu.Unlock()
	key := [3]string{namespace, pod, container}
	if k.logs[key] == nil {
		k.logs[key] = NewContainerLog(pod, container)
	}
	return k.logs[key]
}

// RunPod creates a pod on the first node, with a status that says that its containers run.
func (k *Kubelet) RunPod(ctx context.Context, pod *corev1.Pod) (*corev1.Pod, error) {
	pods := k.member.Client.CoreV1().Pods(pod.Namespace)
	pod = pod.DeepCopy()
	pod.Spec.NodeName = k.nodes[0]
	pod, err := pods.Create(ctx, pod, metav1.CreateOptions{})
	if err != nil {
		return nil, err
	}
	pod.Status.Phase = corev1.PodRunning
	for _, c := range pod.Spec.Containers {
		pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses, corev1.ContainerStatus{
			Name: c.Name, Image: c.Image, Ready: true, ContainerID: "simulated://" + string(pod.UID) + "-" + c.Name,
			State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}},
		})
	}
	return pods.UpdateStatus(ctx, pod, metav1.UpdateOptions{})
}

// Wrap puts a handler before the kubelet's, to serve further paths or to inject faults.
func (k *Kubelet) Wrap(wrap func(next http.Handler) http.Handler) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.handler = wrap(k.handler)
}

// Cut breaks all connections, as a restart of a kubelet does.
func (k *Kubelet) Cut() { k.server.CloseClientConnections() }

// Close ends the server.
func (k *Kubelet) Close() { _ = k.server.Config.Close() }
