package object

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"
	"unique"

	"github.com/cespare/xxhash/v2"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/object/refs"
)

const (
	maxKeyBytes     = 8 << 10
	maxVersionBytes = 256
	// A buffer larger than this is not pooled, so that one large object does not hold memory for long.
	maxScratchBytes = 256 << 10
)

// ErrMalformed is wrapped by every error about an object that cannot be stored.
var ErrMalformed = errors.New("malformed object")

// Parser turns a member's JSON into Objects, one at a time: Parse reads one, and Pack compresses it. A caller that sees
// from the Digest that it already has the object can skip Pack. The zero value is ready for use.
type Parser struct {
	draft      Object
	*workspace // taken from the Type's pool by Parse, and returned by Pack
	// lastBase is the base of the last object that was packed, or that object itself.
	lastBase *Object

	// What the walk of the current object has found. Offsets are in the member's text.
	name, namespace, uid          []byte
	version, created              []byte
	metaStart, metaEnd, versionAt int
}

// workspace holds a Parser's buffers. All Parsers of a type share a pool of them. Otherwise a thousand mostly
// idle watches would each hold their own, and find them gone from the processor's cache.
type workspace struct {
	payload, scratch []byte
	// splices and pairs are those of the current object's names and labels.
	splices []splice
	pairs   []byte
	deltas  *deltaSpace // nil until it is needed
}

// Parse reads one object and its table cells, which may be nil. Both must have passed jsonscan.Clean. The result is a
// draft: it has names, labels and a digest, cannot be unpacked, and is valid until the next Parse.
func (p *Parser) Parse(origin *Origin, text, cells []byte) (*Object, error) {
	if p.workspace == nil {
		p.workspace, _ = origin.Type.workspaces.Get().(*workspace)
		if p.workspace == nil {
			p.workspace = &workspace{}
		}
	}
	text, cells = validUTF8(text), validUTF8(cells)
	// Built-in objects start with kind and apiVersion, except in a list. That prefix is not stored.
	start := 0
	if head := origin.Type.head; bytes.HasPrefix(text, head) {
		start = len(head) - 1
	}
	hasKind, err := p.walk(origin.Type, text)
	if err != nil {
		return nil, err
	}
	typeless := start > 0 || !hasKind
	if err := p.setNames(origin); err != nil {
		return nil, err
	}

	// The resource version is cut out, so that objects with equal content have equal digests.
	out, cut := append(p.payload[:0], '{'), max(p.versionAt, start+1)
	out = append(append(out, text[start+1:cut]...), text[cut+len(p.version):]...)
	moved := func(offset int) int {
		if offset > p.versionAt {
			offset -= len(p.version)
		}
		return offset - start
	}
	textEnd := len(out)
	slices.SortStableFunc(p.splices, func(a, b splice) int { return a.at - b.at })
	last := 0
	for _, s := range p.splices {
		s.at = moved(s.at)
		out, last = s.appendTo(out, last), s.at
	}
	splicesEnd := len(out)
	out = p.appendCells(out, origin.Columns, text, cells)
	p.draft.uid, p.draft.content, p.draft.cells = xxhash.Sum64(p.uid), xxhash.Sum64(out[:textEnd]), uint32(xxhash.Sum64(out[splicesEnd:]))
	p.payload = appendTrailer(out, textEnd, splicesEnd, moved(p.metaStart), moved(p.metaEnd), typeless)
	p.name, p.namespace, p.uid, p.version, p.created = nil, nil, nil, nil, nil
	return &p.draft, nil
}

// validUTF8 replaces invalid UTF-8, for which a strict client would refuse a whole list. An API server can send such
// bytes in embedded JSON, so the object is repaired and not skipped.
func validUTF8(text []byte) []byte {
	if utf8.Valid(text) {
		return text
	}
	return bytes.ToValidUTF8(text, []byte(string(utf8.RuneError)))
}

// Pack returns the object that Parse last read, in memory of its own. It can be called once.
func (p *Parser) Pack() Object {
	o := p.draft
	if !p.packAsDelta(&o) {
		o.packed, o.dictionary = o.origin.Type.compress(p.payload, &p.scratch)
		if o.origin.Type.neighbours != nil && len(p.payload) <= maxScratchBytes {
			p.lastBase = new(o)
		}
	}
	if cap(p.payload) <= maxScratchBytes {
		o.origin.Type.workspaces.Put(p.workspace)
	}
	p.workspace = nil
	return o
}

func (p *Parser) setNames(origin *Origin) (err error) {
	labels := p.draft.labels
	if labels == (Labels{}) || labels.pairs.Value() != string(p.pairs) {
		labels = Labels{unique.Make(string(p.pairs))}
	}
	p.draft, err = newDraft(origin, p.namespace, p.name, p.version)
	p.draft.labels = labels
	return err
}

