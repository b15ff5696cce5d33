package access_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/member"
)

// hub lets everybody get the proxy subresource of one cluster, or of all for "".
type hub struct {
	mu      sync.Mutex // guards the rest
	allowed string
	err     error
	asked   []string
}

func (h *hub) set(allowed string, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.allowed, h.err = allowed, err
}

// simulate runs a test under the hub, with members that allow ann everything.
func (h *hub) simulate(t *testing.T, test func(*fixture)) {
	authorize := func(ctx context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
		h.mu.Lock()
		h.asked = append(h.asked, a.GetName())
		allowed, err := h.allowed, h.err
		h.mu.Unlock()
		if errors.Is(err, context.DeadlineExceeded) {
			<-ctx.Done()
		}
		if a.GetVerb() == "get" && a.GetResource() == "clusters" && a.GetSubresource() == "proxy" && (allowed == "" || allowed == a.GetName()) {
			return authorizer.DecisionAllow, "", err
		}
		return authorizer.DecisionNoOpinion, "", err
	}
	simulateWith(t, access.Options{Hub: authorizer.AuthorizerFunc(authorize)}, func(f *fixture) {
		f.east.bind("all", rule{})
		f.west.bind("all", rule{})
		test(f)
	})
}

func (f *fixture) expectUsable(verb, want string) {
	f.Helper()
	members, err := f.checker.Usable(f.Context(), ann(), verb, f.members())
	var names []string
	for _, m := range members {
		names = append(names, m.Name)
	}
	if apierrors.IsServiceUnavailable(err) {
		names = append(names, "503")
	} else if err != nil {
		f.Fatal(err)
	}
	if got := strings.Join(names, " "); got != want {
		f.Fatalf("usable for %s: %q, want %q", verb, got, want)
	}
}

func TestUsableAsksAboutSingleClustersOnlyAfterARefusal(t *testing.T) {
	for name, c := range map[string]struct {
		hub    *hub
		asked  []string
		usable string
		takes  time.Duration
	}{
		"a right to all": {&hub{}, []string{""}, "east west", 0},
		"a right to one": {&hub{allowed: "west"}, []string{"", "east", "west"}, "west", 0},
		"an error":       {&hub{err: errors.New("refused")}, []string{""}, "503", 0},
		"no answer":      {&hub{err: context.DeadlineExceeded}, []string{""}, "503", 8 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			c.hub.simulate(t, func(f *fixture) {
				f.takes(c.takes, func() { f.expectUsable("get", c.usable) })
				cachetest.Advance(step)
				f.expectUsable("get", c.usable)
				slices.Sort(c.hub.asked)
				if !slices.Equal(c.hub.asked, c.asked) {
					f.Errorf("asked about %q, want %q", c.hub.asked, c.asked)
				}
			})
		})
	}
}

func TestAHubsAnswerIsForOneVerbAndGetsNoGrace(t *testing.T) {
	h := &hub{}
	h.simulate(t, func(f *fixture) {
		f.expectUsable("get", "east west")
		f.expectUsable("delete", "")
		h.set("", errors.New("down"))
		cachetest.Advance(8*time.Second - step)
		f.expectUsable("get", "east west")
		cachetest.Advance(step)
		f.expectUsable("get", "503")
	})
}

func TestWhomTheHubIsAskedAbout(t *testing.T) {
	(&hub{}).simulate(t, func(f *fixture) {
		if !f.checker.AsksHub(f.Context(), ann()) || f.checker.AsksHub(access.Admitted(f.Context()), ann()) || f.checker.AsksHub(f.Context(), member.AsAdministrator(ann())) {
			f.Error("the hub must be asked about all but admitted requests and administrators")
		}
	})
	simulate(t, func(f *fixture) { f.expectUsable("delete", "east west") })
}

func TestAWatchFollowsTheHub(t *testing.T) {
	h := &hub{allowed: "west"}
	h.simulate(t, func(f *fixture) {
		attrs := request(access.Watch, "a")
		f.expect(attrs, "east=* west=*") // an admitted request, whose answers the others must not share
		f.east.takeReviews()
		f.west.takeReviews()
		attrs.AskHub = true
		f.expectUsable("get", "west")
		watch := f.open(attrs)
		p := f.wait(watch)
		f.is(p, "east=- west=*")
		f.east.expectReviews()
		if p.Refusal() == nil {
			f.Error("no refusal names the hub")
		}
		follow := func(want string) {
			f.Helper()
			for end := time.Now().Add(10 * time.Second); f.describe(p) != want; p = watch.Peek(f.members) {
				f.expectChange(p, time.Until(end))
			}
		}
		h.set("east", nil)
		follow("east=* west=-")
		since := p.Since
		h.set("", nil)
		follow("east=* west=*")
		if p.Since <= since {
			f.Error("a right that the hub has given counts as no change")
		}
		h.set("", errors.New("down"))
		follow("east=-!Unreviewed west=-!Unreviewed")
	})
}
