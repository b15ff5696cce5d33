package access

import (
	"testing"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
)

// A caller cannot see this order reliably, so the test holds the change up halfway with a lock.
func TestPermissionsAreStaleBeforeAChangeGetsItsVersion(t *testing.T) {
	members := member.NewSet(member.Options{})
	checker, attrs := New(cache.New(members, cache.Options{}), Options{Members: members}), Attributes{Caller: &user.DefaultInfo{}, Verb: List}
	general, exact := newDecisionSet(checker, attrs), newDecisionSet(checker, attrs)
	exact.general.Store(general)
	p, clock := exact.permissions(List, nil), checker.cache.Clock()
	before, version := clock.Now(), make(chan int64)

	general.mu.Lock()
	go func() { version <- exact.tickLocked() }()
	<-p.Changed()
	during := clock.Now()
	general.mu.Unlock()
	if after := <-version; during != before || after <= before {
		t.Errorf("the clock read %d before the change, %d when it was announced, and %d after it", before, during, after)
	}
}
