package fleettest

import (
	"bytes"
	"context"
	"embed"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"text/template"
)

// nodeFiles are the templates of what a real node finds in its folder.
//
//go:embed node
var nodeFiles embed.FS

// realNode is a kubelet with containerd. They have mount and process namespaces of their own, so the kernel ends every
// container and drops every mount with them. The pods have no network, so only probes that run a command work, and
// Services get no EndpointSlices.
type realNode struct {
	dir     string
	process *process
}

func (m *Member) startRealNode(ctx context.Context, name string) (*realNode, error) {
	path, busybox, err := findNodePrograms(ctx)
	if err != nil {
		return nil, err
	}
	n := &realNode{}
	if n.dir, err = os.MkdirTemp(m.fleet.Dir, "node"); err != nil {
		return nil, err
	}
	if err := n.writeFiles(ctx, m, busybox); err != nil {
		return nil, fmt.Errorf("prepare the node of %q: %w", m.Name, err)
	}
	log, err := os.Create(n.file("node.log"))
	if err != nil {
		return nil, err
	}
	m.fleet.onClose(func() { _ = log.Close() })
	cmd := exec.Command("unshare", "--mount", "--pid", "--mount-proc", "--kill-child", "sh", "run.sh", name)
	cmd.Dir, cmd.Env = n.dir, append([]string{"PATH=" + path}, inTests(rareCollection, oneThread)...)
	// With a pipe in place of the file, the process counts as ended only when the kubelet and containerd have too.
	cmd.Stdout = io.MultiWriter(log)
	cmd.Stderr = cmd.Stdout
	n.process, err = startProcess(cmd)
	return n, err
}

// findNodePrograms returns a PATH with the programs of a node, and a statically linked busybox.
func findNodePrograms(ctx context.Context) (path, busybox string, _ error) {
	kubelet, err := FindProgram(ctx, "kubelet", "kubernetes-node="+KubernetesVersion)
	if err != nil {
		return "", "", err
	}
	// conda-forge has neither containerd nor busybox.
	dir, err := installOnce(ctx, "containerd", func(dir string) error {
		return errors.Join(unpackDebian(ctx, dir, "containerd"), unpackDebian(ctx, dir, "runc"), unpackDebian(ctx, dir, "busybox-static"))
	})
	if err != nil {
		return "", "", fmt.Errorf("a real node needs Debian's packages; a user other than root gets a simulated one: %w", err)
	}
	if busybox = filepath.Join(dir, "usr", "bin", "busybox"); !exists(busybox) {
		busybox = filepath.Join(dir, "bin", "busybox") // before Debian 13
	}
	folders := []string{filepath.Join(dir, "usr", "bin"), filepath.Join(dir, "usr", "sbin"), os.Getenv("PATH"), filepath.Dir(kubelet)}
	return strings.Join(folders, string(filepath.ListSeparator)), busybox, nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

func (n *realNode) writeFiles(ctx context.Context, m *Member, busybox string) error {
	port, portErr := m.fleet.reservePort()
	image, imageErr := imageArchive(ctx, busybox)
	templates, err := template.ParseFS(nodeFiles, "node/*")
	if err := errors.Join(portErr, imageErr, err); err != nil {
		return err
	}
	values := struct {
		Dir, Image, CAFile, CertFile, KeyFile string
		Port                                  int
	}{n.dir, Image, m.fleet.file("ca.crt"), m.fleet.file("serving.crt"), m.fleet.file("serving.key"), port.number}
	for _, t := range templates.Templates() {
		var text bytes.Buffer
		if err := t.Execute(&text, values); err != nil {
			return err
		}
		if err := os.WriteFile(n.file(t.Name()), text.Bytes(), 0o700); err != nil {
			return err
		}
	}
	return errors.Join(os.WriteFile(n.file("image.tar"), image, 0o600), WriteKubeconfig(n.file("kubeconfig"), m.Context()))
}

// stop ends the node, and removes the control groups of its containers, which no namespace covers. The kernel
// refuses that while one still has a process.
func (n *realNode) stop(ctx context.Context) error {
	n.process.kill()
	containers, _ := filepath.Glob(n.file("state/io.containerd.runtime.v2.task/k8s.io/*"))
	for _, container := range containers {
		// Version 1 of control groups has a folder for each controller.
		for _, root := range []string{"/sys/fs/cgroup", "/sys/fs/cgroup/*"} {
			groups, _ := filepath.Glob(filepath.Join(root, "k8s.io", filepath.Base(container)))
			for _, group := range groups {
				if err := Await(ctx, Timeout, func() error { return removeIfThere(group) }); err != nil {
					return fmt.Errorf("stop the node: %w", err)
				}
			}
		}
	}
	return os.RemoveAll(n.file("state"))
}

func removeIfThere(path string) error {
	if err := os.Remove(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

func (n *realNode) logTail() string { return tail(n.file("node.log"), 40) }

func (n *realNode) file(name string) string { return filepath.Join(n.dir, name) }
