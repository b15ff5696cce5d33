package proxy

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/internal/route"
)

const bufferBytes = 32 << 10

var (
	buffers = sync.Pool{New: func() any { return new([bufferBytes]byte) }}
	readers = sync.Pool{New: func() any { return bufio.NewReaderSize(nil, bufferBytes) }}
)

type bufferPool struct{}

func (bufferPool) Get() []byte  { return buffers.Get().(*[bufferBytes]byte)[:] }
func (bufferPool) Put(b []byte) { buffers.Put((*[bufferBytes]byte)(b)) }

// prepare readies a member's reply, other than an upgrade, for ReverseProxy to copy.
func (x *exchange) prepare(resp *http.Response) error {
	x.stream = x.request.IsStream() || resp.ContentLength < 0 && !isAPIObject(resp.Header)
	body := &replyBody{x: x, source: x.body}
	resp.Body = body
	if !x.stream {
		// A document is read ahead. A failure can then still be reported as a Status, and a
		// short document goes out in one write, with its length.
		ahead := readers.Get().(*bufio.Reader)
		ahead.Reset(x.body)
		head, err := ahead.Peek(bufferBytes)
		body.source, body.whole = ahead, errors.Is(err, io.EOF)
		if err != nil && !body.whole {
			return err
		}
		if body.whole && resp.ContentLength < 0 && len(head) > 0 && len(resp.Trailer) == 0 {
			resp.Header.Set("Content-Length", strconv.Itoa(len(head)))
		}
	}
	resp.ContentLength = 0 // or ReverseProxy starts a goroutine to flush, which Write does here

	keepUnderPrefix(resp.Header, route.From(x.ctx))
	x.Header()["Content-Type"] = nil // or net/http guesses one where the member names none
	return nil
}

// keepUnderPrefix makes a redirect within the member lead back to it, not to the gateway's own API.
// That is possible only where the prefix stands for the root of one cluster.
func keepUnderPrefix(header http.Header, r *route.Request) {
	location := header["Location"]
	if len(location) == 1 && r != nil && r.Cluster != "" && r.Route.Base == "" && strings.HasPrefix(location[0], "/") && !strings.HasPrefix(location[0], "//") {
		header["Location"] = []string{r.Prefix + location[0]}
	}
}

// isAPIObject reports whether a reply is one document, of which a client can use no part early.
func isAPIObject(header http.Header) bool {
	kind := header.Get("Content-Type")
	return (strings.HasPrefix(kind, "application/json") || strings.HasPrefix(kind, "application/vnd.kubernetes.protobuf")) &&
		!strings.Contains(kind, "stream=")
}

// replyBody is the body of a member's reply, as ReverseProxy reads it.
type replyBody struct {
	x      *exchange
	source io.Reader
	whole  bool // all of it has been read ahead
}

// Read aborts the client's reply if the member breaks off its own. The write deadline does not run
// meanwhile, since a silent member is no stalled client.
func (b *replyBody) Read(p []byte) (int, error) {
	if b.whole {
		return b.source.Read(p)
	}
	b.x.setDeadline(time.Time{})
	n, err := b.source.Read(p)
	if errors.Is(err, io.EOF) {
		b.x.setDeadline(time.Now().Add(b.x.stall)) // for the server's final flush
	} else if err != nil {
		panic(http.ErrAbortHandler)
	}
	return n, err
}

// Close gives back the buffer. The exchange closes the member's body.
func (b *replyBody) Close() error {
	if ahead, ok := b.source.(*bufio.Reader); ok {
		b.source = nil
		ahead.Reset(nil)
		readers.Put(ahead)
	}
	return nil
}

// WriteHeader sends the header of a stream at once.
func (x *exchange) WriteHeader(code int) {
	x.ResponseWriter.WriteHeader(code)
	if x.stream {
		_, _ = x.Write(nil) // a failure shows again on the next write
	}
}

// Write fails if the client does not take p in time. It flushes each part of a stream.
func (x *exchange) Write(p []byte) (n int, err error) {
	x.setDeadline(time.Now().Add(x.stall))
	if len(p) > 0 {
		n, err = x.ResponseWriter.Write(p)
	}
	if err == nil && x.stream {
		if err = x.control.Flush(); errors.Is(err, http.ErrNotSupported) {
			err = nil
		}
	}
	return n, err
}

func (x *exchange) setDeadline(t time.Time) {
	// Past the request's deadline the server may have taken the writer back.
	if !errors.Is(x.ctx.Err(), context.DeadlineExceeded) {
		_ = x.control.SetWriteDeadline(t) // a writer without deadlines has no socket to stall on
	}
}
