package backup

import (
	"context"
	"fmt"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fleetgate/fleetgate/internal/etcd"
)

const (
	// callTimeout bounds each call to etcd, whose client would wait for a connection for ever.
	callTimeout = 20 * time.Second
	pageKeys    = 200
)

// keyspace is the keys under one etcd prefix. Its methods take and return keys without that.
type keyspace struct {
	kv   clientv3.KV
	root string
}

func (k keyspace) get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	found, err := k.kv.Get(ctx, k.root+key, options...)
	if err != nil {
		return nil, fmt.Errorf("read from etcd: %w", err)
	}
	return found, nil
}

// read returns the values of keys, and of folders that end in a slash, all at the revision that it returns.
func (k keyspace) read(ctx context.Context, keys ...string) (values map[string][]byte, revision int64, _ error) {
	values = map[string][]byte{}
	for _, from := range keys {
		end := k.root + from + "\x00"
		if strings.HasSuffix(from, "/") {
			end = clientv3.GetPrefixRangeEnd(k.root + from)
		}
		for more := true; more; {
			page, err := k.get(ctx, from, clientv3.WithRange(end), clientv3.WithRev(revision), clientv3.WithLimit(pageKeys))
			if err != nil {
				return nil, 0, err
			}
			if revision == 0 {
				revision = page.Header.Revision
			}
			for _, kv := range page.Kvs {
				key := string(kv.Key[len(k.root):])
				values[key], from = kv.Value, key+"\x00"
			}
			more = page.More
		}
	}
	return values, revision, nil
}

// take reads a backup from a running etcd.
func take(ctx context.Context, kv clientv3.KV, prefix string) (*Backup, error) {
	taken := time.Now().UTC().Truncate(time.Second)
	values, revision, err := keyspace{kv, rootOf(prefix)}.read(ctx, append(stateKeys(), restoreKey)...)
	switch {
	case err != nil:
		return nil, err
	case string(values[restoreKey]) == committed:
		return nil, fmt.Errorf("a restore under the etcd prefix %s has not finished; wait for it, or start a gateway, which finishes it", prefix)
	case values[etcd.AuthorityKey] == nil:
		return nil, fmt.Errorf("etcd holds no gateway's state under the prefix %s; give the --etcd-prefix that the gateway has", prefix)
	}
	delete(values, restoreKey)
	b := fromValues(values)
	b.Taken, b.Prefix, b.Revision = taken, prefix, revision
	return b, nil
}
