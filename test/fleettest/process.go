package fleettest

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"
)

// These settings of a Go program save processor time, which is what limits a test run.
const (
	rareCollection = "GOGC=400"
	// oneThread spares the threads that would spin and wake each other. Gateways and agents do without it,
	// so that their goroutines still run at the same time.
	oneThread = "GOMAXPROCS=1"
)

// inTests returns the settings in a test, and none in the benchmark or the demo, whose servers must
// behave as users' servers do.
func inTests(settings ...string) []string {
	if testing.Testing() {
		return settings
	}
	return nil
}

// process is a child that cannot outlive this program.
type process struct {
	cmd    *exec.Cmd
	exited chan struct{}
	err    error // how it ended; set before exited is closed
}

// startProcess starts cmd in a process group of its own, so that Ctrl-C reaches only its owner,
// who can then stop things in order.
//
// A shell stands guard over a pipe from this program. If the pipe closes without a line, this
// program has died and the guard kills the child. Unlike a parent-death signal, that works on macOS too.
func startProcess(cmd *exec.Cmd) (*process, error) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	guard := exec.Command("sh", "-c", `read -r line || kill -9 "$0"`, strconv.Itoa(cmd.Process.Pid))
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := guard.StdinPipe()
	if err == nil {
		err = guard.Start()
	}
	if err != nil {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
		return nil, fmt.Errorf("guard %s: %w", cmd.Path, err)
	}
	p := &process{cmd: cmd, exited: make(chan struct{})}
	go func() {
		defer close(p.exited)
		p.err = cmd.Wait()
		_, _ = io.WriteString(lifeline, "\n")
		_ = guard.Wait()
	}()
	return p, nil
}

// startLogged starts a program whose output is appended to the file log. It adds env to the environment.
func startLogged(log string, env []string, program string, args ...string) (*process, error) {
	out, err := os.OpenFile(log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer func() { _ = out.Close() }()
	cmd := exec.Command(program, args...)
	cmd.Env = append(os.Environ(), env...)
	cmd.Stdout, cmd.Stderr = out, out
	return startProcess(cmd)
}

// kill sends SIGKILL and waits. A nil or ended process is left alone.
func (p *process) kill() {
	if p != nil {
		_ = p.cmd.Process.Kill()
		<-p.exited
	}
}

// stop sends SIGTERM and returns how the process ended. It kills one that ignores the signal.
func (p *process) stop() error {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	select {
	case <-p.exited:
		return p.err
	case <-time.After(Timeout):
		p.kill()
		return fmt.Errorf("%s still ran %s after SIGTERM", filepath.Base(p.cmd.Path), Timeout)
	}
}

// await waits until ready succeeds, and gives up at once if the process ends.
func (p *process) await(ctx context.Context, timeout time.Duration, ready func() error) error {
	var ended error
	err := Await(ctx, timeout, func() error {
		select {
		case <-p.exited:
			ended = fmt.Errorf("%s ended early: %s", filepath.Base(p.cmd.Path), p.cmd.ProcessState)
			return nil
		default:
			return ready()
		}
	})
	if ended != nil {
		return ended
	}
	return err
}

// tail returns the last lines of a log file.
func tail(path string, lines int) string {
	data, err := os.ReadFile(path)
	if err != nil {
		return err.Error()
	}
	all := strings.Split(strings.TrimRight(string(data), "\n"), "\n")
	return strings.Join(all[max(0, len(all)-lines):], "\n")
}
