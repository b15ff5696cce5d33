package member_test

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/member"
)

func TestAnUnknownGroupCountsAsAggregatedUntilItsAPIServiceIsRead(t *testing.T) {
	var answering atomic.Bool
	s := newServer(t, true, func(w http.ResponseWriter, r *http.Request) bool {
		switch {
		case r.URL.Path == "/apis":
			_, _ = io.WriteString(w, discoveryOf("example.com", "Current", "widgets"))
		case !strings.HasSuffix(r.URL.Path, "/apiservices"):
			return false
		case answering.Load():
			_, _ = io.WriteString(w, `{"items":[{"spec":{"group":"example.com","version":"v1"}}]}`)
		default:
			w.WriteHeader(http.StatusTooManyRequests)
		}
		return true
	})
	m, gv := add(runSet(t, member.Options{}), specOf("east", s.config())), schema.GroupVersion{Group: "example.com", Version: "v1"}
	if apis := awaitReason(t, m, member.ReasonReady).APIs; len(apis.Aggregated()) != 1 || !apis.Aggregates(gv) {
		t.Fatalf("the aggregated versions are %v, want only %v", apis.Aggregated(), gv)
	}
	answering.Store(true)
	await(t, m, func(s *member.State) bool { return !s.APIs.Aggregates(gv) })
}
