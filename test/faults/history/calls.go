package history

import (
	"fmt"
	"time"
)

// Purpose is why the gateway sent a request of its own.
type Purpose string

// The purposes.
const (
	Review Purpose = "review"
	// FullList is the first page of a list of whole objects, and Page a later one.
	FullList Purpose = "full list"
	Page     Purpose = "page"
	// MetadataList is any page of a list that brings only metadata.
	MetadataList Purpose = "metadata list"
	MetadataGet  Purpose = "metadata get"
	Watch        Purpose = "watch"
	// Probe asks whether a member is ready, and Check about its identity or APIs.
	Probe Purpose = "probe"
	Check Purpose = "check"
)

// Call is a request that the gateway sent of its own accord, as the member saw it.
type Call struct {
	// Span lasts from its arrival to the end of its reply.
	Span
	Question
	// Code is the reply's status, or 410 for a watch that ended with that. Zero means no reply.
	Code int
	// RetryAfter is the pause that a 429 asked for.
	RetryAfter time.Duration
}

// Question is what a call has in common with its repetitions.
type Question struct {
	Cluster string
	Purpose Purpose
	// Resource is the path of a probe or check.
	Resource string
	// Custom means that the resource has a CRD.
	Custom bool
	// Detail tells a review, or a list with parameters, from the others of its resource.
	Detail string
}

func (q Question) String() string {
	return fmt.Sprintf("%s of %s%s in %s", q.Purpose, q.Resource, q.Detail, q.Cluster)
}

// Throttle is a time in which a member answered some or all requests with 429.
type Throttle struct {
	Cluster string
	Span
	RetryAfter time.Duration
}

// Stream is a restricted caller's watch of the fleet, or a stream through the proxy.
type Stream struct {
	Client string
	// Cluster is empty for a watch of the fleet.
	Cluster string
	Span
	// Broken says how it ended, unless that was as the client had asked.
	Broken string
}

// Excuse is a set of things that promise 10 allows during a fault, and while the gateway may still be noticing it.
type Excuse int

// The excuses.
const (
	// Lists allows full lists of types that were being watched.
	Lists Excuse = 1 << iota
	// Reviews allows any number of reviews within the budget.
	Reviews
	// Streams allows streams to break.
	Streams
	// FreshStart allows the gateway to forget what it has spent of the budget, and each Retry-After.
	FreshStart

	Everything = Lists | Reviews | Streams | FreshStart
)

// Rate is a token bucket.
type Rate struct {
	PerSecond, Burst int
}

// Load is what promise 10 allows on each member.
type Load struct {
	// Budget is for all calls but probes and checks, and Checks for those.
	Budget, Checks Rate
	// Renewal is the number of reviews that it takes to ask once more about all that the callers use.
	Renewal int
}
