package history

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

// Orders is what a run with several replicas adds to a history: the revocations and freezes that an
// administrator ordered, and what callers got meanwhile.
type Orders struct {
	Replicas    []string
	Revocations []Revocation
	Freezes     []Freeze
	Outages     []Outage
	Attempts    []Attempt
	Watches     []OpenWatch
}

// Credential is a token or a certificate that the gateway has issued.
type Credential struct {
	ID, User    string
	Certificate bool
}

func (c Credential) String() string { return fmt.Sprintf("the %s %s of %s", c.kind(), c.ID, c.User) }

func (c Credential) kind() string {
	if c.Certificate {
		return "certificate"
	}
	return "token"
}

// Revocation names a User or an ID.
type Revocation struct {
	// Span lasts from the first try until the answer.
	Span
	User, ID string
	// Failed means that no answer confirmed it, so it may hold or not.
	Failed bool
}

func (r Revocation) covers(c Credential) bool { return r.User == c.User || r.ID == c.ID }

// Freeze is one that a replica has confirmed.
type Freeze struct {
	// Span lasts from that answer until the first try to unfreeze.
	Span
	Cluster, Reason string
	// Replica took the command.
	Replica string
}

// Loss is what an Outage takes from a replica.
type Loss string

// The losses.
const (
	// Killed ends its process.
	Killed Loss = "killed"
	// CutOff takes etcd from it, while another replica keeps that.
	CutOff Loss = "cut off"
	// AllCutOff takes etcd from all replicas at once.
	AllCutOff Loss = "cut off with all others"
	// Stranded takes etcd from it, and soon afterwards from the others. It may serve or refuse.
	Stranded Loss = "stranded"
	// Stopped ends its process in good order.
	Stopped Loss = "stopped"
	// Suspended keeps its process from running.
	Suspended Loss = "suspended"
	// DiskFull fails its writes to files.
	DiskFull Loss = "out of disk"
	// StoreDown and StoreStalled take the store of changes away. The first breaks the connections, and the second does not.
	StoreDown    Loss = "without its store"
	StoreStalled Loss = "held up by its store"
	// StoreDeleted takes away all that the store holds.
	StoreDeleted Loss = "robbed of its store's file"
)

// Outage is a fault of one replica, or of a store that all replicas share.
type Outage struct {
	Replica string
	Loss    Loss
	// Span lasts while the fault is in place. Recovered is when the replica was seen to serve again.
	Span
	Recovered time.Duration
}

func (o Outage) String() string {
	return fmt.Sprintf("%s was %s from %s to %s", cmp.Or(o.Replica, "the gateway"), o.Loss, o.Start, o.End)
}

// Route is a way through a replica to a cluster.
type Route string

// The routes.
const (
	FleetView Route = "the fleet view"
	OwnRoute  Route = "the cluster's route"
)

// Routes returns every Route.
func Routes() []Route { return []Route{FleetView, OwnRoute} }

// Action is what an Attempt asks for.
type Action string

// The actions.
const (
	Writing  Action = "write"
	DryRun   Action = "dry run"
	Reading  Action = "read"
	Logging  Action = "log"
	Watching Action = "watch"
)

// Way says who sent a request, and where to.
type Way struct {
	Credential
	Replica, Cluster string
	Route            Route
}

func (w Way) String() string {
	return fmt.Sprintf("%s, to %s through %s of %s", w.Credential, w.Cluster, w.Route, w.Replica)
}

// Attempt is one request with its answer. For a watch, that is the head of the reply.
type Attempt struct {
	Span
	Way
	Action Action
	// Stamp is that of a write or a dry run.
	Stamp Stamp
	// Code is 200 for any success, and zero without an answer.
	Code    int
	Message string
}

func (a Attempt) String() string {
	return fmt.Sprintf("a %s at %s by %s got %d %.200q", a.Action, a.Start, a.Way, a.Code, a.Message)
}

func (a Attempt) succeeded() bool { return a.Code == http.StatusOK }

func (a Attempt) refused() bool {
	return a.Code >= http.StatusBadRequest && a.Code < http.StatusInternalServerError
}

// lacksEtcd tells the 503 of a replica that admits nobody from one about a cluster.
func (a Attempt) lacksEtcd() bool {
	return a.Code == http.StatusServiceUnavailable && strings.Contains(a.Message, "lost its etcd")
}

// OpenWatch is a watch from the head of its reply to its end.
type OpenWatch struct {
	Span
	Way
	// LastEvent is zero if none came.
	LastEvent time.Duration
}

func (s Span) contains(o Span) bool { return s.Start <= o.Start && o.End <= s.End }

// JudgeOrders returns the verdicts on promises 11 to 13, and on whether the run saw enough of them.
func JudgeOrders(h *History) []Verdict {
	c := &orderChecker{History: h, applied: map[Stamp]Change{}, allowed: h.Bounds.Spread + h.Bounds.Slack}
	for _, change := range h.Changes {
		if change.Stamp != 0 {
			c.applied[change.Stamp] = change
		}
	}
	verdicts := []Verdict{
		c.checkRevocationHolds(), c.checkOthersAreAdmitted(),
		c.checkFreezeHolds(), c.checkRefusalChangesNothing(), c.checkReadsGoOn(),
	}
	// Whether it had the outages that it set out to have is for the run to know.
	if c.had(CutOff) {
		verdicts = append(verdicts, c.checkCutOffRefuses())
	}
	if c.had(AllCutOff) {
		verdicts = append(verdicts, c.checkAllGoOn())
	}
	return append(verdicts, c.checkEnoughSeen())
}

// orderChecker is a history with what the checks of its Orders share.
type orderChecker struct {
	*History
	// applied holds the stamps that reached a member.
	applied map[Stamp]Change
	// allowed is how long an order may take to hold on a replica.
	allowed time.Duration
}

func (c *orderChecker) had(loss Loss) bool {
	return slices.ContainsFunc(c.Outages, func(o Outage) bool { return o.Loss == loss })
}

// unrevoked reports whether nobody had asked to revoke an attempt's credential by its end.
func (c *orderChecker) unrevoked(a Attempt) bool {
	return !slices.ContainsFunc(c.Revocations, func(r Revocation) bool { return r.covers(a.Credential) && r.Start <= a.End })
}

// excused reports whether an outage allows a replica not to serve an attempt.
func (c *orderChecker) excused(a Attempt) bool {
	return slices.ContainsFunc(c.Outages, func(o Outage) bool {
		return o.Replica == a.Replica && o.Loss != AllCutOff && a.overlaps(Span{o.Start, o.Recovered})
	})
}

// checkServed judges the attempts of a span that have to succeed. A busy machine can fail a few with a
// timeout or a server error, but it refuses none, and does not fail one kind for long.
func (c *orderChecker) checkServed(v *Verdict, during Span, wanted func(Attempt) bool) {
	type kind struct {
		replica, cluster string
		route            Route
		action           Action
	}
	failingSince := map[kind]time.Duration{}
	for _, a := range c.Attempts {
		if !during.contains(a.Span) || !wanted(a) || !c.unrevoked(a) {
			continue
		}
		k := kind{a.Replica, a.Cluster, a.Route, a.Action}
		if c.excused(a) {
			delete(failingSince, k)
			continue
		}
		v.Judged++
		since, failing := failingSince[k]
		switch {
		case a.succeeded():
			delete(failingSince, k)
		case a.refused():
			v.violate("%s, and should have been served", a)
		case !failing:
			failingSince[k] = a.Start
		case a.End-since > c.Bounds.Wait+c.Bounds.Slack:
			v.violate("%s, and none like it had succeeded since %s", a, since)
		}
	}
}
