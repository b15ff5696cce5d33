package fleettest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

// KubernetesVersion is the release that is installed when the machine has none.
const KubernetesVersion = "1.34.3"

// OldestKubernetesVersion is the oldest release that the gateway is tested with.
const OldestKubernetesVersion = "1.25.3"

const setupEnvtest = "sigs.k8s.io/controller-runtime/tools/setup-envtest@release-0.25"

// Programs holds the paths of one Kubernetes release's programs.
type Programs struct {
	APIServer string
	Kubectl   string
}

// FindKubernetes returns kube-apiserver and kubectl of the given release, and installs them in
// the user's cache folder if need be: with micromamba, or else with setup-envtest.
// An empty version accepts whichever release is in KUBEBUILDER_ASSETS or on PATH.
func FindKubernetes(ctx context.Context, version string) (Programs, error) {
	if version == "" {
		if p, ok := presentKubernetes(); ok {
			return p, nil
		}
		version = KubernetesVersion
	}
	dir, condaErr := installConda(ctx, "kubernetes-server="+version, "kubernetes-client="+version)
	if condaErr != nil {
		var err error
		if dir, err = installEnvtest(ctx, version); err != nil {
			return Programs{}, fmt.Errorf("install Kubernetes %s; put kube-apiserver and kubectl on PATH or in KUBEBUILDER_ASSETS: %w",
				version, errors.Join(condaErr, err))
		}
	}
	return Programs{APIServer: filepath.Join(dir, "kube-apiserver"), Kubectl: filepath.Join(dir, "kubectl")}, nil
}

// FindProgram returns the path of a program on PATH, or else installs the conda-forge package
// that holds it: FindProgram(ctx, "helm", "kubernetes-helm=4.2").
func FindProgram(ctx context.Context, name, condaPackage string) (string, error) {
	if path, err := exec.LookPath(name); err == nil {
		return path, nil
	}
	dir, err := installConda(ctx, condaPackage)
	if err != nil {
		return "", fmt.Errorf("%s is not on PATH: %w", name, err)
	}
	return filepath.Join(dir, name), nil
}

// FindPython returns the path of a Python that can import a module: the one on PATH, or else that
// of the conda-forge package that holds the module.
func FindPython(ctx context.Context, module, condaPackage string) (string, error) {
	if present := exec.CommandContext(ctx, "python3", "-c", "import "+module); present.Run() == nil {
		return present.Path, nil
	}
	dir, err := installConda(ctx, condaPackage)
	if err != nil {
		return "", fmt.Errorf("no python3 on PATH can import %s: %w", module, err)
	}
	return filepath.Join(dir, "python3"), nil
}

// FindPrometheus returns the path of conda-forge's Prometheus. One on PATH comes second, because
// Debian builds its own without the discovery of Kubernetes.
func FindPrometheus(ctx context.Context) (string, error) {
	dir, err := installConda(ctx, "prometheus=2.34")
	if err == nil {
		return filepath.Join(dir, "prometheus"), nil
	}
	if path, missing := exec.LookPath("prometheus"); missing == nil {
		return path, nil
	}
	return "", fmt.Errorf("prometheus is not on PATH: %w", err)
}

// FindPromtool returns the path of promtool on PATH, or else unpacks Debian's. conda-forge has none.
func FindPromtool(ctx context.Context) (string, error) {
	if path, err := exec.LookPath("promtool"); err == nil {
		return path, nil
	}
	dir, err := installOnce(ctx, "promtool", func(dir string) error {
		// It has had a package of its own since Debian 13.
		return unpackDebian(ctx, dir, "promtool", "prometheus")
	})
	if err != nil {
		return "", fmt.Errorf("promtool is not on PATH: %w", err)
	}
	return filepath.Join(dir, "usr", "bin", "promtool"), nil
}

// presentKubernetes prefers the kubectl beside kube-apiserver, because the first one on PATH is
// often of a much older release.
func presentKubernetes() (Programs, bool) {
	server, ok := firstProgram(os.Getenv("KUBEBUILDER_ASSETS"), "kube-apiserver")
	if !ok {
		return Programs{}, false
	}
	kubectl, ok := firstProgram(filepath.Dir(server), "kubectl")
	return Programs{APIServer: server, Kubectl: kubectl}, ok
}

// firstProgram looks in dir, if given, and then on PATH.
func firstProgram(dir, name string) (string, bool) {
	if dir != "" {
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path, true
		}
	}
	path, err := exec.LookPath(name)
	return path, err == nil
}

