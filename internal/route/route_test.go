package route_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"reflect"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/internal/route"
)

var routes = route.Table{
	{Name: "fleet", Path: "/fleet/...", Resolve: route.ResolveViewOptions, LongLists: true},
	{Name: "cluster", Path: "/clusters/{cluster}/..."},
	route.Service("/fleetgate/status", nil),
	{Name: "own", Path: "/..."},
}

func parse(t *testing.T, method, target string) *route.Request {
	t.Helper()
	r, err := routes.Parse(httptest.NewRequest(method, target, nil))
	if err != nil {
		t.Fatalf("Parse(%s): %v", target, err)
	}
	return r
}

func TestParseSplitsPrefixAndInnerRequest(t *testing.T) {
	for target, want := range map[string]string{
		"/":                                      "own | /",
		"/fleetgate/status":                      "service /fleetgate/status | /fleetgate/status",
		"/fleetgate/status/":                     "own | /fleetgate/status/",
		"/clusters":                              "own | /clusters",
		"/clusters/":                             "own | /clusters/",
		"/fleet%2Fapi":                           "own | /fleet%2Fapi",
		"/clusters/east":                         "cluster east /clusters/east | /",
		"/clusters/east/fleet/write":             "cluster east /clusters/east | /fleet/write",
		"/clusters/east/a%2Fb/?x=%20":            "cluster east /clusters/east | /a%2Fb/?x=%20",
		"/fleet":                                 "fleet /fleet | /",
		"/fleet/api/v1/nodes/write":              "fleet /fleet | /api/v1/nodes/write",
		"/fleet/last-known/api":                  "fleet last-known /fleet/last-known | /api",
		"/fleet/strict/write/api":                "fleet write strict /fleet/strict/write | /api",
		"/fleet/only/write/api":                  "fleet only(write) /fleet/only/write | /api",
		"/fleet/only/b=2/write/only/a=1/apis":    "fleet write only(a=1,b=2) /fleet/only/b=2/write/only/a=1 | /apis",
		"/fleet/only/x.io_zone=a/api":            "fleet only(x.io_zone=a) /fleet/only/x.io_zone=a | /api",
		"/fleet/only/x.io%2Fzone%20in%20(a)/api": "fleet only(x.io/zone in (a)) /fleet/only/x.io%2Fzone%20in%20(a) | /api",
		"/fleet/only/x.io%2Fsize>1/api":          "fleet only(x.io/size>1) /fleet/only/x.io%2Fsize>1 | /api",
	} {
		r := parse(t, http.MethodGet, target)
		words := []string{r.Route.Name, r.Cluster}
		if r.View.Write {
			words = append(words, "write")
		}
		if r.View.Strict {
			words = append(words, "strict")
		}
		if r.View.LastKnown {
			words = append(words, "last-known")
		}
		if r.View.Only != nil {
			words = append(words, "only("+r.View.Only.String()+")")
		}
		words = append(words, r.Prefix, "|", r.Inner.RequestURI())
		if got := strings.Join(strings.Fields(strings.Join(words, " ")), " "); got != want {
			t.Errorf("%s:\n got %s\nwant %s", target, got, want)
		}
	}
}

func TestParseRefusesBadPaths(t *testing.T) {
	for target, want := range map[string]string{
		"/fleet/only":                    "needs a label selector",
		"/fleet/only//api":               "needs a label selector",
		"/fleet/only/%20/api":            "needs a label selector",
		"/fleet/only/a==(/api":           `"a==("`,
		"/clusters//api":                 "names no cluster",
		"/clusters/east/../west/api":     `".." segment`,
		"/clusters/east/%2e%2e/west":     `".." segment`,
		"/clusters/east/a%2F..%2Fb":      `".." segment`,
		"/api/./v1":                      `"." segment`,
		"/clusters/east/api/v1/watch?x=": "names no resource",
	} {
		_, err := routes.Parse(httptest.NewRequest(http.MethodGet, target, nil))
		if !apierrors.IsBadRequest(err) || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want a 400 with %q", target, err, want)
		}
	}
}

func TestInfoAgreesWithTheLibrary(t *testing.T) {
	library := request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
	for _, method := range []string{"GET", "HEAD", "POST", "DELETE", "LIST"} {
		for _, path := range []string{"/version", "/api/v1/pods", "/api/v1/watch/pods", "/apis/apps/v1/namespaces/a/deployments/b/scale"} {
			for _, query := range []string{"", "?watch", "?watch=1", "?watch=0", "?watch=False&watch=1", "?labelSelector=a%3Db",
				"?watch=true&fieldSelector=metadata.name%3Dx", "?fieldSelector=metadata.name%3D..", "?fieldSelector=metadata.name!%3Dx"} {
				want, err := library.NewRequestInfo(httptest.NewRequest(method, path+query, nil))
				if err != nil {
					t.Fatal(err)
				}
				if got := parse(t, method, "/fleet/write"+path+query).Info; !reflect.DeepEqual(got, want) {
					t.Errorf("%s %s%s:\n got %+v\nwant %+v", method, path, query, got, want)
				}
			}
		}
	}
}

func TestLongRunning(t *testing.T) {
	for target, want := range map[string]bool{
		"/clusters/a/api/v1/pods":                             false,
		"/clusters/a/api/v1/pods?watch=1":                     true,
		"/clusters/a/api/v1/namespaces/n/pods/p/log":          true,
		"/clusters/a/api/v1/namespaces/n/pods/log":            false,
		"/clusters/a/api/v1/namespaces/n/services/s/proxy/up": true,
		"/fleet/api/v1/pods":                                  true,
		"/fleet/api/v1/namespaces/n/pods/p@a":                 false,
		"/fleet/apis":                                         false,
	} {
		if got := parse(t, http.MethodGet, target).LongRunning(); got != want {
			t.Errorf("%s: long-running is %v, want %v", target, got, want)
		}
	}
	req := httptest.NewRequest(http.MethodGet, "/clusters/a/apis/x.io/v1/machines/m/console", nil)
	req.Header.Set("Upgrade", "websocket")
	if r, err := routes.Parse(req); err != nil || !r.LongRunning() {
		t.Errorf("an upgrade is not long-running (error: %v)", err)
	}
}

func TestWriteError(t *testing.T) {
	for _, tc := range []struct {
		err        error
		code       int
		retryAfter string
	}{
		{fmt.Errorf("list: %w", apierrors.NewTooManyRequests("busy", 3)), 429, "3"},
		{fmt.Errorf("list: %w", context.DeadlineExceeded), 504, ""},
		{errors.New("broken"), 500, ""},
		{&apierrors.StatusError{}, 500, ""},
	} {
		w := httptest.NewRecorder()
		route.WriteError(w, tc.err)
		var status metav1.Status
		if err := json.Unmarshal(w.Body.Bytes(), &status); err != nil {
			t.Fatal(err)
		}
		if w.Code != tc.code || int(status.Code) != tc.code || status.Kind != "Status" || w.Header().Get("Retry-After") != tc.retryAfter {
			t.Errorf("%v: got %d %v %s", tc.err, w.Code, w.Header(), w.Body)
		}
	}
}
