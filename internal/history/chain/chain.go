// Package chain writes and reads a run of one object's states as bytes.
//
// A Chain names two blobs, which many chains share: a base and a layout. Then come its steps. The first is a
// delta against the base, and each later one a delta against the state before it. So a change takes little
// room, and a state is read from one chain, however long the object's life has been.
//
// Start a chain with New, extend it with an Encoder, and read it with Steps and a Replay. One that has ended is stored packed.
package chain

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"iter"

	"github.com/fleetgate/fleetgate/internal/object/delta"
)

// ErrDamaged reports bytes that no Encoder has written.
var ErrDamaged = errors.New("a stored state is damaged")

// A Hash names a blob by its content. No member can make an object whose hash is that of another's.
type Hash [16]byte

// HashOf returns the name of a blob.
func HashOf(blob []byte) Hash {
	sum := sha256.Sum256(blob)
	return Hash(sum[:])
}

// Kind says what a step does to its object.
type Kind uint8

const (
	// Found is a state that no known change has led to, such as the first.
	Found Kind = iota
	Created
	Updated
	Deleted
	// Dropped ends the record of an object that may still exist.
	Dropped
)

// IsChange reports whether somebody has done this to the object.
func (k Kind) IsChange() bool { return k != Found && k != Dropped }

// Ends reports whether there is no state afterwards.
func (k Kind) Ends() bool { return k >= Deleted }

// The first byte of a step is its Kind and these bits.
const (
	kindMask = 0x07
	afterGap = 1 << (iota + 2)
	statusOnly
	compressed
)

const (
	headerBytes = 2 * len(Hash{})
	// A shorter delta than this gains too little from compression.
	compressFrom = 512
)

// A Step is one moment in the life of an object.
type Step struct {
	// Time is in Unix nanoseconds.
	Time                 int64
	Kind                 Kind
	AfterGap, StatusOnly bool
	// Version is the member's.
	Version string

	checksum   uint32
	compressed bool
	// delta is empty if the state equals the one before.
	delta []byte
}

// A Chain is the bytes of some steps. It does not hold the time of the first.
type Chain []byte

// New returns a chain without steps.
func New(base, layout Hash) Chain { return append(append(Chain{}, base[:]...), layout[:]...) }

// Blobs returns what New was given.
func (c Chain) Blobs() (base, layout Hash, _ error) {
	if len(c) < headerBytes {
		return base, layout, ErrDamaged
	}
	return Hash(c), Hash(c[len(base):]), nil
}

// Steps yields the steps of a chain whose first is at start. An error is the last thing yielded.
func (c Chain) Steps(start int64) iter.Seq2[Step, error] {
	return func(yield func(Step, error) bool) {
		r := reader{rest: c[min(headerBytes, len(c)):], failed: len(c) <= headerBytes}
		for at := start; len(r.rest) > 0; {
			head := r.take(1 + crc32.Size)
			at += int64(r.number())
			version, change := r.take(r.number()), r.take(r.number())
			if r.failed {
				break
			}
			step := Step{
				Time: at, Kind: Kind(head[0] & kindMask), AfterGap: head[0]&afterGap != 0, StatusOnly: head[0]&statusOnly != 0, Version: string(version),
				checksum: binary.LittleEndian.Uint32(head[1:]), compressed: head[0]&compressed != 0, delta: change,
			}
			if !yield(step, nil) {
				return
			}
		}
		if r.failed {
			yield(Step{}, ErrDamaged)
		}
	}
}

// An Encoder appends steps to chains. It belongs to one goroutine.
type Encoder struct {
	Compressor
	deltas          delta.SuccessorEncoder
	window, scratch []byte
}

// Append adds a step that leads from one payload to another, some nanoseconds after the step before it. The Time of the
// step is not used. A step that Ends has no payloads.
func (e *Encoder) Append(c Chain, step Step, elapsed int64, before, after []byte) Chain {
	e.scratch = e.scratch[:0]
	if string(before) != string(after) {
		e.window = append(append(e.window[:0], before...), after...)
		e.scratch = e.deltas.Encode(e.scratch, e.window, len(before))
	}
	return e.AppendDelta(c, step, elapsed, e.scratch, after)
}

// AppendDelta is Append for a caller that has the delta already.
func (e *Encoder) AppendDelta(c Chain, step Step, elapsed int64, change, after []byte) Chain {
	flags := byte(step.Kind)
	if step.AfterGap {
		flags |= afterGap
	}
	if step.StatusOnly {
		flags |= statusOnly
	}
	if len(change) >= compressFrom {
		if short := e.Compress(change); len(short) < len(change) {
			change, flags = short, flags|compressed
		}
	}
	c = binary.LittleEndian.AppendUint32(append(c, flags), crc32.ChecksumIEEE(after))
	c = append(binary.AppendUvarint(binary.AppendUvarint(c, uint64(elapsed)), uint64(len(step.Version))), step.Version...)
	return append(binary.AppendUvarint(c, uint64(len(change))), change...)
}

// A Replay works out the states of a chain, step by step. It belongs to one goroutine.
type Replay struct {
	Compressor
	state    []byte
	checksum uint32
}

// Start begins with the payload of a chain's base.
func (r *Replay) Start(base []byte) { r.state = append(r.state[:0], base...) }

// Apply takes the next step. One that Ends leaves the state as it was.
func (r *Replay) Apply(step Step) (err error) {
	if step.Kind.Ends() {
		return nil
	}
	if r.checksum = step.checksum; len(step.delta) == 0 {
		return nil
	}
	change := step.delta
	if step.compressed {
		if change, err = r.Decompress(change); err != nil {
			return err
		}
	}
	window, err := delta.Apply(r.state, change)
	if err != nil {
		return ErrDamaged
	}
	r.state = window[:copy(window, window[len(r.state):])]
	return nil
}

// Payload returns the state after the last step. It is valid until the next call of another method.
func (r *Replay) Payload() ([]byte, error) {
	if crc32.ChecksumIEEE(r.state) != r.checksum {
		return nil, ErrDamaged
	}
	return r.state, nil
}

// reader takes fields off some bytes. After a failure they are empty.
type reader struct {
	rest   []byte
	failed bool
}

func (r *reader) number() uint64 {
	number, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.rest, r.failed = nil, true
		return 0
	}
	r.rest = r.rest[n:]
	return number
}

func (r *reader) take(size uint64) (field []byte) {
	if size > uint64(len(r.rest)) {
		r.rest, r.failed = nil, true
		return nil
	}
	field, r.rest = r.rest[:size], r.rest[size:]
	return field
}
