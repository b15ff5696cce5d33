package faults

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/route"
	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// These faults change nothing in a member, so the gateway has no cause to add to its load.

const (
	retryAfterSeconds = 1
	// shortPage makes several pages of a member's ConfigMaps.
	shortPage = "2"
)

// cutWatches has the member end its watches.
func cutWatches(_ context.Context, t target) (repair, error) {
	t.site.front.endWatches()
	return nil, nil
}

// cutDistantMember breaks the connections to a member that is 200 ms away, there and back.
func cutDistantMember(_ context.Context, t target) (repair, error) {
	t.site.relay.Slow(100 * time.Millisecond)
	t.site.relay.Cut()
	return simply(func() { t.site.relay.Slow(0) }), nil
}

func throttleWatches(_ context.Context, t target) (repair, error) {
	return t.throttle(func(w http.ResponseWriter, _ *http.Request, q history.Question) bool {
		return q.Purpose == history.Watch && tooManyRequests(w)
	}), nil
}

// throttlePages makes the gateway list the ConfigMaps again, and serves only a short first page.
func throttlePages(_ context.Context, t target) (repair, error) {
	var expired atomic.Bool
	return t.throttle(func(w http.ResponseWriter, req *http.Request, q history.Question) bool {
		switch query := req.URL.Query(); {
		case q.Resource != configMaps:
		case q.Purpose == history.Watch && !expired.Swap(true):
			route.WriteError(w, apierrors.NewResourceExpired("too old resource version"))
			return true
		case query.Has("continue"):
			return tooManyRequests(w)
		case query.Has("limit") && query.Get("limit") != "1":
			query.Set("limit", shortPage)
			req.URL.RawQuery = query.Encode()
		}
		return false
	}), nil
}

// throttleEverything mostly spares /readyz, as an API server does. A proxy before it would not.
func throttleEverything(_ context.Context, t target) (repair, error) {
	ready := t.random.IntN(4) > 0
	return t.throttle(func(w http.ResponseWriter, _ *http.Request, q history.Question) bool {
		return (!ready || q.Purpose != history.Probe) && tooManyRequests(w)
	}), nil
}

// throttle puts a rule before the member, and ends the watches so that they meet it.
func (t target) throttle(r rule) repair {
	start := t.now()
	t.site.front.setRule(r)
	t.site.front.endWatches()
	return simply(func() {
		t.site.front.setRule(nil)
		throttle := history.Throttle{Cluster: t.site.name, Span: t.since(start), RetryAfter: retryAfterSeconds * time.Second}
		t.record(func(h *history.History) { h.Throttles = append(h.Throttles, throttle) })
	})
}

// tooManyRequests answers with a 429, and returns true for a rule to pass on.
func tooManyRequests(w http.ResponseWriter) bool {
	route.WriteError(w, apierrors.NewTooManyRequests("too many requests, please try again later", retryAfterSeconds))
	return true
}

// rotateToken hands over a new token while a watch through the proxy is open. The old one stays valid.
func rotateToken(ctx context.Context, t target) (repair, error) {
	stream := history.Stream{Client: "the proxy's client", Cluster: t.site.name, Span: t.since(t.now())}
	ctx, cancel := context.WithTimeout(ctx, longHold+recoveryTimeout)
	var a answer
	err := fleettest.Await(ctx, recoveryTimeout, func() (err error) {
		a, err = t.admin.open(ctx, http.MethodGet, "/clusters/"+t.site.name+collection(configMaps, "")+"?watch=true&labelSelector=writer=direct", nil)
		return err
	})
	if err = cmp.Or(err, t.site.newToken(ctx), t.site.register(ctx)); err != nil {
		cancel()
		return nil, err
	}
	return func(ctx context.Context) error {
		defer cancel()
		err := fleettest.Await(ctx, recoveryTimeout, func() error {
			if t.site.front.latestToken() != t.site.token {
				return errors.New("the gateway does not use the new token")
			}
			return nil
		})
		if broken := awaitLaterWrite(a, t.newStamp()); broken != nil {
			stream.Broken = broken.Error()
		}
		stream.End = t.now()
		t.record(func(h *history.History) { h.Streams = append(h.Streams, stream) })
		return err
	}, nil
}

// awaitLaterWrite reads a watch until it brings a write that began after a stamp was taken, and closes it.
func awaitLaterWrite(a answer, stamp history.Stamp) error {
	defer func() { _ = a.body.Close() }()
	for events := json.NewDecoder(a.body); ; {
		var event struct{ Object document }
		if err := events.Decode(&event); err != nil || event.Object.Metadata.Annotations.Stamp > stamp {
			return err
		}
	}
}
