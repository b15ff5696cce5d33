// Package etcd runs a one-member etcd inside the process, and names the keys that a gateway stores.
// Start runs the embedded server, and NewClient connects to that or to an outside one. A Quota bounds
// the embedded one's size. Use and Replace work on the database of a gateway that is stopped.
package etcd

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"sync"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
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
	c.QuotaBackendBytes = -1 // none: see Quota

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
