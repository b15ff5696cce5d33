package access

import (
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

// anybody stands in for the subjects of a binding that cannot be read.
func anybody() subject { return subject{user.AllAuthenticated, true} }

// subjectsOf includes the groups that a member adds to an impersonated caller.
func subjectsOf(caller user.Info) []subject {
	subjects := []subject{{name: caller.GetName()}, anybody()}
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

// bindings is what one cluster's bindings say about subjects. It never decides a right: it tells
// where and when to ask.
type bindings struct {
	namespaces tally[subject, string]
	subjects   tally[role, subject]
	// touched is when each subject's rights may last have changed.
	touched map[subject]time.Time
}

func newBindings() *bindings {
	return &bindings{namespaces: tally[subject, string]{}, subjects: tally[role, subject]{}, touched: map[subject]time.Time{}}
}

// binding is the part of a RoleBinding or ClusterRoleBinding that bindings keep.
type binding struct {
	namespace string
	role      role
	subjects  []subject
}

// readBinding returns the zero binding for nil.
func readBinding(e *store.Entry, u *object.Unpacked) binding {
	if e == nil {
		return binding{}
	}
	b := binding{namespace: e.Namespace()}
	var fields struct {
		RoleRef  rbacv1.RoleRef   `json:"roleRef"`
		Subjects []rbacv1.Subject `json:"subjects"`
	}
	if u.Unpack(&e.Object); json.Unmarshal(u.Text(), &fields) != nil {
		b.subjects = []subject{anybody()}
		return b
	}
	if b.role.name = fields.RoleRef.Name; fields.RoleRef.Kind == "Role" {
		b.role.namespace = b.namespace
	}
	for _, s := range fields.Subjects {
		if s.Kind == rbacv1.ServiceAccountKind {
			if s.Namespace == "" {
				s.Namespace = b.namespace
			}
			s.Name = serviceaccount.MakeUsername(s.Namespace, s.Name)
		}
		b.subjects = append(b.subjects, subject{s.Name, s.Kind == rbacv1.GroupKind})
	}
	return b
}

// count adds a binding with 1, and takes it away with -1.
func (x *bindings) count(b binding, delta int, now time.Time) {
	for _, s := range b.subjects {
		if b.namespace != "" {
			x.namespaces.add(s, b.namespace, delta)
		}
		x.subjects.add(b.role, s, delta)
		x.touched[s] = now
	}
}

func (x *bindings) touchRole(r role, now time.Time) {
	for s := range x.subjects[r] {
		x.touched[s] = now
	}
}

// tally counts pairs, and keeps none whose count is zero.
type tally[K, V comparable] map[K]map[V]int

func (t tally[K, V]) add(key K, value V, delta int) {
	if t[key] == nil {
		t[key] = map[V]int{}
	}
	if t[key][value] += delta; t[key][value] <= 0 {
		if delete(t[key], value); len(t[key]) == 0 {
			delete(t, key)
		}
	}
}
