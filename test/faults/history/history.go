// Package history holds what clients saw of a gateway under faults, beside what really happened in
// the members, and judges it with one checker for each promise of docs/reference/promises.md.
//
// All times count from the start of the run.
package history

import (
	"cmp"
	"fmt"
	"time"
)

// Bindings is the resource whose objects give rights: one named after a user lets that user read
// and write its namespace.
const Bindings = "rolebindings"

// Key names an object in a member.
type Key struct{ Resource, Cluster, Namespace, Name string }

func (k Key) String() string {
	return fmt.Sprintf("%s %s/%s@%s", k.Resource, k.Namespace, k.Name, k.Cluster)
}

// Stamp numbers a write, and through it the state that the write leaves. Zero is no object.
type Stamp int64

// Even reports whether objects with this stamp match the workload's label selector.
func (s Stamp) Even() bool { return s%2 == 0 }

// Object is an object as a client saw it.
type Object struct {
	Key
	Stamp Stamp
	// Defaults is the part of the content that the member adds, which can change without a write.
	Defaults string
	Version  int64
}

// Span is a stretch of time.
type Span struct{ Start, End time.Duration }

func (s Span) overlaps(o Span) bool { return s.Start <= o.End && o.Start <= s.End }

// Change is a new state of an object, read from the member's etcd.
type Change struct {
	Key
	Stamp Stamp
	// UID is that of the object that was written or deleted.
	UID string
	// Version is the member's own version of the object that was written.
	Version int64
	At      time.Duration
	// Imposed marks a change that no write made: the member's storage was replaced.
	Imposed bool
}

// Outcome is what a client knows of its write.
type Outcome int

// The outcomes. Unknown covers timeouts, broken connections and server errors.
const (
	Unknown Outcome = iota
	Acknowledged
	Refused
)

// Write is one request to change a member's object.
type Write struct {
	Span
	// Key is the object meant. Without a Cluster, the write used a bare name and must reach none.
	Key
	// UID is that of the object meant, if the client took the name from one that it had read.
	UID string
	// Stamp is zero for a deletion.
	Stamp Stamp
	// User is empty for an administrator.
	User string
	// Direct means that it was sent to the member itself.
	Direct bool
	// Replica took it, in a run that names its replicas.
	Replica string
	Outcome Outcome
	// Reads followed its acknowledgement, before any other write to the object.
	Reads []Read
}

func (w Write) String() string {
	way := "through " + cmp.Or(w.Replica, "the gateway")
	if w.Direct {
		way = "in the member"
	}
	return fmt.Sprintf("the write by %s %s from %s to %s", cmp.Or(w.User, "an administrator"), way, w.Start, w.End)
}

// Read is the state of a written object in a later answer, which did not name its cluster as a gap.
type Read struct {
	Span
	Verb  string
	Stamp Stamp
}

// Scope is what a client asks for.
type Scope struct {
	Resource string
	// User is empty for an administrator.
	User string
	// Namespace is empty for all.
	Namespace string
	// Even selects the objects whose stamp is even.
	Even bool
	// Production selects the clusters that are labelled so.
	Production bool
	Strict     bool
}

// Selects reports whether an object is in the scope's namespace and matches its label selector.
func (v Scope) Selects(o Object) bool {
	return (v.Namespace == "" || v.Namespace == o.Namespace) && (!v.Even || o.Stamp.Even())
}

// whole reports whether the scope holds every object of its resource.
func (v Scope) whole() bool { return v == Scope{Resource: v.Resource, Strict: v.Strict} }

// Listing is one list that was read to its last page.
type Listing struct {
	Client string
	Scope
	// Span is that of the first page, which fixes the content.
	Span
	// Versions are those of the pages.
	Versions []int64
	Objects  []Object
	// Gaps are the clusters that a warning named, with the state that it gave.
	Gaps map[string]string
	// StaleFor is how long it said that each stale or unreachable one had been so, rounded down.
	StaleFor map[string]time.Duration
}

// Stale is the state of a gap whose last known objects are shown.
const Stale = "stale"

// EventType is ADDED, MODIFIED or DELETED.
type EventType string

// The event types.
const (
	Added    EventType = "ADDED"
	Modified EventType = "MODIFIED"
	Deleted  EventType = "DELETED"
)

// Event is one event of a watch.
type Event struct {
	Type EventType
	Object
	At time.Duration
}

// Session is a list and the events that followed it, over any number of resumed watches.
type Session struct {
	Listing
	// Replica served it, in a run that names its replicas.
	Replica string
	Events  []Event
	// Through is the version of the last event or bookmark.
	Through int64
	// Unreviewed are the listed clusters of which a watch warned that it did not know the user's rights.
	// It shows nothing of them, and ends with 410 once it does know.
	Unreviewed []string
	// Prompt means that the client read as fast as it could.
	Prompt bool
}

// Request is the time that a request for the whole fleet took, whatever came of it.
type Request struct {
	Client string
	Span
}

// Success is a command that exited with 0.
type Success struct {
	Command string
	Span
	// Claims are the states that its success implies. A stamp of zero is an absence.
	Claims []Object
	// Live means that it decides, and so must read the members themselves.
	Live bool
}

// Settlement is what a client's copy came to hold once faults and writes had stopped.
type Settlement struct {
	Client string
	At     time.Duration
	// Got is the copy, and Want what the members hold for that client. Versions are zero.
	Got, Want map[Key]Object
}

// RegistryStep is a read of one of the gateway's own objects, and the write that followed it.
// One client makes all of an object's steps, in turn.
type RegistryStep struct {
	Object string
	// Cluster is the name of an object that is a Cluster, which a fault may remove.
	Cluster       string
	At            time.Duration
	Read, Written Stamp
	Outcome       Outcome
}

// Effect is what a fault excuses in promises 1 to 9.
type Effect int

// The effects. Each fault on a cluster may make the gateway list it again.
const (
	Disturbs Effect = iota
	// Disconnects keeps the gateway from asking the cluster.
	Disconnects
	// Removes takes the cluster out of the fleet.
	Removes
	// Wipes deletes objects in the cluster.
	Wipes
	// Downs ends the gateway.
	Downs
)

// Fault is an injected fault, from its start until the fleet had recovered.
type Fault struct {
	Name string
	// Cluster is empty for a fault of the gateway or its clients.
	Cluster string
	Effect  Effect
	Span
	Excuses Excuse
}

// Bounds are the times and the load that the promises allow.
type Bounds struct {
	// Wait is how long one member may delay an answer about the others.
	Wait time.Duration
	// Notice is how long the gateway may take to find that it no longer follows a member.
	Notice time.Duration
	// Revocation is how long a change of rights may take, and Grace how much longer while the member is unreachable.
	Revocation, Grace time.Duration
	// Spread is how long a revocation, a freeze or the loss of etcd may take to hold on a replica.
	Spread time.Duration
	// Slack is added to each, for a machine that runs all servers and clients.
	Slack time.Duration
	Load
}

// History is one run. Changes and the steps of one registry object are in order.
type History struct {
	Bounds      Bounds
	Faults      []Fault
	Changes     []Change
	Writes      []Write
	Listings    []Listing
	Sessions    []Session
	Requests    []Request
	Successes   []Success
	Settlements []Settlement
	Registry    []RegistryStep
	Calls       []Call
	Throttles   []Throttle
	Streams     []Stream
	Orders
	Past
}
