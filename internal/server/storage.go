package server

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	corev1 "k8s.io/api/core/v1"
	genericserver "k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/backup"
	"github.com/fleetgate/fleetgate/internal/credential"
	"github.com/fleetgate/fleetgate/internal/datadir"
	"github.com/fleetgate/fleetgate/internal/etcd"
	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/internal/server/auth"
)

// etcdTimeout is how long a start waits for etcd's answers.
const etcdTimeout = 20 * time.Second

// openDataDir returns nil where an outside etcd holds the state and the default folder cannot be
// had, as in a container without a home or with a read-only file system.
func openDataDir(o *Options) (*datadir.Dir, error) {
	dir, err := datadir.Open(o.DataDir)
	if err != nil && !o.embedsEtcd() && (o.DataDir == "" || o.DataDir == DefaultDataDir()) && !errors.Is(err, datadir.ErrLocked) {
		return nil, nil
	}
	return dir, err
}

// storage is the gateway's etcd, and what a start takes from it.
type storage struct {
	dir         *datadir.Dir
	embedded    *etcd.Server // nil with an outside etcd
	quota       *etcd.Quota  // nil with an outside etcd, whose size and alarms are its operator's
	client      *clientv3.Client
	shared      *clientv3.Client // client, if other replicas can use its etcd too
	run         uint32           // the number of this start
	authorities *pki.Store
}

// openStorage starts or reaches etcd, and makes it the storage of config.
func openStorage(ctx context.Context, o *Options, dir *datadir.Dir, config *genericserver.Config) (_ *storage, err error) {
	s := &storage{dir: dir}
	defer func() {
		if err != nil {
			s.close()
		}
	}()
	if dir != nil {
		if err := dir.Upgrade(); err != nil {
			return nil, err
		}
	}
	options := *o.Etcd
	transport, prefix := &options.StorageConfig.Transport, options.StorageConfig.Prefix
	if o.embedsEtcd() {
		if s.embedded, err = etcd.Start(ctx, dir.Path(datadir.EtcdFolder)); err != nil {
			return nil, err
		}
		transport.ServerList = []string{s.embedded.Endpoint()}
	}
	if s.client, err = etcd.NewClient(*transport); err != nil {
		return nil, err
	}
	if s.embedded == nil {
		s.shared = s.client
	} else {
		s.quota = etcd.NewQuota(s.embedded, s.client, o.Limits.EtcdBytes, klog.FromContext(ctx))
		if err := s.quota.Disarm(ctx); err != nil {
			return nil, err
		}
	}

	err = backup.Finish(ctx, s.client, prefix)
	ctx, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	if err == nil {
		s.run, err = etcd.NextRun(ctx, s.client, prefix)
	}
	if errors.Is(err, context.DeadlineExceeded) && s.embedded == nil {
		return nil, fmt.Errorf("etcd at %s did not answer in %v; check --etcd-servers and its certificate flags", strings.Join(transport.ServerList, ","), etcdTimeout)
	}
	if err != nil {
		return nil, err
	}

	if err := options.ApplyTo(config); err != nil {
		return nil, fmt.Errorf("set up storage: %w", err)
	}
	transformer := identity.NewEncryptCheckTransformer()
	if config.ResourceTransformers != nil {
		transformer = config.ResourceTransformers.TransformerForResource(corev1.Resource("secrets"))
	}
	if s.authorities, err = pki.Load(ctx, s.client, prefix, transformer); err != nil {
		return nil, err
	}
	return s, nil
}

// openCredentials reads the record of credentials. tokenFile may be nil.
func (s *storage) openCredentials(ctx context.Context, prefix string, tokenFile *auth.TokenFile, isolated func() bool) (*credential.Store, error) {
	o := credential.Options{
		Client: s.client, Prefix: prefix, Gateway: s.authorities.First.ID(), TokenFile: tokenFile.Credentials, AdmitWrite: s.admitWrite, Isolated: isolated,
		AuthorityEnd: func(id string) time.Time { return s.authorities.Authorities().End(id) },
	}
	if s.dir != nil {
		o.File = s.dir.Path(datadir.RevocationsFile)
	}
	return credential.Open(ctx, o)
}

// admitWrite returns an error if the embedded etcd has no room for a caller's write.
func (s *storage) admitWrite(ctx context.Context) error {
	if s.quota == nil {
		return nil
	}
	return s.quota.Admit(ctx)
}

// keepQuota is the worker that keeps the embedded etcd clear of its quota.
func (s *storage) keepQuota(ctx context.Context) error {
	if s.quota != nil {
		s.quota.Run(ctx)
	}
	return nil
}

// awaitFailure is the worker that ends the gateway if the embedded etcd stops.
func (s *storage) awaitFailure(ctx context.Context) error {
	if s.embedded == nil {
		return nil
	}
	select {
	case <-ctx.Done():
		return nil
	case <-s.embedded.Stopped():
		return errors.New("the embedded etcd stopped; check the disk of " + s.dir.Path())
	}
}

func (s *storage) close() {
	if s.client != nil {
		_ = s.client.Close()
	}
	if s.embedded != nil {
		s.embedded.Close()
	}
}
