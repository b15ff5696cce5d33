package cache_test

import (
	"errors"
	"io"
	"net/http"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/member"
)

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestAMemberThatIsDownKeepsItsLastKnownObjects(t *testing.T) {
	for name, fail := range map[string]func(*rig) (undo func()){
		"stopped": func(r *rig) func() { return r.west.Stop() },
		"not ready, with a silent watch": func(r *rig) func() {
			release := r.west.HoldWatches()
			ready := r.west.Fail(func(r cachetest.Request) bool { return r.Path == "/readyz" }, http.StatusInternalServerError)
			return func() { release(); ready() }
		},
		"without a connection": func(r *rig) func() {
			r.Apply(r.west, func(spec *member.Spec) { spec.Err = errors.New("the Secret is gone") })
			return func() { r.Apply(r.west) }
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, cache.Options{}, func(r *rig) {
				put(r.west, "shop/a", "shop/b")
				all := r.open(pods, "")
				expectEvents := all.watch()
				undo := fail(r)
				first := all.expectAfter(promised, fleet.Stale)
				r.west.Delete(pods, "shop", "b")
				if later := all.expectAfter(time.Minute, fleet.Stale); later.Since != first.Since || later.Message == "" {
					r.Errorf("got %+v and then %+v, want one age and a cause", first, later)
				}
				all.expect("shop/a@west shop/b@west", "west:Stale")
				began := time.Now()
				if gaps := r.open(cachetest.ConfigMaps, "").AwaitSync(r.Context(), began.Add(cache.FirstWait), everyCluster, ""); len(gaps) != 1 || time.Since(began) > 0 {
					r.Errorf("another type has the gaps %q after %s, want west at once", describe(gaps), time.Since(began))
				}

				undo()
				all.expectAfter(2500*time.Millisecond, fleet.Synced) // without waiting for the back-off
				expectEvents("-shop/b@west")
				advance(time.Minute)
				r.expectPages(2) // one of each type
				r.expectRequests(comparisons, 0)
			})
		})
	}
}

func TestObjectsGoOnlyWhenDiscoveryAndAListAgreeThatTheTypeIsGone(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		put(r.west, "shop/a")
		all := r.open(pods, "")
		undo := r.west.Fail(podsIn(""), http.StatusNotFound)
		advance(retried)
		all.expect("shop/a@west", "west:Stale")

		undo()
		advance(retried)
		undo = r.west.Fail(podsIn(""), http.StatusServiceUnavailable)
		r.west.Unserve(pods)
		advance(retried)
		all.expect("shop/a@west", "west:Stale")

		undo()
		all.expectAfter(retried, fleet.Absent)
		all.expect("", "")

		r.west.Serve(pods)
		advance(retried)
		all.expect("shop/a@west", "")
	})
}

func TestAMemberWithAnotherVersionOrKindIsAGapAndIsNotAsked(t *testing.T) {
	otherKind := custom(0, "v1")
	otherKind.Kind = "Other"
	for _, served := range []member.Resource{custom(0, "v2"), otherKind} {
		simulate(t, cache.Options{}, func(r *rig) {
			r.west.Serve(served)
			advance(retried)
			r.open(custom(0, "v1"), "").expect("", "west:OtherVersion") // east lacks the type, which is no gap
			r.expectPages(0)
		})
	}
}

func TestMembersComeAndGo(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		put(r.west, "shop/a")
		all := r.open(pods, "")
		expectEvents := all.watch()
		change := func(do func(), events string) {
			r.Helper()
			before := r.Cache.Members()
			do()
			advance(time.Second)
			expectEvents(events)
			if !closed(before.Changed()) || closed(r.Cache.Members().Changed()) {
				r.Fatal("the list of members does not tell of the change")
			}
		}

		north := cachetest.NewMember("north")
		put(north, "shop/a")
		change(func() { r.Apply(north) }, "+shop/a@north")

		otherWest := cachetest.NewMember("west")
		put(otherWest, "shop/a")
		change(func() { r.Apply(otherWest) }, "-shop/a@west +shop/a@west")

		removed := r.member("north")
		change(func() { r.Set.Remove("north") }, "-shop/a@north")
		all.expect("shop/a@west", "")
		if status := all.Status(removed, ""); status.HasData() || removed.Bytes() != 0 || north.OpenWatches()+r.west.OpenWatches() > 0 {
			r.Errorf("a former member is %+v, takes %d bytes, or is still watched", status, removed.Bytes())
		}
	})
}

// holdARequest makes the cache list pods again, and keeps that request from ending even if it is
// cancelled. The cache cannot delete a removed member's objects until release is called.
func holdARequest(m *cachetest.Member) (release func()) {
	entered, released := make(chan struct{}), make(chan struct{})
	undo := answer(m, cachetest.Matching("list", pods), func() *http.Response {
		close(entered)
		<-released
		return nil
	})
	m.ExpireWatches()
	<-entered
	undo()
	return func() { close(released) }
}

func TestAReplacedMembersObjectsGoBeforeItsSuccessorsCome(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		put(r.west, "shop/a")
		all := r.open(pods, "")
		release := holdARequest(r.west)
		put(r.Add("west"), "shop/a")
		advance(time.Second)
		gaps, _ := all.Gaps(everyCluster, "")
		expectEvents := all.watch()
		release()
		expectEvents("-shop/a@west +shop/a@west")
		all.expect("shop/a@west", "")
		if describe(gaps) != "west:Syncing" {
			r.Errorf("meanwhile the gaps were %q", describe(gaps))
		}
	})
}

func TestANewConnectionResumesAndMakesNoEvent(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		put(r.west, "shop/a")
		all := r.open(pods, "")
		expectEvents := all.watch()
		r.Apply(r.west, func(spec *member.Spec) { spec.Fingerprint = "renewed" })
		all.expect("shop/a@west", "")
		expectEvents("")
		advance(time.Minute)
		r.expectPages(1)
		r.expectRequests(comparisons, 0)
	})
}

func TestAWatchThatEndsForARenewedCredentialIsResumedWithNoGap(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		body, w := io.Pipe()
		undo := answer(r.west, watches, func() *http.Response { return &http.Response{StatusCode: http.StatusOK, Body: body} })
		all := r.open(pods, "")
		undo()
		synced := all.expectAfter(time.Second, fleet.Synced)
		put(r.west, "shop/a")
		_ = w.CloseWithError(member.ErrRenewed)
		all.expect("shop/a@west", "")
		if now := all.expectAfter(time.Minute, fleet.Synced); now != synced {
			r.Errorf("got %+v, want still %+v", now, synced)
		}
		r.expectPages(1)
	})
}

func TestRelabellingIsLoggedAndListsNothing(t *testing.T) {
	simulate(t, cache.Options{}, func(r *rig) {
		r.open(pods, "")
		members, before := r.Cache.Members(), r.Cache.Clock().Now()
		r.Apply(r.west, cachetest.Labels(map[string]string{"env": "prod"}))
		if !closed(members.Changed()) || members.Get("west").Labels()["env"] != "prod" {
			r.Error("the new labels do not show")
		}
		moves := func(key string) func(string, labels.Set, labels.Set) bool {
			return func(cluster string, before, after labels.Set) bool {
				return cluster == "west" && before[key] != after[key]
			}
		}
		if !r.Cache.Relabelled(before, moves("env")) || r.Cache.Relabelled(before, moves("zone")) || r.Cache.Relabelled(r.Cache.Clock().Now(), moves("env")) {
			r.Error("the change must concern only a reader of that label from before it")
		}
		r.expectPages(1)
	})
}
