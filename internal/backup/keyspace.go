package backup

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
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

// A backup does not fit one transaction. So a restore first copies it to stagedFolder, then commits by
// setting restoreKey, and only then touches the real keys. Anyone can finish that last step.
const (
	restoreKey         = "fleetgate.dev/restore"
	stagedFolder       = "fleetgate.dev/staged/"
	staging, committed = "staging", "committed"

	// A transaction stays within etcd's default limits.
	batchOps, batchBytes = 100, 1 << 20
)

var errConflict = errors.New("a gateway or another restore started meanwhile; stop it and restore again")

// transact applies ops if all conditions hold, and returns the revision that this made.
func (k keyspace) transact(ctx context.Context, conditions []clientv3.Cmp, ops ...clientv3.Op) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	result, err := k.kv.Txn(ctx).If(conditions...).Then(ops...).Commit()
	switch {
	case err != nil:
		return 0, fmt.Errorf("write to etcd: %w", err)
	case !result.Succeeded:
		return 0, errConflict
	}
	return result.Header.Revision, nil
}

// inBatches applies ops in order, for as long as the conditions hold.
func (k keyspace) inBatches(ctx context.Context, conditions []clientv3.Cmp, ops []clientv3.Op) error {
	for len(ops) > 0 {
		n, size := 1, len(ops[0].ValueBytes())
		for ; n < min(len(ops), batchOps) && size+len(ops[n].ValueBytes()) <= batchBytes; n++ {
			size += len(ops[n].ValueBytes())
		}
		if _, err := k.transact(ctx, conditions, ops[:n]...); err != nil {
			return err
		}
		ops = ops[n:]
	}
	return nil
}

func (k keyspace) puts(folder string, values map[string][]byte) (ops []clientv3.Op) {
	for _, key := range slices.Sorted(maps.Keys(values)) {
		ops = append(ops, clientv3.OpPut(k.root+folder+key, string(values[key])))
	}
	return ops
}

// unchangedSince is the condition that nobody has written key after a revision.
func (k keyspace) unchangedSince(key string, revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(k.root+key), "<", revision+1)
}

// restoreAt is the condition that the restore which wrote restoreKey at a revision is still the current one.
func (k keyspace) restoreAt(revision int64) clientv3.Cmp {
	return clientv3.Compare(clientv3.ModRevision(k.root+restoreKey), "=", revision)
}

func (k keyspace) dropStaged() clientv3.Op {
	return clientv3.OpDelete(k.root+stagedFolder, clientv3.WithPrefix())
}

// restoreShared restores into an etcd that others can reach meanwhile.
func (b *Backup) restoreShared(ctx context.Context, kv clientv3.KV, prefix string, force bool) (Outcome, error) {
	k := keyspace{kv, rootOf(prefix)}
	running, err := k.get(ctx, etcd.ReplicasKey+"/", clientv3.WithPrefix())
	if err != nil {
		return Outcome{}, err
	}
	if len(running.Kvs) > 0 {
		return Outcome{}, fmt.Errorf("the gateway at %s is running on this etcd; stop every replica first (a killed one counts for 10 s more)", running.Kvs[0].Value)
	}
	if err := Finish(ctx, kv, prefix); err != nil {
		return Outcome{}, err
	}
	old, revision, err := k.read(ctx, stateKeys()...)
	if err != nil {
		return Outcome{}, err
	}
	if len(old) > 0 && !force {
		return Outcome{}, fmt.Errorf("etcd already holds a gateway's state under the prefix %s; add --force to replace it, or choose another --etcd-prefix", prefix)
	}

	values, outcome := b.replacing(fromValues(old))
	if len(old) == 0 {
		outcome.Unchecked = errNoState
	}
	values[etcd.RunKey] = b.nextRun(old[etcd.RunKey])
	undisturbed := []clientv3.Cmp{k.unchangedSince(etcd.RunKey, revision), k.unchangedSince(restoreKey, revision)}
	begun, err := k.transact(ctx, undisturbed, k.dropStaged(), clientv3.OpPut(k.root+restoreKey, staging))
	if err != nil {
		return Outcome{}, err
	}
	undisturbed[1] = k.restoreAt(begun)
	if err := k.inBatches(ctx, undisturbed, append(k.puts(stagedFolder, values), clientv3.OpPut(k.root+restoreKey, committed))); err != nil {
		// Should this fail too, the next restore drops them.
		_, _ = k.transact(context.WithoutCancel(ctx), []clientv3.Cmp{k.restoreAt(begun)}, k.dropStaged(), clientv3.OpDelete(k.root+restoreKey))
		return Outcome{}, err
	}
	if err := Finish(ctx, kv, prefix); err != nil {
		return Outcome{}, fmt.Errorf("etcd has the whole backup, and the next start of a gateway puts it in place: %w", err)
	}
	return outcome, nil
}

// Finish completes a restore that was interrupted after its commit, if there is one. A gateway calls it
// before it reads anything. Several may do so at once: all write the same, and none after the first is done.
func Finish(ctx context.Context, kv clientv3.KV, prefix string) error {
	k := keyspace{kv, rootOf(prefix)}
	for {
		state, err := k.get(ctx, restoreKey)
		if err != nil || len(state.Kvs) == 0 || string(state.Kvs[0].Value) != committed {
			return err
		}
		found, _, err := k.read(ctx, append(stateKeys(), stagedFolder)...)
		if err != nil {
			return err
		}
		var ops []clientv3.Op
		for key, value := range found {
			if target, staged := strings.CutPrefix(key, stagedFolder); staged {
				ops = append(ops, clientv3.OpPut(k.root+target, string(value)))
			} else if _, kept := found[stagedFolder+key]; !kept {
				ops = append(ops, clientv3.OpDelete(k.root+key))
			}
		}
		current := []clientv3.Cmp{k.restoreAt(state.Kvs[0].ModRevision)}
		err = k.inBatches(ctx, current, ops)
		if err == nil {
			_, err = k.transact(ctx, current, k.dropStaged(), clientv3.OpDelete(k.root+restoreKey))
		}
		if !errors.Is(err, errConflict) {
			return err
		}
	}
}
