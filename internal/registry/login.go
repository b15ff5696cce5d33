package registry

import (
	"bytes"
	"context"

	"k8s.io/apiserver/pkg/storage/value"

	"github.com/fleetgate/fleetgate/internal/etcd"
	"github.com/fleetgate/fleetgate/internal/redact"
)

// loginTransformer stores a Cluster that holds a login as a Secret is stored, unless the encryption
// configuration has a provider for Clusters. Other Clusters stay readable to a Karmada on the same etcd.
type loginTransformer struct{ clusters, secrets value.Transformer }

func (t loginTransformer) TransformToStorage(ctx context.Context, data []byte, key value.Context) ([]byte, error) {
	stored, err := t.clusters.TransformToStorage(ctx, data, key)
	if err == nil && !bytes.HasPrefix(stored, []byte(etcd.EncryptedPrefix)) && redact.MayHoldLogin(data) {
		return t.secrets.TransformToStorage(ctx, data, key)
	}
	return stored, err
}

func (t loginTransformer) TransformFromStorage(ctx context.Context, stored []byte, key value.Context) ([]byte, bool, error) {
	data, stale, err := t.clusters.TransformFromStorage(ctx, stored, key)
	switch encrypted := bytes.HasPrefix(stored, []byte(etcd.EncryptedPrefix)); {
	case encrypted && err != nil:
		if data, stale, err := t.secrets.TransformFromStorage(ctx, stored, key); err == nil {
			return data, stale, nil
		}
	case !encrypted && err == nil && redact.MayHoldLogin(data):
		// Being stale makes even an update that changes nothing encrypt it.
		_, outdated, refused := t.secrets.TransformFromStorage(ctx, stored, key)
		stale = stale || outdated || refused != nil
	}
	return data, stale, err
}
