//go:build !unix

package member

import "os/exec"

// killWithChildren leaves cmd as it is: without process groups, only the plugin itself is ended.
func killWithChildren(*exec.Cmd) {}
