package fleettest

import (
	"fmt"
	"strings"
)

// The users that every member and every gateway of a Fleet knows by token.
// Only Admin has any rights to begin with.
const (
	// Admin is in the group system:masters.
	Admin = "admin"
	// Alice is in the group dev.
	Alice = "alice"
	// Bob is in no group.
	Bob = "bob"
)

const spareUsers = 1000

// Token returns the bearer token of a user. It is random for each Fleet.
func (f *Fleet) Token(user string) string { return user + "." + f.secret }

// NewUser returns a user that no other caller has been given, so that a test can grant it rights
// on shared members. The user NAME is in the group NAME-group.
func (f *Fleet) NewUser() string {
	n := f.usersTaken.Add(1)
	if n > spareUsers {
		panic(fmt.Sprintf("fleettest: all %d spare users are taken", spareUsers))
	}
	return spareUser(int(n))
}

func spareUser(n int) string { return fmt.Sprintf("user-%d", n) }

// tokenFile returns the users in the format of --token-auth-file.
func (f *Fleet) tokenFile() []byte {
	var b strings.Builder
	add := func(user string, groups ...string) {
		b.WriteString(strings.Join(append([]string{f.Token(user), user, user + "-uid"}, groups...), ",") + "\n")
	}
	add(Admin, "system:masters")
	add(Alice, "dev")
	add(Bob)
	for n := 1; n <= spareUsers; n++ {
		add(spareUser(n), spareUser(n)+"-group")
	}
	return []byte(b.String())
}
