// Package etcd runs a one-member etcd inside the process, and names the keys that a gateway stores.
// Start runs the embedded server, and NewClient connects to that or to an outside one. Use and Replace
// work on the database of a gateway that is stopped.
package etcd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Server is a running etcd that listens on a private unix socket only.
type Server struct {
	etcd     *embed.Etcd
	endpoint string
	logLevel zap.AtomicLevel
	// removeSocket is set if the socket is outside the data folder.
	removeSocket func()
	closeOnce    sync.Once
}

// Start opens or creates the database in dir and returns once it serves. The caller must hold
// dir exclusively, and Close the server after its last client. ctx bounds only the start.
func Start(ctx context.Context, dir string) (*Server, error) {
	s := &Server{logLevel: zap.NewAtomicLevelAt(zap.ErrorLevel)}
	if err := s.start(ctx, dir); err != nil {
		s.Close()
		return nil, fmt.Errorf("start etcd in %s: %w", dir, err)
	}
	return s, nil
}

func (s *Server) start(ctx context.Context, dir string) error {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	if err := finishReplacing(dir); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	socket, err := s.socketPath(dir)
	if err != nil {
		return err
	}
	s.endpoint = "unix://" + socket
	if s.etcd, err = embed.StartEtcd(s.config(dir, socket)); err != nil {
		return err
	}
	select {
	case <-s.etcd.Server.ReadyNotify():
		return nil
	case <-s.Stopped():
		return errors.New("it stopped before it was ready")
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (s *Server) config(dir, socket string) *embed.Config {
	c := embed.NewConfig()
	c.Name = "fleetgate"
	c.Dir = dir
	c.ListenClientUrls = []url.URL{{Scheme: "unix", Path: socket}}
	c.AdvertiseClientUrls = c.ListenClientUrls
	c.EnableGRPCGateway = false
	// A member needs a peer URL as its identity, but nothing listens on it or dials it.
	c.ListenPeerUrls = nil
	c.AdvertisePeerUrls = []url.URL{{Scheme: "unix", Host: "fleetgate:0"}}
	c.InitialCluster = c.InitialClusterFromName(c.Name)

	// The only member wins the first election, so its timeout is just a delay of the start.
	c.TickMs, c.ElectionMs = 25, 125
	// The log since the last snapshot stays in memory for followers, and there are none.
	c.SnapshotCount, c.SnapshotCatchUpEntries = 200, 10
	c.MaxWalFiles = 2
	// A Secret of the largest size is a third longer as JSON.
	c.MaxRequestBytes = 2 << 20
	c.AutoCompactionMode, c.AutoCompactionRetention = embed.CompactorModePeriodic, "10m"

	c.ZapLoggerBuilder = embed.NewZapLoggerBuilder(newLogger(os.Stderr, s.logLevel))
	return c
}

// Endpoint returns the URL for an etcd client's server list.
func (s *Server) Endpoint() string { return s.endpoint }

// Stopped is closed when the server has ended, by Close or by a failure.
func (s *Server) Stopped() <-chan struct{} { return s.etcd.Server.StopNotify() }

// Close stops the server and waits for it. Further calls do nothing.
func (s *Server) Close() {
	s.closeOnce.Do(func() {
		// etcd logs the closing of its own listeners as errors.
		s.logLevel.SetLevel(zap.PanicLevel)
		if s.etcd != nil {
			s.etcd.Close()
		}
		if s.removeSocket != nil {
			s.removeSocket()
		}
	})
}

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

func newLogger(w io.Writer, level zapcore.LevelEnabler) *zap.Logger {
	encoder := zapcore.NewConsoleEncoder(zap.NewDevelopmentEncoderConfig())
	return zap.New(quietCore{zapcore.NewCore(encoder, zapcore.Lock(zapcore.AddSync(w)), level)}).Named("etcd")
}

// quietCore drops one harmless error. A new database may be asked for its schema version
// before its first commit; etcd logs that, and asks again a few seconds later.
type quietCore struct{ zapcore.Core }

func (c quietCore) With(fields []zapcore.Field) zapcore.Core { return quietCore{c.Core.With(fields)} }

func (c quietCore) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if !c.Enabled(entry.Level) {
		return checked
	}
	return checked.AddCore(entry, c)
}

func (c quietCore) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	tooEarly := func(f zapcore.Field) bool {
		err, ok := f.Interface.(error)
		return ok && strings.Contains(err.Error(), "cannot detect storage schema version: missing")
	}
	if entry.Message == "failed to update storage version" && slices.ContainsFunc(fields, tooEarly) {
		return nil
	}
	return c.Core.Write(entry, fields)
}
