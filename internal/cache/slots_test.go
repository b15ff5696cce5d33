package cache_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/member"
)

// addMembers returns east, west and further members, that many in all.
func (r *rig) addMembers(count int) []*cachetest.Member {
	members := []*cachetest.Member{r.east, r.west}
	for len(members) < count {
		members = append(members, r.Add(fmt.Sprint("m", len(members))))
	}
	return members
}

func (r *rig) expectPagesIn(members []*cachetest.Member, want int) {
	r.Helper()
	got := 0
	for _, m := range members {
		got += len(m.Requests(pages))
	}
	if got != want {
		r.Errorf("%d lists have been sent, want %d", got, want)
	}
}

func TestSixteenListsOfATypeRunAtOnceAndSilentOnesGiveWay(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		members := r.addMembers(20)
		for _, m := range members {
			m.Hang(pages)
		}
		r.open(pods, "")
		r.expectPagesIn(members, 16)
		advance(time.Second)
		r.expectPagesIn(members, 20)
	})
}

func TestTheListsOfManyTypesBeginInTurns(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		var types []member.Resource
		for n := range 100 {
			types = append(types, custom(n, "v1"))
		}
		r.serve(types...)
		members := r.addMembers(2)
		for _, m := range members {
			m.Hang(pages)
		}
		for _, resource := range types {
			r.open(resource, "")
		}
		r.expectPagesIn(members, 128)
		advance(time.Second)
		r.expectPagesIn(members, 200)
	})
}

func TestChangesAmongManyGapsAreAnnouncedTogether(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		var answers []func()
		for _, m := range r.addMembers(60) {
			answers = append(answers, m.Hang(pages))
		}
		all := r.open(pods, "")
		advance(5 * time.Second)
		answers[0]()
		advance(0)
		_, changed := all.Gaps(everyCluster, "")
		answers[1]()
		advance(0)
		if gaps, _ := all.Gaps(everyCluster, ""); len(gaps) != 58 || closed(changed) {
			r.Errorf("got %d gaps, want 58 and no announcement yet", len(gaps))
		}
		if advance(10 * time.Millisecond); !closed(changed) {
			r.Error("the change was never announced")
		}
	})
}
