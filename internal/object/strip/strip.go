// Package strip removes the fleet's names from the body of a write, and reports which cluster they name.
//
// It edits the fields that package refs lists, and undoes exactly what package object puts on. All
// else, user data above all, is copied byte for byte. Call Place to learn the body's cluster, and
// then Object or JSONPatch for the body to send.
package strip

import (
	"bytes"
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/object/refs"
)

// Stripper edits the body of one request. Bodies are clean JSON, and errors are 400 Statuses.
type Stripper struct {
	Names object.Names
	// Kind is the kind of the request's resource. Fields describes the body, which may be of another kind.
	Kind   schema.GroupKind
	Fields *refs.Field
	// Patch says that the body is merged into an object, so that a null removes a key.
	Patch bool

	// Cluster is the request's target. If it is empty, Place sets it to the one that the body names.
	Cluster string
	// Implied means that only the view names Cluster, so the client cannot have derived a name from NAME@CLUSTER.
	Implied bool
	// Literal says that the request is in NAMESPACE@CLUSTER, where all other names are the member's own.
	Literal bool

	// Version returns what a member should get in place of a resource version. own is false for a
	// version inside a reference to another object, which is no precondition. Nil changes none.
	Version func(version string, own bool) string
	// RefusesSeparator reports whether the target cluster is known to reject "@" in the names of a kind that package refs
	// does not know, such as a CRD's. If it is nil, such names may hold an "@".
	RefusesSeparator func(schema.GroupKind) bool
	// Stored returns the object that a Literal request changes, as the member has it, or nil.
	Stored func() []byte

	pass          pass
	inLastApplied bool // set while the walk is inside the last-applied-configuration annotation
	storedValues  map[storedValue]bool
	err           error
}

// pass is why a Stripper walks a body.
type pass uint8

const (
	editing    pass = iota
	placing         // to find the cluster
	collecting      // to fill storedValues
)

// Place sets Cluster to the one that an object or merge patch names, and Literal if it is in NAMESPACE@CLUSTER.
func (s *Stripper) Place(body []byte) error {
	if body[0] != '{' {
		return apistatus.BadRequest("the body must be a JSON object")
	}
	if c := jsonscan.At(body); c.SeekLast("metadata") {
		if _, cluster := s.Names.SplitAny(c.LastString("namespace")); cluster != "" {
			s.Literal = true
			s.claim(cluster, c.LastString("namespace"))
		}
	}
	if !s.Literal && !s.Names.Plain {
		s.pass = placing
		s.value(nil, new(jsonscan.At(body)), s.Fields, schema.GroupKind{})
		s.pass = editing
	}
	return s.err
}

// Object edits a whole object, a merge patch, a strategic merge patch or an apply patch. Cluster must be set.
func (s *Stripper) Object(body []byte) ([]byte, error) {
	edited := s.value(make([]byte, 0, len(body)), new(jsonscan.At(body)), s.Fields, schema.GroupKind{})
	return edited, s.err
}

func (s *Stripper) fail(format string, args ...any) {
	if s.err == nil && !s.inLastApplied {
		s.err = apistatus.BadRequest(format, args...)
	}
}

// claim sets Cluster to one that the body names, and fails if it is already set to another. The
// last-applied-configuration annotation does not count, because it may have been copied from another cluster.
func (s *Stripper) claim(cluster, where string) {
	switch {
	case s.inLastApplied:
	case s.Cluster == "":
		s.Cluster = cluster
	case s.Cluster != cluster:
		s.fail("the request names two clusters, %.100q and, in %.300q, %.100q; a write goes to one cluster, so make them the same", s.Cluster, where, cluster)
	}
}

// value appends the edited form of the value at the cursor.
func (s *Stripper) value(dst []byte, c *jsonscan.Cursor, f *refs.Field, kind schema.GroupKind) []byte {
	switch first := c.Peek(); {
	case f == nil:
	case f.Role == refs.FieldSet:
		if s.pass == editing && !s.inLastApplied && !s.Literal && !s.Names.Plain && refs.MayHoldReference(new(*c).Skip()) {
			return s.fieldSet(dst, c, s.Fields)
		}
	case first == '{' && (f.Role != refs.Subject || object.IsServiceAccount(*c)):
		return s.object(dst, c, f)
	case first == '[':
		return s.array(dst, c, f)
	case first == '"':
		quoted := c.Skip()
		text := string(jsonscan.Text(quoted))
		if edited := s.text(text, f.Role, kind); edited != text {
			return jsonscan.AppendString(dst, edited)
		}
		return append(dst, quoted...)
	}
	return append(dst, c.Skip()...)
}

