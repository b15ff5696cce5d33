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
	var run uint64
	err := Update(ctx, client, key, "the run number", func(old []byte, exists bool) ([]byte, error) {
		run = 1 + rand.Uint64N(firstRunBound-1)
		if exists {
			last, err := strconv.ParseUint(string(old), 10, 32)
			if err != nil || last == math.MaxUint32 {
				return nil, fmt.Errorf("etcd key %s holds no usable run number; stop every replica and delete the key", key)
			}
			run = last + 1
		}
		return strconv.AppendUint(nil, run, 10), nil
	})
	return uint32(run), err
}
