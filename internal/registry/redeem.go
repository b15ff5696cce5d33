package registry

import (
	"context"
	"crypto/sha256"
	"fmt"
	"path"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fleetgate/fleetgate/internal/etcd"
)

// Redeem records the use of a single-use token, and reports whether it was unused or used with the
// same claim. The record goes a day after the token's expiry, which leaves room for clocks that differ.
func Redeem(ctx context.Context, kv clientv3.KV, prefix, nonce, claim string, expires time.Time) (bool, error) {
	keyAt := func(t time.Time) string {
		return path.Join("/", prefix, etcd.RedeemedKey, fmt.Sprintf("%012d", t.Unix()))
	}
	key, claimant := keyAt(expires)+"/"+nonce, fmt.Sprintf("%x", sha256.Sum256([]byte(claim)))
	if _, err := kv.Delete(ctx, keyAt(time.Unix(0, 0)), clientv3.WithRange(keyAt(time.Now().Add(-24*time.Hour)))); err != nil {
		return false, fmt.Errorf("drop expired tokens from etcd: %w", err)
	}
	result, err := kv.Txn(ctx).
		If(clientv3.Compare(clientv3.CreateRevision(key), "=", 0)).
		Then(clientv3.OpPut(key, claimant)).
		Else(clientv3.OpGet(key)).
		Commit()
	if err != nil {
		return false, fmt.Errorf("record the token's use in etcd: %w", err)
	}
	return result.Succeeded || string(result.Responses[0].GetResponseRange().GetKvs()[0].Value) == claimant, nil
}
