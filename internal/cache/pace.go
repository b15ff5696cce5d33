package cache

import (
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Some feeds send a list again and again: to test a silent watch, or in place of one.

const (
	// listInterval is the time between those lists, and the time that each has to answer.
	listInterval = 5 * time.Second
	// Past this many feeds of a class, in one member or in all, they wait longer in proportion.
	// So a class costs a member at most 5 requests a second, and the gateway 1,000.
	maxPacedInMember, maxPacedInFleet = 25, 5000
)

// paceClass keeps the many types that fail only together with their API server from slowing the others.
type paceClass int

const (
	inAPIServer paceClass = iota
	// beyondAPIServer types may need a conversion webhook, or are served by an aggregated API.
	beyondAPIServer
)

// pacedFeeds counts the feeds of each class.
type pacedFeeds [beyondAPIServer + 1]atomic.Int32

// pace is one feed's share of those lists.
type pace struct{ inMember, inFleet *atomic.Int32 }

// joinPace counts the feed until leave is called.
func (f *feed) joinPace() pace {
	gvr, apis, class := f.typ.Resource.GVR, f.member.Link.State().APIs, inAPIServer
	if f.polled || len(apis.Versions(gvr.GroupResource())) > 1 || apis.Aggregates(gvr.GroupVersion()) {
		class = beyondAPIServer
	}
	p := pace{&f.member.paced[class], &f.typ.cache.paced[class]}
	p.inMember.Add(1)
	p.inFleet.Add(1)
	return p
}

func (p pace) leave() {
	p.inMember.Add(-1)
	p.inFleet.Add(-1)
}

// interval returns the time from one list to the next, give or take a fifth.
func (p pace) interval() time.Duration {
	mean := max(listInterval,
		listInterval*time.Duration(p.inMember.Load())/maxPacedInMember, listInterval*time.Duration(p.inFleet.Load())/maxPacedInFleet)
	return wait.Jitter(mean*4/5, 0.5)
}
