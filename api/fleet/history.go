package fleet

import (
	"cmp"
	"encoding/json"
	"slices"
	"time"
)

// AtOption is the option of a view that shows the past. The time is the next segment, as in /fleet/at/2h.
const AtOption = "at"

// ChangesReport lists recorded changes, the oldest first. It takes NamespaceParameter, TypesParameter, NameParameter,
// labelSelector, fieldSelector, limit, continue and those below, and answers with a ChangeList.
const ChangesReport = "changes"

const (
	// SinceParameter and UntilParameter are times in RFC 3339, or ages such as 2h. The defaults are 1h and now.
	SinceParameter = "since"
	UntilParameter = "until"
	// ByParameter keeps the changes that Change.IsBy.
	ByParameter = "by"
	// StatusParameter, if it is "true", also shows what has changed in objects' status.
	StatusParameter = "status"
	// ObjectsParameter, if it is "true", adds Before and After to each Change.
	ObjectsParameter = "objects"
)

// A ChangeList is one page of changes.
type ChangeList struct {
	ReportHead `json:",inline"`
	// The page has the changes and gaps after Since, and up to Until or, if More is set, up to its last change.
	// Where the history begins, it may have some changes from just before Since too.
	Since time.Time `json:"since"`
	Until time.Time `json:"until"`
	Items []Change  `json:"items"`
	// Continue asks for the changes after this page, also for those that have yet to happen. More says that some may be there already.
	Continue string `json:"continue"`
	More     bool   `json:"more,omitempty"`
}

// ChangeAction says what a change did to its object.
type ChangeAction string

// The values of Change.Action.
const (
	Created ChangeAction = "Created"
	Updated ChangeAction = "Updated"
	Deleted ChangeAction = "Deleted"
)

// A Change is one step in the life of an object.
type Change struct {
	// Time is when the gateway saw the change, by its own clock.
	Time    time.Time `json:"time"`
	Cluster string    `json:"cluster"`
	// Object is TYPE/NAME as kubectl takes it.
	Object     string       `json:"object"`
	APIVersion string       `json:"apiVersion"`
	Kind       string       `json:"kind"`
	Namespace  string       `json:"namespace,omitempty"`
	Name       string       `json:"name"`
	Action     ChangeAction `json:"action"`
	// ResourceVersion is the cluster's own version of the object afterwards, or the last one of a deleted object.
	ResourceVersion string `json:"resourceVersion"`
	// User has made the change through the gateway. Manager is the field manager, which any client chooses for itself.
	// Each is empty unless it is known.
	User    string `json:"user,omitempty"`
	Manager string `json:"manager,omitempty"`
	// Impersonator has asked to be taken for User, as with kubectl --as.
	Impersonator string `json:"impersonator,omitempty"`
	// AfterGap marks a change that was found when recording went on. It happened earlier, and may stand for several.
	AfterGap bool `json:"afterGap,omitempty"`
	// Fields are the first of those that an update has changed, and MoreFields counts the rest. A Secret has none.
	Fields     []FieldChange `json:"fields,omitempty"`
	MoreFields int           `json:"moreFields,omitempty"`
	// Problem is the reason and the message of an object that is one. Created then means that it has opened, and Deleted that it has closed.
	Problem string `json:"problem,omitempty"`
	// Before and After are the object in YAML, without what the API server keeps about its writers and versions.
	Before string `json:"before,omitempty"`
	After  string `json:"after,omitempty"`
}

// ManagerPrefix marks an author that is only a field manager, and UnknownAuthor stands for none.
const ManagerPrefix, UnknownAuthor = "manager:", "<unknown>"

// Author returns who has made the change, as people read it.
func (c Change) Author() string {
	switch {
	case c.Impersonator != "":
		return c.Impersonator + "(as:" + c.User + ")"
	case c.User != "":
		return c.User
	case c.Manager != "":
		return ManagerPrefix + c.Manager
	}
	return UnknownAuthor
}

// IsBy reports whether a text is the change's Author, or one of the names in that. "manager:NAME" also fits where the user is known.
func (c Change) IsBy(author string) bool {
	return author != "" && slices.Contains([]string{c.Author(), cmp.Or(c.User, c.Manager), c.Impersonator, ManagerPrefix + c.Manager}, author)
}

// A FieldChange is one value that differs.
type FieldChange struct {
	// Path gives an element of a list by its name, if it has one: spec.containers[web].image.
	Path string `json:"path"`
	// From and To are the values in JSON. One that was not set is left out. If Long is true, both are.
	From json.RawMessage `json:"from,omitempty"`
	To   json.RawMessage `json:"to,omitempty"`
	Long bool            `json:"long,omitempty"`
	// Line is set if both values are texts of several lines. From and To then hold only the lines from that one to the last that differs.
	Line int `json:"line,omitempty"`
}

// RevertReport says how to bring one object back to an earlier state, and changes nothing. It takes ClustersParameter,
// NamespaceParameter, TypesParameter, NameParameter and ToParameter, and answers with a RevertPlan.
const RevertReport = "revert"

// RevertManager is the field manager of a revert.
const RevertManager = "fleetgate-revert"

// A RevertPlan is a write that its caller may go on to make.
type RevertPlan struct {
	ReportHead `json:",inline"`
	To         time.Time `json:"to"`
	// UID is that of the object now. If it is empty, the object has been deleted, and the write creates it.
	UID string `json:"uid,omitempty"`
	// Before is the object now, and After what a dry run of the write has made of it. Both are YAML, as in a Change.
	// If they are equal, there is nothing to write.
	Before string `json:"before,omitempty"`
	After  string `json:"after"`
	// Object is the body of the write in the cluster's own names, and FleetObject in those of the fleet view. Both hold
	// the present version, so the write fails if the object changes first.
	Object      json.RawMessage `json:"object"`
	FleetObject json.RawMessage `json:"fleetObject"`
}

// HistoryReport describes the record of changes, as one replica sees it.
type HistoryReport struct {
	// Store is "embedded" or "PostgreSQL".
	Store string `json:"store"`
	// Recorder is true for the replica that records.
	Recorder bool `json:"recorder"`
	// Problem says why changes are not being recorded now. It is empty if they are.
	Problem string `json:"problem,omitempty"`
	// Notes say what else is left out, such as a type that no cluster serves.
	Notes []string `json:"notes,omitempty"`
	// The record reaches from Since to Through. Both are zero while it is empty.
	Since   time.Time `json:"since,omitzero"`
	Through time.Time `json:"through,omitzero"`
	// Bytes is what it takes on disk, and MaxBytes the bound.
	Bytes    int64 `json:"bytes"`
	MaxBytes int64 `json:"maxBytes"`
	// Changes counts those that this process has recorded, and Gaps how often the store has failed it or fallen behind.
	Changes int64 `json:"changes"`
	Gaps    int64 `json:"gaps"`
}
