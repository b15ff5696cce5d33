package fleet

import "time"

// ProblemsReport lists what is wrong now, with the last change before each problem. It takes NamespaceParameter,
// ReasonParameter and AfterParameter, and answers with a ProblemReport. The problems of nodes and of whole clusters concern every namespace.
const ProblemsReport = "problems"

// ReasonParameter keeps the problems with one of some reasons.
const ReasonParameter = "reason"

// AfterParameter is for a client that asks again and again. It is the Version of the last report, or "0" at first.
// The report then has SeenClusters, and if it Continues, a LastChange only for the problems that are new or have changed.
const AfterParameter = "after"

// A ProblemReport has the problems that its caller may see.
type ProblemReport struct {
	ReportHead `json:",inline"`
	// Seen counts the clusters that were checked without a gap. Only of those does no item mean no problem.
	Seen int `json:"seen"`
	// Items have the most telling reasons first, and among those the newest.
	Items []Trouble `json:"items"`

	// The rest answers AfterParameter. Continues says that the caller is shown what the last report would show them. A problem
	// that is no longer among the Items has then closed, if its cluster is among the SeenClusters.
	Version      string   `json:"version,omitempty"`
	Continues    bool     `json:"continues,omitempty"`
	SeenClusters []string `json:"seenClusters,omitempty"`
}

// A Trouble is one reason for the objects of one name, in all clusters that have it.
type Trouble struct {
	ObjectName `json:",inline"`
	Reason     string `json:"reason"`
	// Clusters has the one in which it began first.
	Clusters []ClusterTrouble `json:"clusters"`
}

// A ClusterTrouble is one Problem.
type ClusterTrouble struct {
	Cluster string    `json:"cluster"`
	Message string    `json:"message"`
	Since   time.Time `json:"since"`
	// MayBeOlder, Pods, Pod and Container are those of the Problem's status.
	MayBeOlder bool   `json:"mayBeOlder,omitempty"`
	Pods       int    `json:"pods,omitempty"`
	Pod        string `json:"pod,omitempty"`
	Container  string `json:"container,omitempty"`
	// Stale means that this is the last known state of a cluster among the gaps.
	Stale bool `json:"stale,omitempty"`
	// LastChange is the last recorded one before Since, to the object or to the configuration that it uses.
	LastChange *Change `json:"lastChange,omitempty"`
	// ChangesUnknown means that some of those objects' changes were not looked at. A note or a gap says why.
	ChangesUnknown bool `json:"changesUnknown,omitempty"`
}
