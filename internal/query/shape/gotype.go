package shape

import (
	"encoding/json"
	"maps"
	"reflect"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// GoTypes holds the shapes of built-in types. Its zero value is ready, and safe for concurrent use.
type GoTypes struct {
	mu    sync.Mutex
	known map[reflect.Type]*Shape
}

// Of returns the shape of a Go API type. A field that is no pointer is left out of the JSON exactly when it is zero.
func (g *GoTypes) Of(t reflect.Type) *Shape {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.known == nil {
		g.known = map[reflect.Type]*Shape{}
	}
	return g.of(t)
}

func (g *GoTypes) of(t reflect.Type) *Shape {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if s, ok := g.known[t]; ok {
		return s
	}
	s := &Shape{}
	g.known[t] = s
	switch kind, zero := t.Kind(), reflect.Zero(t); {
	case t == reflect.TypeFor[resource.Quantity]():
		s.kind = Quantity
	case t == reflect.TypeFor[metav1.Time](), t == reflect.TypeFor[metav1.MicroTime]():
		s.kind = Time
	case t == reflect.TypeFor[intstr.IntOrString]():
		s.kind = IntOrString
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Marshaler]()): // such as embedded JSON
	case kind == reflect.String, kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		s.kind = String
	case kind == reflect.Bool:
		s.kind = Boolean
	case zero.CanInt(), zero.CanUint():
		s.kind = Integer
	case zero.CanFloat():
		s.kind = Number
	case kind == reflect.Slice:
		s.kind = List
		s.elem = g.of(t.Elem())
	case kind == reflect.Map:
		s.kind = Map
		s.elem = g.of(t.Elem())
	case kind == reflect.Struct:
		s.kind, s.fields = Struct, map[string]field{}
		for name, fieldType := range JSONFields(t) {
			inner := g.of(fieldType)
			s.fields[name] = field{inner, fieldType.Kind() != reflect.Pointer && inner.Zero() != ""}
		}
	}
	return s
}

// JSONFields returns the types of a struct's fields by their keys in JSON. Other types have none.
func JSONFields(t reflect.Type) map[string]reflect.Type {
	if t.Kind() != reflect.Struct {
		return nil
	}
	found := map[string]reflect.Type{}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "" && field.Anonymous {
			maps.Copy(found, JSONFields(field.Type))
		} else if name != "" && name != "-" {
			found[name] = field.Type
		}
	}
	return found
}
