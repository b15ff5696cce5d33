package report

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
)

// What the report holds for a row beside its text, for a cluster's name in a row, and for a credential.
const grantBytes, clusterNameBytes, credentialBytes = 512, 160, 2048

// People is what the gateway itself knows about its users.
type People struct {
	// MayReview returns a Status unless a caller may learn about other people's credentials and rights.
	MayReview func(context.Context, user.Info) error
	// MayListClusters returns a Status unless a caller may list the gateway's own Clusters.
	MayListClusters func(context.Context, user.Info) error
	// Credentials returns those of a user, or of all for "".
	Credentials func(user string) fleet.CredentialList
	// MakesAdministrator reports whether the users in a group administer the gateway.
	MakesAdministrator func(group string) bool
	// Hub decides who may use which cluster. It is nil without a hub.
	Hub authorizer.UnconditionalAuthorizer
	// SharedIdentity says that the callers of other systems' routes act as the stored credentials.
	SharedIdentity bool
}

// AccessOptions say whose rights to list.
type AccessOptions struct {
	User string
	// Groups take the place of those of the user's active credentials.
	Groups []string
	// Namespace leaves out the RoleBindings of the others.
	Namespace string
}

// Access lists the bindings that apply to a user in each cluster, and the user's credentials. It reads the members as
// the caller, and sends them nothing in the user's name.
func (s *Service) Access(ctx context.Context, req Request, o AccessOptions) (*fleet.UserAccess, error) {
	if err := s.people.MayReview(ctx, req.Caller); apierrors.IsForbidden(err) {
		return nil, apistatus.Errorf(http.StatusForbidden, metav1.StatusReasonForbidden, `%v; for your own rights, use "kubectl auth can-i --list"`, err)
	} else if err != nil {
		return nil, err
	}
	if err := cmp.Or(checkIdentity(o.User, o.Groups), checkNamespace(o.Namespace)); err != nil {
		return nil, err
	}
	r, err := s.begin(ctx, req, "give a namespace or fewer clusters")
	if err != nil {
		return nil, err
	}
	a := &accessReview{
		run: r, people: s.people, person: newPerson(o.User, o.Groups, s.people.Credentials(o.User)), namespace: o.Namespace,
		near: nearNames{wanted: o.User}, grants: map[[sha256.Size]byte]*foldedGrant{}, findings: map[string]clusterFindings{}, boundGroups: sets.New[string](),
	}
	if err := r.hold(ctx, len(a.person.credentials)*credentialBytes); err != nil {
		return nil, err
	}
	if err := r.eachMember(ctx, "reading clusters", a.review); err != nil {
		return nil, err
	}
	if err := a.seekNameElsewhere(ctx); err != nil {
		return nil, err
	}
	result := a.result()
	if err := a.checkInput(ctx, result); err != nil {
		return nil, err
	}
	result.ReportHead, err = r.finish(ctx, "UserAccess")
	return result, err
}

// accessReview is one access report while it is made.
type accessReview struct {
	*run
	people    People
	person    *person
	namespace string
	// named is set once a binding has the user's own name among its subjects, and namesGroup once one has a group of that name.
	named, namesGroup atomic.Bool
	near              nearNames

	mu       sync.Mutex // guards the rest
	grants   map[[sha256.Size]byte]*foldedGrant
	findings map[string]clusterFindings
	// boundGroups are those of the user's groups that a binding names.
	boundGroups sets.Set[string]
}

type foldedGrant struct {
	fleet.Grant
	isDefault bool
}

type clusterFindings struct {
	// granted says that a binding beside the defaults has rules.
	granted bool
	caveats []fleet.Caveat
}

// review reads one member.
func (a *accessReview) review(ctx context.Context, m *memberReader) error {
	state := m.member.State()
	who := a.person.in(m.member.Name(), state)
	found := clusterFindings{}
	// A namespace outside the scope is no part of the fleet, whatever is bound there.
	if a.namespace == "" || state.Scope.Has(a.namespace) {
		grants, err := (&bindingReader{memberReader: m, review: a, state: state, who: who, namespace: a.namespace}).read(ctx)
		if err != nil {
			return err
		}
		for _, g := range grants {
			found.granted = found.granted || !g.isDefault && len(g.Rules) > 0
			if err := a.fold(ctx, m.member.Name(), g); err != nil {
				return err
			}
		}
		found.caveats = a.widenings(ctx, m, state, who)
	}
	found.caveats = append(found.caveats, a.narrowings(ctx, m, state, who)...)
	a.mu.Lock()
	defer a.mu.Unlock()
	a.findings[m.member.Name()] = found
	return nil
}

// fold adds a cluster to the row that equals g in all else, the role's rules included.
func (a *accessReview) fold(ctx context.Context, cluster string, g foldedGrant) error {
	text, err := json.Marshal([]any{g.Grant, g.isDefault})
	if err != nil {
		return err
	}
	key, bytes := sha256.Sum256(text), clusterNameBytes
	a.mu.Lock()
	if a.grants[key] == nil {
		a.grants[key], bytes = &g, bytes+grantBytes+textCopies*len(text)
	}
	a.grants[key].Clusters = append(a.grants[key].Clusters, cluster)
	for _, subject := range g.Subjects {
		if subject.Kind == groupKind {
			a.boundGroups.Insert(subject.Name)
		}
	}
	a.mu.Unlock()
	return a.hold(ctx, bytes)
}

// result puts together what the members have shown. It has no head yet.
func (a *accessReview) result() *fleet.UserAccess {
	p := a.person
	result := &fleet.UserAccess{
		User: p.name, Groups: p.groups, GroupsFrom: p.groupsFrom, Namespace: a.namespace, Administrator: slices.ContainsFunc(p.groups, a.people.MakesAdministrator),
		Revocation: p.revocation, Credentials: p.credentials, Items: []fleet.Grant{}, Defaults: []fleet.Grant{},
	}
	for _, g := range a.grants {
		if slices.Sort(g.Clusters); g.isDefault {
			result.Defaults = append(result.Defaults, g.Grant)
		} else {
			result.Items = append(result.Items, g.Grant)
		}
	}
	for _, grants := range [][]fleet.Grant{result.Items, result.Defaults} {
		slices.SortFunc(grants, func(x, y fleet.Grant) int {
			return cmp.Or(strings.Compare(x.Namespace, y.Namespace), strings.Compare(x.Binding, y.Binding), slices.Compare(x.Clusters, y.Clusters))
		})
	}
	for _, m := range a.members {
		found := a.findings[m.Name()]
		result.Clusters = append(result.Clusters, fleet.ClusterAccess{Cluster: m.Name(), Rights: found.rights(a.lacks(m.Name())), Caveats: found.caveats})
	}
	return result
}

func (f clusterFindings) rights(hasGap bool) fleet.Rights {
	switch {
	case f.granted, hasCaveat(f.caveats, fleet.CaveatStoredCredential, fleet.CaveatMasters):
		return fleet.SomeRights
	case hasGap, hasCaveat(f.caveats, fleet.CaveatAdministrator, fleet.CaveatAuthorizer, fleet.CaveatSharedIdentity, fleet.CaveatGroups):
		return fleet.UnknownRights
	}
	return fleet.NoRights
}

func hasCaveat(caveats []fleet.Caveat, reasons ...fleet.CaveatReason) bool {
	return slices.ContainsFunc(caveats, func(c fleet.Caveat) bool { return slices.Contains(reasons, c.Reason) })
}