func (s *Stripper) array(dst []byte, c *jsonscan.Cursor, f *refs.Field) []byte {
	dst = append(dst, '[')
	subjects := map[string]string{} // maps each edited subject to the first form that the client gave it
	for c.EnterArray(); c.Item(); {
		if f.Role == refs.Requirement && s.dropsRequirement(*c) {
			c.Skip()
			continue
		}
		from, to := c.Pos, len(dst)
		dst = s.value(dst, c, f, schema.GroupKind{})
		// A client may add the subject "app" beside "app@east". They are equal once edited, so the second is dropped.
		if f.Role == refs.Subject && bytes.HasPrefix(dst[to:], []byte("{")) { // nested lists would each be copied whole
			given, edited := string(c.Text[from:c.Pos]), string(dst[to:])
			subjects[edited] = cmp.Or(subjects[edited], given)
			if subjects[edited] != given {
				dst = dst[:to]
				continue
			}
		}
		dst = append(dst, ',')
	}
	return append(bytes.TrimSuffix(dst, []byte{','}), ']')
}

// fieldSet edits the part of a refs.FieldSet that describes f. The clusters that it names do not set the target.
func (s *Stripper) fieldSet(dst []byte, c *jsonscan.Cursor, f *refs.Field) []byte {
	if f == nil || c.Peek() != '{' {
		return append(dst, c.Skip()...)
	}
	dst = append(dst, '{')
	c.EnterObject()
	for key, ok := c.Key(); ok; key, ok = c.Key() {
		child, reference := f.InFieldSet(key)
		if bare, cluster := s.Names.SplitKnown(string(reference)); cluster != "" {
			key = []byte(refs.ElementKeyStart + bare + refs.ElementKeyEnd)
		}
		dst = append(s.fieldSet(append(jsonscan.AppendString(dst, string(key)), ':'), c, child), ',')
	}
	return append(bytes.TrimSuffix(dst, []byte{','}), '}')
}

func (s *Stripper) object(dst []byte, c *jsonscan.Cursor, f *refs.Field) []byte {
	var kind schema.GroupKind
	if f.Role == refs.TypedReference {
		kind = kindOf(*c)
	}
	from, to := c.Pos, len(dst)
	dst = append(dst, '{')
	for c.EnterObject(); c.Item(); {
		start := c.Pos
		key, _ := c.Key()
		if s.dropsEntry(f, string(key), *c) {
			c.Skip()
			continue
		}
		entry := len(dst)
		if edited := s.key(string(key), f.Role); edited != string(key) {
			dst = append(jsonscan.AppendString(dst, edited), ':')
		} else {
			dst = append(dst, c.Text[start:c.Pos]...)
		}
		child, read, written := f.Child(mergedKey(key)), c.Pos, len(dst)
		dst = s.value(dst, c, child, kind)
		// A map that held only what the view adds does not exist in the member, so it is dropped.
		if child != nil && (child.Role == refs.Labels || child.Role == refs.Annotations) && string(dst[written:]) == "{}" && c.Pos-read > 2 {
			dst = dst[:entry]
		} else {
			dst = append(dst, ',')
		}
	}
	dst = append(bytes.TrimSuffix(dst, []byte{','}), '}')
	s.checkEmptied(f.Role, c.Text[from:c.Pos], dst[to:])
	return dst
}

// mergedKey returns the field that a directive of a strategic merge patch is about, or the key itself.
func mergedKey(key []byte) []byte {
	return bytes.TrimPrefix(bytes.TrimPrefix(key, []byte("$setElementOrder/")), []byte("$deleteFromPrimitiveList/"))
}

// text returns the edited form of a string.
func (s *Stripper) text(value string, role refs.Role, kind schema.GroupKind) string {
	switch {
	case value == "":
	case role == refs.OwnVersion, role == refs.Version && !s.Names.Plain:
		if s.pass == editing && s.Version != nil {
			return s.Version(value, role == refs.OwnVersion && !s.inLastApplied)
		}
	case s.Names.Plain:
	case role.LosesSuffix():
		return s.name(value, role, kind)
	case role == refs.LabelKey:
		return s.key(value, refs.Labels)
	case role == refs.SelectorText:
		return s.selectorText(value)
	case role == refs.LastApplied && s.pass == editing && !s.inLastApplied:
		return s.lastApplied(value)
	}
	return value
}

// lastApplied edits the last-applied-configuration annotation, which holds a copy of the applied object.
func (s *Stripper) lastApplied(text string) string {
	applied := object.RecordedObject([]byte(text))
	if applied == nil {
		return text
	}
	s.inLastApplied = true
	edited := s.value(nil, new(jsonscan.At(applied)), s.Fields, schema.GroupKind{})
	s.inLastApplied = false
	return string(edited) + strings.TrimPrefix(text, string(applied))
}
