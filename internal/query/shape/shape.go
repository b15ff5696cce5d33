// Package shape describes what a type's schema implies about its values: which fields are quantities, and which are zero
// when an API server omits them. Get a type's Shape from GoTypes.Of or GoTypes.Custom.
package shape

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// Kind is a type of JSON value.
type Kind uint8

// The kinds. A Struct has declared fields, and a Map any keys.
const (
	Unknown Kind = iota
	Struct
	Map
	List
	String
	Quantity
	Integer
	Number
	Boolean
	Time
	IntOrString
)

// The forms of a value in JSON, as bits.
const (
	textForm = 1 << iota
	numberForm
	booleanForm
	listForm
	objectForm
	anyForm = -1
)

var kinds = [...]struct {
	noun, zero string
	forms      int
}{
	Unknown:     {"a value", "", anyForm},
	Struct:      {"an object", "{}", objectForm},
	Map:         {"a map", "{}", objectForm},
	List:        {"a list", "[]", listForm},
	String:      {"a string", `""`, textForm},
	Quantity:    {"a quantity", `"0"`, textForm | numberForm},
	Integer:     {"an integer", "0", numberForm},
	Number:      {"a number", "0.0", numberForm},
	Boolean:     {"a boolean", "false", booleanForm},
	Time:        {"a time", "", textForm},
	IntOrString: {"an integer or a string", "", textForm | numberForm},
}

// String returns the kind as a noun with its article.
func (k Kind) String() string { return kinds[k].noun }

// Forms returns the forms that the kind's values have in JSON, as bits.
func (k Kind) Forms() int { return kinds[k].forms }

// Shape describes a value. It is immutable, and may refer to itself. A nil Shape means that nothing is known.
type Shape struct {
	kind   Kind
	fields map[string]field
	elem   *Shape
	// open is set for a Struct that may have more fields than it declares.
	open bool
}

type field struct {
	shape *Shape
	// zeroIfAbsent is false where being unset differs from being zero.
	zeroIfAbsent bool
}

// Of returns the shape of a single value.
func Of(kind Kind) *Shape { return &Shape{kind: kind} }

// ListOf returns the shape of a list.
func ListOf(elem *Shape) *Shape { return &Shape{kind: List, elem: elem} }

// Kind returns the value's type.
func (s *Shape) Kind() Kind {
	if s == nil {
		return Unknown
	}
	return s.kind
}

// Elem returns the shape of a list's elements or a map's values.
func (s *Shape) Elem() *Shape {
	if s == nil {
		return nil
	}
	return s.elem
}

// Field returns the shape under a key, and whether an absent value there means the zero value.
func (s *Shape) Field(key string) (_ *Shape, zeroIfAbsent bool) {
	switch s.Kind() {
	case Struct:
		f := s.fields[key]
		return f.shape, f.zeroIfAbsent
	case Map:
		return s.elem, false
	}
	return nil, false
}

// Lacks reports whether the schema rules out that the value has a field.
func (s *Shape) Lacks(key string) bool {
	if s.Kind() != Struct {
		return s.Kind() != Unknown && s.Kind() != Map
	}
	_, declared := s.fields[key]
	return !declared && !s.open
}

// Hint says, for the end of a message, which fields the value has, or else what it is.
func (s *Shape) Hint() string { return cmp.Or(Hint(s.fields), fmt.Sprintf(" (it is %s)", s.kind)) }

// Hint names some fields for the end of a message. It is empty if there are none.
func Hint[T any](fields map[string]T) string {
	if len(fields) == 0 {
		return ""
	}
	return fmt.Sprintf(" (it has %.2000s)", strings.Join(slices.Sorted(maps.Keys(fields)), ", "))
}

// Finds reports whether the value at the cursor, of shape s, contains an object of shape holder that has key.
func (s *Shape) Finds(c *jsonscan.Cursor, holder *Shape, key string) bool {
	switch {
	case s != nil && c.Peek() == '{':
		c.EnterObject()
		for name, ok := c.Key(); ok; name, ok = c.Key() {
			if inner, _ := s.Field(string(name)); s == holder && string(name) == key || inner.Finds(c, holder, key) {
				return true
			}
		}
	case s != nil && c.Peek() == '[':
		for c.EnterArray(); c.Item(); {
			if s.elem.Finds(c, holder, key) {
				return true
			}
		}
	default:
		c.Skip()
	}
	return false
}

// At returns the shape at a path, passing through lists. It stops at a quantity, since a map's key may hold dots.
func (s *Shape) At(steps []string) *Shape {
	for _, step := range steps {
		s, _ = s.Field(step)
		if s.Kind() == Quantity {
			break
		}
		for s.Kind() == List {
			s = s.elem
		}
	}
	return s
}

// Zero returns the JSON of the kind's zero, or "" if it has none.
func (s *Shape) Zero() string { return kinds[s.Kind()].zero }
