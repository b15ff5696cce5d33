package credential

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/etcd"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// RevokeCredential refuses the credential r.ID for good, or a sign-in until its user is reinstated. The caller sets r.By and r.Reason too.
func (s *Store) RevokeCredential(ctx context.Context, r fleet.Revocation) (result fleet.RevocationResult, err error) {
	if err := s.CatchUp(ctx); err != nil {
		return result, err
	}
	found := s.list(func(c *fleet.Credential) bool { return c.ID == r.ID }).Items
	if len(found) == 0 {
		return result, apistatus.BadRequest(`no credential has the ID %.40q; see "fleetgate credentials list", or revoke a name with "fleetgate user revoke"`, r.ID)
	}
	r.User, r.Expires = found[0].User, found[0].Expires
	if known := s.record(r.ID); known != nil { // the end of its authority can be undone by a restore
		r.Expires = known.Expires
	}
	result.Credentials = found
	result.Unchanged, err = s.revoke(ctx, r, nil)
	return result, err
}

// UserOptions say how a user is revoked.
type UserOptions struct {
	// Force also takes a name that the gateway does not know.
	Force bool
	// KeepName revokes only the credentials that exist, and lets the name have new ones.
	KeepName bool
}

// RevokeUser refuses every credential with the name r.User, known or not. The caller sets r.By and r.Reason too.
func (s *Store) RevokeUser(ctx context.Context, r fleet.Revocation, o UserOptions) (result fleet.RevocationResult, err error) {
	if err := s.CatchUp(ctx); err != nil {
		return result, err
	}
	held := s.List(r.User)
	if len(held.Items)+len(held.RevokedUsers) == 0 && !o.Force && !o.KeepName {
		return result, apistatus.BadRequest("the gateway has neither issued a credential to %.200q nor seen one%s; "+
			"if the name is right and has not been used since the gateway keeps this record, add --force", r.User, s.suggest(r.User))
	}
	var reinstate func(*fleet.Revocation)
	if o.KeepName {
		reinstate = func(r *fleet.Revocation) { r.Reinstated = afterAll(r, held.Items) }
	}
	if result.Unchanged, err = s.revoke(ctx, r, reinstate); err != nil {
		return result, err
	}
	result.Credentials = slices.DeleteFunc(held.Items, isInactive)
	result.IssuedToOthers = slices.DeleteFunc(s.list(func(c *fleet.Credential) bool { return c.Issuer == r.User && c.User != r.User }).Items, isInactive)
	return result, nil
}

func isInactive(c fleet.Credential) bool { return c.State != fleet.CredentialActive }

// suggest names the known users that are like an unknown one.
func (s *Store) suggest(name string) string {
	similar := sets.New[string]()
	for _, c := range s.list(func(c *fleet.Credential) bool {
		return strings.Contains(strings.ToLower(c.User), strings.ToLower(name))
	}).Items {
		similar.Insert(fmt.Sprintf("%.100q", c.User))
	}
	if len(similar) == 0 {
		return ""
	}
	return " (it knows " + fleet.NameSome(sets.List(similar)) + ")"
}

// revoke stores r as of now, unless that revocation is in force already. amend may be nil.
func (s *Store) revoke(ctx context.Context, r fleet.Revocation, amend func(*fleet.Revocation)) (unchanged bool, _ error) {
	err := s.change(ctx, keyOf(&r), func(old *fleet.Revocation) *fleet.Revocation {
		if unchanged = old != nil && old.Reinstated.IsZero(); unchanged {
			return nil
		}
		r.At = time.Now().UTC()
		if old != nil && !r.At.After(lastChange(old)) {
			r.At = lastChange(old).Add(time.Nanosecond)
		}
		if amend != nil {
			amend(&r)
		}
		return &r
	})
	return unchanged, err
}

// afterAll returns the next whole second that is after a revocation, the present and the issue of some credentials.
// Certificates and tokens state their issue in seconds, so none is then taken for the wrong side of it.
func afterAll(r *fleet.Revocation, held []fleet.Credential) time.Time {
	times := []time.Time{r.At, time.Now().UTC()}
	for _, c := range held {
		if isOwn(c) { // another replica's clock may be ahead
			times = append(times, c.Issued)
		}
	}
	return slices.MaxFunc(times, time.Time.Compare).Truncate(time.Second).Add(time.Second)
}

// Reinstate lets a revoked user have new credentials, and sign in again. What was issued before stays refused.
func (s *Store) Reinstate(ctx context.Context, name string) (result fleet.RevocationResult, err error) {
	if err := s.CatchUp(ctx); err != nil {
		return result, err
	}
	var keys []string
	s.mu.RLock()
	for key, r := range s.revocations.byKey {
		if r.User == name && r.Reinstated.IsZero() && r.Expires.IsZero() { // only a name and a sign-in have no expiry
			keys = append(keys, key)
		}
	}
	s.mu.RUnlock()
	held := s.List(name).Items
	if len(keys) == 0 && len(held) == 0 {
		return result, apistatus.BadRequest(`no user %.200q is revoked%s; see "fleetgate credentials list"`, name, s.suggest(name))
	}
	result.Unchanged = len(keys) == 0
	for _, key := range keys {
		err := s.change(ctx, key, func(old *fleet.Revocation) *fleet.Revocation {
			if old == nil || !old.Reinstated.IsZero() {
				return nil
			}
			next := *old
			next.Reinstated = afterAll(old, held)
			return &next
		})
		if err != nil {
			return result, err
		}
	}
	if !result.Unchanged { // whoever signs in after this answer must be let in
		wakeup.Sleep(ctx, time.Until(time.Now().Truncate(time.Second).Add(time.Second)))
		result.Credentials = slices.DeleteFunc(s.List(name).Items, isInactive)
	}
	return result, nil
}

// change stores what next makes of the latest version of a revocation, unless that is nil, and puts it in force here.
func (s *Store) change(ctx context.Context, key string, next func(old *fleet.Revocation) *fleet.Revocation) error {
	call, cancel := context.WithTimeout(ctx, etcdTimeout)
	defer cancel()
	err := etcd.Update(call, s.opts.Client, s.root+RevocationsFolder+key, "the revocation", func(stored []byte, _ bool) ([]byte, error) {
		var old *fleet.Revocation
		if latest := Later(stored, s.encoded(key)); json.Unmarshal(latest, &old) != nil {
			old = nil
		}
		if r := next(old); r != nil {
			return json.Marshal(r)
		}
		return nil, nil
	})
	if err == nil {
		err = s.follower.CatchUp(call)
	}
	if err != nil {
		return apistatus.Unavailable("the gateway's etcd has not confirmed the change; repeat the command: %v", err)
	}
	s.endStreams()
	return nil
}

// encoded returns the stored form of the revocation that this replica knows under a key, or nil.
func (s *Store) encoded(key string) (value []byte) {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if r := s.revocations.byKey[key]; r != nil {
		value, _ = json.Marshal(r) // it was decoded before
	}
	return value
}

// storeLost writes the revocations again that etcd has lost.
func (s *Store) storeLost(ctx context.Context) error {
	s.mu.Lock()
	lost := slices.Collect(s.revocations.lost(time.Now()))
	s.mu.Unlock()
	if len(lost) > 0 {
		s.log.Info("Storing revocations again that etcd has lost", "count", len(lost))
	}
	for _, r := range lost {
		key := keyOf(r)
		err := etcd.Update(ctx, s.opts.Client, s.root+RevocationsFolder+key, "a revocation", func(stored []byte, _ bool) ([]byte, error) {
			return Later(stored, s.encoded(key)), nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
