package replicas

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/fleetgate/fleetgate/internal/etcd"
)

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

func answer(p etcd.Position) (*http.Response, error) {
	text, err := json.Marshal(Positions{"revocations": p})
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(text))}, err
}

func silentFor(silence time.Duration) (*http.Response, error) {
	return answer(etcd.Position{Applied: 9, LastChange: 7, Silence: silence})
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
		"the other has ended": {func(*http.Request, time.Duration) (*http.Response, error) { return nil, syscall.ECONNREFUSED }, true},
		"the other is cut off": {func(req *http.Request, _ time.Duration) (*http.Response, error) {
			<-req.Context().Done()
			return nil, req.Context().Err()
		}, true},
		"both have lost it, after a change": {func(_ *http.Request, since time.Duration) (*http.Response, error) {
			return answer(etcd.Position{Applied: 8, LastChange: 8, Silence: since})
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
				i.Positions = func() Positions {
					if since := time.Since(lost); since < outage {
						return Positions{"revocations": {Applied: 7, Silence: since}}
					}
					return Positions{"revocations": {Applied: 9}}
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

func TestAReplicaOfAnEarlierReleaseIsNamed(t *testing.T) {
	self := Replica{ID: "1"}
	group := New(nil, "", self)
	i := &Isolation{Group: group, Peers: roundTripper(func(req *http.Request) (*http.Response, error) {
		switch req.URL.Host {
		case "old":
			return &http.Response{StatusCode: http.StatusUnauthorized, Body: http.NoBody}, nil
		case "killed":
			return nil, syscall.ECONNREFUSED
		}
		return silentFor(0)
	})}
	current := []Replica{self, {ID: "2", Address: "new"}, {ID: "3", Address: "killed"}}
	group.publish(t.Context(), current, false)
	if err := i.CheckEnforced(t.Context()); err != nil {
		t.Error(err)
	}
	group.publish(t.Context(), append(current, Replica{ID: "4", Address: "old"}), false)
	if err := i.CheckEnforced(t.Context()); err == nil || !strings.Contains(err.Error(), "replica at old") {
		t.Errorf("got %v", err)
	}
}
