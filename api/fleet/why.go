package fleet

import "time"

// WhyReport gathers the evidence about one object, and answers with an Explanation. It takes one of TypesParameter,
// NameParameter as NAME@CLUSTER, NamespaceParameter and TailParameter. A bare name does if only one cluster has the
// object, or only one has a problem with it. The type "clusters" stands for a cluster as a whole.
const WhyReport = "why"

// DefaultTail and MaxTail are the default and the bound of this report's TailParameter.
const DefaultTail, MaxTail = 10, 200

// An Explanation is what is known about the trouble of one object. A part that does not apply to the object is left out.
// What a part lacks is also among the gaps, unless the gateway is set not to keep it.
type Explanation struct {
	ReportHead `json:",inline"`
	Cluster    string     `json:"cluster"`
	Subject    ObjectName `json:"subject"`
	// Problems has the object's own, or for a pod that of its workload and of its node. A cluster has all of its own.
	Problems Part[ObjectProblem] `json:"problems"`
	// Shortfall says in what the object does not work, such as "0 of its 2 pods are ready". That can be so without a problem.
	Shortfall string `json:"shortfall,omitempty"`
	// State has the object's main figures, and then its conditions.
	State Part[Fact] `json:"state"`
	// Owners has the object's controller, then that one's, and so on.
	Owners Part[ObjectName] `json:"owners"`
	// Pods are those that the object controls, selects, runs or serves as a volume. Those in trouble come first.
	Pods *Part[PodState] `json:"pods,omitempty"`
	// Events are the warnings about the object, its ReplicaSets or Jobs, and its pods. The newest comes last.
	Events *Part[WarningEvent] `json:"events,omitempty"`
	Log    *ContainerLog       `json:"log,omitempty"`
	// Uses are the ConfigMaps, Secrets and claims that the object's pods name.
	Uses *Part[UsedObject] `json:"uses,omitempty"`
	// Changes are those to the object, to its Owners and to what it Uses.
	Changes RecentChanges `json:"changes"`
	// Comparison is left out for a node and for a cluster.
	Comparison *HealthyComparison `json:"comparison,omitempty"`
}

// A Part is one kind of evidence.
type Part[T any] struct {
	Items []T `json:"items,omitempty"`
	// More counts the items that are left out for room.
	More int `json:"more,omitempty"`
	// Unknown says what could not be read, and why. Only if it is empty does no item mean that there is none.
	Unknown []string `json:"unknown,omitempty"`
}

// ObjectName names an object in its cluster's own words.
type ObjectName struct {
	// Object is TYPE/NAME as kubectl takes it.
	Object     string `json:"object"`
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

// An ObjectProblem is one Problem with its object.
type ObjectProblem struct {
	ObjectName     `json:",inline"`
	Reason         string `json:"reason"`
	ClusterTrouble `json:",inline"`
}

// A Fact is one thing that an object says about itself.
type Fact struct {
	Name  string `json:"name"`
	Value string `json:"value"`
}

// PodState is one pod in short.
type PodState struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	// Status is the reason that a container gives, or else the pod's phase.
	Status string `json:"status"`
	// Ready counts those of the Containers that are.
	Ready      int       `json:"ready"`
	Containers int       `json:"containers"`
	Restarts   int       `json:"restarts"`
	Node       string    `json:"node,omitempty"`
	Created    time.Time `json:"created"`
}

// A WarningEvent is the Events of one kind of object that say the same.
type WarningEvent struct {
	// Object is the one that it was last about, as TYPE/NAME.
	Object  string    `json:"object"`
	Reason  string    `json:"reason"`
	Message string    `json:"message"`
	Count   int       `json:"count"`
	Last    time.Time `json:"last"`
}

// A ContainerLog is the end of the log of a container that has crashed, or that runs without being ready.
type ContainerLog struct {
	Pod       string `json:"pod"`
	Container string `json:"container"`
	// Previous means that the lines are from the run before the present one.
	Previous bool `json:"previous,omitempty"`
	// Ended says how that run ended, as in "exit code 1 (Error)". It is empty for one that goes on.
	Ended string `json:"ended,omitempty"`
	// Lines are as the container wrote them, but a long one is cut and ends in "...". Earlier says that the log has more before them.
	Lines   []string `json:"lines,omitempty"`
	Earlier bool     `json:"earlier,omitempty"`
	// Unknown says what could not be read, and why.
	Unknown []string `json:"unknown,omitempty"`
}

// A UsedObject is a ConfigMap, a Secret or a claim that a pod names.
type UsedObject struct {
	ObjectName `json:",inline"`
	// Missing means that it is known not to exist, and Optional that the pod can start without it.
	Missing  bool `json:"missing,omitempty"`
	Optional bool `json:"optional,omitempty"`
}

// RecentChanges are the last changes before a problem began, and the last ones since. The oldest comes first.
type RecentChanges struct {
	// More counts only those that were come upon.
	Part[Change] `json:",inline"`
	// Before counts the items that came before the first of the Problems. Without a problem, it is zero.
	Before int `json:"before"`
	// Since is where the history begins.
	Since time.Time `json:"since,omitzero"`
}

// A HealthyComparison says how an object, and what it uses, differ from their copies in the clusters where it has no problem.
type HealthyComparison struct {
	// Object is the one compared, as TYPE/NAME. For a pod, a ReplicaSet or a Job, it is the workload that has made it.
	Object string `json:"object"`
	// Healthy are the clusters that were compared, and MoreHealthy counts the others that could have been.
	Healthy     []string `json:"healthy,omitempty"`
	MoreHealthy int      `json:"moreHealthy,omitempty"`
	// Troubled are the other clusters in which the object has a problem, or does not work.
	Troubled []string `json:"troubled,omitempty"`
	// The items that differ from all healthy copies come first.
	Part[Difference] `json:",inline"`
}

// HiddenValue stands for a value of a Secret.
const HiddenValue = "(hidden)"

// A Difference is one field, or one whole object, in which some healthy copies differ.
type Difference struct {
	// Object is TYPE/NAME as kubectl takes it.
	Object string `json:"object"`
	// From is the value in the healthy copies, and To the one here. Each of a Secret's is HiddenValue.
	// Without a Path, the whole object is missing on one side, and MissingHere says on which.
	FieldChange `json:",inline"`
	MissingHere bool `json:"missingHere,omitempty"`
	// Clusters are those that have the value From. FromAll says that no healthy copy has the value To.
	Clusters []string `json:"clusters"`
	FromAll  bool     `json:"fromAll,omitempty"`
}
