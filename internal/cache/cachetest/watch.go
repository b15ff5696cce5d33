package cachetest

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/internal/member"
)

// firstVersion is the resource version of a member without events. Each event adds one.
const firstVersion = 100

type event struct {
	kind   watch.EventType
	object stored
}

func (m *Member) versionLocked() string { return strconv.Itoa(firstVersion + len(m.events)) }

// recordLocked gives an object the next version, and tells the watches.
func (m *Member) recordLocked(kind watch.EventType, s stored) {
	m.events = append(m.events, event{kind, s})
	s.SetResourceVersion(m.versionLocked())
	m.notifyLocked()
}

// watchBody is the reply to a watch. It does its work in Read, and so needs no goroutine.
type watchBody struct {
	member   *Member
	resource member.Resource
	selects  func(stored) bool
	ctx      context.Context
	cancel   context.CancelFunc
	timeout  <-chan time.Time

	// Guarded by member.mu.
	next   int // the index of the next event
	unread bytes.Buffer
	err    error // what Read returns after unread
}

// watchLocked starts a watch. One without a version replays all events.
func (m *Member) watchLocked(r Request, resource member.Resource, selects func(stored) bool) *http.Response {
	query := r.HTTP.URL.Query()
	w := &watchBody{member: m, resource: resource, selects: selects, next: eventsUpTo(query.Get("resourceVersion"))}
	if w.next < m.oldestWatch {
		w.expireLocked()
	}
	w.ctx, w.cancel = context.WithCancel(r.HTTP.Context())
	if seconds, err := strconv.Atoi(query.Get("timeoutSeconds")); err == nil {
		w.timeout = time.After(time.Duration(seconds) * time.Second)
	}
	m.watches.Insert(w)
	return respond(http.StatusOK, w)
}

func (w *watchBody) Read(p []byte) (int, error) {
	for {
		n, changed, err := w.poll(p)
		if n > 0 || err != nil {
			return n, err
		}
		select {
		case <-changed:
		case <-w.timeout:
			return 0, io.EOF
		case <-w.ctx.Done():
			return 0, w.ctx.Err()
		}
	}
}

func (w *watchBody) poll(p []byte) (n int, changed <-chan struct{}, err error) {
	m := w.member
	m.mu.Lock()
	defer m.mu.Unlock()
	for ; w.err == nil && !m.held && w.next < len(m.events); w.next++ {
		if e := m.events[w.next]; w.selects(e.object) {
			w.sendLocked(e.kind, e.object.as(w.resource))
		}
	}
	if w.unread.Len() == 0 {
		return 0, m.changed, w.err
	}
	n, err = w.unread.Read(p)
	return n, nil, err
}

func (w *watchBody) sendLocked(kind watch.EventType, object any) {
	w.unread.Write(mustMarshal(metav1.WatchEvent{Type: string(kind), Object: runtime.RawExtension{Raw: mustMarshal(object)}}))
	w.unread.WriteByte('\n')
}

func (w *watchBody) expireLocked() {
	w.sendLocked(watch.Error, statusOf(apierrors.NewResourceExpired("too old resource version")))
	w.err = io.EOF
}

func (w *watchBody) Close() error {
	w.cancel()
	w.member.mu.Lock()
	defer w.member.mu.Unlock()
	w.member.watches.Delete(w)
	return nil
}

// OpenWatches returns how many watches the gateway has yet to close.
func (m *Member) OpenWatches() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return len(m.watches)
}

// HoldWatches keeps events back from all watches, which stay open, until release is called.
func (m *Member) HoldWatches() (release func()) {
	m.update(func() { m.held = true })
	return func() { m.update(func() { m.held = false }) }
}

// CutWatches breaks the open watches off, as a lost connection does.
func (m *Member) CutWatches() {
	m.update(func() {
		for w := range m.watches {
			w.err = io.ErrUnexpectedEOF
		}
	})
}

// EndWatches ends the open watches early, without an error.
func (m *Member) EndWatches() {
	m.update(func() {
		for w := range m.watches {
			w.err = io.EOF
		}
	})
}

// ExpireWatches ends the open watches with the error 410.
func (m *Member) ExpireWatches() {
	m.update(func() {
		for w := range m.watches {
			w.expireLocked()
		}
	})
}
