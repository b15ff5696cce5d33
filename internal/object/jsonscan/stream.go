package jsonscan

import (
	"errors"
	"fmt"
	"io"
	"sync"
)

const (
	// maxSkippedBytes bounds what is read only to be dropped: the rest of a value that is too large,
	// or a run of white space.
	maxSkippedBytes = 16 << 20
	// Go's decoders refuse a whole document that is over 10,000 levels deep. This leaves room for
	// the list or event around a value.
	maxDepth = 9990
)

var (
	// ErrTooLarge reports a value past a Stream's limit.
	ErrTooLarge = errors.New("JSON value is too large")
	// ErrNoEnd reports a value whose end cannot be found. The Stream is of no further use.
	ErrNoEnd = errors.New("JSON value has no end")
)

// Stream reads JSON values one at a time from an untrusted reader. The memory that it needs depends on the
// largest value, up to the limit, and not on the length of the stream.
type Stream struct {
	r        io.Reader
	buf      []byte
	pos, end int // buf[pos:end] is unread
	size     int // the buffer's usual length
	limit    int
	tail     tail // of the last value

	// A pooled stream waits for input by reading into first. It borrows a buffer only while it has more to read.
	pool     *sync.Pool
	borrowed *[]byte
	first    [16]byte
}

// NewStream reads from r through a buffer of the given size, and accepts values of up to limit bytes.
func NewStream(r io.Reader, size, limit int) *Stream {
	return &Stream{r: r, buf: make([]byte, size), size: size, limit: limit}
}

// NewPooledStream is NewStream for a reader that is mostly idle, such as a watch. It holds no buffer while it waits. All
// streams that share a pool must have the same size.
func NewPooledStream(r io.Reader, size, limit int, pool *sync.Pool) *Stream {
	return &Stream{r: r, size: size, limit: limit, pool: pool}
}

// Buffered reports whether the start of another value has already arrived.
func (s *Stream) Buffered() bool {
	for s.pos < s.end && isSpace(s.buf[s.pos]) {
		s.pos++
	}
	return s.pos < s.end
}

// Idle reports whether all that has arrived has been read. A pooled stream then holds no buffer.
func (s *Stream) Idle() bool {
	if s.Buffered() {
		return false
	}
	s.shrink()
	return true
}

// Release drops what has not been read, so that a pooled stream gives its buffer back.
func (s *Stream) Release() { s.shrink() }

// Peek returns the next byte that is no white space, without consuming it.
func (s *Stream) Peek() (byte, error) {
	for blank := 0; !s.Buffered(); blank += s.end {
		if blank > maxSkippedBytes {
			return 0, fmt.Errorf("%w: only white space arrives", ErrNoEnd)
		}
		s.shrink()
		if err := s.fill(); err != nil {
			return 0, err
		}
	}
	return s.buf[s.pos], nil
}

// Accept consumes the next byte if it is c.
func (s *Stream) Accept(c byte) (bool, error) {
	next, err := s.Peek()
	if err != nil {
		return false, unexpected(err)
	}
	if next == c {
		s.pos++
	}
	return next == c, nil
}

// Expect consumes the next byte, which must be c.
func (s *Stream) Expect(c byte) error {
	ok, err := s.Accept(c)
	if err == nil && !ok {
		return fmt.Errorf("%w: expected %q", ErrSyntax, c)
	}
	return err
}

// Value returns the next value as clean JSON, valid until the next call on the stream. At a clean
// end it returns io.EOF. After ErrSyntax or ErrTooLarge the value is consumed, as far as its
// brackets and quotes tell, and the stream can go on.
func (s *Stream) Value() ([]byte, error) {
	first, err := s.Peek()
	if err != nil {
		return nil, err
	}
	// Most values are whole in the buffer, or after a read or two.
	for attempt := 0; attempt < 3 && (first == '{' || first == '[' || first == '"'); attempt++ {
		s.tail = tail{}
		n := compactLength(s.buf[s.pos:s.end], &s.tail)
		if n >= 0 && n <= s.limit {
			s.pos += n
			return s.buf[s.pos-n : s.pos], nil
		}
		if n != incomplete {
			break
		}
		if err := s.fill(); err != nil {
			return nil, unexpected(err)
		}
	}
	s.tail = tail{}
	return s.framedValue()
}

