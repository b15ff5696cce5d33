package object

import (
	"bytes"
	"sync"
	"sync/atomic"

	"github.com/klauspost/compress/s2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/object/refs"
)

const (
	maxDictionaries = 8
	// A sample is cut so that one large object cannot push all others out of the dictionary.
	maxSampleBytes = 16 << 10
	// An object that compresses by less than this factor is unlike the samples, and may be added to them.
	goodRatio = 6
)

// Type is one resource type in one version, with the dictionaries that its objects are
// compressed against.
type Type struct {
	GVK schema.GroupVersionKind
	// Buffers are the type's own, unless they are replaced before its first use.
	Buffers *Buffers

	head     []byte // {"kind":"Pod","apiVersion":"v1",
	fields   *refs.Field
	selector selectorShape
	rules    atomic.Uint64 // zero until Rules has been called

	// Each dictionary is the one before it plus a sample. An object records the number of the dictionary that compressed
	// it, so the content of a dictionary never changes.
	dictionaries [maxDictionaries]atomic.Pointer[s2.Dict]
	learned      atomic.Uint32
	packed       atomic.Uint64
	neighbours   Neighbours // nil unless the objects are cached
	workspaces   sync.Pool

	mu      sync.Mutex // guards samples, columns and the making of a dictionary
	samples []byte
	columns []*Columns
}

// Buffers are the spare ones for reading lists and watches. Types may share them.
type Buffers struct{ list, watch sync.Pool }

// NewType returns a Type for objects that are cached. It builds dictionaries from samples of them, and finds
// their siblings with neighbours.
func NewType(gvk schema.GroupVersionKind, neighbours Neighbours) *Type {
	t := NewPassingType(gvk)
	t.neighbours = neighbours
	return t
}

// NewPassingType returns a Type that compresses each object by itself, for objects that are sent on and not cached.
func NewPassingType(gvk schema.GroupVersionKind) *Type {
	head := jsonscan.AppendString([]byte(`{"kind":`), gvk.Kind)
	head = jsonscan.AppendString(append(head, `,"apiVersion":`...), gvk.GroupVersion().String())
	return &Type{GVK: gvk, Buffers: &Buffers{}, head: append(head, ','), fields: refs.Of(gvk), selector: selectorOf(gvk.GroupKind())}
}

// compress returns the payload compressed, in memory of its own, and the dictionary's number.
//
//nolint:staticcheck // s2 is marked as superseded, but its successor has no dictionaries.
func (t *Type) compress(payload []byte, scratch *[]byte) (string, uint8) {
	if need := s2.MaxEncodedLen(len(payload)); cap(*scratch) < need {
		*scratch = make([]byte, need)
	}
	out, number := (*scratch)[:cap(*scratch)], t.learned.Load()
	if number == 0 {
		out = s2.Encode(out, payload)
	} else {
		out = t.dictionaries[number-1].Load().Encode(out, payload)
	}
	// The gap between samples grows fourfold each time, because neighbours in a list are much alike.
	if t.neighbours != nil {
		packed := t.packed.Add(1)
		if packed > 1<<(2*number) && number < maxDictionaries && len(out)*goodRatio > len(payload) {
			t.learn(payload, number)
		}
	}
	return string(out), uint8(number)
}

func (t *Type) learn(payload []byte, after uint32) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.learned.Load() != after {
		return
	}
	t.samples = append(t.samples, payload[:min(len(payload), maxSampleBytes)]...)
	t.samples = t.samples[max(0, len(t.samples)-s2.MaxDictSize):]
	if dict := s2.MakeDict(bytes.Clone(t.samples), nil); dict != nil {
		t.dictionaries[after].Store(dict)
		t.learned.Add(1)
		if after > 0 {
			// The previous dictionary is now used only to decode. Replacing it by a copy frees its encoding tables.
			t.dictionaries[after-1].Store(s2.NewDict(t.dictionaries[after-1].Load().Bytes()))
		}
	}
}
