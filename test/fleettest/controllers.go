package fleettest

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// RunControllers runs a kube-controller-manager beside the member until the test ends. There is still no scheduler
// and no kubelet, so the pods that it makes stay Pending.
func (m *Member) RunControllers(t testing.TB) {
	t.Helper()
	p, err := m.startControllers(t.Context())
	t.Cleanup(p.kill)
	if err != nil {
		t.Fatal(err)
	}
}

func (m *Member) startControllers(ctx context.Context) (*process, error) {
	const name = "kube-controller-manager"
	program, dir := filepath.Join(filepath.Dir(m.program), name), filepath.Dir(m.log)
	if _, err := os.Stat(program); err != nil {
		if program, err = FindProgram(ctx, name, "kubernetes-server="+KubernetesVersion); err != nil {
			return nil, err
		}
	}
	kubeconfig, log := filepath.Join(dir, "controllers.kubeconfig"), filepath.Join(dir, name+".log")
	if err := WriteKubeconfig(kubeconfig, m.Context()); err != nil {
		return nil, err
	}
	p, err := startLogged(log, inTests(rareCollection, oneThread), program,
		"--kubeconfig="+kubeconfig, "--leader-elect=false", "--secure-port=0", "--kube-api-qps=200", "--kube-api-burst=200",
		"--root-ca-file="+m.fleet.file("ca.crt"), "--service-account-private-key-file="+m.fleet.file("service-account.key"),
		"--flex-volume-plugin-dir="+dir)
	if err != nil {
		return nil, err
	}
	if err := p.await(ctx, startTimeout, func() error {
		_, err := m.Client.CoreV1().ServiceAccounts(metav1.NamespaceDefault).Get(ctx, "default", metav1.GetOptions{})
		return err
	}); err != nil {
		return p, fmt.Errorf("start the controllers of %q: %w\n%s", m.Name, err, tail(log, 30))
	}
	return p, nil
}
