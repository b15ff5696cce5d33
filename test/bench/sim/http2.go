package sim

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
)

// What HTTP/2 starts with, until the client's settings say otherwise.
const (
	firstWindow     = 65535
	firstFrameBytes = 16 << 10
	headerTableSize = 4096
)

// ServeHTTP2 serves a connection in place of net/http, as an entry of Server.TLSNextProto.
//
// Real members have cores of their own, and these share the gateway's. So a handler writes its
// frames itself, where net/http passes each through three goroutines. A short reply leaves
// in one write. A request's body must fit the first window.
func ServeHTTP2(_ *http.Server, conn *tls.Conn, handler http.Handler) {
	out := bufio.NewWriter(conn)
	c := &connection{
		handler: handler, out: out, framer: http2.NewFramer(out, conn), streams: map[uint32]*stream{},
		window: firstWindow, streamWindow: firstWindow, frameBytes: firstFrameBytes,
	}
	c.framer.ReadMetaHeaders = hpack.NewDecoder(headerTableSize, nil)
	c.encoder, c.widened.L = hpack.NewEncoder(&c.block), &c.mu
	defer c.handlers.Wait()
	_, err := io.CopyN(io.Discard, conn, int64(len(http2.ClientPreface)))
	for err = errors.Join(err, c.framer.WriteSettings(), out.Flush()); err == nil; {
		var frame http2.Frame
		frame, err = c.framer.ReadFrame()
		if err == nil {
			err = c.take(frame)
		}
	}
	_ = conn.Close()
	c.mu.Lock()
	defer c.mu.Unlock()
	for id := range c.streams {
		c.endLocked(id)
	}
}

type connection struct {
	handler  http.Handler
	handlers sync.WaitGroup

	mu      sync.Mutex // guards the fields below, the writing of frames, and the streams' windows
	widened sync.Cond  // signals a larger window, or the end of a stream
	out     *bufio.Writer
	framer  *http2.Framer
	encoder *hpack.Encoder
	block   bytes.Buffer
	streams map[uint32]*stream

	window, streamWindow, frameBytes int
}

func (c *connection) take(frame http2.Frame) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	id := frame.Header().StreamID
	s := c.streams[id]
	switch f := frame.(type) {
	case *http2.SettingsFrame:
		if size, ok := f.Value(http2.SettingInitialWindowSize); ok {
			c.streamWindow = int(size)
		}
		if size, ok := f.Value(http2.SettingMaxFrameSize); ok {
			c.frameBytes = int(size)
		}
		if !f.IsAck() {
			return errors.Join(c.framer.WriteSettingsAck(), c.out.Flush())
		}
	case *http2.PingFrame:
		return errors.Join(c.framer.WritePing(true, f.Data), c.out.Flush())
	case *http2.WindowUpdateFrame:
		if id == 0 {
			c.window += int(f.Increment)
		} else if s != nil {
			s.window += int(f.Increment)
		}
		c.widened.Broadcast()
	case *http2.RSTStreamFrame:
		c.endLocked(id)
	case *http2.MetaHeadersFrame:
		return c.openLocked(f)
	case *http2.DataFrame:
		if s != nil {
			s.body.Write(f.Data())
			if f.StreamEnded() {
				c.handlers.Go(s.serve)
			}
		}
		if f.Length > 0 { // this leaves with the reply
			return c.framer.WriteWindowUpdate(0, f.Length)
		}
	}
	return nil
}

func (c *connection) openLocked(f *http2.MetaHeadersFrame) (err error) {
	s := &stream{connection: c, id: f.StreamID, window: c.streamWindow, header: http.Header{}}
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel, c.streams[s.id] = cancel, s
	if s.request, err = http.NewRequestWithContext(ctx, f.PseudoValue("method"), f.PseudoValue("path"), io.NopCloser(&s.body)); err != nil {
		return err
	}
	for _, field := range f.RegularFields() {
		s.request.Header.Add(field.Name, field.Value)
	}
	if f.StreamEnded() {
		c.handlers.Go(s.serve)
	}
	return nil
}

func (c *connection) endLocked(id uint32) {
	if s := c.streams[id]; s != nil {
		delete(c.streams, id)
		s.cancel()
		c.widened.Broadcast()
	}
}

// stream is one request, and the http.ResponseWriter of its reply.
type stream struct {
	connection *connection
	id         uint32
	window     int
	request    *http.Request
	body       bytes.Buffer
	cancel     context.CancelFunc
	header     http.Header
	begun      bool
}

func (s *stream) serve() {
	c := s.connection
	c.handler.ServeHTTP(s, s.request)
	s.WriteHeader(http.StatusOK)
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.request.Context().Err() == nil {
		_ = c.framer.WriteData(s.id, true, nil) // a failure ends the connection's reads too
	}
	_ = c.out.Flush()
	c.endLocked(s.id)
}

func (s *stream) Header() http.Header { return s.header }

func (s *stream) Flush() {
	s.WriteHeader(http.StatusOK)
	s.connection.mu.Lock()
	defer s.connection.mu.Unlock()
	_ = s.connection.out.Flush()
}

func (s *stream) WriteHeader(code int) {
	if s.begun {
		return
	}
	s.begun = true
	c := s.connection
	c.mu.Lock()
	defer c.mu.Unlock()
	c.block.Reset()
	_ = c.encoder.WriteField(hpack.HeaderField{Name: ":status", Value: strconv.Itoa(code)}) // a buffer does not fail
	for name, values := range s.header {
		_ = c.encoder.WriteField(hpack.HeaderField{Name: strings.ToLower(name), Value: values[0]})
	}
	_ = c.framer.WriteHeaders(http2.HeadersFrameParam{StreamID: s.id, BlockFragment: c.block.Bytes(), EndHeaders: true})
}

func (s *stream) Write(p []byte) (written int, err error) {
	s.WriteHeader(http.StatusOK)
	c := s.connection
	c.mu.Lock()
	defer c.mu.Unlock()
	for written < len(p) {
		if err := s.request.Context().Err(); err != nil {
			return written, err
		}
		n := min(len(p)-written, s.window, c.window, c.frameBytes)
		if n == 0 {
			if err := c.out.Flush(); err != nil {
				return written, err
			}
			c.widened.Wait()
			continue
		}
		if err := c.framer.WriteData(s.id, false, p[written:written+n]); err != nil {
			return written, err
		}
		written, s.window, c.window = written+n, s.window-n, c.window-n
	}
	return written, nil
}
