package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
)

func TestAnInformerNoticesWhatItMayNotSee(t *testing.T) {
	object := func(name string) string {
		return fmt.Sprintf(`{"metadata":{"name":%q,"namespace":"shop","resourceVersion":"2","managedFields":[{"fieldsV1":{"f:metadata":{}}}]}}`, name)
	}
	for _, tc := range []struct {
		name, second, event string
		wrong               bool
	}{
		{"its own objects", "b", `"MODIFIED","object":` + object("a"), false},
		{"another's in a list", "other", `"MODIFIED","object":` + object("a"), true},
		{"another's in a watch", "b", `"ADDED","object":` + object("other"), true},
		{"one that is added twice", "b", `"ADDED","object":` + object("a"), true},
	} {
		t.Run(tc.name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
				switch query := req.URL.Query(); {
				case query.Has("watch"):
					_, _ = fmt.Fprintf(w, "{\"type\":%s}\n%s\n", tc.event, `{"type":"ERROR","object":{"code":410,"reason":"Expired"}}`)
				case query.Get("continue") == "":
					_, _ = fmt.Fprintf(w, `{"metadata":{"resourceVersion":"1","continue":"more"},"items":[%s]}`, object("a"))
				default:
					_, _ = fmt.Fprintf(w, `{"metadata":{"resourceVersion":"1"},"items":[%s]}`, object(tc.second))
				}
			}))
			defer server.Close()
			in := &informer{
				path: allPods, client: corev1client.NewForConfigOrDie(&rest.Config{Host: server.URL}).RESTClient(), allowed: sets.New("shop/a", "shop/b"),
			}
			version, err := in.list(t.Context(), 1)
			if err != nil || version != "1" || len(in.held) != 2 {
				t.Fatalf("listed %v at the version %q, with the error %v", in.held, version, err)
			}
			if version, err = in.watch(t.Context(), version); !apierrors.IsResourceExpired(err) || version != "2" || in.ended != 1 {
				t.Errorf("%d watches ended, at the version %q and with %v; want one, at 2 and expired", in.ended, version, err)
			}
			if (in.wrong != nil) != tc.wrong {
				t.Errorf("got the complaint %v, want one: %t", in.wrong, tc.wrong)
			}
		})
	}
}
