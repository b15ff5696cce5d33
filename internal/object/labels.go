package object

import (
	"iter"
	"strings"
	"unique"
)

// Labels is an object's label set. Equal sets share their memory and compare equal with ==.
// It implements labels.Labels.
type Labels struct {
	pairs unique.Handle[string] // key, separator, value, separator, and so on
}

// Term is one label, key and value, in the form that indexes use.
type Term string

// NewTerm returns the Term for key=value.
func NewTerm(key, value string) Term { return Term(key + keySeparator + value) }

// Split returns what NewTerm was given.
func (t Term) Split() (key, value string) {
	key, value, _ = strings.Cut(string(t), keySeparator)
	return key, value
}

// Terms yields each label as a Term.
func (l Labels) Terms() iter.Seq[Term] {
	return func(yield func(Term) bool) {
		for rest := l.pairs.Value(); rest != ""; {
			keyEnd := strings.IndexByte(rest, 0)
			end := keyEnd + 1 + strings.IndexByte(rest[keyEnd+1:], 0)
			if !yield(Term(rest[:end])) {
				return
			}
			rest = rest[end+1:]
		}
	}
}

// Lookup returns the value of a label, and whether it is set.
func (l Labels) Lookup(key string) (string, bool) {
	for term := range l.Terms() {
		if len(term) > len(key) && term[len(key)] == 0 && string(term[:len(key)]) == key {
			return string(term[len(key)+1:]), true
		}
	}
	return "", false
}

// Has reports whether a label is set.
func (l Labels) Has(key string) bool {
	_, ok := l.Lookup(key)
	return ok
}

// Get returns the value of a label, or "".
func (l Labels) Get(key string) string {
	value, _ := l.Lookup(key)
	return value
}

// Empty reports whether there is no label.
func (l Labels) Empty() bool { return l.pairs.Value() == "" }

// HasAll reports whether each of some labels is set.
func (l Labels) HasAll(terms []Term) bool {
	for _, term := range terms {
		key, wanted := term.Split()
		if value, set := l.Lookup(key); !set || value != wanted {
			return false
		}
	}
	return true
}
