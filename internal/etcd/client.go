package etcd

import (
	"context"
	"fmt"
	"strings"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"k8s.io/apiserver/pkg/storage/storagebackend"
)

// NewClient returns a client of the etcd that the server's storage uses. It connects on first use,
// and a call waits for the connection until its context ends. The caller closes the client.
func NewClient(t storagebackend.TransportConfig) (*clientv3.Client, error) {
	config := clientv3.Config{Endpoints: t.ServerList, Logger: zap.NewNop(), DialKeepAliveTime: 10 * time.Second, DialKeepAliveTimeout: 5 * time.Second}
	// After a long outage, gRPC would wait for up to two minutes before it tries again.
	retries := backoff.DefaultConfig
	retries.BaseDelay, retries.MaxDelay = 100*time.Millisecond, time.Second
	config.DialOptions = []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{Backoff: retries, MinConnectTimeout: 5 * time.Second})}
	if t.CertFile != "" || t.KeyFile != "" || t.TrustedCAFile != "" {
		files := transport.TLSInfo{CertFile: t.CertFile, KeyFile: t.KeyFile, TrustedCAFile: t.TrustedCAFile}
		var err error
		if config.TLS, err = files.ClientConfig(); err != nil {
			return nil, fmt.Errorf("load the TLS files for etcd: %w", err)
		}
	}
	client, err := clientv3.New(config)
	if err != nil {
		return nil, fmt.Errorf("connect to etcd at %s: %w", strings.Join(t.ServerList, ","), err)
	}
	return client, nil
}

// WithClient connects to an etcd for the length of one call.
func WithClient(t storagebackend.TransportConfig, call func(*clientv3.Client) error) error {
	client, err := NewClient(t)
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	return call(client)
}

// Update stores what change makes of the value at key, and starts over if another has written the key
// meanwhile. If change returns nil, nothing is written. what names the value in an error.
func Update(ctx context.Context, kv clientv3.KV, key, what string, change func(old []byte, exists bool) ([]byte, error)) error {
	for {
		found, err := kv.Get(ctx, key)
		if err != nil {
			return fmt.Errorf("read %s from etcd: %w", what, err)
		}
		var old []byte
		var revision int64 // zero compares equal for a key that does not exist
		if len(found.Kvs) > 0 {
			old, revision = found.Kvs[0].Value, found.Kvs[0].ModRevision
		}
		value, err := change(old, len(found.Kvs) > 0)
		if err != nil || value == nil {
			return err
		}
		unchanged := clientv3.Compare(clientv3.ModRevision(key), "=", revision)
		result, err := kv.Txn(ctx).If(unchanged).Then(clientv3.OpPut(key, string(value))).Commit()
		if err != nil {
			return fmt.Errorf("write %s to etcd: %w", what, err)
		}
		if result.Succeeded {
			return nil
		}
	}
}
