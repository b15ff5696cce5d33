package access

import (
	"cmp"
	"encoding/json"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
)

// subject is a user or a group. A service account is the user of its name.
type subject struct {
	name  string
	group bool
}

// everybody returns the group that every caller is in.
func everybody() subject { return subject{user.AllAuthenticated, true} }

// subjectsOf returns all subjects by which a binding can name a caller. They include the groups that
// a member adds to an impersonated user.
func subjectsOf(caller user.Info) []subject {
	subjects := []subject{{name: caller.GetName()}, everybody()}
	for _, group := range caller.GetGroups() {
		subjects = append(subjects, subject{group, true})
	}
	if namespace, _, err := serviceaccount.SplitUsername(caller.GetName()); err == nil {
		for _, group := range serviceaccount.MakeGroupNames(namespace) {
			subjects = append(subjects, subject{group, true})
		}
	}
	return subjects
}

// role names a Role, or with no namespace a ClusterRole.
type role struct{ namespace, name string }

// clusterRBAC indexes one cluster's RoleBindings and ClusterRoleBindings. It never decides a right.
// It only tells which namespaces to review, and when a decision may have become wrong.
type clusterRBAC struct {
	// namespaces holds where each subject has a RoleBinding, and subjects who is bound to each role.
	namespaces pairCounts[subject, string]
	subjects   pairCounts[role, subject]
	// changedAt is when each subject's rights may last have changed.
	changedAt map[subject]time.Time

	// watchedSince is when all four types became synced. It is zero while any is not.
	watchedSince time.Time
	// syncing means that no type has failed, but a first list is still to come.
	syncing bool
	// loaded means that the first lists are in. Until then an event is no sign of a change.
	loaded bool
}

// binding is the part of a RoleBinding or ClusterRoleBinding that is indexed.
type binding struct {
	namespace string
	role      role
	subjects  []subject
}

// readBinding decodes a cached binding, or returns the zero value for nil. One that cannot be decoded
// counts as naming everybody.
func readBinding(e *store.Entry, u *object.Unpacked) binding {
	if e == nil {
		return binding{}
	}
	b := binding{namespace: e.Namespace()}
	var fields struct {
		RoleRef  rbacv1.RoleRef   `json:"roleRef"`
		Subjects []rbacv1.Subject `json:"subjects"`
	}
	u.Unpack(&e.Object)
	if json.Unmarshal(u.Text(), &fields) != nil {
		b.subjects = []subject{everybody()}
		return b
	}
	b.role.name = fields.RoleRef.Name
	if fields.RoleRef.Kind == "Role" {
		b.role.namespace = b.namespace
	}
	for _, s := range fields.Subjects {
		if s.Kind == rbacv1.ServiceAccountKind {
			s.Name = serviceaccount.MakeUsername(cmp.Or(s.Namespace, b.namespace), s.Name)
		}
		b.subjects = append(b.subjects, subject{s.Name, s.Kind == rbacv1.GroupKind})
	}
	return b
}

// count adds a binding if delta is 1 and removes it if delta is -1. Both are a change for its subjects.
func (c *clusterRBAC) count(b binding, delta int, now time.Time) {
	for _, s := range b.subjects {
		if b.namespace != "" {
			c.namespaces.add(s, b.namespace, delta)
		}
		c.subjects.add(b.role, s, delta)
		c.changedAt[s] = now
	}
}

// pairCounts counts pairs, and keeps none whose count is zero.
type pairCounts[K, V comparable] map[K]map[V]int

func (t pairCounts[K, V]) add(key K, value V, delta int) {
	if t[key] == nil {
		t[key] = map[V]int{}
	}
	t[key][value] += delta
	if t[key][value] <= 0 {
		delete(t[key], value)
	}
	if len(t[key]) == 0 {
		delete(t, key)
	}
}
