package fleet

import "time"

// ReportPath is where a gateway serves its Report, to administrators.
const ReportPath = "/fleetgate/status"

// Report describes what one gateway process holds in its cache.
type Report struct {
	Clusters []ClusterReport `json:"clusters"`
	Types    []TypeReport    `json:"types"`
	// Duplicates are in order of cluster, source and entry.
	Duplicates []Duplicate `json:"duplicates,omitempty"`
	// Problems is nil if the gateway looks for none.
	Problems *ProblemCount `json:"problems,omitempty"`
	// History is nil if the gateway records nothing.
	History *HistoryReport `json:"history,omitempty"`
}

// ProblemCount counts the open problems, and the clusters that may have more.
type ProblemCount struct {
	Open      int `json:"open"`
	Unchecked int `json:"unchecked"`
}

// ClusterReport is one cluster's health, and its share of the cache over all types.
type ClusterReport struct {
	Name    string `json:"name"`
	Ready   bool   `json:"ready"`
	Message string `json:"message,omitempty"`
	Version string `json:"version,omitempty"`
	// Since is when Ready last changed.
	Since   time.Time `json:"since"`
	Objects int       `json:"objects"`
	Bytes   int64     `json:"bytes"`
}

// TypeReport is one cached resource type.
type TypeReport struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Resource   string `json:"resource"`
	// Warm is true if a ResourceRegistry keeps the type cached while nobody reads it.
	Warm bool `json:"warm"`
	// Recorded is true if the history does, and Checked if the search for problems does.
	Recorded     bool         `json:"recorded,omitempty"`
	Checked      bool         `json:"checked,omitempty"`
	Objects      int          `json:"objects"`
	Bytes        int64        `json:"bytes"`
	HistoryBytes int64        `json:"historyBytes"`
	Watchers     int          `json:"watchers"`
	Clusters     []SyncReport `json:"clusters"`
}

// SyncReport is the state of one type in one cluster.
type SyncReport struct {
	Cluster string    `json:"cluster"`
	State   SyncState `json:"state"`
	Message string    `json:"message,omitempty"`
	// Since is when State last changed.
	Since   time.Time `json:"since"`
	Objects int       `json:"objects"`
	Bytes   int64     `json:"bytes"`
}

// SyncState says how well the cache reflects one type of one cluster.
type SyncState string

const (
	// Synced means that the cache follows the member's watch.
	Synced SyncState = "Synced"
	// Absent means that the member does not serve the type, so it is empty there.
	Absent SyncState = "Absent"
	// Syncing means that the first list is under way.
	Syncing SyncState = "Syncing"
	// Unsynced means that no list has succeeded yet, and the last attempt failed.
	Unsynced SyncState = "Unsynced"
	// Stale means that the cache holds the last known objects of a member that it cannot follow.
	Stale SyncState = "Stale"
	// Refused means that the member does not let the gateway's credential list or watch the type.
	Refused SyncState = "Refused"
	// OtherVersion means that the member serves the type, but not in the version asked for.
	OtherVersion SyncState = "OtherVersion"
	// Partial means that some objects were malformed or too large, and are left out.
	Partial SyncState = "Partial"
	// Unchecked is for problems alone. It means that they are current, but that some may be missing.
	Unchecked SyncState = "Unchecked"
	// Unrecorded is for the past alone. It means that the history has nothing of the cluster at that time.
	Unrecorded SyncState = "Unrecorded"
)

// Complete reports whether the cache holds all that the member does.
func (s SyncState) Complete() bool { return s == Synced || s == Absent }

// Partly reports whether the cache follows the member, but lacks a part of it.
func (s SyncState) Partly() bool { return s == Partial || s == Unchecked }
