package replicas

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func silentFor(silence time.Duration) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(fmt.Sprintf(`{"silenceNanoseconds":%d}`, silence)))}, nil
}

func TestOnlyAReplicaThatMayHaveMissedSomethingIsIsolated(t *testing.T) {
	const outage = time.Minute
	for name, c := range map[string]struct {
		// peer answers at a time since this replica has lost etcd.
		peer     func(req *http.Request, since time.Duration) (*http.Response, error)
		isolated bool
	}{
		"the other has etcd": {func(*http.Request, time.Duration) (*http.Response, error) { return silentFor(time.Second) }, true},
		"both have lost it": {func(_ *http.Request, since time.Duration) (*http.Response, error) {
			return silentFor(since - time.Second)
		}, false},
		"the other has ended": {func(*http.Request, time.Duration) (*http.Response, error) { return nil, syscall.ECONNREFUSED }, false},
		"the other is cut off": {func(req *http.Request, _ time.Duration) (*http.Response, error) {
			<-req.Context().Done()
			return nil, req.Context().Err()
		}, true},
		"the other had etcd, and has ended": {func(_ *http.Request, since time.Duration) (*http.Response, error) {
			if since < 5*time.Second {
				return silentFor(0)
			}
			return nil, syscall.ECONNREFUSED
		}, true},
		"the other finds it a second sooner": {func(_ *http.Request, since time.Duration) (*http.Response, error) {
			return silentFor(since % (outage - time.Second))
		}, false},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				lost, self := time.Now(), Replica{ID: "1"}
				group := New(nil, "", self)
				group.publish(t.Context(), []Replica{self, {ID: "2", Address: "peer"}}, false)
				i := &Isolation{Group: group, Peers: roundTripper(func(req *http.Request) (*http.Response, error) { return c.peer(req, time.Since(lost)) })}
				i.Silence = func() time.Duration {
					if since := time.Since(lost); since < outage {
						return since
					}
					return 0
				}
				var running sync.WaitGroup
				t.Cleanup(running.Wait)
				running.Go(func() { _ = i.Run(t.Context()) })
				// Streams take another second to end.
				for time.Sleep(9 * time.Second); time.Since(lost) < outage; time.Sleep(100 * time.Millisecond) {
					if i.Isolated() != c.isolated {
						t.Fatalf("after %v, isolated is %v", time.Since(lost), i.Isolated())
					}
				}
				if time.Sleep(2 * time.Second); i.Isolated() {
					t.Error("it is still isolated with etcd back")
				}
			})
		})
	}
}
