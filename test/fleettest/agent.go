package fleettest

import (
	"context"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// AgentOptions describes an agent.
type AgentOptions struct {
	// Member is the agent's cluster, and gives the name under which it is invited.
	Member Context
	// Args are further flags of "fleetgate agent". They override the usual ones.
	Args []string
}

// Agent is a "fleetgate agent" process. Start, Stop and Kill must not be called concurrently with its other methods.
type Agent struct {
	// DataDir is its --data-dir.
	DataDir string
	// Args are the arguments of the next Start.
	Args []string

	program, log string
	process      *process
}

// Invite returns a token for an agent of the named cluster, which it creates if need be.
func (g *Gateway) Invite(ctx context.Context, cluster string, args ...string) (string, error) {
	r := Command{Program: g.binary}.With("cluster", "invite", cluster, "--output=token", "--data-dir="+g.DataDir).Try(ctx, args...)
	return strings.TrimSpace(r.Stdout), r.Err
}

// StartAgent invites an agent and starts it. Its cluster may not be Ready yet: see AwaitClusters.
func (g *Gateway) StartAgent(ctx context.Context, o AgentOptions) (*Agent, error) {
	token, err := g.Invite(ctx, o.Member.Name)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(g.fleet.Dir, "agent")
	if err != nil {
		return nil, err
	}
	kubeconfig := filepath.Join(dir, "kubeconfig")
	if err := WriteKubeconfig(kubeconfig, o.Member); err != nil {
		return nil, err
	}
	a := &Agent{DataDir: filepath.Join(dir, "data"), program: g.binary, log: filepath.Join(dir, "agent.log")}
	a.Args = append([]string{"agent", "--gateway=" + g.URL(), "--token=" + token, "--kubeconfig=" + kubeconfig, "--data-dir=" + a.DataDir}, o.Args...)
	g.fleet.onClose(a.Kill)
	return a, a.Start()
}

// NewAgent is StartAgent for a test. If the test fails, the end of the agent's log is shown.
func (g *Gateway) NewAgent(t testing.TB, o AgentOptions) *Agent {
	t.Helper()
	a, err := g.StartAgent(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		a.Kill()
		if t.Failed() {
			t.Logf("the agent's log ends:\n%s", a.LogTail())
		}
	})
	return a
}

// Start starts an agent that has ended again, with its data folder.
func (a *Agent) Start() (err error) {
	a.process, err = startLogged(a.log, inTests(rareCollection), a.program, a.Args...)
	return err
}

// Kill ends the agent with SIGKILL.
func (a *Agent) Kill() { a.process.kill() }

// Stop ends the agent with SIGTERM. It returns an error unless the exit status is zero.
func (a *Agent) Stop() error { return a.process.stop() }

// Exited is closed when the agent's current process has ended.
func (a *Agent) Exited() <-chan struct{} { return a.process.exited }

// PID returns the agent's process id.
func (a *Agent) PID() int { return a.process.cmd.Process.Pid }

// LogTail returns the end of what the agent has printed.
func (a *Agent) LogTail() string { return tail(a.log, 30) }
