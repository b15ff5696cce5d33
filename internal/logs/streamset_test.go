package logs

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
)

// followSet runs the rig's container in a session. The result gives that a listing with the pod, or with none, for some time.
func (r *rig) followSet() (list func(*pod, time.Duration)) {
	s := newSession(New(nil, Limits{RequestStreams: 9, UserStreams: 9, Streams: 9, ClusterStreams: 9}), r.options, r.account)
	s.streams.openLog = func(ctx context.Context, _ fleet.LogSource, params url.Values) (io.ReadCloser, error) {
		return r.serve(ctx, params)
	}
	ctx, cancel := context.WithCancel(r.t.Context())
	s.running.Go(func() {
		_ = s.sendMerged(ctx, func(events []fleet.LogEvent) error {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.events = append(r.events, slices.DeleteFunc(slices.Clone(events), func(e fleet.LogEvent) bool { return e.Type == fleet.LogHeartbeat })...)
			return nil
		})
	})
	r.stop = func() {
		cancel()
		s.running.Wait()
	}
	r.t.Cleanup(r.stop)
	return func(p *pod, span time.Duration) {
		l := &listing{pods: map[podKey]*pod{}}
		if p != nil {
			l.pods[podKey{place{"east", "shop"}, "web-0"}] = p
		}
		for end := time.Now().Add(span); time.Now().Before(end); time.Sleep(time.Second) {
			s.streams.update(ctx, l)
		}
		synctest.Wait()
	}
}

func TestAFollowedPod(t *testing.T) {
	follow := Request{Follow: true, Caller: &user.DefaultInfo{Name: "ann"}}
	running := func(conditions string) *pod {
		return readPod("1", []byte(`{"spec":{"containers":[{"name":"main"}]},"status":{"phase":"Running","conditions":[`+conditions+
			`],"containerStatuses":[{"name":"main","state":{"running":{}}}]}}`))
	}
	for _, c := range []struct {
		away    time.Duration
		resumed bool
		want    []string
	}{
		{2 * time.Second, false, []string{"a", "b"}},
		{time.Minute, false, []string{"a", "<Loss>", "<Removed>", "<Note>", "b"}},
		{time.Minute, true, []string{"a", "<Loss>", "<Removed>", "<Note>", "b"}},
	} {
		inBubble(t, fmt.Sprint("repeats no line after it was not listed for ", c.away, ", resumed: ", c.resumed), follow, func(r *rig) {
			list := r.followSet()
			r.print("a")
			list(running(""), time.Minute)
			if list(nil, c.away); c.resumed {
				r.stop()
				r.resume(0)
				list = r.followSet()
				list(nil, time.Minute)
			}
			r.print("b")
			list(running(""), time.Minute)
			r.expect(c.want...)
		})
	}
	inBubble(t, "tells when its node stops reporting, and starts again", follow, func(r *rig) {
		const notReady = `{"type":"ContainersReady","status":"True"},{"type":"Ready","status":"False"`
		list := r.followSet()
		list(running(notReady+`,"reason":"ReadinessGatesNotReady"}`), time.Minute)
		r.expect()
		list(running(notReady+"}"), time.Minute)
		r.expect("<Note>")
		list(running(""), time.Minute)
		r.expect("<Note>", "<Note>")
	})
}

func TestAClusterThatShowsPodsButNotTheTargetIsAGap(t *testing.T) {
	all, none, shop := access.Grant{All: true}, access.Grant{}, access.Grant{Namespaces: []string{"shop"}}
	for _, c := range []struct {
		namespace    string
		pods, target access.Grant
		want         string
	}{
		{"", all, shop, "you may not list jobs in all its namespaces"},
		{"", shop, none, "you may not list jobs in its namespace shop"},
		{"shop", all, none, "you may not list jobs in its namespace shop"},
		{"", shop, shop, ""},
		{"", all, all, ""},
		{"", none, none, ""},
		{"other", shop, none, ""},
	} {
		l := &listing{gaps: map[string]gap{}, mayListPods: func(string) access.Grant { return c.pods }}
		l.noteHiddenTarget(place{"east", c.namespace}, func(string) access.Grant { return c.target }, "jobs")
		if got := l.gaps["east"].message; got != c.want {
			t.Errorf("%+v gave %q", c, got)
		}
	}
}
