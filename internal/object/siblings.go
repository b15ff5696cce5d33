package object

import (
	"iter"
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/internal/object/delta"
)

// Siblings are objects of one namespace, in any cluster, whose names are equal up to the last "-" or ".". They are
// likely to be nearly equal: the pods of a workload, the events of an object, or one object in many clusters. An object
// is stored as a delta against a sibling that is compressed by itself, its base, if that saves enough.

// maxBases bounds the bases that are tried for one object.
const maxBases = 3

// A Neighbours function yields a few stored objects whose keys are next to a key, and have a prefix.
type Neighbours func(key, prefix Key) iter.Seq[*Object]

// siblingPrefix returns what the keys of the object's siblings start with.
func (o *Object) siblingPrefix() Key {
	if end := strings.LastIndexAny(o.Name(), "-."); end >= 0 {
		return Key(o.names[:int(o.namespaceEnd)+1+end+1])
	}
	return Key(o.names[:o.nameEnd+1])
}

// Base returns the sibling's state that the object keeps in memory, or nil. Many objects can share one.
func (o *Object) Base() *Object { return o.base }

// deltaSpace is the part of a workspace in which deltas are made.
type deltaSpace struct {
	encoder delta.Encoder
	// window starts with the payload of windowBase, which ends at baseEnd.
	window     []byte
	windowBase *Object
	baseEnd    int
}

// packAsDelta stores the payload in o as a delta, and reports whether it has found a base for that.
func (p *Parser) packAsDelta(o *Object) bool {
	neighbours, prefix := o.origin.Type.neighbours, o.siblingPrefix()
	if neighbours == nil || len(p.payload) > maxScratchBytes {
		return false
	}
	// The siblings in a list follow each other, and the last ones may not be stored yet.
	tried := make([]*Object, 0, maxBases)
	if base := p.lastBase; base != nil && base.siblingPrefix() == prefix && base.Key() != o.Key() {
		if p.packAgainst(o, base) {
			return true
		}
		tried = append(tried, base)
	}
	for sibling := range neighbours(o.Key(), prefix) {
		base := sibling.base
		if base == nil && sibling.Key() != o.Key() { // its own last state would stay in memory for it alone
			base = sibling
		}
		if base == nil || base.siblingPrefix() != prefix || slices.Contains(tried, base) {
			continue
		}
		if p.packAgainst(o, base) {
			p.lastBase = base
			return true
		}
		tried = append(tried, base)
		if len(tried) == maxBases {
			break
		}
	}
	return false
}

func (p *Parser) packAgainst(o, base *Object) (ok bool) {
	if base.origin.Type != o.origin.Type || base.payloadBytes() > maxScratchBytes {
		return false
	}
	if p.deltas == nil {
		p.deltas = &deltaSpace{}
	}
	d := p.deltas
	if d.windowBase != base {
		d.window, d.windowBase = base.decompress(d.window), base
		d.baseEnd = len(d.window)
	}
	d.window = append(d.window[:d.baseEnd], p.payload...)
	// The base's size says what the object would take by itself: as much, or less if it is shorter.
	alone := int(int64(len(base.packed)) * int64(min(len(p.payload), d.baseEnd)) / int64(max(d.baseEnd, 1)))
	p.scratch, ok = d.encoder.Encode(p.scratch[:0], d.window, d.baseEnd, alone*2/3)
	if ok {
		o.base, o.packed = base, string(p.scratch)
	}
	return ok
}