// framedValue finds the end of the next value first, and then checks it.
func (s *Stream) framedValue() ([]byte, error) {
	var frame framer
	held, length := 0, 0
	for {
		n, done := frame.feed(s.buf[s.pos+held : s.end])
		held, length = held+n, length+n
		if length > s.limit {
			s.pos, held = s.pos+held, 0
		}
		if frame.cut {
			return nil, fmt.Errorf("%w: another starts inside it", ErrNoEnd)
		}
		if done {
			break
		}
		if length-s.limit > maxSkippedBytes {
			return nil, fmt.Errorf("%w within %d bytes", ErrNoEnd, length)
		}
		if err := s.fill(); err != nil {
			return nil, unexpected(err)
		}
	}
	s.pos += held
	switch {
	case length > s.limit:
		return nil, ErrTooLarge
	case frame.deepest > maxDepth:
		return nil, fmt.Errorf("%w: it is nested more than %d levels deep", ErrSyntax, maxDepth)
	}
	return Clean(s.buf[s.pos-held : s.pos])
}

// Cursor returns a cursor at the value that Value has just returned. It can skip the last element of that value, and the
// last element of that element, without reading them.
func (s *Stream) Cursor(value []byte) Cursor { return Cursor{Text: value, tail: &s.tail} }

// shrink returns a borrowed buffer to the pool, and drops one that has grown. The buffer must have no unread bytes.
func (s *Stream) shrink() {
	if s.borrowed != nil {
		s.pool.Put(s.borrowed)
		s.borrowed = nil
	}
	s.pos, s.end = 0, 0
	if s.pool != nil {
		s.buf = s.first[:]
	} else if len(s.buf) > s.size {
		s.buf = make([]byte, s.size)
	}
}

func (s *Stream) larger() []byte {
	if len(s.buf) >= s.size {
		return make([]byte, s.end+max(s.size, min(s.end, s.limit-s.end+1)))
	}
	s.borrowed, _ = s.pool.Get().(*[]byte)
	if s.borrowed == nil {
		s.borrowed = new(make([]byte, s.size))
	}
	return *s.borrowed
}

func (s *Stream) fill() error {
	if s.pos > 0 {
		s.pos, s.end = 0, copy(s.buf, s.buf[s.pos:s.end])
	}
	if s.end == len(s.buf) {
		grown := s.larger()
		copy(grown, s.buf)
		s.buf = grown
	}
	n, err := io.ReadAtLeast(s.r, s.buf[s.end:], 1)
	s.end += n
	return err
}

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}

func isSpace(c byte) bool { return c == ' ' || c == '\n' || c == '\r' || c == '\t' }

// framer finds where a value ends, over any number of pieces, by its brackets and quotes alone.
type framer struct {
	depth, deepest             int
	started, inString, escaped bool
	last                       byte // the latest byte that is neither white space nor inside a string
	// cut is set if the value breaks off and another starts. Counting brackets further would consume that value and all
	// later ones.
	cut bool
}

// feed returns how many bytes of b belong to the value, and whether it ends there.
func (f *framer) feed(b []byte) (int, bool) {
	for i := 0; i < len(b); i++ {
		first := !f.started
		f.started = true
		switch c := b[i]; {
		case f.escaped:
			f.escaped = false
		case f.inString:
			i = nextSpecial(b, i)
			if i == len(b) {
				return i, false
			}
			f.cut = b[i] == '\n'
			if f.cut {
				return i, true
			}
			f.escaped = b[i] == '\\'
			f.inString = b[i] != '"'
			if !f.inString && f.depth == 0 {
				return i + 1, true
			}
		case c == '"':
			f.inString, f.last = true, c
		case c == '{' || c == '[':
			f.cut = f.depth > 0 && f.last != ':' && f.last != ',' && f.last != '['
			if f.cut {
				return i, true
			}
			f.depth++
			f.deepest, f.last = max(f.deepest, f.depth), c
		case f.depth == 0 && (c == ',' || c == '}' || c == ']' || isSpace(c)):
			if first { // a stray delimiter: consume it, so that the stream always advances
				return 1, true
			}
			return i, true
		case c == '}' || c == ']':
			f.depth, f.last = f.depth-1, c
			if f.depth == 0 {
				return i + 1, true
			}
		case !isSpace(c):
			f.last = c
		}
	}
	return len(b), false
}
