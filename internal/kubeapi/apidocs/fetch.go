package apidocs

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"
	"weak"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// A member may need many seconds to build a document, so its silence alone says nothing. After
	// each pingInterval it must answer a cheap request within pingTimeout.
	pingInterval = 500 * time.Millisecond
	pingTimeout  = 1500 * time.Millisecond
	fetchTimeout = 15 * time.Second

	// silencePeriod is how long a member that did not answer is passed over.
	silencePeriod = 10 * time.Second
	// A document without an ETag can only be sent again whole. It stands a second for so many bytes,
	// up to a limit. That is nothing for the index of v3, which never has one.
	untaggedBytesPerSecond, maxUntaggedLife = 64 << 10, time.Minute
)

var (
	errNoDocument = errors.New("it has no such document")
	errSilent     = errors.New("it does not answer")
)

// sender sends a request to a member or to the gateway's own API.
type sender func(context.Context, member.Request) (*http.Response, error)

// source is where one document comes from.
type source struct {
	path   string
	format format
	// member and state are nil for the gateway's own API.
	member *member.Member
	state  *member.State
}

func (s source) key() string {
	if s.member == nil {
		return s.path + " " + s.format.accept
	}
	return s.path + " " + s.format.accept + " " + s.member.Name()
}

// edition is what a source had when it was last asked. It is immutable.
type edition struct {
	sum  digest
	etag string
	// at is when the source answered, and life how long that stands in any case.
	at   time.Time
	life time.Duration
	// member is who answered, since a name can pass to another cluster. apis is what it served then.
	member weak.Pointer[member.Member]
	apis   weak.Pointer[member.APIs]
}

// current returns the edition of a source. One that a member gave after a time stands, unless its
// types have changed. A document that has not changed is not sent again.
func (h *Handler) current(ctx context.Context, s source, after time.Time) (*edition, error) {
	end, err := h.turns.take(ctx, s.key())
	if err != nil {
		return nil, err
	}
	defer end()
	known, _ := h.editions.get(s.key())
	switch {
	case known == nil, s.member == nil:
	case known.member.Value() != s.member:
		known = nil
	case known.apis.Value() == s.state.APIs && (known.at.After(after) || time.Since(known.at) < known.life):
		return known, nil
	}
	known, _, err = h.fetch(ctx, s, known)
	return known, err
}

// partsOf returns the content of an edition, or of a newer one if the library has dropped it.
func (h *Handler) partsOf(ctx context.Context, s source, e *edition) (*parts, error) {
	if doc := h.library.find(e.sum); doc != nil {
		return doc, nil
	}
	_, doc, err := h.fetch(ctx, s, nil)
	return doc, err
}

// fetch asks a source, and gives up early on a member that has stopped answering. There are no
// parts if the known edition, which may be nil, is still current.
func (h *Handler) fetch(ctx context.Context, s source, known *edition) (*edition, *parts, error) {
	if s.member == nil {
		return h.download(ctx, s, h.askOwn, known)
	}
	name, send := s.member.Name(), s.state.Conn.Do
	if _, silent := h.silent.Get(name); silent {
		return nil, nil, errSilent
	}
	if err := h.downloads.Acquire(ctx, 1); err != nil {
		return nil, nil, err
	}
	defer h.downloads.Release(1)
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	wg.Go(func() {
		if !staysResponsive(ctx, send) {
			cancel(errSilent)
		}
	})

	e, doc, err := h.download(ctx, s, send, known)
	if err != nil && errors.Is(context.Cause(ctx), errSilent) {
		h.silent.Add(name, nil, silencePeriod)
		s.member.Probe()
		err = errSilent
	}
	return e, doc, err
}

func (h *Handler) download(ctx context.Context, s source, send sender, known *edition) (_ *edition, doc *parts, err error) {
	req := member.Request{AsGateway: true, Path: s.path, Header: http.Header{"Accept": {s.format.accept}}}
	conditional := known != nil && known.etag != ""
	if conditional {
		req.Header.Set("If-None-Match", known.etag)
	}
	resp, err := send(ctx, req)
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	e := &edition{etag: resp.Header.Get("ETag"), at: time.Now()}
	switch {
	case resp.StatusCode == http.StatusNotModified && conditional:
		e.sum, e.etag = known.sum, known.etag
	case resp.StatusCode == http.StatusNotFound:
		return nil, nil, errNoDocument
	case resp.StatusCode != http.StatusOK:
		return nil, nil, fmt.Errorf("it answered with status %d", resp.StatusCode)
	default:
		if doc, err = h.library.read(resp.Body, s.format); err != nil {
			return nil, nil, err
		}
		e.sum = doc.sum
		if e.etag == "" {
			e.life = min(time.Duration(doc.size/untaggedBytesPerSecond)*time.Second, maxUntaggedLife)
		}
	}
	if s.member != nil {
		e.member, e.apis = weak.Make(s.member), weak.Make(s.state.APIs)
	}
	h.editions.put(s.key(), e, entryBytes+len(s.key())+len(e.etag))
	return e, doc, nil
}

// staysResponsive returns true when ctx ends, and false as soon as the member has run out of time.
func staysResponsive(ctx context.Context, send sender) bool {
	for deadline := time.Now().Add(fetchTimeout); time.Now().Before(deadline); {
		if !wakeup.Sleep(ctx, pingInterval) {
			return true
		}
		ping, cancel := context.WithTimeout(ctx, pingTimeout)
		resp, err := send(ping, member.Request{AsGateway: true, Path: "/version"})
		if err == nil {
			_ = resp.Body.Close()
		}
		cancel()
		if err != nil {
			return ctx.Err() != nil
		}
	}
	return false
}
