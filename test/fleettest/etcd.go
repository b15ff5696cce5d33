package fleettest

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"

	"go.etcd.io/etcd/server/v3/embed"
	"go.uber.org/zap"
)

// Etcd is an etcd in this process. It skips fsync: its data need not survive the machine.
// Its methods must not be called concurrently.
type Etcd struct {
	// URL stays the same across restarts.
	URL string
	// Dir is its data folder, which may be replaced between Stop and Start.
	Dir string

	server *embed.Etcd
}

// StartEtcd starts a further, empty etcd, for a member whose storage is to fail.
func (f *Fleet) StartEtcd(ctx context.Context) (*Etcd, error) {
	port, err := f.reservePort()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(f.Dir, "etcd")
	if err != nil {
		return nil, err
	}
	e := &Etcd{URL: "http://" + port.address(), Dir: filepath.Join(dir, "data")}
	f.onClose(e.Stop)
	return e, e.Start(ctx)
}

// Start starts a stopped etcd again.
func (e *Etcd) Start(ctx context.Context) error {
	address, err := url.Parse(e.URL)
	if err != nil {
		return err
	}
	cfg := embed.NewConfig()
	cfg.Dir = e.Dir
	cfg.ListenClientUrls = []url.URL{*address}
	cfg.AdvertiseClientUrls = cfg.ListenClientUrls
	cfg.ListenPeerUrls = nil
	cfg.UnsafeNoFsync = true
	cfg.QuotaBackendBytes = 8 << 30
	cfg.EnableGRPCGateway = false
	cfg.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	if e.server, err = embed.StartEtcd(cfg); err != nil {
		return fmt.Errorf("start etcd: %w", err)
	}
	select {
	case <-e.server.Server.ReadyNotify():
		return nil
	case err = <-e.server.Err():
	case <-ctx.Done():
		err = ctx.Err()
	}
	e.Stop()
	return fmt.Errorf("start etcd: %w", err)
}

// Stop ends the etcd. It waits some seconds for clients that are still connected.
func (e *Etcd) Stop() {
	if e.server != nil {
		e.server.Close()
		e.server = nil
	}
}
