package member_test

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/fleetgate/fleetgate/internal/member"
)

func TestClusterUID(t *testing.T) {
	const failure = "failure"
	for name, tc := range map[string]struct {
		code       int
		body, want string
		starting   bool
	}{
		"shown":                {code: 200, body: `{"metadata":{"uid":"0b1c-2d"}}`, want: "0b1c-2d"},
		"refused":              {code: 403},
		"not served":           {code: 404},
		"garbage":              {code: 200, body: "<html>"},
		"too long":             {code: 200, body: `{"metadata":{"uid":"` + strings.Repeat("a", 129) + `"}}`},
		"control characters":   {code: 200, body: `{"metadata":{"uid":"\u001b[2J"}}`},
		"refused while waking": {code: 403, starting: true, want: failure},
		"rejected":             {code: 401, want: failure},
		"overloaded":           {code: 429, want: failure},
		"failing":              {code: 500, want: failure},
	} {
		s := newServer(t, true, func(w http.ResponseWriter, req *http.Request) bool {
			if req.URL.Path != "/api/v1/namespaces/kube-system" && !tc.starting {
				return false
			}
			w.WriteHeader(tc.code)
			_, _ = io.WriteString(w, tc.body)
			return true
		})
		got, err := member.NewSet(member.Options{}).ClusterUID(t.Context(), s.config())
		if err != nil {
			got = failure
		}
		if got != tc.want {
			t.Errorf("%s: got %q and %v, want %q", name, got, err, tc.want)
		}
	}
}

func TestAWithheldMemberIsCheckedButCannotBeUsed(t *testing.T) {
	s, set := newServer(t, true, nil), runSet(t, member.Options{})
	spec := specOf("east", s.config())
	spec.Withheld = true
	m := add(set, spec)
	state := await(t, m, func(*member.State) bool { return m.LastCheck().Ready })
	if state.Conn != nil || state.APIs != nil || state.Health.Probed || state.Health.Ready {
		t.Errorf("a withheld member has the state %+v", state)
	}
	if _, err := m.ClusterUID(t.Context()); err != nil {
		t.Errorf("a withheld member cannot be asked: %v", err)
	}

	spec.WithheldReason = "no answer"
	set.Apply(spec)
	if m.State().Conn != nil || !m.State().Health.Probed || m.State().Health.Message != "no answer" {
		t.Errorf("with a reason, it has the state %+v", m.State())
	}
	spec.Withheld = false
	set.Apply(spec)
	if m.State().Conn == nil || !m.State().Health.Ready || s.accepted.Load() != 1 {
		t.Errorf("after %d connections, the released member has the state %+v", s.accepted.Load(), m.State())
	}
}
