package credential

import (
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"iter"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// revocations are all that a replica has ever learnt of. They are never modified, only replaced.
type revocations struct {
	byKey, byID, byUser map[string]*fleet.Revocation
	// unstored holds the keys of those that etcd lacks.
	unstored sets.Set[string]
	// version counts the changes.
	version uint64
}

func newRevocations() revocations {
	type index = map[string]*fleet.Revocation
	return revocations{byKey: index{}, byID: index{}, byUser: index{}, unstored: sets.New[string]()}
}

// keyOf returns the key of a revocation below RevocationsFolder.
func keyOf(r *fleet.Revocation) string {
	if r.ID != "" {
		return r.ID
	}
	return UserKey(r.User)
}

// UserKey stands for a user's name, in a fixed length.
func UserKey(name string) string { return fmt.Sprintf("user-%x", sha256.Sum256([]byte(name))) }

// lastChange returns the time by which two versions of a revocation are ordered. Each change makes it later.
func lastChange(r *fleet.Revocation) time.Time {
	if r.Reinstated.After(r.At) {
		return r.Reinstated
	}
	return r.At
}

// Later returns the stored form that should stand, of two for the same key below RevocationsFolder. Either may be nil.
func Later(a, b []byte) []byte {
	var first, second fleet.Revocation
	if json.Unmarshal(b, &second) != nil || json.Unmarshal(a, &first) == nil && !lastChange(&second).After(lastChange(&first)) {
		return a
	}
	return b
}

// covers reports whether a revocation, which may be nil, refuses what was issued at a time, which may be zero.
func covers(r *fleet.Revocation, issued time.Time) bool {
	return r != nil && (r.Reinstated.IsZero() || !issued.IsZero() && issued.Before(r.Reinstated))
}

// of returns the revocation that refuses a credential of a user, or nil. issued may be zero.
func (v *revocations) of(id, user string, issued time.Time) *fleet.Revocation {
	for _, r := range [...]*fleet.Revocation{v.byUser[user], v.byID[id]} {
		if covers(r, issued) {
			return r
		}
	}
	return nil
}

func (v *revocations) index(r *fleet.Revocation) (_ map[string]*fleet.Revocation, key string) {
	if r.ID != "" {
		return v.byID, r.ID
	}
	return v.byUser, r.User
}

// add reports false if it knows a later version of r.
func (v *revocations) add(r *fleet.Revocation) bool {
	key := keyOf(r)
	if known := v.byKey[key]; known != nil && !lastChange(r).After(lastChange(known)) {
		return lastChange(r).Equal(lastChange(known))
	}
	index, name := v.index(r)
	v.byKey[key], index[name] = r, r
	v.version++
	return true
}

// apply takes the value that etcd has for a key, which is nil if it has none.
func (v *revocations) apply(key string, value []byte) (err error) {
	r := new(fleet.Revocation)
	if value != nil {
		err = json.Unmarshal(value, r)
	}
	if value != nil && err == nil && v.add(r) {
		v.unstored.Delete(key)
	} else if v.byKey[key] != nil {
		v.unstored.Insert(key)
	}
	return err
}

func (v *revocations) markAllUnstored() { v.unstored = sets.KeySet(v.byKey) }

// lost yields those that etcd lacks. It forgets the ones that it may lack, since their credentials expired long ago.
func (v *revocations) lost(now time.Time) iter.Seq[*fleet.Revocation] {
	return func(yield func(*fleet.Revocation) bool) {
		for key := range v.unstored {
			if r := v.byKey[key]; isObsolete(r.Expires, now) {
				index, name := v.index(r)
				delete(index, name)
				delete(v.byKey, key)
				v.unstored.Delete(key)
				v.version++
			} else if !yield(r) {
				return
			}
		}
	}
}
