package query

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/internal/query/shape"
)

// leaf is what a Go API type says about the value at a path.
type leaf struct {
	// absent is the text of the zero value that API servers omit from the JSON at this path.
	absent string
	// quantity is set for a string that is an amount, such as 100m or 2Gi.
	quantity bool
	// open is set for a path into a map or embedded JSON, whose keys the type does not tell.
	open bool
	// custom is set where there is no Go type.
	custom bool
	// schemaType is "boolean" or "integer" for a value of that type, and otherwise empty.
	schemaType string
	// noAmount is set for a value that is known to be neither a number nor a quantity.
	noAmount bool
}

// admits reports whether a value of a schema type can equal text. The empty text stands for an absent value.
func admits(schemaType, text string) bool {
	switch schemaType {
	case "boolean":
		return text == "" || text == "true" || text == "false"
	case "integer", "number":
		return text == "" || strings.Trim(text, "-+.eE0123456789") == "" && json.Valid([]byte(text))
	}
	return true
}

func errNeverEqual(schemaType, text string) error {
	return fmt.Errorf("it is of type %s and never %.100q, so every object would match", schemaType, text)
}

var errNoList = errors.New("only a list takes an index")

var errHoldsObject = errors.New("it holds an object; name a value inside it")

// steps returns the path's keys, split at every dot, and which of them had an index.
func (p Path) steps() (steps []string, indexed []bool) {
	for step := range strings.SplitSeq(string(p), ".") {
		key, _, hasIndex := strings.Cut(step, "[")
		steps, indexed = append(steps, key), append(indexed, hasIndex)
	}
	return steps, indexed
}

// FitsType reports whether a Go API type has a value, a list or an object at the path.
func (p Path) FitsType(t reflect.Type) bool {
	_, err := p.check(t)
	return err == nil || errors.Is(err, errHoldsObject)
}

// check makes sure that the path leads to a single value in a Go API type, which may be nil.
func (p Path) check(t reflect.Type) (leaf, error) {
	if t == nil {
		return leaf{custom: true}, nil
	}
	steps, indexed := p.steps()
	open := false
	always := true // no pointer, list or map lies on the way
	for i := 0; ; {
		switch kind := t.Kind(); {
		case kind == reflect.Pointer, kind == reflect.Slice && t.Elem().Kind() != reflect.Uint8:
			// A Pod's hostNetwork is false when absent; an unset pointer is not.
			t, always = t.Elem(), false
			continue
		case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]()):
			// A time, a quantity, or embedded JSON of any shape.
			if name := t.Name(); i < len(steps) && !slices.Contains([]string{"RawExtension", "JSON", "FieldsV1"}, name) && !strings.HasPrefix(name, "JSONSchemaPropsOr") {
				break
			}
			noAmount := slices.Contains([]string{"Time", "MicroTime", "Duration"}, t.Name())
			return leaf{quantity: t.Name() == "Quantity", open: open || i < len(steps), noAmount: noAmount}, nil
		case i == len(steps) && (kind == reflect.Struct || kind == reflect.Map):
			return leaf{}, fmt.Errorf("%w%s", errHoldsObject, shape.Hint(shape.JSONFields(t)))
		case i == len(steps):
			return scalarLeaf(t, always, open), nil
		case kind == reflect.Map:
			if elem := t.Elem(); elem.Kind() != reflect.Struct || elem.Name() == "Quantity" {
				noAmount := elem.Kind() == reflect.String || elem.Kind() == reflect.Slice
				return leaf{quantity: elem.Name() == "Quantity", open: true, noAmount: noAmount}, nil // the rest of the path is the key
			}
			t, always, open, i = t.Elem(), false, true, i+1
			continue
		case kind == reflect.Struct:
			if field, ok := shape.JSONFields(t)[steps[i]]; ok && indexed[i] && field.Kind() != reflect.Slice {
				return leaf{}, errNoList
			} else if ok {
				t, i = field, i+1
				continue
			}
		}
		return leaf{}, fmt.Errorf("%s has no field %.100q%s", t.Name(), steps[i], shape.Hint(shape.JSONFields(t)))
	}
}

// scalarLeaf describes a string, number or boolean. An absent one counts as zero only if always is set.
func scalarLeaf(t reflect.Type, always, open bool) leaf {
	end := leaf{open: open, noAmount: !reflect.Zero(t).CanInt() && !reflect.Zero(t).CanFloat()}
	if t.Kind() == reflect.Bool {
		end.schemaType, end.absent = "boolean", "false"
	} else if reflect.Zero(t).CanInt() {
		end.schemaType, end.absent = "integer", "0"
	}
	if !always {
		end.absent = ""
	}
	return end
}
