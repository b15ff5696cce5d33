package member

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
)

// MaxObservedBytes bounds the body and the reply of a write that a WriteObserver is told of.
const MaxObservedBytes = 4 << 20

// A WriteObserver is told of the changes that members accept from callers, by whichever route. Its methods must not block.
type WriteObserver interface {
	Observes(schema.GroupResource) bool
	// Wrote is called when the reply has been read. It may keep nothing of the Write.
	Wrote(context.Context, Write)
}

// A Write is a caller's request that has succeeded, and was no dry run.
type Write struct {
	Cluster string
	Request *request.RequestInfo
	// Manager is the field manager that an API server takes the request to have.
	Manager string
	Sent    time.Time
	// RequestHeader and Body are what was sent.
	RequestHeader http.Header
	Body          []byte
	// Header and Reply are the member's.
	Header http.Header
	Reply  []byte
}

// Deletes reports whether the write asks for a deletion.
func (w Write) Deletes() bool {
	return strings.HasPrefix(w.Request.Verb, "delete") || w.Request.Subresource == "eviction"
}

type impersonatorKey struct{}

// WithImpersonator notes who has asked to be taken for the caller of a request.
func WithImpersonator(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, impersonatorKey{}, name)
}

// ImpersonatorFrom returns what WithImpersonator was given, or "".
func ImpersonatorFrom(ctx context.Context) string {
	name, _ := ctx.Value(impersonatorKey{}).(string)
	return name
}

// observed calls send, and has the observer told of the reply.
func (c *Conn) observed(ctx context.Context, m *message, send func() (*http.Response, error)) (*http.Response, error) {
	query := m.url.Query()
	agent, _, _ := strings.Cut(m.header.Get("User-Agent"), "/")
	w := Write{Cluster: c.guardedBy.Load().Name(), Request: m.info, Manager: cmp.Or(query.Get("fieldManager"), agent), Sent: time.Now()}
	body := &copyingBody{}
	if m.body != nil {
		body.ReadCloser, m.body = m.body, body
	}
	resp, err := send()
	sent, whole := body.copied()
	w.RequestHeader, w.Body = m.header, sent
	// The options of a deletion are in its body. In every encoding, a dry run has the one value of that option there.
	dryRun := query.Has("dryRun") || w.Deletes() && bytes.Contains(sent, []byte(metav1.DryRunAll))
	if err != nil || resp.StatusCode/100 != 2 || !whole || dryRun {
		return resp, err
	}
	reply := &copyingBody{ReadCloser: resp.Body}
	reply.closed = sync.OnceFunc(func() {
		var whole bool
		if w.Reply, whole = reply.copied(); whole {
			c.opts.Writes.Wrote(ctx, w)
		}
	})
	w.Header, resp.Body = resp.Header, reply
	return resp, nil
}

// copyingBody keeps what is read from it, up to MaxObservedBytes.
type copyingBody struct {
	io.ReadCloser
	closed func()

	mu       sync.Mutex // a transport may still be sending a request when its reply has come
	copy     []byte
	overflow bool
}

func (b *copyingBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.overflow = b.overflow || len(b.copy)+n > MaxObservedBytes; b.overflow {
		b.copy = nil
	} else {
		b.copy = append(b.copy, p[:n]...)
	}
	return n, err
}

func (b *copyingBody) copied() (_ []byte, whole bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.copy, !b.overflow
}

func (b *copyingBody) Close() error {
	if b.closed != nil {
		b.closed()
	}
	return b.ReadCloser.Close()
}
