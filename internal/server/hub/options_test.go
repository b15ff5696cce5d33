package hub

import (
	"testing"
	"time"
)

// An open watch asks again only after some time, which adds to an answer's life.
func TestAnswersAreKeptForHalfTheTimeThatARightsChangeMayTake(t *testing.T) {
	o := NewOptions()
	if longest := max(o.Authentication.CacheTTL, o.Authorization.AllowCacheTTL, o.Authorization.DenyCacheTTL); longest > 5*time.Second {
		t.Errorf("an answer of the hub is kept for %s", longest)
	}
}
