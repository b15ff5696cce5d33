package report

import (
	"cmp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/restriction"
)

const (
	maxNameBytes = 1024
	groupKind    = rbacv1.GroupKind
)

// checkIdentity refuses names that no caller of the gateway can have.
func checkIdentity(name string, groups []string) error {
	switch name {
	case "":
		return apistatus.BadRequest("the parameter %s is missing; give the name of a user", fleet.UserParameter)
	case user.Anonymous:
		return apistatus.BadRequest("the gateway lets no anonymous caller use a cluster; give the name of a user")
	}
	for _, name := range append([]string{name}, groups...) {
		if len(name) > maxNameBytes || name != strings.TrimSpace(name) || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
			return apistatus.BadRequest("%.100q is no name of a user or group, which has at most %d bytes, no control characters and no space around it", name, maxNameBytes)
		}
	}
	return nil
}

// person is the user whom an access report is about. It is immutable.
type person struct {
	name string
	// groups are all that count in any cluster. given are the request's, and implied follow from the name.
	groups, given, implied []string
	groupsFrom             fleet.GroupSource
	credentials, active    []fleet.Credential
	revocation             *fleet.Revocation
}

func newPerson(name string, given []string, known fleet.CredentialList) *person {
	p := &person{name: name, given: given, credentials: append([]fleet.Credential{}, known.Items...)}
	for _, c := range p.credentials {
		if c.State == fleet.CredentialActive {
			p.active = append(p.active, c)
		}
	}
	for _, r := range known.RevokedUsers {
		if r.User == name && r.Reinstated.IsZero() {
			p.revocation = &r
		}
	}
	if namespace, _, err := serviceaccount.SplitUsername(name); err == nil {
		p.implied = serviceaccount.MakeGroupNames(namespace)
	}
	groups := sets.New(p.implied...).Insert(given...)
	switch {
	case len(given) > 0:
		p.groupsFrom = fleet.GroupsGiven
	case len(p.active) > 0:
		p.groupsFrom, groups = fleet.GroupsOfCredentials, groups.Union(groupsOf(p.active))
	case len(p.implied) > 0:
		p.groupsFrom = fleet.GroupsOfServiceAccount
	default:
		p.groupsFrom = fleet.GroupsUnknown
	}
	p.groups = sets.List(groups.Delete(user.AllAuthenticated))
	return p
}

func groupsOf(credentials []fleet.Credential) sets.Set[string] {
	groups := sets.New[string]()
	for _, c := range credentials {
		groups.Insert(c.Groups...)
	}
	return groups
}

// isKnown reports whether the gateway has any record of the name.
func (p *person) isKnown() bool { return len(p.credentials) > 0 || p.revocation != nil }

// groupsLeftOut returns those of the active credentials that the request's have displaced.
func (p *person) groupsLeftOut() []string {
	return sets.List(groupsOf(p.active).Delete(p.groups...).Delete(user.AllAuthenticated))
}

// standing is a person as one cluster sees them.
type standing struct {
	*person
	// groupsHere has system:authenticated too.
	groupsHere sets.Set[string]
	// usable are the active credentials that may use the cluster. It is empty unless the groups come from credentials.
	usable []fleet.Credential
}

// in leaves out the groups that only credentials for other clusters have.
func (p *person) in(cluster string, state *member.State) standing {
	s := standing{person: p, groupsHere: sets.New(p.groups...)}
	if p.groupsFrom == fleet.GroupsOfCredentials {
		s.usable = slices.DeleteFunc(slices.Clone(p.active), func(c fleet.Credential) bool {
			return !restriction.Parse(c.Restrictions).Reaches(cluster, state.Cluster.Labels)
		})
		s.groupsHere = groupsOf(s.usable).Insert(p.implied...)
	}
	s.groupsHere.Insert(user.AllAuthenticated)
	return s
}

// matches reports whether a subject of a binding in a namespace stands for the person, as RBAC judges that.
func (s standing) matches(subject rbacv1.Subject, namespace string) bool {
	if subject.Kind == groupKind {
		return s.groupsHere.Has(subject.Name)
	}
	return userOf(subject, namespace) == s.name
}

// userOf returns the user that a subject of a binding in a namespace names, or "".
func userOf(subject rbacv1.Subject, namespace string) string {
	switch namespace = cmp.Or(subject.Namespace, namespace); {
	case subject.Kind == rbacv1.UserKind:
		return subject.Name
	case subject.Kind == rbacv1.ServiceAccountKind && namespace != "":
		return serviceaccount.MakeUsername(namespace, subject.Name)
	}
	return ""
}

// onlyReads reports whether the person has the rights of some subjects through read-only credentials alone.
func (s standing) onlyReads(subjects []rbacv1.Subject) bool {
	return len(s.usable) > 0 && !slices.ContainsFunc(s.usable, func(c fleet.Credential) bool {
		return !c.ReadOnly && slices.ContainsFunc(subjects, func(subject rbacv1.Subject) bool {
			return subject.Kind != groupKind || slices.Contains(c.Groups, subject.Name) || subject.Name == user.AllAuthenticated ||
				slices.Contains(s.implied, subject.Name) || subject.Name == member.MastersGroup && slices.Contains(c.Groups, user.SystemPrivilegedGroup)
		})
	})
}

// isForAllUsers reports whether some subjects take in a user only as they do every other.
func isForAllUsers(subjects []rbacv1.Subject) bool {
	return !slices.ContainsFunc(subjects, func(s rbacv1.Subject) bool { return s.Kind != groupKind || s.Name != user.AllAuthenticated })
}
