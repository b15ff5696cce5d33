package fleet

import "time"

// UpgradeReport is the name of the report that gives an UpgradeCheck.
const UpgradeReport = "upgrade-check"

// ToParameter is the release of Kubernetes to upgrade to, such as 1.36.
const ToParameter = "to"

// UpgradeCheck says what stands in the way of upgrading each cluster.
type UpgradeCheck struct {
	ReportHead `json:",inline"`
	To         string           `json:"to"`
	Items      []ClusterUpgrade `json:"items"`
}

// ClusterUpgrade is one cluster's part of an UpgradeCheck.
type ClusterUpgrade struct {
	Cluster     string          `json:"cluster"`
	Version     string          `json:"version"`
	Result      UpgradeResult   `json:"result"`
	RemovedAPIs []RemovedAPIUse `json:"removedAPIs,omitempty"`
	Nodes       []NodeSkew      `json:"nodes,omitempty"`
}

// UpgradeResult sums a cluster's findings up.
type UpgradeResult string

const (
	// UpgradeReady means that all was read, and nothing found.
	UpgradeReady UpgradeResult = "ready"
	// UpgradeBlocked means that something was found. The report's gaps tell whether there may be more.
	UpgradeBlocked UpgradeResult = "blocked"
	// UpgradeUnknown means that nothing was found in the part that could be read.
	UpgradeUnknown UpgradeResult = "unknown"
)

// RemovedAPIUse is one sign that a version of an API is in use, which the release no longer serves.
type RemovedAPIUse struct {
	APIVersion string `json:"apiVersion"`
	Resource   string `json:"resource"`
	// RemovedIn is a release. It is empty if only the removal is known, and not its time.
	RemovedIn string `json:"removedIn"`
	// Replacement is the apiVersion to use, if there is one.
	Replacement string   `json:"replacement,omitempty"`
	Evidence    Evidence `json:"evidence"`

	// The rest is set for managed fields: who last wrote which object through that version, and when.
	Namespace string    `json:"namespace,omitempty"`
	Name      string    `json:"name,omitempty"`
	Manager   string    `json:"manager,omitempty"`
	Time      time.Time `json:"time,omitzero"`
}

// Evidence says how a use was found.
type Evidence string

const (
	// InManagedFields means that an object records a write through the version.
	InManagedFields Evidence = "managedFields"
	// InRequests means that an API server has had a request for the version since it started.
	InRequests Evidence = "requests"
)

// NodeSkew is the nodes whose kubelets have one version, which the release's API server does not support.
type NodeSkew struct {
	KubeletVersion string   `json:"kubeletVersion"`
	Names          []string `json:"names"`
	Problem        string   `json:"problem"`
}
