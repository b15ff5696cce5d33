package member_test

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// summary lists every resource and subresource of a member.
func summary(apis *member.APIs) []string {
	var lines []string
	for _, group := range apis.Groups {
		for _, version := range group.Versions {
			for _, r := range version.Resources {
				found, _ := apis.Find(schema.GroupVersionResource{Group: group.Name, Version: version.Version, Resource: r.Resource})
				lines = append(lines, fmt.Sprint(found, r.ShortNames, r.Categories, r.SingularResource))
				for _, sub := range r.Subresources {
					lines = append(lines, fmt.Sprint(found.GVR, sub.Subresource, sub.Verbs))
				}
			}
		}
	}
	slices.Sort(lines)
	return lines
}

type withoutAccept struct{ http.RoundTripper }

func (rt withoutAccept) RoundTrip(req *http.Request) (*http.Response, error) {
	req.Header.Del("Accept")
	return rt.RoundTripper.RoundTrip(req)
}

func TestARealAPIServer(t *testing.T) {
	t.Parallel()
	east := fleettest.New(t, "east").Member("east")
	set := runSet(t, member.Options{ProbeInterval: 500 * time.Millisecond, DiscoveryInterval: time.Hour})
	m := add(set, specOf("east", east.Config(fleettest.Admin)))
	state := awaitReason(t, m, member.ReasonReady)

	t.Run("legacy and aggregated discovery agree", func(t *testing.T) {
		r, _ := state.APIs.FindKind(schema.GroupVersionKind{Group: "apps", Version: "v1", Kind: "Deployment"})
		check(t, errors.Join(equal(r.GVR.Resource, "deployments"), equal(r.Namespaced, true)))
		config := east.Config(fleettest.Admin)
		config.Wrap(func(rt http.RoundTripper) http.RoundTripper { return withoutAccept{rt} })
		m.AwaitProbe(t.Context()) // a server that has just started may have gained APIs
		legacy := awaitReason(t, add(set, specOf("legacy", config)), member.ReasonReady).APIs
		set.Remove("legacy")
		if got, want := summary(legacy), summary(m.State().APIs); !slices.Equal(got, want) {
			t.Errorf("got %q\nwant %q", got, want)
		}
	})

	t.Run("the member knows the caller and decides", func(t *testing.T) {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "/apis/authentication.k8s.io/v1/selfsubjectreviews", strings.NewReader("{}"))
		check(t, err)
		_, body, err := call(state.Conn, alice(), req)
		check(t, err)
		if want := `{"username":"alice","uid":"1","groups":["dev","system:authenticated"],"extra":{"x.io/Scope":["a"]}}`; !strings.Contains(body, want) {
			t.Errorf("got %s, want %s", body, want)
		}
		code, _, err := call(state.Conn, alice(), newRequest(t, http.MethodGet, "/api/v1/secrets", nil))
		check(t, errors.Join(err, equal(code, http.StatusForbidden)))
	})

	t.Run("impersonation is proved", func(t *testing.T) { proveImpersonationBehindFronts(t, east) })

	t.Run("a delete without a body works", func(t *testing.T) {
		req, err := http.NewRequestWithContext(t.Context(), http.MethodPost, "/api/v1/namespaces", strings.NewReader(`{"metadata":{"name":"n"}}`))
		check(t, err)
		code, _, err := call(state.Conn, admin(), req)
		check(t, errors.Join(err, equal(code, http.StatusCreated)))
		code, _, err = call(state.Conn, admin(), newRequest(t, http.MethodDelete, "/api/v1/namespaces/n", nil))
		check(t, errors.Join(err, equal(code, http.StatusOK)))
	})

	t.Run("a wrong or missing credential is not ready", func(t *testing.T) {
		config := rest.AnonymousClientConfig(east.Config(fleettest.Admin))
		config.BearerToken = "wrong"
		awaitReason(t, add(set, specOf("wrong", config)), member.ReasonCredential)
		none := add(set, specOf("none", rest.AnonymousClientConfig(config)))
		check(t, equal(await(t, none, func(s *member.State) bool { return s.Health.Probed }).Health.Ready, false))
	})

	t.Run("a killed member keeps its APIs", func(t *testing.T) {
		east.Kill()
		if awaitReason(t, m, member.ReasonNotReachable).APIs == nil {
			t.Error("the APIs were dropped")
		}
	})
}
