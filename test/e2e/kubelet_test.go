package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// kubelet stands in for a node, so that a real API server has logs and exec to serve.
type kubelet struct {
	name  string
	lines chan string
}

// startKubelet registers a node of a new name in a member.
func startKubelet(t *testing.T, m *fleettest.Member) *kubelet {
	t.Helper()
	k := &kubelet{name: uniqueName("node"), lines: make(chan string)}
	mux := http.NewServeMux()
	mux.HandleFunc("/containerLogs/", k.serveLogs)
	mux.HandleFunc("/exec/", k.serveExec)
	server := httptest.NewTLSServer(mux)
	t.Cleanup(func() {
		close(k.lines)
		server.Close()
	})

	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: k.name}}
	node.Status.Addresses = []corev1.NodeAddress{{Type: corev1.NodeHostName, Address: "localhost"}}
	node.Status.DaemonEndpoints.KubeletEndpoint.Port = int32(server.Listener.Addr().(*net.TCPAddr).Port)
	_, err := m.Client.CoreV1().Nodes().Create(t.Context(), node, metav1.CreateOptions{})
	noError(t, err)
	return k
}

// log hands a line to the client that follows a log.
func (k *kubelet) log(t *testing.T, line string) {
	t.Helper()
	select {
	case k.lines <- line:
	case <-time.After(fleettest.Patience):
		t.Fatalf("nobody follows the log to read %q", line)
	}
}

func (k *kubelet) serveLogs(w http.ResponseWriter, req *http.Request) {
	for {
		_ = http.NewResponseController(w).Flush()
		select {
		case line, open := <-k.lines:
			if !open {
				return
			}
			_, _ = fmt.Fprintln(w, line)
		case <-req.Context().Done():
			return
		}
	}
}

func (k *kubelet) serveExec(w http.ResponseWriter, req *http.Request) {
	options, err := remotecommand.NewOptions(req)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	remotecommand.ServeExec(w, req, k, "", "", "", req.URL.Query()["command"], options,
		fleettest.Patience, fleettest.Patience, remotecommand.SupportedStreamingProtocols)
}

// ExecInContainer prints the command and then its input.
func (k *kubelet) ExecInContainer(_ context.Context, _, _, _ string, cmd []string, in io.Reader, out, _ io.WriteCloser,
	_ bool, _ <-chan remotecommand.TerminalSize, _ time.Duration) error {
	if _, err := fmt.Fprintf(out, "%q ", cmd); err != nil || in == nil {
		return err
	}
	_, err := io.Copy(out, in)
	return err
}
