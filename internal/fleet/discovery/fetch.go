package discovery

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"sync"
	"time"
)

const (
	// A member may need many seconds to build a document, so its silence alone says nothing. After
	// each pingInterval it must answer a cheap request within pingTimeout.
	pingInterval = 500 * time.Millisecond
	pingTimeout  = 1500 * time.Millisecond
	fetchTimeout = 15 * time.Second

	// silencePeriod is how long a member that did not answer is passed over.
	silencePeriod = 10 * time.Second
)

var (
	errNoDocument = errors.New("it has no such document")
	errSilent     = errors.New("it does not answer")
)

// sender sends a request to a member or to the gateway's own API.
type sender func(*http.Request) (*http.Response, error)

func newGet(ctx context.Context, path, accept string) *http.Request {
	req := &http.Request{Method: http.MethodGet, URL: &url.URL{Path: path}, Header: http.Header{"Accept": {accept}}}
	return req.WithContext(ctx)
}

// fetch returns a source's current document. One that has not changed is not sent again.
func (h *Handler) fetch(ctx context.Context, source string, send sender, path, accept string) (*document, error) {
	key := source + " " + path + " " + accept
	req := newGet(ctx, path, accept)
	known, _ := h.documents.get(key)
	if known != nil {
		req.Header.Set("If-None-Match", known.etag)
	}
	resp, err := send(req)
	if err != nil {
		return nil, err
	}
	defer func() { _ = resp.Body.Close() }()
	switch {
	case resp.StatusCode == http.StatusNotModified && known != nil:
		return known, nil
	case resp.StatusCode == http.StatusNotFound:
		return nil, errNoDocument
	case resp.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("it answered with status %d", resp.StatusCode)
	}

	doc, err := readDocument(io.LimitReader(resp.Body, maxDocumentBytes+1))
	if err != nil {
		return nil, err
	}
	if doc.size > maxDocumentBytes {
		return nil, fmt.Errorf("its document is larger than %d MiB", maxDocumentBytes>>20)
	}
	if doc.etag = resp.Header.Get("ETag"); doc.etag != "" {
		h.documents.put(key, doc, len(doc.gzipped))
	}
	return doc, nil
}

// fetchFromMember is fetch that gives up early on a member that has stopped answering.
func (h *Handler) fetchFromMember(ctx context.Context, c *candidate, path, accept string) (*document, error) {
	name, send := c.member.Name(), c.state.Conn.Own
	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	wg.Go(func() {
		if !staysResponsive(ctx, send) {
			cancel(errSilent)
		}
	})

	doc, err := h.fetch(ctx, "member/"+name, send, path, accept)
	if err != nil && errors.Is(context.Cause(ctx), errSilent) {
		h.silent.add(name)
		c.member.Probe()
		return nil, errSilent
	}
	return doc, err
}

// staysResponsive returns true when ctx ends, and false as soon as the member has run out of time.
func staysResponsive(ctx context.Context, send sender) bool {
	for deadline := time.Now().Add(fetchTimeout); time.Now().Before(deadline); {
		select {
		case <-ctx.Done():
			return true
		case <-time.After(pingInterval):
		}
		if !ping(ctx, send) {
			return ctx.Err() != nil
		}
	}
	return false
}

func ping(ctx context.Context, send sender) bool {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	resp, err := send(newGet(ctx, "/version", jsonType))
	if err != nil {
		return false
	}
	_ = resp.Body.Close()
	return true
}

// silentMembers bridges the time until a member that stopped answering is marked not ready.
type silentMembers struct {
	mu    sync.Mutex // guards until
	until map[string]time.Time
}

func (s *silentMembers) add(name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(s.until, func(_ string, until time.Time) bool { return until.Before(now) })
	s.until[name] = now.Add(silencePeriod)
}

func (s *silentMembers) has(name string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	until, ok := s.until[name]
	return ok && time.Now().Before(until)
}
