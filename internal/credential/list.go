package credential

import (
	"cmp"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// List returns what is known about the credentials of one user, or with an empty name of all.
func (s *Store) List(name string) fleet.CredentialList {
	return s.list(func(c *fleet.Credential) bool { return name == "" || c.User == name })
}

// list returns the credentials that are wanted, and the revoked users whose credentials would be.
func (s *Store) list(wanted func(*fleet.Credential) bool) fleet.CredentialList {
	found := map[string]fleet.Credential{}
	add := func(c fleet.Credential) {
		if wanted(&c) {
			found[c.ID] = c
		}
	}
	usedHere := map[string]time.Time{}
	for _, value := range s.uses.Range {
		u := value.(*use)
		c := u.caller.Load().Credential
		usedHere[c.ID] = u.at()
		add(c) // it may not have been stored yet
	}
	inFile := map[string]bool{}
	for _, c := range s.opts.TokenFile() {
		inFile[c.ID] = true
		add(c)
	}

	list, now := fleet.CredentialList{Items: []fleet.Credential{}}, time.Now()
	s.mu.RLock()
	defer s.mu.RUnlock()
	for id, r := range s.records {
		// The last token of a sign-in has the user's present groups.
		if _, isInUse := found[id]; !isInUse || !isSignIn(r.Credential) {
			add(r.Credential)
		}
	}
	for id, c := range found {
		c.Groups, c.Expires, c.LastUsed = ownGroups(c.Groups), s.end(&c, c.Expires), s.lastUsed[id]
		if usedHere[id].After(c.LastUsed) {
			c.LastUsed = usedHere[id]
		}
		switch c.Revocation = s.revocations.of(id, c.User, c.Issued); {
		case c.Revocation != nil:
			c.State = fleet.CredentialRevoked
		case !c.Expires.IsZero() && !now.Before(c.Expires):
			c.State = fleet.CredentialExpired
		case c.Kind == fleet.TokenFileCredential && !inFile[id]:
			c.State = fleet.CredentialRemoved
		default:
			c.State = fleet.CredentialActive
		}
		list.Items = append(list.Items, c)
	}
	for name, r := range s.revocations.byUser {
		if r.Reinstated.IsZero() && wanted(&fleet.Credential{User: name}) {
			list.RevokedUsers = append(list.RevokedUsers, *r)
		}
	}
	slices.SortFunc(list.Items, func(a, b fleet.Credential) int {
		return cmp.Or(cmp.Compare(a.User, b.User), a.Issued.Compare(b.Issued), cmp.Compare(a.ID, b.ID))
	})
	slices.SortFunc(list.RevokedUsers, func(a, b fleet.Revocation) int { return cmp.Compare(a.User, b.User) })
	return list
}

// ownGroups leaves out the group that every caller has.
func ownGroups(groups []string) []string {
	if !slices.Contains(groups, user.AllAuthenticated) {
		return groups
	}
	return slices.DeleteFunc(slices.Clone(groups), func(group string) bool { return group == user.AllAuthenticated })
}

// IsActive reports whether a certificate or token that the gateway has issued is on record, and is not revoked.
func (s *Store) IsActive(id string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	r := s.records[id]
	return r != nil && s.revocations.of(id, r.User, r.Issued) == nil
}

// RevokedSince reports whether the user of a UserKey is revoked, or has been since a time.
func (s *Store) RevokedSince(userKey string, t time.Time) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return covers(s.revocations.byKey[userKey], t)
}
