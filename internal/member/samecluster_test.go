package member_test

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/member"
)

func showing(t *testing.T, answer string) *changeable {
	s := newChangeable(t, true)
	s.answer.Store(&answer)
	return s
}

func TestAMemberStaysOneCluster(t *testing.T) {
	for name, tc := range map[string]struct {
		before, after string // what the two servers answer
		edit          func(*member.Spec)
		same          bool
		reason        string
	}{
		"the same UID":                     {"first", "first", func(*member.Spec) {}, true, member.ReasonReady},
		"another UID, not yet known":       {"first", "second", func(*member.Spec) {}, true, member.ReasonOtherCluster},
		"another UID, known":               {"first", "second", func(s *member.Spec) { s.ClusterUID = "second" }, false, member.ReasonReady},
		"another spec.id":                  {"first", "second", func(s *member.Spec) { s.Cluster.Spec.ID = "second" }, false, member.ReasonReady},
		"a hidden UID, not yet known":      {"first", "403", func(*member.Spec) {}, true, member.ReasonOtherCluster},
		"a hidden UID, known":              {"first", "403", func(s *member.Spec) { s.HidesUID = true }, false, member.ReasonReady},
		"no UID to compare":                {"403", "403", func(*member.Spec) {}, false, member.ReasonReady},
		"the same UID, which clones share": {"first", "first", func(s *member.Spec) { s.Clone = true }, false, member.ReasonReady},
	} {
		t.Run("a new server with "+name, func(t *testing.T) {
			set := runSet(t, member.Options{})
			old := add(set, specOf("east", showing(t, tc.before).config()))
			_, err := old.ClusterUID(t.Context())
			check(t, err)
			awaitReason(t, old, member.ReasonReady)

			server := showing(t, tc.after)
			spec := specOf("east", server.config())
			tc.edit(&spec)
			m := add(set, spec)
			check(t, errors.Join(equal(m == old, tc.same), equal(old.State().Removed, !tc.same)))
			if !tc.same && m.State().APIs == old.State().APIs && !m.State().Health.Probed {
				t.Error("the new member has the discovery of the old")
			}
			// Also before the first check of the new connection.
			err = outcomeOf(t, m.State().Conn, http.MethodDelete, nil)
			check(t, equal(err == nil, tc.reason == member.ReasonReady))
			awaitReason(t, m, tc.reason)
		})
	}
}

func TestANewCredentialKeepsTheMember(t *testing.T) {
	for _, answer := range []string{"first", "403"} {
		set, server := runSet(t, member.Options{}), showing(t, answer)
		old := add(set, specOf("east", server.config()))
		_, err := old.ClusterUID(t.Context())
		check(t, err)
		spec := specOf("east", server.config())
		spec.Config.BearerToken, spec.Fingerprint, spec.HidesUID = "renewed", "renewed", answer == "403"
		check(t, equal(add(set, spec), old))
		check(t, outcomeOf(t, old.State().Conn, http.MethodGet, nil))
	}
}

func TestSpecIDMustBeShown(t *testing.T) {
	for answer, want := range map[string]string{"second": "another cluster than spec.id names", "403": "spec.id cannot be compared"} {
		server := showing(t, answer)
		spec := specOf("east", server.config())
		spec.Cluster.Spec.ID, spec.ClusterUID = "first", "second"
		m := add(runSet(t, member.Options{}), spec)
		conn := m.State().Conn
		_, _, asAdmin := call(conn, admin(), newRequest(t, http.MethodDelete, "/echo", nil))
		_, _, own := call(conn, nil, newRequest(t, http.MethodGet, "/echo", nil))
		state := awaitReason(t, m, member.ReasonOtherCluster)
		if !apierrors.IsServiceUnavailable(asAdmin) || own == nil || server.changes.Load() > 0 || state.APIs != nil || !strings.Contains(state.Health.Message, want) {
			t.Errorf("answer %s: got %v, %v, %d changes and %+v", answer, asAdmin, own, server.changes.Load(), state.Health)
		}
	}
}

func TestTheImpersonatorMustLeadToTheSameCluster(t *testing.T) {
	stored, other := showing(t, "first"), showing(t, "second")
	spec := specOf("east", stored.config())
	spec.ClusterUID, spec.Impersonator = "first", other.config()
	err := outcomeOf(t, add(runSet(t, member.Options{}), spec).State().Conn, http.MethodDelete, nil)
	if !apierrors.IsServiceUnavailable(err) || !strings.Contains(err.Error(), "impersonatorSecretRef") || other.changes.Load() > 0 {
		t.Errorf("got %v, and the other cluster has seen %d changes", err, other.changes.Load())
	}
}

func TestOnlyHealthIsReadWhileTheUIDIsNotAnswered(t *testing.T) {
	spec := specOf("east", showing(t, "500").config())
	spec.ClusterUID = "first"
	m := add(runSet(t, member.Options{}), spec)
	conn := awaitReason(t, m, member.ReasonDiscovery).Conn
	for path, passes := range map[string]bool{"/readyz": true, "/echo": false} {
		_, _, err := call(conn, admin(), newRequest(t, http.MethodGet, path, nil))
		check(t, equal(err == nil, passes))
	}
	if _, _, err := call(conn, nil, newRequest(t, http.MethodGet, "/echo", nil)); err == nil {
		t.Error("the cache could read")
	}
}
