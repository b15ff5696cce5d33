package v1

import (
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The names under which Problem is served, in the fleet view.
const (
	ResourceKindProblem     = "Problem"
	ResourceSingularProblem = "problem"
	ResourcePluralProblem   = "problems"
)

// ReasonLabel repeats a Problem's reason, for selectors.
const ReasonLabel = "fleetgate.dev/reason"

// ProblemsResource returns the resource that serves Problems.
func ProblemsResource() schema.GroupVersionResource {
	return SchemeGroupVersion.WithResource(ResourcePluralProblem)
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// Problem is what is wrong with one object of one cluster now. The gateway derives it from the cluster's objects, and
// deletes it when that is over. It is in its object's namespace, or like an Event in "default" if the object has none.
type Problem struct {
	metav1.TypeMeta `json:",inline"`
	// The creation timestamp is when the problem began.
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// Spec says what is wrong.
	Spec ProblemSpec `json:"spec"`
	// Status says how far that reaches.
	Status ProblemStatus `json:"status,omitzero"`
}

// ProblemSpec says what is wrong, and with which object.
type ProblemSpec struct {
	// Cluster is the name of the object's cluster.
	Cluster string `json:"cluster"`
	// Object is the one to look at. For pods, it is the workload that controls them.
	Object ProblemObject `json:"object"`
	// Reason is the kind of trouble.
	Reason ProblemReason `json:"reason"`
	// Message gives the evidence in one line. It can quote the cluster.
	Message string `json:"message"`
	// MadeFrom are the types, as RESOURCE.GROUP, that a caller must be allowed to read there to see the problem.
	// +listType=atomic
	MadeFrom []string `json:"madeFrom,omitempty"`
}

// ProblemStatus says how far a problem reaches.
type ProblemStatus struct {
	// Pods counts the object's pods that are in trouble.
	Pods int `json:"pods,omitempty"`
	// Pod is one of those that show the reason.
	Pod string `json:"pod,omitempty"`
	// Container is the one in Pod that shows it.
	Container string `json:"container,omitempty"`
	// MayBeOlder means that the problem was there when the gateway first looked, and the cluster does not say since when.
	MayBeOlder bool `json:"mayBeOlder,omitempty"`
}

// ProblemObject names an object in its cluster's own words. The cluster itself is the gateway's Cluster of that name.
type ProblemObject struct {
	// APIVersion is the object's group and version.
	APIVersion string `json:"apiVersion"`
	// Kind is the object's kind.
	Kind string `json:"kind"`
	// Namespace is empty for an object that is in none.
	Namespace string `json:"namespace,omitempty"`
	// Name has no @CLUSTER.
	Name string `json:"name"`
}

// GroupKind returns the object's kind in any version.
func (o ProblemObject) GroupKind() schema.GroupKind {
	return schema.FromAPIVersionAndKind(o.APIVersion, o.Kind).GroupKind()
}

// ProblemReason is a kind of trouble.
type ProblemReason string

// The reasons of a Problem.
const (
	ClusterUnreachable    ProblemReason = "ClusterUnreachable"
	NodeNotReady          ProblemReason = "NodeNotReady"
	NodePressure          ProblemReason = "NodePressure"
	APIServiceUnavailable ProblemReason = "APIServiceUnavailable"
	OOMKilled             ProblemReason = "OOMKilled"
	CrashLoopBackOff      ProblemReason = "CrashLoopBackOff"
	ImagePullBackOff      ProblemReason = "ImagePullBackOff"
	ConfigMapMissing      ProblemReason = "ConfigMapMissing"
	SecretMissing         ProblemReason = "SecretMissing"
	CannotStart           ProblemReason = "CannotStart"
	Unschedulable         ProblemReason = "Unschedulable"
	PodNotReady           ProblemReason = "PodNotReady"
	RolloutStuck          ProblemReason = "RolloutStuck"
	JobFailed             ProblemReason = "JobFailed"
	NoEndpoints           ProblemReason = "NoEndpoints"
	ClaimUnbound          ProblemReason = "ClaimUnbound"
	QuotaExhausted        ProblemReason = "QuotaExhausted"
	StuckDeleting         ProblemReason = "StuckDeleting"
	NotReady              ProblemReason = "NotReady"
)

// ProblemReasons returns all reasons, the most telling first. An object with several has the first of them.
func ProblemReasons() []ProblemReason {
	return []ProblemReason{
		ClusterUnreachable, NodeNotReady, NodePressure, APIServiceUnavailable, OOMKilled, CrashLoopBackOff, ImagePullBackOff, ConfigMapMissing,
		SecretMissing, CannotStart, Unschedulable, PodNotReady, RolloutStuck, JobFailed, NoEndpoints, ClaimUnbound, QuotaExhausted, StuckDeleting, NotReady,
	}
}

// ProblemName returns the name of an object's Problem, as in "deployment.apps:web". An object has at most one.
func ProblemName(kind schema.GroupKind, name string) string {
	return strings.ToLower(kind.String()) + ":" + name
}

// +k8s:deepcopy-gen:interfaces=k8s.io/apimachinery/pkg/runtime.Object

// ProblemList is a list of Problems.
type ProblemList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`

	// Items are the Problems.
	Items []Problem `json:"items"`
}
