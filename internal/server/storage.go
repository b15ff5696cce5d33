package server

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"

	"github.com/fleetgate/fleetgate/internal/backup"
	"github.com/fleetgate/fleetgate/internal/datadir"
	"github.com/fleetgate/fleetgate/internal/etcd"
	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/internal/registry"
	"github.com/fleetgate/fleetgate/internal/replicas"
)

// etcdPatience is how long a start waits for etcd's answers.
const etcdPatience = 20 * time.Second

// openDataDir does without the folder where an outside etcd holds the state and the default folder
// cannot be had, as in a container without a home or with a read-only file system.
func (g *Gateway) openDataDir() error {
	o := g.options
	dir, err := datadir.Open(o.DataDir)
	if err == nil {
		g.dir = dir
		g.onClose(func() { _ = dir.Close() })
	} else if !o.embedsEtcd() && (o.DataDir == "" || o.DataDir == DefaultDataDir()) && !errors.Is(err, datadir.ErrLocked) {
		return nil
	}
	return err
}

// openStorage starts or reaches etcd, and takes from it this run's number and the certificate authority.
func (g *Gateway) openStorage(ctx context.Context) error {
	options := *g.options.Etcd
	transport := &options.StorageConfig.Transport
	if g.options.embedsEtcd() {
		embedded, err := etcd.Start(ctx, g.dir.Path(datadir.EtcdFolder))
		if err != nil {
			return err
		}
		g.onClose(embedded.Close)
		g.etcdStopped = embedded.Stopped()
		transport.ServerList = []string{embedded.Endpoint()}
	}

	client, err := etcd.NewClient(*transport)
	if err != nil {
		return err
	}
	g.etcd = client
	g.onClose(func() { _ = client.Close() })
	err = backup.Finish(ctx, client, options.StorageConfig.Prefix)
	ctx, cancel := context.WithTimeout(ctx, etcdPatience)
	defer cancel()
	if err == nil {
		g.run, err = registry.NextRun(ctx, client, options.StorageConfig.Prefix)
	}
	if errors.Is(err, context.DeadlineExceeded) && !g.options.embedsEtcd() {
		return fmt.Errorf("etcd at %s did not answer in %v; check --etcd-servers and its certificate flags", strings.Join(transport.ServerList, ","), etcdPatience)
	}
	if err != nil {
		return err
	}

	g.joinReplicas()

	if err := options.ApplyTo(g.config); err != nil {
		return fmt.Errorf("set up storage: %w", err)
	}
	transformer := identity.NewEncryptCheckTransformer()
	if g.config.ResourceTransformers != nil {
		transformer = g.config.ResourceTransformers.TransformerForResource(corev1.Resource("secrets"))
	}
	g.authority, err = pki.Load(ctx, client, path.Join("/", options.StorageConfig.Prefix, registry.AuthorityKey), transformer)
	return err
}

// joinReplicas makes the gateway one of those on its etcd. Nobody can share the embedded one.
func (g *Gateway) joinReplicas() {
	host := g.address.Addr().String()
	if ip := g.options.Generic.AdvertiseAddress; ip != nil && !ip.IsUnspecified() {
		host = ip.String()
	} else if g.address.Addr().IsUnspecified() {
		host, _ = os.Hostname() // without it, only the relaying of tunnels fails
	}
	self := replicas.Replica{ID: fmt.Sprint(g.run), Address: net.JoinHostPort(host, fmt.Sprint(g.address.Port()))}
	shared := g.etcd
	if g.options.embedsEtcd() {
		shared = nil
	}
	g.replicas = replicas.New(shared, g.options.Etcd.StorageConfig.Prefix, self)
	g.controllers = append(g.controllers, g.replicas.Run, func(ctx context.Context) error { return g.replicas.Lead(ctx, g.leading...) })
}
