package object

import (
	"bytes"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/object/refs"
)

// The methods in this file find an object's splices and append them to Parser.splices.

// markFields consumes the value of field f and records the splices in it. root is the tree of the whole object's fields,
// or nil inside the last-applied-configuration annotation.
func (p *Parser) markFields(c *jsonscan.Cursor, f, root *refs.Field) {
	switch first := c.Peek(); {
	case f == nil:
		c.Skip()
	case first == '"':
		p.markString(c, f.Role, root)
	case first == '[':
		for c.EnterArray(); c.Item(); {
			p.markFields(c, f, root)
		}
	case first != '{', f.Role == refs.Subject && !IsServiceAccount(*c):
		c.Skip()
	case f.Role == refs.FieldSet:
		if set := *c; refs.MayHoldReference(c.Skip()) {
			p.markFieldSet(&set, root)
		}
	default:
		for c.EnterObject(); c.Item(); {
			start := c.Pos
			key, _ := c.Key()
			if f.Role.HoldsLabels() && refs.IsClusterLabel(key) {
				p.splices = append(p.splices, splice{at: start + 1, kind: spliceKeyPrefix})
			}
			p.markFields(c, f.Child(key), root)
		}
	}
}

// markFieldSet consumes the part of a refs.FieldSet that describes f.
func (p *Parser) markFieldSet(c *jsonscan.Cursor, f *refs.Field) {
	if f == nil || c.Peek() != '{' {
		c.Skip()
		return
	}
	c.EnterObject()
	for key, ok := c.Key(); ok; key, ok = c.Key() {
		child, reference := f.InFieldSet(key)
		if end := []byte(`\"}":`); len(reference) > 0 && bytes.HasSuffix(c.Text[:c.Pos], end) {
			p.markName(c.Pos-len(end), reference, refs.Name)
		}
		p.markFieldSet(c, child)
	}
}

// IsServiceAccount reports whether the RBAC subject at the cursor is a service account.
func IsServiceAccount(subject jsonscan.Cursor) bool {
	return subject.LastString("kind") == rbacv1.ServiceAccountKind
}

func (p *Parser) markString(c *jsonscan.Cursor, role refs.Role, root *refs.Field) {
	start := c.Pos
	quoted := c.Skip()
	text, end := jsonscan.Text(quoted), c.Pos-1
	if len(text) == 0 {
		return
	}
	if role == refs.OwnNamespace {
		p.splices = append(p.splices, splice{at: end, kind: spliceNamespace})
	}
	switch {
	case role == refs.LastApplied && root != nil:
		p.markLastApplied(start+1, quoted[1:], text, root)
	case role == refs.OwnName:
		p.splices = append(p.splices, splice{at: end, kind: spliceName})
	case role == refs.LabelKey && refs.IsClusterLabel(text):
		p.splices = append(p.splices, splice{at: start + 1, kind: spliceKeyPrefix})
	case role.LosesSuffix():
		p.markName(end, text, role)
	}
}

func (p *Parser) markName(end int, name []byte, role refs.Role) {
	if bytes.IndexByte(name, fleet.Separator[0]) >= 0 {
		p.splices = append(p.splices, splice{at: end, kind: spliceSuffix})
	} else if role.IsReference() {
		p.splices = append(p.splices, splice{at: end, kind: spliceReference})
	}
}

// RecordedObject returns the JSON object in a last-applied-configuration annotation, without trailing white space. It
// returns nil unless the object is compact, as kubectl writes it. Views leave such an annotation as it is.
func RecordedObject(record []byte) []byte {
	if clean, err := jsonscan.Clean(record); err == nil && clean[0] == '{' && bytes.HasPrefix(record, clean) {
		return clean
	}
	return nil
}

// markLastApplied marks the names in the last-applied-configuration annotation, whose escaped text starts at offset.
// They must match the object's, because kubectl removes whatever the annotation has and the manifest lacks.
func (p *Parser) markLastApplied(offset int, escaped, record []byte, root *refs.Field) {
	record = RecordedObject(record)
	if record == nil {
		return
	}
	first := len(p.splices)
	p.markFields(new(jsonscan.At(record)), root, nil)
	// Each splice is just before a quote or just after one, so counting quotes finds it in the escaped form.
	var counted, quoteStart, quoteEnd int
	for i := range p.splices[first:] {
		s := &p.splices[first+i]
		quote := s.at
		if s.kind == spliceKeyPrefix {
			quote--
		}
		for range bytes.Count(record[counted:quote+1], []byte{'"'}) {
			quoteStart, quoteEnd = nextQuote(escaped, quoteEnd)
		}
		counted, s.at = quote+1, offset+quoteStart
		if s.kind == spliceKeyPrefix {
			s.at = offset + quoteEnd
		}
	}
}

// nextQuote returns the range of the next escaped quote in a JSON string's content. There must be one.
func nextQuote(escaped []byte, from int) (start, end int) {
	for i := from; ; i += 2 {
		i += bytes.IndexByte(escaped[i:], '\\')
		if escaped[i+1] == '"' {
			return i, i + 2
		} else if bytes.HasPrefix(escaped[i+1:], []byte("u0022")) {
			return i, i + len(`\u0022`)
		}
	}
}

// markEnd consumes a string, notes a splice before its closing quote, and returns its content.
func (p *Parser) markEnd(c *jsonscan.Cursor, kind spliceKind) []byte {
	text := jsonscan.Text(c.Skip())
	if len(text) > 0 {
		p.splices = append(p.splices, splice{at: c.Pos - 1, kind: kind})
	}
	return text
}

// markNewEntry notes the splice that adds a key to the map at the cursor. A value that is no map is replaced.
func (p *Parser) markNewEntry(c jsonscan.Cursor, kind spliceKind) {
	s := splice{at: c.Pos + 1, kind: kind, form: entryFirst}
	switch {
	case c.Peek() != '{':
		s = splice{at: c.Pos, kind: kind, form: entryMap}
		s.drop = len(c.Skip())
	case c.Text[s.at] == '}':
		s.form = entryAlone
	}
	p.splices = append(p.splices, s)
}

// markSourceAnnotation notes the splice that sets SourceAnnotation, in place of a member's own.
func (p *Parser) markSourceAnnotation(annotations jsonscan.Cursor) {
	if c := annotations; c.SeekLast(SourceAnnotation) {
		at := c.Pos
		p.splices = append(p.splices, splice{at: at, drop: len(c.Skip()), kind: spliceAnnotation, form: entryValue})
	} else {
		p.markNewEntry(annotations, spliceAnnotation)
	}
}

// markSelector notes the splice that adds the cluster label to the pod selector in a spec or status.
func (p *Parser) markSelector(c jsonscan.Cursor, shape selectorShape) {
	if !c.Seek("selector") {
		return
	}
	switch start := c.Pos + 1; {
	case shape == stringSelector:
		p.markEnd(&c, spliceSelectorText)
	case c.Peek() != '{', shape == mapSelector && c.Text[start] == '}':
		// A null selector, or an empty map, selects no pods. Adding the cluster label would make it select some.
	case c.Text[start] == '}':
		p.splices = append(p.splices, splice{at: start, kind: spliceSelector, form: entryFieldAlone})
	case shape == labelSelector && !c.Seek("matchLabels"):
		p.splices = append(p.splices, splice{at: start, kind: spliceSelector, form: entryField})
	default: // at the plain map, or at matchLabels
		p.markNewEntry(c, spliceSelector)
	}
}
