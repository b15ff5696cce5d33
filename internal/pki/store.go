package pki

import (
	"context"
	"fmt"
	"slices"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/fleetgate/fleetgate/internal/etcd"
)

// Load returns the authority stored at key, and makes one if there is none. Of several
// gateways that start at once, all get the same. The stored bytes pass through transformer,
// and are written again if it reports that they use an outdated encryption key.
func Load(ctx context.Context, kv clientv3.KV, key string, transformer value.Transformer) (*Authority, error) {
	var authority *Authority
	err := etcd.Update(ctx, kv, key, "the certificate authority", func(stored []byte, exists bool) (_ []byte, err error) {
		if exists {
			data, stale, err := transformer.TransformFromStorage(ctx, stored, value.DefaultContext(key))
			if err != nil {
				return nil, fmt.Errorf("decrypt the certificate authority at %s in etcd: %w; --encryption-provider-config must list the provider for secrets that wrote it (identity, if there was none)", key, err)
			}
			if authority, err = parseAuthority(data); err != nil {
				return nil, fmt.Errorf("parse the certificate authority at %s in etcd: %w", key, err)
			}
			if !stale {
				return nil, nil
			}
		} else if authority, err = NewAuthority(); err != nil {
			return nil, err
		}
		data, err := transformer.TransformToStorage(ctx, slices.Concat(authority.pair.Cert, authority.pair.Key), value.DefaultContext(key))
		if err != nil {
			return nil, fmt.Errorf("encrypt the certificate authority: %w", err)
		}
		return data, nil
	})
	return authority, err
}
