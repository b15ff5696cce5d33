package etcd

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"path"
	"strconv"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// firstRunBound keeps the first run number low enough to leave room for the later ones.
const firstRunBound = 1 << 18

// NextRun returns a number that no other run on this etcd prefix has had. The first is random,
// so that a gateway with a new data folder is unlikely to take the old one's versions for its own.
func NextRun(ctx context.Context, client *clientv3.Client, prefix string) (uint32, error) {
	key := path.Join("/", prefix, RunKey)
	for {
		current, err := client.Get(ctx, key)
		if err != nil {
			return 0, fmt.Errorf("read the run number from etcd: %w", err)
		}
		run := 1 + rand.Uint64N(firstRunBound-1)
		var revision int64
		if len(current.Kvs) > 0 {
			last, err := strconv.ParseUint(string(current.Kvs[0].Value), 10, 32)
			if err != nil || last == math.MaxUint32 {
				return 0, fmt.Errorf("etcd key %s holds no usable run number; stop every replica and delete the key", key)
			}
			run, revision = last+1, current.Kvs[0].ModRevision
		}
		result, err := client.Txn(ctx).
			If(clientv3.Compare(clientv3.ModRevision(key), "=", revision)).
			Then(clientv3.OpPut(key, strconv.FormatUint(run, 10))).
			Commit()
		if err != nil {
			return 0, fmt.Errorf("write the run number to etcd: %w", err)
		}
		if result.Succeeded {
			return uint32(run), nil
		}
	}
}

// RunAfterRestore returns the number to count on from when last is the latest that a restore knows of.
// Gateways may have started since, so it leaves room for them; and the same backup may have been
// restored elsewhere, so the room is random.
func RunAfterRestore(last uint32) uint32 {
	const least, spread = 1 << 14, 1 << 16
	return last + least + rand.Uint32N(spread)
}
