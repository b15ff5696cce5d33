package member

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/restriction"
)

// passes reports whether a request, written as "METHOD PATH [BODY]", passes the guards of a cluster. The method WS is a GET for a WebSocket.
func passes(annotations map[string]string, r fleet.Restrictions, text string) bool {
	m := &Member{set: NewSet(Options{})}
	m.replaceLocked(State{Cluster: &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "east", Annotations: annotations}}})
	apis := &APIs{}
	apis.aggregated.versions = []schema.GroupVersion{{Group: "other.example.com", Version: "v1"}}
	c := &Conn{apis: func() *APIs { return apis }}
	c.guardedBy.Store(m)

	words := append(strings.SplitN(strings.ReplaceAll(text, "~", "/api/v1/namespaces/a/"), " ", 3), "")
	req := httptest.NewRequest(strings.Replace(words[0], "WS", http.MethodGet, 1), words[1], strings.NewReader(words[2]))
	if words[0] == "WS" {
		req.Header = http.Header{"Connection": {"Upgrade"}, "Upgrade": {"websocket"}}
	}
	passed := Passthrough(&user.DefaultInfo{Name: "ann", Extra: restriction.AddTo(nil, r)}, req)
	return c.checkGuards(c.attributesOf(&passed, passed.message())) == nil
}

func TestWhatAFreezeAndAReadOnlyCredentialLetThrough(t *testing.T) {
	const both, frozenOnly, neither = 2, 1, 0
	frozen := map[string]string{fleet.FreezeAnnotation: "unreadable"}
	for text, want := range map[string]int{
		"GET ~pods": both, "HEAD ~pods/p": both, "GET ~pods/p/log": both, "WS ~pods/p/log": both, "WS ~pods?watch=1": both, "GET /openapi/v3": both,
		"GET /apis/custom.metrics.k8s.io/v1beta1/namespaces/a/pods/p/load": both,
		"POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews {}":   both,
		"POST ~pods?dryRun=All {}":                                         both, "PATCH ~pods/p/status?dryRun=All {}": both, "DELETE ~pods/p?dryRun=All": both, `DELETE ~pods/p {"dryRun":["All"]}`: both,
		`POST ~pods/p/eviction {"deleteOptions":{"dryRun":["All"]}}`: both,

		"GET ~secrets/s": frozenOnly, "GET /api/v1/watch/secrets": frozenOnly, "GET /api/v1//secrets": frozenOnly, "PATCH ~secrets/s?dryRun=All {}": frozenOnly,
		"GET ~services/s/proxy/": frozenOnly, "GET /api/v1/nodes/n/proxy/pods": frozenOnly, "GET /logs/": frozenOnly, "GET /k8s/clusters/c/api/v1/secrets": frozenOnly,
		"GET /apis/image.openshift.io/v1/namespaces/a/imagestreams/i/secrets": frozenOnly,

		"POST ~pods {}": neither, "POST ~pods?dryRun= {}": neither, "POST ~pods?dryrun=All {}": neither, "DELETE ~pods": neither, "TRACE ~pods/p": neither,
		"DELETE ~pods/p?dryRun=All {}": neither, `DELETE ~pods/p {"dryRun":["All"],"dryRun":null}`: neither, "DELETE ~pods/p?dryRun=All junk": neither,
		"POST ~pods/p/eviction {}": neither, "POST ~serviceaccounts/s/token?dryRun=All {}": neither, "POST ~pods/p//exec?dryRun=All": neither,
		"POST /apis/other.example.com/v1/things?dryRun=All {}": neither, "POST /api/v1/watch/pods?dryRun=All {}": neither,
		"GET ~pods/p/exec": neither, "WS ~pods/p/attach?watch=1": neither, "POST ~pods/p/proxy/?dryRun=All": neither, "WS ~pods/p/proxy/": neither,
		"WS /apis/subresources.kubevirt.io/v1/namespaces/a/virtualmachineinstances/v/console": neither, "WS /other?watch=1": neither, "PUT /debug/flags/v 9": neither,
	} {
		if !passes(nil, fleet.Restrictions{}, text) {
			t.Errorf("%s is refused without a guard", text)
		}
		if got := passes(frozen, fleet.Restrictions{}, text); got != (want >= frozenOnly) {
			t.Errorf("%s passes a freeze: %v", text, got)
		}
		if got := passes(nil, fleet.Restrictions{ReadOnly: true}, text); got != (want == both) {
			t.Errorf("%s passes with a read-only credential: %v", text, got)
		}
	}
}

func TestAFreezeEndsByItself(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		frozen := map[string]string{fleet.FreezeAnnotation: fleet.Guard{Until: time.Now().Add(time.Hour)}.Encode()}
		for _, want := range []bool{false, false, true} {
			if got := passes(frozen, fleet.Restrictions{}, "DELETE ~pods/p"); got != want {
				t.Errorf("at %v a change passes: %v", time.Now(), got)
			}
			time.Sleep(30 * time.Minute)
		}
	})
}
