package member

import (
	"context"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
)

// The values of Health.Reason.
const (
	// ReasonReady means that the member answers, is ready and accepts the credential.
	ReasonReady = "ClusterReady"
	// ReasonNotReady means that the member answers but fails its own readiness check.
	ReasonNotReady = "ClusterNotReady"
	// ReasonNotReachable means that the member does not answer.
	ReasonNotReachable = "ClusterNotReachable"
	// ReasonCredential means that the gateway's credential is rejected or cannot be obtained.
	ReasonCredential = "CredentialFailed"
	// ReasonDiscovery means that the member's APIs have never been read, or that it does not say which cluster it is.
	ReasonDiscovery = "StatusCollectionFailed"
	// ReasonOtherCluster means that the member's address leads to another cluster than is expected, or may do so.
	ReasonOtherCluster = "OtherCluster"
	// ReasonUnusable means that no connection can be built from the member's description.
	ReasonUnusable = "ClusterUnusable"
)

// Spec describes a member to Set.Apply. Nothing in it may be changed afterwards.
type Spec struct {
	// Cluster is required.
	Cluster *clusterv1alpha1.Cluster
	// Config reaches the member as its stored credential. Files that it names are followed live.
	Config *rest.Config
	// Impersonator reaches the member on behalf of callers. Nil means that Config does.
	Impersonator *rest.Config
	// ImpersonateAdministrators sends the requests of administrators under their own name, even without an Impersonator.
	ImpersonateAdministrators bool
	// ImpersonateMasters does so for the group system:masters alone, and only while that gives it rights that Config lacks.
	ImpersonateMasters bool
	// Scope, if set, limits what anybody can reach of the member. Another one rebuilds the connection.
	Scope *Scope
	// GuardedBy, if set, is the fleet's member for the same cluster. Its guards and labels then count in place of those of Cluster.
	GuardedBy *Member
	// CredentialFix, if set, says in the terms of the member's source what to do about a credential that fails.
	CredentialFix string
	// Err, if set, says why the member is unusable. It is shown to users.
	Err error
	// Fingerprint stands for the content of both configs. If it changes for new credentials alone, and the
	// cluster's UID is known, the connection takes them into use. Otherwise it is rebuilt.
	Fingerprint string
	// ClusterUID, if set, is the UID of the cluster's namespace kube-system. It is read again after each
	// new network connection, and the member serves nothing while it shows another. The Cluster's spec.id
	// goes before it, and must be shown.
	ClusterUID string
	// HidesUID says that the cluster has answered over Config, and will not show that UID.
	HidesUID bool
	// Clone says that the cluster is known to share that UID with another, so that only its server tells them apart.
	Clone bool
	// Tunnelled says that Config leads to an agent. That was admitted for the Cluster's spec.id, and
	// confirms its own connection to the cluster.
	Tunnelled bool
	// Withheld keeps the member's connection from callers and the cache, because it is not known which
	// cluster it leads to. The member is checked as usual, but is never Ready. Config may then be nil.
	Withheld bool
	// WithheldReason is shown to users for a withheld member that passes its checks. Empty means that
	// the cluster's answer is awaited, and the member counts as not yet probed.
	WithheldReason string
}

// Health is the outcome of a member's last check.
type Health struct {
	// Probed is false until there is an outcome. An unusable member counts as probed.
	Probed bool
	Ready  bool
	// Reason is one of the Reason constants. Message holds no credential.
	Reason, Message string
	// Since is when Ready last changed, or else when the member was added.
	Since time.Time
}

// Down reports whether the member has failed its last check. One that has had none is not down.
func (h Health) Down() bool { return h.Probed && !h.Ready }

// State is an immutable snapshot of a member.
type State struct {
	// Cluster has the current labels, annotations and spec. Its status and version may be old.
	Cluster *clusterv1alpha1.Cluster
	// Conn is nil while the member is unusable or withheld. It is a new pointer only when it was rebuilt,
	// and the requests and streams of the old one are then ended.
	Conn   *Conn
	Health Health
	// Scope is that of the Spec. The pointer stays the same while the scope does.
	Scope *Scope
	// CredentialFix is that of the Spec.
	CredentialFix string
	// Version is the last known one, or nil.
	Version *version.Info
	// APIs are the last known ones: nil until first read, and never nil while Ready. The pointer
	// stays the same while they do, and members with equal discovery share it.
	APIs *APIs
	// Removed marks a member's last State, whose Conn is nil and whose Changed is closed.
	Removed bool
	// Changed is closed when this State is replaced or the member is removed.
	Changed <-chan struct{}
}

// Member is one cluster. A Cluster that is deleted and made again is a new Member, and so is
// one that has come to stand for another cluster.
type Member struct {
	set   *Set
	name  string
	id    string
	state atomic.Pointer[State]
	// actual is the same as state, unless the member is withheld.
	actual atomic.Pointer[State]

	// Guarded by the Set's mutex.
	changed  chan struct{}
	spec     Spec
	identity clusterIdentity
	record   *Record // from an earlier run, until the member has told its APIs
}

// Name returns the name of the member's Cluster.
func (m *Member) Name() string { return m.name }

// State returns the member's current state.
func (m *Member) State() *State { return m.state.Load() }

// LastCheck returns the outcome of the member's last check, whether or not it is withheld.
func (m *Member) LastCheck() Health { return m.actual.Load().Health }

// Probe asks for a check of health and discovery soon. It never blocks. While such checks find nothing
// new, they come ever more slowly.
func (m *Member) Probe() {
	if c := m.actual.Load().Conn; c != nil {
		c.checks.request(ofDoubt)
	}
}

// AnsweredSince reports whether the member has passed a check, or answered it with a 429, that began at a time or later.
func (m *Member) AnsweredSince(t time.Time) bool {
	c := m.actual.Load().Conn
	if c == nil {
		return false
	}
	last := c.answered.Load()
	return last != nil && !last.Before(t)
}

// AwaitProbe checks the member, unless that has asked for a pause with a 429, and reports whether it is ready.
func (m *Member) AwaitProbe(ctx context.Context) bool {
	c, done := m.State().Conn, make(chan struct{})
	if c == nil {
		return false
	}
	for refreshes := c.refreshes; ; refreshes = nil {
		select {
		case refreshes <- done:
		case <-done:
			return m.State().Health.Ready
		case <-c.life.Done():
			return false
		case <-ctx.Done():
			return false
		}
	}
}