// newDraft returns an Object that has only its origin, key and version.
func newDraft(origin *Origin, namespace, name, version []byte) (Object, error) {
	keyEnd := len(namespace) + len(name) + len(origin.Cluster) + 2
	if keyEnd > maxKeyBytes || bytes.IndexByte(name, 0) >= 0 || bytes.IndexByte(namespace, 0) >= 0 {
		return Object{}, fmt.Errorf("%w: its name or namespace is too long, or holds a NUL", ErrMalformed)
	}
	if len(version) > maxVersionBytes || bytes.IndexByte(version, '\\') >= 0 {
		return Object{}, fmt.Errorf("%w: its resource version is too long, or not plain text", ErrMalformed)
	}
	return Object{
		origin:       origin,
		names:        string(namespace) + keySeparator + string(name) + keySeparator + origin.Cluster + string(version),
		namespaceEnd: uint16(len(namespace)),
		nameEnd:      uint16(len(namespace) + 1 + len(name)),
		keyEnd:       uint16(keyEnd),
	}, nil
}

// errRepeated rejects a repeated key. A client would take its last value, which lacks the fleet's names.
func errRepeated(key []byte) error { return fmt.Errorf("%w: it has %q twice", ErrMalformed, key) }

// walk finds the names and the splices, and reports whether the object states its kind.
func (p *Parser) walk(t *Type, text []byte) (hasKind bool, err error) {
	p.splices, p.pairs, p.metaStart, p.versionAt = p.splices[:0], p.pairs[:0], 0, 0
	p.name, p.namespace, p.uid, p.version, p.created = nil, nil, nil, nil, nil
	c, wantSelector := jsonscan.At(text), t.selector != noSelector
	if len(text) == 0 || !c.EnterObject() {
		return false, fmt.Errorf("%w: it is not a JSON object", ErrMalformed)
	}
	holder := "spec"
	if t.selector == stringSelector {
		holder = "status"
	}
	for key, ok := c.Key(); ok; key, ok = c.Key() {
		switch {
		case string(key) == "metadata" && p.metaStart != 0:
			return false, errRepeated(key)
		case string(key) == "metadata" && c.Peek() == '{':
			if err := p.walkMetadata(&c, t.fields); err != nil {
				return false, err
			}
			continue
		case string(key) == "kind":
			hasKind = true
		case string(key) == holder && wantSelector:
			wantSelector = false
			p.markSelector(c, t.selector)
		}
		p.markFields(&c, t.fields.Child(key), t.fields)
	}
	if p.metaStart == 0 {
		return false, fmt.Errorf("%w: it has no metadata", ErrMalformed)
	}
	return hasKind, nil
}

func (p *Parser) walkMetadata(c *jsonscan.Cursor, root *refs.Field) error {
	p.metaStart = c.Pos
	fields := root.Child([]byte("metadata"))
	c.EnterObject()
	missing := entryField
	if c.Peek() == '}' {
		missing = entryFieldAlone
	}
	var hasLabels, hasAnnotations, hasOddVersion bool
	for key, ok := c.Key(); ok; key, ok = c.Key() {
		switch {
		case string(key) == "resourceVersion" && p.versionAt != 0, string(key) == "labels" && hasLabels:
			return errRepeated(key)
		case string(key) == "name":
			p.name = p.markEnd(c, spliceName)
		case string(key) == "namespace":
			p.namespace = p.markEnd(c, spliceNamespace)
		case string(key) == "uid":
			p.uid = jsonscan.Text(c.Skip())
		case string(key) == "creationTimestamp":
			p.created = c.Skip()
		case string(key) == "resourceVersion" && c.Peek() == '"':
			p.versionAt = c.Pos + 1
			c.Skip()
			p.version = c.Text[p.versionAt : c.Pos-1]
			p.splices = append(p.splices, splice{at: p.versionAt, kind: spliceVersion})
		case string(key) == "resourceVersion":
			hasOddVersion = true
			c.Skip()
		case string(key) == "labels":
			hasLabels = true
			if err := p.readLabels(*c); err != nil {
				return err
			}
			p.markNewEntry(*c, spliceLabel)
			p.markFields(c, fields.Child(key), root)
		case string(key) == "annotations" && !hasAnnotations:
			hasAnnotations = true
			p.markSourceAnnotation(*c)
			p.markFields(c, fields.Child(key), root)
		default:
			p.markFields(c, fields.Child(key), root)
		}
	}
	p.metaEnd = c.Pos
	// A cached object always shows a version, because an informer treats an update with the same version as a resync.
	if p.versionAt == 0 && !hasOddVersion && missing == entryField {
		p.splices = append(p.splices, splice{at: p.metaStart + 1, kind: spliceVersion, form: entryField})
	}
	if !hasLabels {
		p.splices = append(p.splices, splice{at: p.metaStart + 1, kind: spliceLabel, form: missing})
	}
	if !hasAnnotations {
		p.splices = append(p.splices, splice{at: p.metaStart + 1, kind: spliceAnnotation, form: missing})
	}
	return nil
}

func (p *Parser) readLabels(c jsonscan.Cursor) error {
	if !c.EnterObject() {
		return nil
	}
	for key, ok := c.Key(); ok; key, ok = c.Key() {
		value := jsonscan.Text(c.Skip())
		if bytes.IndexByte(key, 0) >= 0 || bytes.IndexByte(value, 0) >= 0 {
			return fmt.Errorf("%w: a label holds a NUL", ErrMalformed)
		}
		p.pairs = append(append(append(append(p.pairs, key...), 0), value...), 0)
	}
	return nil
}
