package logs

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"strconv"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/budget"
)

const (
	// answerTimeout is how long a kubelet may take to open a log, and to go on with one that is not followed.
	answerTimeout = 20 * time.Second
	// progressInterval is how often a position is sent while no line is.
	progressInterval = time.Second
	// peekBytes holds a timestamp and hashedBytes.
	peekBytes = 512
)

var (
	errAnchorMissing = errors.New("the log no longer has the last line that was read")
	errCut           = errors.New("the log keeps breaking off")
	errSilent        = fmt.Errorf("its node has sent nothing for %v", answerTimeout)
)

// kubeletError is what a kubelet writes in place of the log, or after some of it, when it has already answered 200.
type kubeletError string

func (e kubeletError) Error() string { return string(e) }

// A reader reads one container's log, over as many requests as that takes, and passes on each line once.
type reader struct {
	*options
	source  fleet.LogSource
	account *budget.Account
	// open asks the member for the log.
	open func(context.Context, url.Values) (io.ReadCloser, error)
	// put is merge.put for the container's queue. reading is called when a log has been opened, and with each new line.
	put     func(entries []entry, caughtUp bool)
	reading func(newLine bool)
	// confirm, if set, is asked before a read's first new line whether the log is the one that was meant.
	confirm func() bool

	at position
	// since and tail say where the log starts while there is no anchor. late means that the tail is not that of the request's start.
	since time.Time
	tail  *int64
	late  bool

	// lines counts the new ones.
	lines int64
	// last is the last whole line that came, new or not. unended is the last that had no end.
	last, unended lineMark
	// unstamped means that lines have come without any time.
	unstamped bool
	// unfinished is a new line that had no end when the last read ended. It is either cut, or the container's last.
	unfinished *line

	pending      []entry
	pendingBytes int
	// told is when a position was last put. untold means that it has changed since.
	told   time.Time
	untold bool
}

// readToEnd reads a log that is not followed. An API server ends its answer in the same way if its connection to the
// kubelet breaks, so the end counts only once the log's last line is known to have come.
func (r *reader) readToEnd(ctx context.Context, previous bool) error {
	before, tail := r.lines, r.tail
	whole := tail != nil && !r.late && r.at.count == 0
	if err := r.read(ctx, previous, false); err != nil {
		return err
	}
	if whole && r.lines-before >= *tail || r.unstamped && r.at.count == 0 || !r.Follow && r.at.time.After(r.start) {
		return nil
	}
	last, err := r.peek(ctx, previous, 1)
	if err != nil || last.time.IsZero() || last.time.Before(r.since) {
		return err
	}
	// Either more has been written, or the answer was cut, or last is only the last part of a long line.
	for !r.last.is(last) {
		before = r.lines
		switch err := r.read(ctx, previous, false); {
		case err != nil:
			return err
		case r.lines > before && r.last.time.After(last.time), r.lines == before && (r.last.long || r.last.is(last)):
			return nil
		case r.lines == before:
			return errCut
		}
	}
	return nil
}

// peek returns the start of the first line of a tail. Its time is zero if there is none.
func (r *reader) peek(ctx context.Context, previous bool, tail int64) (line, error) {
	params := r.parameters(previous)
	params.Set("tailLines", strconv.FormatInt(tail, 10))
	params.Set("limitBytes", strconv.Itoa(peekBytes))
	lines, done, err := r.openLines(ctx, params)
	if err != nil {
		return line{}, err
	}
	defer done()
	l, err := lines.next()
	r.account.Release(l.held)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		return line{}, err
	case err != nil && l.time.IsZero() && len(l.text) > 0:
		return line{}, failureOf(l)
	}
	return l, nil
}

func (r *reader) parameters(previous bool) url.Values {
	params := url.Values{"container": {r.source.Container}, "timestamps": {"true"}}
	if previous {
		params.Set("previous", "true")
	}
	return params
}

func (r *reader) openLines(ctx context.Context, params url.Values) (_ lineReader, done func(), _ error) {
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(answerTimeout, func() { cancel(errSilent) })
	body, err := r.open(ctx, params)
	timer.Stop()
	if err != nil {
		defer cancel(nil)
		return lineReader{}, nil, causeOr(ctx, err)
	}
	watched := watchedReader{ctx: ctx, body: body}
	if !params.Has("follow") {
		watched.timer = timer
	}
	return lineReader{bufio.NewReaderSize(watched, readBytes), r.account}, func() {
		cancel(nil)
		_ = body.Close()
	}, nil
}

