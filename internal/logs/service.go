// Package logs reads the logs of many pods in many clusters as one, merged by time.
//
// Service.Read finds the pods through the view, and reads each container's log from its member. It does both as its
// caller. What it cannot read is a gap among the events. An error ends the events, and carries a Kubernetes Status.
//
// One Read is a session. Its finder lists the containers, a stream for each reads the lines into a queue, and the merge
// takes them from the queues.
package logs

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/view"
)

// Service reads logs. Its methods are safe for concurrent use.
type Service struct {
	view  *view.View
	quota *quota
}

// New returns a Service that reads a view.
func New(v *view.View, limits Limits) *Service {
	return &Service{view: v, quota: &quota{Limits: limits, byUser: map[string]int{}, byCluster: map[string]int{}}}
}

// Request says which logs to read. It needs a Target, a LabelSelector or both.
type Request struct {
	Caller user.Info
	// Selector chooses clusters by their labels, and Clusters by name. Without either, all are read.
	Selector labels.Selector
	Clusters []string
	// Strict asks for an error in place of the first gap or loss.
	Strict bool

	// Namespace is empty for all.
	Namespace string
	// Target is TYPE/NAME or TYPE/NAME@CLUSTER, with the type as kubectl takes it. A name alone is a pod's.
	Target string
	// LabelSelector selects pods.
	LabelSelector string
	// Container is empty for all of each pod's.
	Container string

	// Since is a time, or a span before now such as 10m. Empty means from the start.
	Since string
	// Tail is how many of the lines that each container has written so far are read. Nil means all.
	Tail *int64
	// Grep is a regular expression. It keeps some of the lines that Since and Tail have chosen.
	Grep string
	// Previous reads what each container wrote before its last restart. Follow goes on until the context ends.
	Previous, Follow bool
	// Resume, if set, goes on after the events that an earlier Read of the same Request has sent.
	Resume *fleet.LogResume
}

// Read passes the events to send, some at a time and from the calling goroutine. send must not keep the slice, and
// its error ends the reading. A request that is refused sends nothing.
func (s *Service) Read(ctx context.Context, req Request, send func([]fleet.LogEvent) error) error {
	asked, err := parse(req, time.Now())
	if err != nil {
		return err
	}
	return newSession(s, asked, budget.From(ctx)).run(ctx, send)
}
