package fleettest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// RunControllers runs a kube-controller-manager beside the member until the test ends. The pods that it makes stay
// Pending without RunScheduler and a node. It gives up on a silent node after 20 seconds.
func (m *Member) RunControllers(t testing.TB) {
	t.Helper()
	started := func(ctx context.Context) error {
		_, err := m.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	}
	m.runComponent(t, "kube-controller-manager", started,
		"--leader-elect=false", "--node-monitor-grace-period=20s", "--node-monitor-period=1s", "--pvclaimbinder-sync-period=2s",
		"--root-ca-file="+m.fleet.file("ca.crt"), "--service-account-private-key-file="+m.fleet.file("service-account.key"),
		"--flex-volume-plugin-dir="+filepath.Dir(m.log))
}

// RunScheduler runs a kube-scheduler beside the member until the test ends.
func (m *Member) RunScheduler(t testing.TB) {
	t.Helper()
	// Taking its Lease is the only sign that it has started. It is slow to give that up on a busy machine.
	started := func(ctx context.Context) error {
		_, err := m.Client.CoordinationV1().Leases(metav1.NamespaceSystem).Get(ctx, "kube-scheduler", metav1.GetOptions{})
		return err
	}
	m.runComponent(t, "kube-scheduler", started, "--leader-elect-lease-duration=10m", "--leader-elect-renew-deadline=5m", "--leader-elect-retry-period=1m")
}

func (m *Member) runComponent(t testing.TB, name string, started func(context.Context) error, args ...string) {
	t.Helper()
	p, err := m.startComponent(t.Context(), name, started, args)
	t.Cleanup(p.kill)
	if err != nil {
		t.Fatal(err)
	}
}

// startComponent starts a program of the control plane, if possible of the member's own release.
func (m *Member) startComponent(ctx context.Context, name string, started func(context.Context) error, args []string) (*process, error) {
	program, dir := filepath.Join(filepath.Dir(m.program), name), filepath.Dir(m.log)
	if _, err := os.Stat(program); err != nil {
		if program, err = FindProgram(ctx, name, "kubernetes-server="+KubernetesVersion); err != nil {
			return nil, err
		}
	}
	kubeconfig, log := filepath.Join(dir, name+".kubeconfig"), filepath.Join(dir, name+".log")
	if err := WriteKubeconfig(kubeconfig, m.Context()); err != nil {
		return nil, err
	}
	p, err := startLogged(log, inTests(rareCollection, oneThread), program,
		append(args, "--kubeconfig="+kubeconfig, "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=200")...)
	if err != nil {
		return nil, err
	}
	if err := p.await(ctx, startTimeout, func() error { return started(ctx) }); err != nil {
		return p, fmt.Errorf("start the %s of %q: %w\n%s", name, m.Name, err, tail(log, 30))
	}
	return p, nil
}
