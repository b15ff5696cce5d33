package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	utilexec "k8s.io/utils/exec"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// kubelet is a fleettest.Kubelet that also serves commands and ports, and hands each line of a log to one client.
// Its containers say where they are as "POD in CLUSTER".
type kubelet struct {
	name, cluster string
	// dir is the working folder of all its containers.
	dir   string
	lines chan string
	calls atomic.Int32
	ended <-chan struct{}
}

// startKubelet registers a node of a new name in a member.
func startKubelet(t *testing.T, m *fleettest.Member) *kubelet {
	t.Helper()
	return startNamedKubelet(t, m, uniqueName("node"))
}

func startNamedKubelet(t *testing.T, m *fleettest.Member, name string) *kubelet {
	t.Helper()
	k := &kubelet{name: name, cluster: m.Name, dir: t.TempDir(), lines: make(chan string), ended: t.Context().Done()}
	mux := http.NewServeMux()
	mux.HandleFunc("/containerLogs/{namespace}/{pod}/{container}", k.serveLogs)
	mux.HandleFunc("/exec/{namespace}/{pod}/{container}", k.serveCommand)
	mux.HandleFunc("/attach/{namespace}/{pod}/{container}", k.serveCommand)
	mux.HandleFunc("/portForward/{namespace}/{pod}", k.servePortForward)
	m.NewKubelet(t, name).Wrap(func(http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			k.calls.Add(1)
			mux.ServeHTTP(w, req)
		})
	})
	t.Cleanup(func() { close(k.lines) })
	return k
}

// log hands a line to the client that follows a log.
func (k *kubelet) log(t *testing.T, line string) {
	t.Helper()
	select {
	case k.lines <- line:
	case <-time.After(fleettest.Timeout):
		t.Fatalf("nobody follows the log to read %q", line)
	}
}

func (k *kubelet) place(pod string) string { return pod + " in " + k.cluster }

func (k *kubelet) serveLogs(w http.ResponseWriter, req *http.Request) {
	_, _ = fmt.Fprintln(w, "log of", k.place(req.PathValue("pod")))
	for req.URL.Query().Get("follow") == "true" {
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

func (k *kubelet) serveCommand(w http.ResponseWriter, req *http.Request) {
	options, err := remotecommand.NewOptions(req)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	pod, protocols := req.PathValue("pod"), remotecommand.SupportedStreamingProtocols
	if strings.HasPrefix(req.URL.Path, "/attach/") {
		remotecommand.ServeAttach(w, req, k, pod, "", "", options, fleettest.Timeout, fleettest.Timeout, protocols)
		return
	}
	remotecommand.ServeExec(w, req, k, pod, "", "", req.URL.Query()["command"], options, fleettest.Timeout, fleettest.Timeout, protocols)
}

func (k *kubelet) servePortForward(w http.ResponseWriter, req *http.Request) {
	options, err := portforward.NewV4Options(req)
	if err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	portforward.ServePortForward(w, req, k, req.PathValue("pod"), "", options, fleettest.Timeout, fleettest.Timeout, portforward.SupportedProtocols)
}

// ExecInContainer runs sh, with the container's place in $PLACE, and the programs that kubectl cp
// needs. For any other command it prints the command and then its input.
func (k *kubelet) ExecInContainer(ctx context.Context, pod, _, _ string, cmd []string, in io.Reader, out, errOut io.WriteCloser,
	_ bool, _ <-chan remotecommand.TerminalSize, _ time.Duration) error {
	if len(cmd) == 0 || (cmd[0] != "sh" && cmd[0] != "tar" && cmd[0] != "test") {
		return echoAfter(fmt.Sprintf("%q ", cmd), in, out)
	}
	process := exec.CommandContext(ctx, cmd[0], cmd[1:]...)
	process.Dir, process.Stdin, process.Stdout, process.Stderr = k.dir, in, out, errOut
	process.Env = append(process.Environ(), "PLACE="+k.place(pod))
	err := process.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return utilexec.CodeExitError{Err: err, Code: exit.ExitCode()}
	}
	if err == nil && cmd[0] == "tar" && cmd[1] == "cf" {
		// The API server closes its socket as soon as a command ends, and kubectl's next ping then
		// resets it, with the output that it still holds. kubectl cp leaves at the archive's end.
		<-k.ended
	}
	return err
}

// AttachContainer prints the container's place and then its input.
func (k *kubelet) AttachContainer(_ context.Context, pod, _, _ string, in io.Reader, out, _ io.WriteCloser,
	_ bool, _ <-chan remotecommand.TerminalSize) error {
	return echoAfter("attached to "+k.place(pod)+": ", in, out)
}

// PortForward sends the port and the pod's place, and then what it receives.
func (k *kubelet) PortForward(_ context.Context, pod, _ string, port int32, stream io.ReadWriteCloser) error {
	return echoAfter(fmt.Sprintf("port %d of %s: ", port, k.place(pod)), stream, stream)
}

func echoAfter(greeting string, in io.Reader, out io.Writer) error {
	if _, err := io.WriteString(out, greeting); err != nil || in == nil {
		return err
	}
	_, err := io.Copy(out, in)
	return err
}
