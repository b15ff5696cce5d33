package logs

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"time"

	"github.com/fleetgate/fleetgate/internal/budget"
)

const (
	// readBytes is a stream's buffer. A longer line needs memory of its own.
	readBytes = 8 << 10
	// maxLineBytes is where a line is cut, together with its time.
	maxLineBytes = 1 << 20
)

// A line is one of a kubelet's answer.
type line struct {
	// time is zero if the line has none.
	time time.Time
	text []byte
	// omitted counts the bytes that were cut off text.
	omitted int
	// held is the request's memory that text holds. Whoever drops the line releases it.
	held int64
}

// isLong reports whether the line may have several parts. A kubelet's tail counts those as lines, each with its own time.
func (l line) isLong() bool { return len(l.text) >= readBytes/2 }

// A lineMark is enough of a line to know it again.
type lineMark struct {
	time  time.Time
	hash  uint32
	bytes int
	long  bool
}

func markOf(l line) lineMark { return lineMark{l.time, hashOf(l), len(l.text) + l.omitted, l.isLong()} }

// is compares the time and the start of the text.
func (m lineMark) is(l line) bool { return m.time.Equal(l.time) && m.hash == hashOf(l) }

// lineReader splits a log that has timestamps.
type lineReader struct {
	in      *bufio.Reader
	account *budget.Account
}

// next returns a line whose text is good until the next call. With an error, it returns what there is of a line that has no end.
func (r lineReader) next() (l line, err error) {
	l.text, err = r.in.ReadSlice('\n')
	if errors.Is(err, bufio.ErrBufferFull) {
		l.text = bytes.Clone(l.text)
	}
	for errors.Is(err, bufio.ErrBufferFull) {
		var part []byte
		if part, err = r.in.ReadSlice('\n'); err == nil {
			part = part[:len(part)-1]
		}
		// Twice its size, since the text is copied as it grows and when it is sent.
		if need := 2 * int64(len(part)); l.omitted == 0 && len(l.text)+len(part) <= maxLineBytes && r.account.TryReserve(need) {
			l.text, l.held = append(l.text, part...), l.held+need
		} else {
			l.omitted += len(part)
		}
	}
	l.text = bytes.TrimSuffix(l.text, []byte("\n"))
	if i := bytes.IndexByte(l.text[:min(len(l.text), len(time.RFC3339Nano)+1)], ' '); i > 0 && l.time.UnmarshalText(l.text[:i]) == nil && fitsPosition(l.time) {
		l.time, l.text = l.time.UTC(), l.text[i+1:]
	} else {
		l.time = time.Time{}
	}
	return l, err
}

// hasLine reports whether next would not wait.
func (r lineReader) hasLine() bool {
	buffered, _ := r.in.Peek(r.in.Buffered())
	return bytes.IndexByte(buffered, '\n') >= 0
}

// watchedReader reads the body of a request. If one Read takes too long, its timer ends that request's context.
type watchedReader struct {
	ctx  context.Context
	body io.Reader
	// timer is nil for a log that is followed.
	timer *time.Timer
}

func (r watchedReader) Read(p []byte) (int, error) {
	if r.timer != nil {
		r.timer.Reset(answerTimeout)
		defer r.timer.Stop()
	}
	n, err := r.body.Read(p)
	if err != nil {
		err = causeOr(r.ctx, err)
	}
	return n, err
}

// causeOr returns why ctx has ended, or err if it has not.
func causeOr(ctx context.Context, err error) error { return cmp.Or(context.Cause(ctx), err) }
