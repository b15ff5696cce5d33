package credential

import (
	"context"
	"encoding/json"
	"slices"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/fleetgate/fleetgate/api/fleet"
)

const (
	// useInterval is by how much the stored last use of a credential may be behind.
	useInterval = time.Minute
	// keepExpired is how long a credential is listed after its expiry, and keepUnused how long a sign-in is after its last use.
	keepExpired = 30 * 24 * time.Hour
	keepUnused  = 400 * 24 * time.Hour
	// maxSeen bounds the records beyond which no further one is made of a credential that the gateway has only seen.
	maxSeen = 50_000
	// maxSeenBytes bounds such a record. A longer one is stored without its groups, or not at all.
	maxSeenBytes = 8 << 10
	// batchOps stays within etcd's default limit for a transaction.
	batchOps = 100
)

// use is the last use of a credential on this replica.
type use struct {
	caller atomic.Pointer[Caller]
	second atomic.Int64
}

func (u *use) at() time.Time { return time.Unix(u.second.Load(), 0).UTC() }

func (s *Store) noteUse(c *Caller, now time.Time) {
	known, ok := s.uses.Load(c.Credential.ID)
	if !ok {
		fresh := new(use)
		fresh.caller.Store(c)
		fresh.second.Store(now.Unix())
		known, _ = s.uses.LoadOrStore(c.Credential.ID, fresh)
	}
	if u := known.(*use); u.second.Load() != now.Unix() { // most requests then write nothing that others share
		u.caller.Store(c)
		u.second.Store(now.Unix())
	}
}

// storeUses stores the last uses that etcd has wrong by more than a tolerance, and the credentials that are new to it.
func (s *Store) storeUses(ctx context.Context, tolerance time.Duration) error {
	var ops []clientv3.Op
	room := maxSeen - s.count()
	for id, value := range s.uses.Range {
		u := value.(*use)
		seen, at := u.caller.Load().Credential, u.at()
		s.mu.RLock()
		known, stored := s.records[seen.ID], s.lastUsed[seen.ID]
		s.mu.RUnlock()
		idle := time.Since(at) > useInterval
		if at.After(stored) && (idle || at.Sub(stored) > tolerance) {
			op, isRecorded := s.recordSeen(seen, known)
			if known == nil && op != nil {
				room--
				isRecorded = room >= 0 && s.opts.AdmitWrite(ctx) == nil
			}
			if isRecorded {
				text, _ := json.Marshal(at) // the present time always encodes
				ops = append(append(ops, op...), clientv3.OpPut(s.root+usesFolder+seen.ID, string(text)))
				continue
			}
		}
		if idle {
			s.uses.Delete(id)
		}
	}
	return s.commit(ctx, ops)
}

// recordSeen returns the write, if any, that brings the record of a credential in use up to date, and whether it then has one.
func (s *Store) recordSeen(seen fleet.Credential, known *record) (_ []clientv3.Op, isRecorded bool) {
	if known != nil && !isSignIn(seen) || seen.Kind == fleet.TokenCredential {
		return nil, known != nil
	}
	seen.Groups = ownGroups(seen.Groups)
	value, _ := json.Marshal(seen) // strings and a certificate's times always encode
	if len(value) > maxSeenBytes {
		seen.Groups = nil
		value, _ = json.Marshal(seen)
	}
	key := s.root + RecordsFolder + seen.ID
	switch put := []clientv3.Op{clientv3.OpPut(key, string(value))}; {
	case len(value) > maxSeenBytes, known != nil && slices.Equal(known.Groups, seen.Groups):
		return nil, known != nil
	case known != nil:
		return put, true
	default: // another replica may have just issued it, and knows for whom
		return []clientv3.Op{clientv3.OpTxn([]clientv3.Cmp{clientv3.Compare(clientv3.CreateRevision(key), "=", 0)}, put, nil)}, true
	}
}

func (s *Store) commit(ctx context.Context, ops []clientv3.Op) error {
	for batch := range slices.Chunk(ops, batchOps) {
		if _, err := s.opts.Client.Txn(ctx).Then(batch...).Commit(); err != nil {
			return err
		}
	}
	return nil
}

// isObsolete reports whether an expiry, which may be zero, is so long ago that nothing need be kept of the credential.
func isObsolete(expires, now time.Time) bool {
	return !expires.IsZero() && now.Sub(expires) > keepExpired
}

// prune drops what is kept of the credentials that have expired, or have not been seen, for long.
func (s *Store) prune(ctx context.Context) error {
	var ops []clientv3.Op
	now := time.Now()
	s.mu.RLock()
	for id, r := range s.records {
		if isObsolete(r.Expires, now) || isSignIn(r.Credential) && !s.lastUsed[id].IsZero() && now.Sub(s.lastUsed[id]) > keepUnused {
			ops = append(ops, clientv3.OpDelete(s.root+RecordsFolder+id), clientv3.OpDelete(s.root+usesFolder+id))
		}
	}
	for id, r := range s.revocations.byID {
		if isObsolete(r.Expires, now) {
			ops = append(ops, clientv3.OpDelete(s.root+RevocationsFolder+id))
		}
	}
	s.mu.RUnlock()
	return s.commit(ctx, ops)
}