// setStart adds the parameters that say where a read starts.
func (r *reader) setStart(ctx context.Context, params url.Values, previous bool) error {
	if r.at.count == 0 && r.unstamped {
		r.tell(fleet.LogLoss, "", "its log has no timestamps, so what it wrote during a cut cannot be found")
		params.Set("tailLines", "0")
		return nil
	}
	if r.at.count == 0 && r.tail != nil && r.late {
		// The tail may no longer reach back to the start of the request, and no line after that may be left out.
		from := r.start
		if *r.tail > 0 {
			first, err := r.peek(ctx, previous, *r.tail)
			if err != nil {
				return err
			} else if !first.time.IsZero() && first.time.Before(from) {
				from = first.time
			}
		}
		r.since, r.tail = later(r.since, from), nil
	}
	from := r.since
	if r.at.count > 0 {
		from = later(from, r.at.from())
	} else if r.tail != nil {
		params.Set("tailLines", strconv.FormatInt(*r.tail, 10))
	}
	if r.late = true; !from.IsZero() {
		params.Set("sinceTime", from.UTC().Format(time.RFC3339))
	}
	return nil
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// read makes one request, and passes on the lines after the position. It returns nil if the answer has ended after a whole line.
func (r *reader) read(ctx context.Context, previous, follow bool) error {
	params := r.parameters(previous)
	if follow {
		params.Set("follow", "true")
	}
	if err := r.setStart(ctx, params, previous); err != nil {
		return err
	}
	lines, done, err := r.openLines(ctx, params)
	if err != nil {
		return err
	}
	defer done()
	// With a whole tail, no old line is to come.
	caughtUp := func() bool { return params.Has("tailLines") && r.tail != nil && r.lines >= *r.tail }
	r.reading(false)
	r.put(nil, caughtUp())
	defer func() { r.flush(caughtUp()) }()
	for seek, first := newSeeker(&r.at), true; ; first = false {
		l, end := lines.next()
		if end != nil && (len(l.text) == 0 && l.time.IsZero() || !errors.Is(end, io.EOF)) {
			r.account.Release(l.held)
			if errors.Is(end, io.EOF) {
				return nil
			}
			return end
		} else if end != nil && l.time.IsZero() {
			r.account.Release(l.held)
			return failureOf(l)
		}
		if first && params.Has("sinceTime") {
			if rest, err := r.isRestOfLine(ctx, previous, l); rest || err != nil {
				if r.account.Release(l.held); err != nil {
					return err
				}
				r.last = lineMark{long: true}
				continue
			}
		}
		isNew, err := seek.isNew(&r.at, l)
		if confirm := r.confirm; isNew && confirm != nil {
			if r.confirm = nil; !confirm() {
				r.account.Release(l.held)
				return errCut
			}
		}
		// A line without an end is the log's true end if two answers stop at the same place, and the container no longer writes.
		if mark := markOf(l); err == nil && end != nil && (mark != r.unended || follow) {
			r.unended, err = mark, errCut
		} else {
			r.last = mark
		}
		switch {
		case !isNew:
			r.account.Release(l.held)
		case err != nil:
			r.dropUnfinished()
			r.unfinished = &line{time: l.time, text: bytes.Clone(l.text), omitted: l.omitted, held: l.held}
		default:
			r.reading(true)
			r.accept(l)
		}
		if err != nil {
			return err
		}
		if r.pendingBytes >= readBytes || !lines.hasLine() {
			r.flush(caughtUp())
		}
	}
}

// isRestOfLine reports whether the first line of an answer has begun before the sinceTime. A kubelet sends the later parts
// of such a line without any time. Only a tail, whose start it always stamps, tells that from a log that has no times.
func (r *reader) isRestOfLine(ctx context.Context, previous bool, first line) (bool, error) {
	if !first.time.IsZero() || r.unstamped || r.at.count > 0 { // a seeker passes over it
		return false, nil
	}
	last, err := r.peek(ctx, previous, 1)
	if _, unstamped := errors.AsType[kubeletError](err); unstamped {
		return false, nil
	}
	return !last.time.IsZero(), err
}

// failureOf explains the end of an answer that is no line: a kubelet's message, or the start of a timestamp.
func failureOf(l line) error {
	if len(l.text) < len(time.RFC3339Nano) && '0' <= l.text[0] && l.text[0] <= '9' {
		return errCut
	}
	return kubeletError(fmt.Sprintf("%.300s", l.text))
}

func (r *reader) dropUnfinished() {
	if r.unfinished != nil {
		r.account.Release(r.unfinished.held)
		r.unfinished = nil
	}
}

// acceptUnfinished passes on what there is of a line that cannot be read again.
func (r *reader) acceptUnfinished() {
	if l := r.unfinished; l != nil {
		r.unfinished = nil
		r.accept(*l)
		r.flush(false)
	}
}

// accept moves the position past a new line, and keeps the line for the next flush if the request wants it.
func (r *reader) accept(l line) {
	r.dropUnfinished()
	r.at.advance(l)
	r.lines++
	if l.time.IsZero() && r.at.count > 0 {
		l.time = r.at.time
	} else if l.time.IsZero() {
		r.unstamped, l.time = true, time.Now().UTC()
	}
	l.text = bytes.TrimSuffix(l.text, []byte("\r"))
	if r.untold = l.time.Before(r.since) || r.pattern != nil && !r.pattern.Match(l.text); r.untold {
		r.account.Release(l.held)
		return
	}
	e := entry{held: l.held, LogEvent: fleet.LogEvent{
		Type: fleet.LogLine, LogSource: r.source, Time: l.time, Text: string(l.text), Omitted: l.omitted, Position: r.at.String(),
	}}
	r.pending, r.pendingBytes = append(r.pending, e), r.pendingBytes+e.size()
}

// flush puts the lines that were kept, and now and then the position after those that were not.
func (r *reader) flush(caughtUp bool) {
	if r.untold && time.Since(r.told) >= progressInterval {
		r.pending = append(r.pending, entry{LogEvent: fleet.LogEvent{Type: fleet.LogProgress, LogSource: r.source, Position: r.at.String()}})
		r.untold, r.told = false, time.Now()
	}
	r.put(r.pending, caughtUp || r.at.time.After(r.start))
	clear(r.pending)
	r.pending, r.pendingBytes = r.pending[:0], 0
}

// tell puts an event about the container, with the position.
func (r *reader) tell(what fleet.LogEventType, reason fleet.GapReason, message string) {
	event := fleet.LogEvent{Type: what, LogSource: r.source, Reason: reason, Message: message}
	if what == fleet.LogProgress || what == fleet.LogLoss || what == fleet.LogRemoved {
		event.Position = r.at.String()
	}
	r.put([]entry{{LogEvent: event}}, what != fleet.LogGapClosed)
}
