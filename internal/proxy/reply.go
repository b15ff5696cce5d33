package proxy

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/internal/member"
)

type buffer [32 << 10]byte

var buffers = sync.Pool{New: func() any { return new(buffer) }}

// client is the caller's end of one request.
type client struct {
	w       http.ResponseWriter
	control *http.ResponseController
	ctx     context.Context
	stall   time.Duration
	isWatch bool
}

// reply copies a member's reply, flushing each part if it is a stream. An error means that nothing
// has been written.
func (c *client) reply(resp *http.Response, stream bool) error {
	buf := buffers.Get().(*buffer)
	defer buffers.Put(buf)

	var n int
	var err error
	if !stream {
		// Until the header is written, a failure can still be reported as a Status.
		if n, err = fill(resp.Body, buf); err != nil && !errors.Is(err, io.EOF) {
			return fmt.Errorf("broke off its reply: %w", err)
		}
	}
	if err != nil && len(resp.Trailer) == 0 && resp.ContentLength < 0 && n > 0 {
		c.w.Header().Set("Content-Length", strconv.Itoa(n)) // the client need not wait for the stream's end
	}
	c.writeHeader(resp)

	for left := resp.ContentLength; ; n, err = resp.Body.Read(buf[:]) {
		left -= int64(n)
		// The deadline runs only while the client is waited for, since a member may be silent for
		// long. After the last part it stays, to cover the server's final flush.
		c.setDeadline(time.Now().Add(c.stall))
		if !c.write(buf[:n], stream) {
			c.abort()
			return nil
		}
		switch {
		case errors.Is(err, io.EOF), left == 0 && len(resp.Trailer) == 0 && err == nil && drained(resp.Body, buf):
			for name, values := range resp.Trailer {
				c.w.Header()[http.TrailerPrefix+name] = values
			}
			return nil
		case err != nil && c.isWatch && errors.Is(c.ctx.Err(), context.Canceled):
			return nil // the gateway is shutting down, and a client resumes a watch wherever it ends
		case err != nil:
			c.abort()
			return nil
		}
		c.setDeadline(time.Time{})
	}
}

// fill reads until buf is full or the body ends, so that most documents go out in one write.
func fill(body io.Reader, buf *buffer) (n int, err error) {
	for n < len(buf) && err == nil {
		var more int
		more, err = body.Read(buf[n:])
		n += more
	}
	return n, err
}

// drained reads the end of a body whose announced length has arrived. Closing it any earlier would
// cost a reset of the stream.
func drained(body io.Reader, buf *buffer) bool {
	_, err := body.Read(buf[:])
	return errors.Is(err, io.EOF)
}

func (c *client) writeHeader(resp *http.Response) {
	header := c.w.Header()
	for name, values := range resp.Header {
		switch {
		case member.IsHopHeader(resp.Header, name):
		case name == "Warning":
			header[name] = append(header[name], values...)
		default:
			header[name] = values
		}
	}
	for name := range resp.Trailer {
		header.Add("Trailer", name) // or net/http sends a short HTTP/1 reply in a form that has no trailers
	}
	if _, typed := header["Content-Type"]; !typed {
		header["Content-Type"] = nil // or net/http guesses one
	}
	c.w.WriteHeader(resp.StatusCode)
}

func (c *client) write(p []byte, flush bool) bool {
	if len(p) > 0 {
		if _, err := c.w.Write(p); err != nil {
			return false
		}
	}
	if !flush {
		return true
	}
	err := c.control.Flush()
	return err == nil || errors.Is(err, http.ErrNotSupported)
}

func (c *client) setDeadline(t time.Time) {
	// Past the request's deadline the server may have taken the writer back.
	if !errors.Is(c.ctx.Err(), context.DeadlineExceeded) {
		_ = c.control.SetWriteDeadline(t) // a writer without deadlines has no socket to stall on
	}
}

// abort ends the reply so that the client sees it as broken.
func (c *client) abort() {
	// A client that hangs up on a watch is routine, and the server logs each panic. A deadline in
	// the past breaks the stream as well, should the client still be there.
	if errors.Is(c.ctx.Err(), context.Canceled) && c.control.SetWriteDeadline(time.Unix(1, 0)) == nil {
		return
	}
	panic(http.ErrAbortHandler)
}
