package fleettest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/client-go/rest"
)

// Command is a program with its first arguments. It is a value: its methods return changed copies.
type Command struct {
	Program string
	Args    []string
	// Env is added to this process's environment.
	Env []string
	// Stdin is the program's input.
	Stdin string
	// Timeout bounds a run to the end. Zero means the constant Timeout.
	Timeout time.Duration
}

// Result is what a Command printed, and how it ended.
type Result struct {
	Stdout, Stderr string
	// Err is nil if the exit status was zero.
	Err error
}

// Kubectl returns kubectl with the server and credential of cfg, and a discovery cache of its own.
func (f *Fleet) Kubectl(t testing.TB, cfg *rest.Config) Command {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := WriteKubeconfig(path, ContextOf("test", cfg)); err != nil {
		t.Fatal(err)
	}
	return f.kubectl(t, path)
}

// Kubectl returns kubectl with one context of the kubeconfig that the gateway wrote, and a
// discovery cache of its own.
func (g *Gateway) Kubectl(t testing.TB, contextName string) Command {
	return g.fleet.kubectl(t, g.Kubeconfig()).With("--context=" + contextName)
}

func (f *Fleet) kubectl(t testing.TB, kubeconfig string) Command {
	// Most runs of kubectl end before they reach the memory limit, and so never collect garbage.
	return Command{Program: f.Programs.Kubectl, Env: []string{
		"KUBECONFIG=" + kubeconfig, "KUBECACHEDIR=" + t.TempDir(), "KUBERC=off", "GOGC=off", "GOMEMLIMIT=256MiB",
	}}
}

// Fleetgate returns the fleetgate program.
func (f *Fleet) Fleetgate(t testing.TB) Command {
	t.Helper()
	binary, err := f.Binary(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return Command{Program: binary}
}

// With returns the command with further arguments.
func (c Command) With(args ...string) Command {
	c.Args = slices.Concat(c.Args, args)
	return c
}

// Input returns the command with the given standard input.
func (c Command) Input(stdin string) Command {
	c.Stdin = stdin
	return c
}

// Within returns the command with another Timeout.
func (c Command) Within(timeout time.Duration) Command {
	c.Timeout = timeout
	return c
}

// String returns the command line.
func (c Command) String() string {
	return strings.Join(append([]string{filepath.Base(c.Program)}, c.Args...), " ")
}

// Try runs the command to its end. It is killed when ctx ends, or after its Timeout.
func (c Command) Try(ctx context.Context, args ...string) Result {
	ctx, cancel := context.WithTimeout(ctx, cmp.Or(c.Timeout, Timeout))
	defer cancel()
	c = c.With(args...)
	r, err := c.start(ctx)
	if err != nil {
		return Result{Err: err}
	}
	<-r.process.exited
	result := Result{Stdout: r.Stdout(), Stderr: r.Stderr()}
	if r.process.err != nil {
		result.Err = fmt.Errorf("%s: %w: %s", c, r.process.err, result.Stderr)
	}
	return result
}

// Run runs the command, fails the test unless it succeeds, and returns its standard output.
func (c Command) Run(t testing.TB, args ...string) string {
	t.Helper()
	r := c.Try(t.Context(), args...)
	if r.Err != nil {
		t.Fatalf("%v\n%.2000s", r.Err, r.Stdout)
	}
	return r.Stdout
}

// Fail runs the command, fails the test if it succeeds, and returns its standard error.
func (c Command) Fail(t testing.TB, args ...string) string {
	t.Helper()
	r := c.Try(t.Context(), args...)
	if r.Err == nil {
		t.Fatalf("%s succeeded, want a failure; it printed:\n%s%s", c.With(args...), r.Stdout, r.Stderr)
	}
	return r.Stderr
}

// Begin starts the command in the background. It is killed when the test ends.
func (c Command) Begin(t testing.TB, args ...string) *Running {
	t.Helper()
	r, err := c.With(args...).start(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(r.process.kill)
	return r
}

func (c Command) start(ctx context.Context) (r *Running, err error) {
	r = &Running{}
	cmd := exec.CommandContext(ctx, c.Program, c.Args...)
	cmd.Env = slices.Concat(os.Environ(), inTests(rareCollection, oneThread), c.Env)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(c.Stdin), &r.stdout, &r.stderr
	r.process, err = startProcess(cmd)
	return r, err
}

// Running is a command in the background.
type Running struct {
	process        *process
	stdout, stderr sharedBuffer
}

// Stdout returns the standard output so far.
func (r *Running) Stdout() string { return r.stdout.String() }

// Stderr returns the standard error so far.
func (r *Running) Stderr() string { return r.stderr.String() }

// Exited is closed when the command has ended.
func (r *Running) Exited() <-chan struct{} { return r.process.exited }

// Wait waits for the command's end, and returns nil if its exit status was zero.
func (r *Running) Wait(t testing.TB) error {
	t.Helper()
	select {
	case <-r.process.exited:
	case <-time.After(Timeout):
		t.Fatalf("the command has not ended; the output so far:\n%s%s", r.Stdout(), r.Stderr())
	}
	if r.process.err != nil {
		return fmt.Errorf("%w: %s", r.process.err, r.Stderr())
	}
	return nil
}

// AwaitOutput waits until the standard output contains text.
func (r *Running) AwaitOutput(t testing.TB, text string) {
	t.Helper()
	// A command may print the text and end, so the output has the last word.
	err := r.process.await(t.Context(), Timeout, func() error {
		if !strings.Contains(r.Stdout(), text) {
			return fmt.Errorf("%q is missing", text)
		}
		return nil
	})
	if !strings.Contains(r.Stdout(), text) {
		t.Fatalf("waiting for %q: %v; the output so far:\n%s%s", text, err, r.Stdout(), r.Stderr())
	}
}

type sharedBuffer struct {
	mu  sync.Mutex // guards buf
	buf bytes.Buffer
}

func (b *sharedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.Write(p)
}

func (b *sharedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buf.String()
}
