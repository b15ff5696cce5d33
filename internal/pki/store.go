package pki

import (
	"context"
	"fmt"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/storage/value"
)

// Load returns the authority stored at key, and makes one if there is none. Of several
// gateways that start at once, all get the same. The stored bytes pass through transformer,
// and are written again if it reports that they use an outdated encryption key.
func Load(ctx context.Context, etcd clientv3.KV, key string, transformer value.Transformer) (*Authority, error) {
	for {
		found, err := etcd.Get(ctx, key)
		if err != nil {
			return nil, fmt.Errorf("read the certificate authority from etcd: %w", err)
		}

		var authority *Authority
		var revision int64 // zero compares equal for a key that does not exist
		if len(found.Kvs) == 0 {
			if authority, err = NewAuthority(); err != nil {
				return nil, err
			}
		} else {
			data, stale, err := transformer.TransformFromStorage(ctx, found.Kvs[0].Value, value.DefaultContext(key))
			if err != nil {
				return nil, fmt.Errorf("decrypt the certificate authority at %s in etcd: %w; --encryption-provider-config must list the provider for secrets that wrote it (identity, if there was none)", key, err)
			}
			if authority, err = parseAuthority(data); err != nil {
				return nil, fmt.Errorf("parse the certificate authority at %s in etcd: %w", key, err)
			}
			if !stale {
				return authority, nil
			}
			revision = found.Kvs[0].ModRevision
		}

		data, err := transformer.TransformToStorage(ctx, slices.Concat(authority.pair.Cert, authority.pair.Key), value.DefaultContext(key))
		if err != nil {
			return nil, fmt.Errorf("encrypt the certificate authority: %w", err)
		}
		stored, err := etcd.Txn(ctx).
			If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).
			Then(clientv3.OpPut(key, string(data))).
			Commit()
		if err != nil {
			return nil, fmt.Errorf("write the certificate authority to etcd: %w", err)
		}
		if stored.Succeeded {
			return authority, nil
		}
	}
}
