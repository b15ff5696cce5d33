package tunnel

import (
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/yamux"
)

const (
	// Each end gives up after maxSilentPings without a byte from the other, which takes 6 to 8 s. The answers
	// to pings are not waited for, because on a slow link they queue behind data.
	pingInterval   = 2 * time.Second
	maxSilentPings = 3

	// streamWindow is all that a stream's stalled reader can make either end hold.
	streamWindow = 1 << 20
)

// Session is one end of a tunnel. The agent's is a net.Listener.
type Session struct {
	mux  *yamux.Session
	wire *wire
	// atGateway makes it an error for the other end to open a stream, which would only take up memory.
	atGateway bool

	mu      sync.Mutex // guards streams
	streams map[*stream]struct{}
}

func newGatewaySession(conn io.ReadWriteCloser) *Session {
	// What the gateway has closed it no longer reads, so the agent must not wait long to write there.
	s := newSession(conn, yamux.Server, 10*time.Second)
	s.atGateway = true
	return s
}

// NewAgentSession takes over an upgraded connection. The caller must call Run.
func NewAgentSession(conn io.ReadWriteCloser) *Session {
	// The reset that follows this time drops what a slow client has yet to read.
	return newSession(conn, yamux.Client, 5*time.Minute)
}

func newSession(conn io.ReadWriteCloser, side func(io.ReadWriteCloser, *yamux.Config) (*yamux.Session, error), closeTimeout time.Duration) *Session {
	config := yamux.DefaultConfig()
	config.EnableKeepAlive, config.LogOutput, config.MaxStreamWindowSize = false, io.Discard, streamWindow
	config.ConnectionWriteTimeout, config.StreamCloseTimeout = time.Minute, closeTimeout
	s := &Session{wire: &wire{ReadWriteCloser: conn}, streams: map[*stream]struct{}{}}
	s.mux, _ = side(s.wire, config) // fails only for a bad configuration
	return s
}

// Run pings the other end until the session or ctx ends. It then closes the session, and returns the reason.
func (s *Session) Run(ctx context.Context) error {
	var pings sync.WaitGroup
	defer pings.Wait()
	defer func() { _ = s.Close() }()
	tick := time.Tick(pingInterval)
	for {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-s.mux.CloseChan():
			return errors.New("the connection was closed")
		case <-tick:
		}
		if s.wire.silence.Add(1) > maxSilentPings {
			return errors.New("the other end has gone silent")
		}
		if s.atGateway && s.hasIncoming() {
			return errors.New("the agent opened a stream")
		}
		pings.Go(func() { _, _ = s.mux.Ping() })
		s.mu.Lock()
		for st := range s.streams {
			st.Shrink() // an idle stream would keep a buffer as large as its largest reply
		}
		s.mu.Unlock()
	}
}

// hasIncoming reports whether the other end has opened a stream. Asking now and then spares each
// session a goroutine that waits for one.
func (s *Session) hasIncoming() bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
	defer cancel()
	_, err := s.mux.AcceptStreamWithContext(ctx)
	return err == nil
}

// Open starts a stream.
func (s *Session) Open() (net.Conn, error) { return s.track(s.mux.OpenStream()) }

// Accept returns the next stream that the other end opens.
func (s *Session) Accept() (net.Conn, error) { return s.track(s.mux.AcceptStream()) }

// Addr implements net.Listener.
func (s *Session) Addr() net.Addr { return s.mux.Addr() }

// Close ends the session and its streams.
func (s *Session) Close() error { return s.mux.Close() }

func (s *Session) track(inner *yamux.Stream, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	st := &stream{Stream: inner, session: s}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams[st] = struct{}{}
	return st, nil
}

// stream closes as a socket does. yamux's own Close ends only the writing.
type stream struct {
	*yamux.Stream
	session *Session
	closed  atomic.Bool
}

func (s *stream) Read(p []byte) (int, error) {
	if s.closed.Load() {
		return 0, net.ErrClosed
	}
	return s.Stream.Read(p)
}

func (s *stream) CloseWrite() error { return s.Stream.Close() }

func (s *stream) Close() error {
	s.closed.Store(true)
	_ = s.SetDeadline(time.Unix(1, 0)) // never fails
	s.session.mu.Lock()
	delete(s.session.streams, s)
	s.session.mu.Unlock()
	return s.Stream.Close()
}

// wire notes when the other end was last heard, and joins each small frame into one write.
type wire struct {
	io.ReadWriteCloser
	silence atomic.Int32 // counts the pings since the last byte
	frame   *[]byte      // holds a header whose data comes with the next Write
}

var frames = sync.Pool{New: func() any { return new([]byte) }}

func (w *wire) Read(p []byte) (int, error) {
	n, err := w.ReadWriteCloser.Read(p)
	w.silence.Store(0)
	return n, err
}

// Write is called from one goroutine, with a frame's header and then with its data.
func (w *wire) Write(p []byte) (int, error) {
	const headerBytes, dataFrame, small = 12, 0, 64 << 10
	if frame := w.frame; frame != nil {
		w.frame, *frame = nil, append(*frame, p...)
		defer frames.Put(frame)
		n, err := w.ReadWriteCloser.Write(*frame)
		return max(0, n-headerBytes), err
	}
	if len(p) == headerBytes && p[1] == dataFrame {
		if size := binary.BigEndian.Uint32(p[8:]); size > 0 && size <= small {
			w.frame = frames.Get().(*[]byte)
			*w.frame = append((*w.frame)[:0], p...)
			return len(p), nil
		}
	}
	return w.ReadWriteCloser.Write(p)
}
