package fleet

import "time"

// ProblemsReport lists what is wrong now, with the last change before each problem. It takes NamespaceParameter and
// ReasonParameter, and answers with a ProblemReport. The problems of nodes and of whole clusters concern every namespace.
const ProblemsReport = "problems"

// ReasonParameter keeps the problems with one of some reasons.
const ReasonParameter = "reason"

// A ProblemReport has the problems that its caller may see.
type ProblemReport struct {
	ReportHead `json:",inline"`
	// Seen counts the clusters that were checked without a gap. Only of those does no item mean no problem.
	Seen int `json:"seen"`
	// Items have the most telling reasons first, and among those the newest.
	Items []Trouble `json:"items"`
}

// A Trouble is one reason for the objects of one name, in all clusters that have it.
type Trouble struct {
	// Object is TYPE/NAME as kubectl takes it.
	Object     string `json:"object"`
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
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
}
