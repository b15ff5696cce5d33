package etcd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
)

const socketName = "etcd.sock"

// suitsSocket reports whether a socket can have the path. The system limits it to about 104 bytes,
// and clients read it as part of a URL.
func suitsSocket(path string) bool {
	return regexp.MustCompile(`^/[\w./-]{1,99}$`).MatchString(path)
}

// socketPath puts the socket in dir if it can, and otherwise in a new private folder that dir has a link to.
func (s *Server) socketPath(dir string) (string, error) {
	inDir := filepath.Join(dir, socketName)
	if suitsSocket(inDir) {
		return inDir, nil
	}
	parent := os.TempDir()
	if !suitsSocket(filepath.Join(parent, "fleetgate-4294967295", socketName)) {
		parent = "/tmp"
	}
	temp, err := os.MkdirTemp(parent, "fleetgate-")
	if err != nil {
		return "", fmt.Errorf("the path does not suit a socket, and there is no other place for one: %w", err)
	}
	s.removeSocket = func() { _ = errors.Join(os.Remove(inDir), os.RemoveAll(temp)) }
	socket := filepath.Join(temp, socketName)
	_ = os.Remove(inDir) // a killed run's, if there is one
	return socket, os.Symlink(socket, inDir)
}

// Find returns the endpoint of the Server that another process runs in dir, or an error if none listens.
func Find(ctx context.Context, dir string) (string, error) {
	socket, err := filepath.Abs(filepath.Join(dir, socketName))
	if err == nil && !suitsSocket(socket) {
		socket, err = filepath.EvalSymlinks(socket)
	}
	if err != nil {
		return "", err
	}
	conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
	if err != nil {
		return "", err
	}
	return "unix://" + socket, conn.Close()
}
