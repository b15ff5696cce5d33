package reply

import (
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/klauspost/compress/gzip"
)

const (
	// A reply is made in pieces of about this size, and compressed only if it has more than one.
	pieceBytes = 128 << 10
	// An HTTP/2 connection keeps a buffer as large as its largest write, for as long as it lasts.
	writeBytes = 32 << 10
)

// sink sends a reply's bytes, and gives up on a client that takes none.
type sink struct {
	w         http.ResponseWriter
	stall     time.Duration
	out       io.Writer // nil until the header is sent
	zip       *gzip.Writer
	err       error
	unflushed bool

	timer *time.Timer
	mu    sync.Mutex // guards done, so that the timer never touches a finished response
	done  bool
}

// guarded runs a call that can block on the client.
func (s *sink) guarded(call func() error) {
	if s.err != nil {
		return
	}
	if s.timer == nil {
		s.timer = time.AfterFunc(s.stall, s.cut)
	} else {
		s.timer.Reset(s.stall)
	}
	s.err = call()
	s.timer.Stop()
}

func (s *sink) cut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.done {
		_ = http.NewResponseController(s.w).SetWriteDeadline(time.Unix(1, 0))
	}
}

// begin sends the header. The body goes through zip, unless that is nil.
func (s *sink) begin(code int, contentType string, zip *gzip.Writer) {
	s.w.Header()["Content-Type"] = []string{contentType}
	s.out, s.zip = s.w, zip
	if zip != nil {
		s.w.Header().Set("Content-Encoding", "gzip")
		s.w.Header().Add("Vary", "Accept-Encoding")
		zip.Reset(s.w)
		s.out = zip
	}
	s.w.WriteHeader(code)
}

// write sends b part by part, so that the stall timeout is about progress and not about size.
func (s *sink) write(b []byte) {
	for len(b) > 0 {
		part := b[:min(len(b), writeBytes)]
		b, s.unflushed = b[len(part):], true
		s.guarded(func() error {
			_, err := s.out.Write(part)
			return err
		})
	}
}

func (s *sink) flush() {
	s.unflushed = false
	s.guarded(http.NewResponseController(s.w).Flush)
}

func (s *sink) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.done = true
}
