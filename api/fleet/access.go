package fleet

import rbacv1 "k8s.io/api/rbac/v1"

// AccessReport is the name of the report that gives a UserAccess.
const AccessReport = "access"

const (
	// UserParameter names the user whom the report is about.
	UserParameter = "user"
	// GroupParameter names one of that user's groups. It is repeated for more, since a group's name may have commas.
	GroupParameter = "group"
)

// UserAccess says what one user may do in each cluster, and which credentials they hold.
type UserAccess struct {
	ReportHead `json:",inline"`
	User       string `json:"user"`
	// Groups leave out system:authenticated, which every user is in.
	Groups     []string    `json:"groups"`
	GroupsFrom GroupSource `json:"groupsFrom"`
	// Namespace is set if the report leaves out the RoleBindings of the others.
	Namespace string `json:"namespace,omitempty"`
	// Administrator says that one of Groups administers the gateway.
	Administrator bool `json:"administrator"`
	// Revocation is set while the gateway refuses the user. The bindings still hold for whoever reaches a cluster in another way.
	Revocation *Revocation `json:"revocation,omitempty"`

	// Clusters has every cluster that the report is about, in order of name.
	Clusters []ClusterAccess `json:"clusters"`
	// Items are the bindings that apply to the user, apart from Defaults.
	Items []Grant `json:"items"`
	// Defaults are Kubernetes' own bindings for everybody, as long as they allow only discovery and questions about oneself.
	Defaults    []Grant      `json:"defaults"`
	Credentials []Credential `json:"credentials"`
}

// GroupSource says where the groups of a UserAccess come from.
type GroupSource string

const (
	// GroupsGiven are those of the request.
	GroupsGiven GroupSource = "Request"
	// GroupsOfCredentials are those of the user's active credentials. Each counts in the clusters that its credential may use.
	GroupsOfCredentials GroupSource = "Credentials"
	// GroupsOfServiceAccount are those that follow from a service account's name.
	GroupsOfServiceAccount GroupSource = "ServiceAccount"
	// GroupsUnknown means that none were given, and that the user has no known active credential.
	GroupsUnknown GroupSource = "Unknown"
)

// ClusterAccess sums up one cluster.
type ClusterAccess struct {
	Cluster string   `json:"cluster"`
	Rights  Rights   `json:"rights"`
	Caveats []Caveat `json:"caveats,omitempty"`
}

// Rights says whether a cluster allows a user more than it allows everybody by default.
type Rights string

// NoRights is said only if that is known. Caveats may still keep a user from using SomeRights.
const (
	SomeRights    Rights = "Some"
	NoRights      Rights = "None"
	UnknownRights Rights = "Unknown"
)

// A Caveat is a reason why a cluster's bindings are not the whole truth.
type Caveat struct {
	Reason  CaveatReason `json:"reason"`
	Message string       `json:"message"`
}

// CaveatReason tells the kinds of Caveat apart.
type CaveatReason string

// With these, a user may have more rights than the bindings give.
const (
	// CaveatStoredCredential is for an administrator who acts as the cluster's stored credential.
	CaveatStoredCredential CaveatReason = "StoredCredential"
	// CaveatMasters is for a user whom the cluster sees in system:masters.
	CaveatMasters CaveatReason = "SystemMasters"
	// CaveatAdministrator is for an administrator whom the cluster sees as an ordinary user.
	CaveatAdministrator CaveatReason = "Administrator"
	// CaveatAuthorizer is for a cluster that has an authorizer beside RBAC. That can take rights away too.
	CaveatAuthorizer CaveatReason = "OtherAuthorizer"
	// CaveatSharedIdentity is for a gateway with --legacy-shared-identity.
	CaveatSharedIdentity CaveatReason = "SharedIdentity"
	// CaveatGroups is for a user whose groups are not known.
	CaveatGroups CaveatReason = "UnknownGroups"
)

// With these, a user can use fewer rights through the gateway than the bindings give.
const (
	// CaveatScope is for a cluster whose entry opens only a part of it.
	CaveatScope CaveatReason = "Scope"
	// CaveatHub is for a cluster on which the hub does not allow the user every verb of clusters/proxy.
	CaveatHub CaveatReason = "Hub"
	// CaveatCredentials is for a cluster in which the user's credentials are restricted.
	CaveatCredentials CaveatReason = "RestrictedCredentials"
)

// A Grant is a binding that applies to a user, and is the same in some clusters.
type Grant struct {
	Clusters []string `json:"clusters"`
	// Namespace is empty for a ClusterRoleBinding.
	Namespace string `json:"namespace,omitempty"`
	// Binding and Role are TYPE/NAME, as in rolebinding/deployers and clusterrole/edit.
	Binding string `json:"binding"`
	Role    string `json:"role"`
	// Subjects are those of the binding that stand for the user.
	Subjects  []rbacv1.Subject `json:"subjects"`
	RoleState RoleState        `json:"roleState"`
	// Summary says in a line what the binding allows. Rules are all of the role's.
	Summary string              `json:"summary"`
	Rules   []rbacv1.PolicyRule `json:"rules,omitempty"`
	// ReadOnly says that each active credential to which the binding applies is read-only.
	ReadOnly bool `json:"readOnly,omitempty"`
}

// RoleState says what is known of a binding's role.
type RoleState string

// A missing role allows nothing until somebody creates it. One that is unread is among the report's gaps.
const (
	RoleFound   RoleState = "Found"
	RoleMissing RoleState = "Missing"
	RoleUnread  RoleState = "Unread"
)
