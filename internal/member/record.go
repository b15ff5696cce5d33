package member

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/version"
)

// Record is what a later run of the gateway needs to tell that a member is the same cluster, and to know its types
// while it does not answer. It holds no credential.
type Record struct {
	Name string `json:"name"`
	// ID is that of the Member, and ObjectUID that of its Cluster.
	ID        string    `json:"id"`
	ObjectUID types.UID `json:"objectUID"`

	// ClusterUID is that of kube-system, if the cluster has shown it. The next three say where it last did.
	ClusterUID string            `json:"clusterUID,omitempty"`
	Address    string            `json:"address,omitempty"`
	ServerName string            `json:"serverName,omitempty"`
	Authority  [sha256.Size]byte `json:"authority"`
	Clone      bool              `json:"clone,omitempty"`

	Version *version.Info `json:"version,omitempty"`
	// APIs are large and often shared, so whoever stores Records stores each of them once, apart.
	APIs *APIs `json:"-"`
}

// ID tells the member from all others that have had its name. It outlasts the process if the member has a Record.
func (m *Member) ID() string { return m.id }

// An Identity tells a cluster from the others that have had its name, in any run of any replica.
type Identity struct {
	Name string `json:"name"`
	// ClusterUID is that of kube-system, if the cluster has shown it, and ObjectUID that of its Cluster.
	ClusterUID string    `json:"clusterUID,omitempty"`
	ObjectUID  types.UID `json:"objectUID,omitempty"`
	// Server stands for the address, if there is one. Clone says that others share the ClusterUID.
	Server string `json:"server,omitempty"`
	Clone  bool   `json:"clone,omitempty"`
}

// Identity returns what is known of the member's now.
func (m *Member) Identity() Identity {
	m.set.mu.Lock()
	defer m.set.mu.Unlock()
	state := m.actual.Load()
	id := m.identity.withShownUID(state.Conn)
	identity := Identity{Name: m.name, ClusterUID: cmp.Or(id.uid, state.Cluster.Spec.ID, m.spec.ClusterUID), ObjectUID: state.Cluster.UID, Clone: id.clone}
	if id.server.address != "" {
		sum := sha256.Sum256([]byte(id.server.address + "\x00" + id.server.name))
		identity.Server = hex.EncodeToString(sum[:16])
	}
	return identity
}

// Same reports whether two identities are known to be one cluster's.
func (i Identity) Same(other Identity) bool {
	if i.ClusterUID != "" && other.ClusterUID != "" {
		return i.Name == other.Name && i.ClusterUID == other.ClusterUID && (!i.Clone && !other.Clone || i.Server == other.Server)
	}
	return i.Name == other.Name && i.ObjectUID == other.ObjectUID && i.Server == other.Server
}

// Or adds what only an earlier Identity of the same cluster knows.
func (i Identity) Or(earlier Identity) Identity {
	i.ClusterUID, i.Clone = cmp.Or(i.ClusterUID, earlier.ClusterUID), i.Clone || earlier.Clone
	return i
}

// Records describes the members, sorted by name.
func (s *Set) Records() []Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	records := make([]Record, 0, len(s.List()))
	for _, m := range s.List() {
		state := *m.actual.Load()
		m.fillFromRecord(&state)
		id := m.identity.withShownUID(state.Conn)
		records = append(records, Record{
			Name: m.name, ID: m.id, ObjectUID: state.Cluster.UID, Version: state.Version, APIs: state.APIs,
			ClusterUID: id.uid, Address: id.server.address, ServerName: id.server.name, Authority: id.server.authority, Clone: id.clone,
		})
	}
	return records
}

// Restore takes the Records of an earlier run, before the first Apply. Until the set is synced, a new member
// goes on from its Record just as it would have if the gateway had kept running: only if it is the same cluster.
func (s *Set) Restore(records []Record) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.records = make(map[string]Record, len(records))
	for _, r := range records {
		s.records[r.Name] = r
	}
}

// claimRecordLocked gives a new member the identity in its Record, if that is of the same cluster.
func (s *Set) claimRecordLocked(m *Member) {
	r, found := s.records[m.name]
	if !found || r.ObjectUID != m.spec.Cluster.UID {
		return
	}
	delete(s.records, m.name)
	before := clusterIdentity{uid: r.ClusterUID, server: server{address: r.Address, name: r.ServerName, authority: r.Authority}, clone: r.Clone}
	if identity, same := before.withSpec(m.spec); same {
		m.id, m.identity, m.record = r.ID, identity, &r
	}
}

// fillFromRecord gives a state the recorded APIs and version if the member has told none in this run. Call it
// only when the member has failed to, since a type that it has gained meanwhile would count as absent.
func (m *Member) fillFromRecord(state *State) {
	if state.APIs != nil {
		m.record = nil
	} else if r := m.record; r != nil {
		state.APIs, state.Version = r.APIs, cmp.Or(state.Version, r.Version)
	}
}

type durableAPIs struct {
	Groups     []apidiscoveryv2.APIGroupDiscovery `json:"groups"`
	Aggregated []schema.GroupVersion              `json:"aggregated,omitempty"`
}

// MarshalJSON returns the form in which APIs outlast the process.
func (a *APIs) MarshalJSON() ([]byte, error) {
	return json.Marshal(durableAPIs{Groups: a.Groups, Aggregated: a.aggregated.versions})
}

// UnmarshalJSON reads the result of MarshalJSON. The member is asked again which versions are aggregated.
func (a *APIs) UnmarshalJSON(text []byte) error {
	var durable durableAPIs
	if err := json.Unmarshal(text, &durable); err != nil {
		return err
	}
	*a = *newAPIs(durable.Groups, aggregation{versions: durable.Aggregated, tentative: true})
	return nil
}