// installConda returns the bin folder of an environment with the given packages.
func installConda(ctx context.Context, packages ...string) (string, error) {
	name := strings.ReplaceAll(strings.Join(packages, "+"), "=", "-")
	dir, err := installOnce(ctx, name, fromConda(ctx, packages...))
	return filepath.Join(dir, "bin"), err
}

// fromConda returns a function for installOnce that installs packages of conda-forge.
func fromConda(ctx context.Context, packages ...string) func(dir string) error {
	return func(dir string) error {
		args := []string{"create", "--yes", "--quiet", "--prefix", dir, "--channel", "conda-forge"}
		_, err := output(exec.CommandContext(ctx, "micromamba", append(args, packages...)...))
		return err
	}
}

// unpackDebian unpacks into dir the first of the packages that exists. It keeps package lists of
// its own, so it needs no root, and it starts none of a package's services.
func unpackDebian(ctx context.Context, dir string, alternatives ...string) error {
	scratch := filepath.Join(dir, "apt")
	if err := os.MkdirAll(filepath.Join(scratch, "lists", "partial"), 0o755); err != nil {
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	apt := func(args ...string) error {
		cmd := exec.CommandContext(ctx, "apt-get", append([]string{"-qq", "-o", "Dir::State::Lists=" + filepath.Join(scratch, "lists"), "-o", "Dir::Cache=" + scratch}, args...)...)
		cmd.Dir = scratch
		_, err := output(cmd)
		return err
	}
	if err := apt("update"); err != nil {
		return err
	}
	var failures []error
	for _, name := range alternatives {
		if err := apt("download", name); err != nil {
			failures = append(failures, err)
			continue
		}
		archives, err := fs.Glob(os.DirFS(scratch), "*.deb")
		if err != nil || len(archives) != 1 {
			return errors.Join(err, fmt.Errorf("apt-get download %s gave %d archives", name, len(archives)))
		}
		_, err = output(exec.CommandContext(ctx, "dpkg-deb", "--extract", filepath.Join(scratch, archives[0]), dir))
		return err
	}
	return errors.Join(failures...)
}

// installEnvtest takes the newest patch of the release, since envtest does not publish them all.
func installEnvtest(ctx context.Context, version string) (string, error) {
	parts := strings.Split(version, ".")
	minor := strings.Join(parts[:min(2, len(parts))], ".")
	dir, err := installOnce(ctx, "envtest-"+minor, func(dir string) error {
		args := []string{"use", minor + ".x", "--bin-dir", dir, "--print", "path"}
		cmd := exec.CommandContext(ctx, "setup-envtest", args...)
		if cmd.Err != nil {
			cmd = exec.CommandContext(ctx, "go", append([]string{"run", setupEnvtest}, args...)...)
		}
		assets, err := output(cmd)
		if err != nil {
			return err
		}
		return os.Symlink(strings.TrimSpace(assets), filepath.Join(dir, "bin"))
	})
	return filepath.Join(dir, "bin"), err
}

// installOnce fills a folder of the user's cache unless an earlier run has finished doing so.
func installOnce(ctx context.Context, name string, install func(dir string) error) (string, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("find a folder for %s: %w", name, err)
	}
	return installOnceAt(ctx, filepath.Join(cache, "fleetgate", name), install)
}

// installOnceAt is installOnce for any folder.
func installOnceAt(ctx context.Context, dir string, install func(dir string) error) (string, error) {
	unlock, err := lockFile(ctx, dir+".lock")
	if err != nil {
		return "", err
	}
	defer unlock()

	done := filepath.Join(dir, ".complete")
	if _, err := os.Stat(done); err == nil {
		return dir, nil
	}
	if err := os.RemoveAll(dir); err != nil {
		return "", err
	}
	if err := install(dir); err != nil {
		return "", fmt.Errorf("install %s: %w", filepath.Base(dir), err)
	}
	return dir, os.WriteFile(done, nil, 0o644)
}

// lockFile waits for an exclusive lock on a file, which it creates if need be. Unlike a mutex, it
// also excludes the test programs of other packages, which run at the same time.
func lockFile(ctx context.Context, path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, err
	}
	unlock = func() { _ = file.Close() }
	err = Await(ctx, 15*time.Minute, func() error { return syscall.Flock(int(file.Fd()), syscall.LOCK_EX|syscall.LOCK_NB) })
	if err != nil {
		unlock()
		return nil, fmt.Errorf("lock %s: %w", path, err)
	}
	return unlock, nil
}

// output runs cmd and returns what it printed; an error includes its complaints.
func output(cmd *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w\n%s", filepath.Base(cmd.Path), err, stderr.Bytes())
	}
	return string(out), nil
}
