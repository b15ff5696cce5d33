package sim

import (
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/fleetgate/fleetgate/test/bench/workload"
)

const (
	// firstVersion is the resource version of a cluster at the start. No watch can begin before it.
	firstVersion = 80_000_000
	// leaseRenewal is how often an API server writes its Lease, which moves the cluster's version on.
	leaseRenewal = 10 * time.Second
)

// changingType is a type whose objects can be changed.
type changingType int

const (
	podType changingType = iota
	serviceType
	configMapType
	deploymentType
	changingTypes
)

// cluster is what changes in one member.
type cluster struct {
	number     int
	requests   [kinds]atomic.Int64
	throttling atomic.Pointer[Throttling]

	mu    sync.Mutex // guards the fields below
	state state
	// advanced counts the changes that Fleet.Advance has made to each object, by the index of its pod.
	advanced [changingTypes]map[int]int
}

// state is a cluster at one instant.
type state struct {
	version int
	// changes are in order of version. They are only appended to, and never trimmed. An object of
	// another type is given by the first pod of its workload.
	changes [changingTypes][]workload.Pod
	// changed is closed on the next change of its type, and cut when the open watches are to end.
	changed [changingTypes]chan struct{}
	cut     chan struct{}

	// started is when its API server did.
	started, leaseRenewed time.Time
}

func newCluster(number int, now time.Time) *cluster {
	c := &cluster{number: number, state: state{version: firstVersion, cut: make(chan struct{}), started: now, leaseRenewed: now}}
	for t := range changingTypes {
		c.state.changed[t], c.advanced[t] = make(chan struct{}), map[int]int{}
	}
	return c
}

func (c *cluster) now() state {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.renewLocked()
	return c.state
}

// renewLocked makes up for the renewals of the Lease that have come due, so that they need no timer.
func (c *cluster) renewLocked() {
	s := &c.state
	if due := time.Since(s.leaseRenewed) / leaseRenewal; due > 0 {
		s.version += int(due)
		s.leaseRenewed = s.leaseRenewed.Add(due * leaseRenewal)
	}
}

func (c *cluster) change(t changingType, pod workload.Pod) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.renewLocked()
	s := &c.state
	s.version++
	pod.Version = s.version
	s.changes[t] = append(s.changes[t], pod)
	close(s.changed[t])
	s.changed[t] = make(chan struct{})
}

// advance takes an object some changes further in one step. Each of them uses up a version.
func (c *cluster) advance(t changingType, pod workload.Pod, changes int) {
	c.mu.Lock()
	c.advanced[t][pod.Index] += changes
	pod.Changes = c.advanced[t][pod.Index]
	c.state.version += changes - 1
	c.mu.Unlock()
	c.change(t, pod)
}

func (c *cluster) restart() {
	c.mu.Lock()
	c.state.started = time.Now()
	c.mu.Unlock()
	c.cut()
}

func (c *cluster) cut() {
	c.mu.Lock()
	defer c.mu.Unlock()
	close(c.state.cut)
	c.state.cut = make(chan struct{})
}

// split returns the changes up to a version, and those after it.
func (s state) split(t changingType, version int) (until, after []workload.Pod) {
	all := s.changes[t]
	n := sort.Search(len(all), func(i int) bool { return all[i].Version > version })
	return all[:n], all[n:]
}
