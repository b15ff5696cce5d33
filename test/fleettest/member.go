package fleettest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
)

// MemberOptions describes an API server.
type MemberOptions struct {
	// Name is the name of its kubeconfig context.
	Name string
	// Version is a Kubernetes release such as "1.25.4". Empty means the fleet's.
	Version string
	// EtcdURL is an etcd in which it keeps its keys under "/registry". Empty means the fleet's.
	EtcdURL string
	// Args are further flags of kube-apiserver. They override the usual ones.
	Args []string
}

// Member is a real kube-apiserver with RBAC. Without RunScheduler and a node, pods stay Pending. Without
// RunControllers, nothing is garbage collected, and a deleted namespace stays Terminating.
type Member struct {
	// Name is the name of its kubeconfig context.
	Name string
	// Address is its host and port, which stay the same across restarts.
	Address string
	// Client and Dynamic reach it directly, as Admin.
	Client  kubernetes.Interface
	Dynamic dynamic.Interface

	fleet   *Fleet
	program string
	args    []string
	log     string
	process *process
}

// StartMember starts a further, empty API server, which is not among Members.
func (f *Fleet) StartMember(ctx context.Context, o MemberOptions) (*Member, error) {
	programs := f.Programs
	if o.Version != "" {
		var err error
		if programs, err = FindKubernetes(ctx, o.Version); err != nil {
			return nil, err
		}
	}
	port, err := f.reservePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(f.Dir, "member")
	if err != nil {
		return nil, err
	}
	m := &Member{
		Name: o.Name, Address: port.address(), fleet: f, program: programs.APIServer,
		args: slices.Concat(f.apiServerArgs(filepath.Base(dir), o.EtcdURL, port.number), inTests("--enable-priority-and-fairness=false"), o.Args),
		log:  filepath.Join(dir, "kube-apiserver.log"),
	}
	// A second --authorization-mode would add to the first, and --authorization-config excludes it.
	if !slices.ContainsFunc(o.Args, func(arg string) bool { return strings.HasPrefix(arg, "--authorization-") }) {
		m.args = append(m.args, "--authorization-mode=RBAC")
	}
	if m.Client, err = kubernetes.NewForConfig(m.Config(Admin)); err != nil {
		return nil, err
	}
	if m.Dynamic, err = dynamic.NewForConfig(m.Config(Admin)); err != nil {
		return nil, err
	}
	f.onClose(m.Kill)
	return m, m.Start(ctx)
}

// NewMember is StartMember for a test that needs an API server to itself, to kill it for instance.
func (f *Fleet) NewMember(t testing.TB, o MemberOptions) *Member {
	t.Helper()
	m, err := f.StartMember(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Kill)
	return m
}

func (f *Fleet) apiServerArgs(id, etcdURL string, port int) []string {
	prefix := "registry"
	if etcdURL == "" {
		etcdURL, prefix = f.EtcdURL, id
	}
	return []string{
		"--etcd-servers=" + etcdURL,
		"--etcd-prefix=/" + prefix,
		"--bind-address=" + loopback,
		"--advertise-address=" + loopback,
		"--secure-port=" + strconv.Itoa(port),
		"--endpoint-reconciler-type=none",
		"--service-cluster-ip-range=10.96.0.0/16",
		"--tls-cert-file=" + f.file("serving.crt"),
		"--tls-private-key-file=" + f.file("serving.key"),
		"--client-ca-file=" + f.file("ca.crt"),
		"--token-auth-file=" + f.file("tokens.csv"),
		"--service-account-key-file=" + f.file("service-account.key"),
		"--service-account-signing-key-file=" + f.file("service-account.key"),
		"--service-account-issuer=https://" + id + ".invalid",
		// Without a controller manager no namespace has the service account that pods default to.
		"--disable-admission-plugins=ServiceAccount",
		"--kubelet-preferred-address-types=Hostname",
		"--kubelet-client-certificate=" + f.file("kubelet-client.crt"),
		"--kubelet-client-key=" + f.file("kubelet-client.key"),
		"--proxy-client-cert-file=" + f.file("front-proxy-client.crt"),
		"--proxy-client-key-file=" + f.file("front-proxy-client.key"),
		"--requestheader-client-ca-file=" + f.file("front-proxy-ca.crt"),
		"--requestheader-username-headers=X-Remote-User",
		"--requestheader-group-headers=X-Remote-Group",
		"--requestheader-extra-headers-prefix=X-Remote-Extra-",
	}
}

// Start starts a killed member again, with its port and data, and waits until it is ready.
func (m *Member) Start(ctx context.Context) (err error) {
	// Freed memory stays mapped, because faulting it in again costs processor time.
	if m.process, err = startLogged(m.log, inTests(rareCollection, oneThread, "GODEBUG=madvdontneed=0"), m.program, m.args...); err != nil {
		return fmt.Errorf("start member %q: %w", m.Name, err)
	}
	err = m.process.await(ctx, startTimeout, func() error {
		// A controller inside the server makes the namespace "default", some time after /readyz passes.
		for _, path := range []string{"/readyz", "/api/v1/namespaces/default"} {
			if err := probe(ctx, m.Client.Discovery().RESTClient(), path); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		m.Kill()
		return fmt.Errorf("start member %q: %w\n%s", m.Name, err, tail(m.log, 30))
	}
	return nil
}

// Kill ends the server with SIGKILL. Kill and Start must not be called concurrently.
func (m *Member) Kill() { m.process.kill() }

// PID returns the server's process id.
func (m *Member) PID() int { return m.process.cmd.Process.Pid }

// URL returns the server's base URL.
func (m *Member) URL() string { return "https://" + m.Address }

// Config returns a client configuration that reaches the member directly, as user.
func (m *Member) Config(user string) *rest.Config {
	return clientConfig(m.URL(), m.fleet.CA.PEM, m.fleet.Token(user))
}

// Context returns a kubeconfig context that reaches the member as Admin.
func (m *Member) Context() Context { return ContextOf(m.Name, m.Config(Admin)) }

func probe(ctx context.Context, client rest.Interface, path string) error {
	return client.Get().AbsPath(path).MaxRetries(0).Timeout(Timeout).Do(ctx).Error()
}
