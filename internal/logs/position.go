package logs

import (
	"encoding/base64"
	"encoding/binary"
	"hash/crc32"
	"time"
)

const (
	// hashedBytes is how much of a line tells it from others of the same time.
	hashedBytes = 256
	// disorder is how much older than the line before it a line may be, since a container's two outputs are stamped apart.
	disorder = time.Second
	// positionFormat starts each encoded position, so that a later release can tell it.
	positionFormat = 1
	positionBytes  = 22
)

// A position says how far a container's log has been read. A kubelet takes only a time in whole seconds, lines can share
// a time, and times can go back a little. So a position is a line that can be found again, the anchor, and a count of lines from there.
type position struct {
	run int32
	// time and hash are those of the anchor, which is the first line that was read of those with the latest time.
	time time.Time
	hash uint32
	// count includes the anchor. It is zero if there is none.
	count uint32
	// ended means that the run has been read to its end. inherited means that the anchor is in an earlier log, or is lost.
	ended, inherited bool
	// left means that the caller has been told that the pod is no longer listed. It may yet come back.
	left bool
}

func fitsPosition(t time.Time) bool { return t.Equal(time.Unix(0, t.UnixNano())) }

func hashOf(l line) uint32 { return crc32.ChecksumIEEE(l.text[:min(len(l.text), hashedBytes)]) }

// from returns the time from which a log holds the anchor and all later lines.
func (p *position) from() time.Time { return p.time.Truncate(time.Second).Add(-disorder) }

func (p *position) isAnchor(l line) bool { return l.time.Equal(p.time) && hashOf(l) == p.hash }

// advance moves the position past a new line.
func (p *position) advance(l line) {
	p.ended = false
	if !l.time.IsZero() && (p.count == 0 || p.inherited || l.time.After(p.time) || l.time.Before(p.from())) {
		p.time, p.hash, p.count, p.inherited = l.time, hashOf(l), 1, false
	} else if p.count > 0 {
		p.count++
	}
}

// moveTo makes the position the start of another run.
func (p *position) moveTo(run int32) { p.run, p.ended, p.inherited = run, false, true }

// A seeker passes over the lines up to a position, in a log that is read again from position.from.
type seeker struct {
	anchorIsAhead bool
	// reachesBack means that the log begins before the anchor. That is then no loss even if it is not found, as happens
	// if a tail has begun inside a long line.
	reachesBack bool
	skip        uint32
}

func newSeeker(p *position) seeker { return seeker{anchorIsAhead: p.count > 0} }

// isNew reports whether a line lies past the position, or fails if the log has turned out to lack the anchor.
func (s *seeker) isNew(p *position, l line) (bool, error) {
	switch {
	case l.time.After(p.time) && s.anchorIsAhead && !s.reachesBack && !p.inherited:
		return false, errAnchorMissing
	case l.time.After(p.time):
		*s = seeker{}
	case s.anchorIsAhead:
		if s.reachesBack = s.reachesBack || l.time.Before(p.time) || l.isLong(); p.isAnchor(l) {
			*s, p.inherited = seeker{skip: p.count - 1}, false
		}
		return false, nil
	case s.skip > 0:
		s.skip--
		return false, nil
	}
	return true, nil
}

func (p *position) String() string {
	var flags byte
	if p.ended {
		flags |= 1
	}
	if p.inherited {
		flags |= 2
	}
	if p.left {
		flags |= 4
	}
	raw := append(make([]byte, 0, positionBytes), positionFormat, flags)
	for _, n := range []uint32{uint32(p.run), p.hash, p.count} {
		raw = binary.BigEndian.AppendUint32(raw, n)
	}
	raw = binary.BigEndian.AppendUint64(raw, uint64(p.time.UnixNano()))
	return string(base64.RawURLEncoding.AppendEncode(make([]byte, 0, 2*positionBytes), raw))
}

func parsePosition(text string) (p position, ok bool) {
	raw, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(raw) != positionBytes || raw[0] != positionFormat {
		return p, false
	}
	word := func(i int) uint32 { return binary.BigEndian.Uint32(raw[2+4*i:]) }
	p = position{run: int32(word(0)), hash: word(1), count: word(2), ended: raw[1]&1 != 0, inherited: raw[1]&2 != 0, left: raw[1]&4 != 0}
	if p.count > 0 {
		p.time = time.Unix(0, int64(binary.BigEndian.Uint64(raw[14:]))).UTC()
	}
	return p, true
}
