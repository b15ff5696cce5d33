package cachetest

import (
	"errors"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/internal/member"
)

var errDown = errors.New("connection refused")

// Hook sees a request before the member does, and may block until the request's context ends. If
// it returns neither a response nor an error, the request goes on, and its body must be unread.
type Hook func(Request) (*http.Response, error)

// Intercept adds a hook, which runs before all earlier ones, until undo is called.
func (m *Member) Intercept(hook Hook) (undo func()) {
	m.update(func() { m.hooks = append(m.hooks, &hook) })
	return func() {
		m.update(func() { m.hooks = slices.DeleteFunc(m.hooks, func(h *Hook) bool { return h == &hook }) })
	}
}

// Matching selects the requests for a resource with one verb, or with any for "".
func Matching(verb string, resource member.Resource) func(Request) bool {
	return func(r Request) bool {
		return (verb == "" || r.Verb == verb) && r.groupResource().WithVersion(r.APIVersion) == resource.GVR
	}
}

// Fail answers the matching requests with a Status of that code, until undo is called.
func (m *Member) Fail(match func(Request) bool, code int) (undo func()) {
	return m.Intercept(func(r Request) (*http.Response, error) {
		if !match(r) {
			return nil, nil
		}
		return failure(apierrors.NewGenericServerResponse(code, r.Verb, r.groupResource(), r.Name, "scripted failure", 0, false)), nil
	})
}

// Throttle answers the matching requests with 429 until undo is called, and with a Retry-After unless that is zero.
func (m *Member) Throttle(match func(Request) bool, retryAfter time.Duration) (undo func()) {
	return m.Intercept(func(r Request) (*http.Response, error) {
		if !match(r) {
			return nil, nil
		}
		resp := failure(apierrors.NewTooManyRequests("scripted throttling", 0))
		if retryAfter > 0 {
			resp.Header.Set("Retry-After", strconv.Itoa(int(retryAfter.Seconds())))
		}
		return resp, nil
	})
}

// Hang leaves the matching requests without an answer. When undo is called, those that still wait are served.
func (m *Member) Hang(match func(Request) bool) (undo func()) {
	released := make(chan struct{})
	remove := m.Intercept(func(r Request) (*http.Response, error) {
		if !match(r) {
			return nil, nil
		}
		select {
		case <-released:
			return nil, nil
		case <-r.HTTP.Context().Done():
			return nil, r.HTTP.Context().Err()
		}
	})
	return sync.OnceFunc(func() {
		remove()
		close(released)
	})
}

// Stop breaks the open watches off, and fails every request at once until start is called.
func (m *Member) Stop() (start func()) {
	m.update(func() { m.down = true })
	m.CutWatches()
	return func() { m.update(func() { m.down = false }) }
}
