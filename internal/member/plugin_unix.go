//go:build unix

package member

import (
	"os/exec"
	"syscall"
)

// killWithChildren makes cancelling cmd end what it started too: many plugins are shell scripts.
func killWithChildren(cmd *exec.Cmd) {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	cmd.Cancel = func() error { return syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL) }
}
