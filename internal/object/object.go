// Package object stores a member's objects compactly, and adds the fleet's names (NAME@CLUSTER and the cluster label)
// when it writes them out.
//
// An object is kept as the member's own JSON, compressed, together with its table cells and the
// offsets where a view differs from the member. Writing it out is a decompression and a few copies. Where a
// sibling is nearly equal, only the differences from that are kept.
//
// Make a Type for each resource, and a Decoder for each member's replies about it. To read a stored Object,
// unpack it into an Unpacked, and call AppendObject or Table.AppendCells. An Exporter and an Importer carry
// objects from one process to another.
package object

import (
	"encoding/binary"
	"fmt"
	"strings"
	"unsafe"

	"github.com/cespare/xxhash/v2"
	"github.com/klauspost/compress/s2"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/internal/object/delta"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// Key orders objects by namespace, then name, then cluster.
type Key string

const keySeparator = "\x00"

// NewKey returns the key of one object.
func NewKey(namespace, name, cluster string) Key {
	return Key(namespace + keySeparator + name + keySeparator + cluster)
}

// NamespacePrefix returns what the keys of all objects in a namespace start with.
func NamespacePrefix(namespace string) Key { return Key(namespace + keySeparator) }

// NamePrefix returns what the keys of one name in all clusters start with.
func NamePrefix(namespace, name string) Key { return NewKey(namespace, name, "") }

// Split returns what NewKey was given.
func (k Key) Split() (namespace, name, cluster string) {
	namespace, rest, _ := strings.Cut(string(k), keySeparator)
	name, cluster, _ = strings.Cut(rest, keySeparator)
	return namespace, name, cluster
}

// HasPrefix reports whether k starts with prefix.
func (k Key) HasPrefix(prefix Key) bool { return strings.HasPrefix(string(k), string(prefix)) }

// Origin is what all objects of one type, read from one cluster with one set of columns, share.
type Origin struct {
	Type    *Type
	Cluster string
	Columns *Columns
}

// Digest tells whether two readings of an object differ, without unpacking either.
// It is the same in every process.
type Digest struct {
	// UID hashes metadata.uid, Content the object without its resource version, and Cells its table row.
	UID, Content uint64
	Cells        uint32
}

// Object is one state of one member's object. It is immutable.
type Object struct {
	origin *Origin
	names  string // the Key, then the member's resource version
	labels Labels
	// packed is the payload as a delta against base, or without one compressed against a dictionary.
	packed string
	base   *Object // has no base itself

	// These are the Digest's fields. As a struct they would be padded, and make each cached object 16 bytes larger.
	uid, content uint64
	cells        uint32

	namespaceEnd, nameEnd, keyEnd uint16 // offsets in names
	dictionary                    uint8
}

// Probe returns an Object that has only a key. Use it to search an ordered collection.
func Probe(key Key) Object {
	return Object{names: string(key), keyEnd: uint16(min(len(key), maxKeyBytes))}
}

// Key returns the object's place in the fleet's order.
func (o *Object) Key() Key { return Key(o.names[:o.keyEnd]) }

// Namespace returns the namespace in the member, or "".
func (o *Object) Namespace() string { return o.names[:o.namespaceEnd] }

// Name returns the name in the member.
func (o *Object) Name() string { return o.names[o.namespaceEnd+1 : o.nameEnd] }

// MemberVersion returns the resource version in the member.
func (o *Object) MemberVersion() string { return o.names[o.keyEnd:] }

// Origin returns where the object was read.
func (o *Object) Origin() *Origin { return o.origin }

// Labels returns the labels in the member.
func (o *Object) Labels() Labels { return o.labels }

// Digest returns the object's hashes.
func (o *Object) Digest() Digest { return Digest{o.uid, o.content, o.cells} }

// HasUID reports whether the object's metadata.uid is uid.
func (o *Object) HasUID(uid types.UID) bool { return o.uid == xxhash.Sum64String(string(uid)) }

// HashUID returns the Digest.UID of the object that has a UID.
func HashUID(uid []byte) uint64 { return xxhash.Sum64(uid) }

// Size returns the bytes that the object holds beyond its own struct and its Base.
func (o *Object) Size() int { return len(o.packed) + len(o.names) }

// packedBytes returns packed without a copy, for functions that only read it.
func (o *Object) packedBytes() []byte {
	return unsafe.Slice(unsafe.StringData(o.packed), len(o.packed))
}

// payloadBytes returns the length of what decompress returns.
func (o *Object) payloadBytes() int {
	n, err := s2.DecodedLen(o.packedBytes())
	o.mustBeIntact(err)
	return n
}

// decompress returns the payload of an object that has no base, in buf if it fits.
func (o *Object) decompress(buf []byte) []byte {
	var err error
	switch o.dictionary {
	case uncompressed:
		buf = append(buf[:0], o.packed...)
	case 0:
		buf, err = s2.Decode(buf[:cap(buf)], o.packedBytes())
	default:
		buf, err = o.origin.Type.dictionaries[o.dictionary-1].Load().Decode(buf[:cap(buf)], o.packedBytes())
	}
	o.mustBeIntact(err)
	return buf
}

// mustBeIntact panics on an error. A gateway has compressed these bytes itself, and those from a file have
// passed a checksum, so the memory is damaged.
func (o *Object) mustBeIntact(err error) {
	if err != nil {
		panic(fmt.Sprintf("unpack object %q: %v", o.Key(), err))
	}
}

// Unpacked is an object's stored parts, decompressed. Its zero value is ready for Unpack, and one
// value can be used for many objects in turn.
type Unpacked struct {
	object *Object
	whole  []byte // made on demand
	// buf ends with the object's payload. That of base, if there is one, comes first and ends at baseEnd.
	buf     []byte
	base    *Object
	baseEnd int
	// prefetched keeps the compiler from dropping the reads of Prefetch.
	prefetched byte

	// typeless is set if text lacks kind and apiVersion, as the items of a built-in type's list do.
	typeless           bool
	metaStart, metaEnd int
	text               []byte
	splices            []byte
	cells              []byte
}

// Unpack decompresses o into u. The slices that u returned for an earlier object become invalid.
func (u *Unpacked) Unpack(o *Object) {
	if u.object == o {
		return
	}
	payload := u.payloadOf(o)
	// The payload is the text, the splices, the cells and a trailer of fixed size.
	u.whole = u.whole[:0]
	trailer := payload[len(payload)-trailerBytes:]
	field := func(n int) int { return int(binary.LittleEndian.Uint32(trailer[4*n:])) }
	textEnd, splicesEnd := field(0), field(1)
	u.object, u.metaStart, u.metaEnd, u.typeless = o, field(2), field(3), trailer[16] == 1
	u.text, u.splices, u.cells = payload[:textEnd], payload[textEnd:splicesEnd], payload[splicesEnd:len(payload)-trailerBytes]
}

// Prefetch reads a byte of each cache line that a reader of an object will need. Done for several objects in a row, it lets
// the processor wait for all their memory at once.
func (u *Unpacked) Prefetch(o *Object) {
	const cacheLine, most = 64, 2048
	u.prefetched += o.Key()[0]
	for i := 0; i < min(len(o.packed), most); i += cacheLine {
		u.prefetched += o.packed[i]
	}
}

// payloadOf decompresses a base only if the last object had another, since siblings follow each other in a list.
func (u *Unpacked) payloadOf(o *Object) []byte {
	if o.base == nil {
		u.buf, u.base = o.decompress(u.buf), nil
		return u.buf
	}
	if o.base != u.base {
		u.buf, u.base = o.base.decompress(u.buf), o.base
		u.baseEnd = len(u.buf)
	}
	var err error
	u.buf, err = delta.Apply(u.buf[:u.baseEnd], o.packedBytes())
	o.mustBeIntact(err)
	return u.buf[u.baseEnd:]
}

// Text returns the member's JSON for reading fields. Its metadata.resourceVersion is empty, and it
// may lack kind and apiVersion.
func (u *Unpacked) Text() []byte { return u.text }

// Whole returns the complete JSON as the member has it, with kind, apiVersion and resource version.
func (u *Unpacked) Whole() []byte {
	if len(u.whole) == 0 {
		u.whole = u.AppendObject(u.whole, Style{Naming: Unchanged})
	}
	return u.whole
}

const trailerBytes = 17

func appendTrailer(dst []byte, textEnd, splicesEnd, metaStart, metaEnd int, typeless bool) []byte {
	for _, n := range [...]int{textEnd, splicesEnd, metaStart, metaEnd} {
		dst = binary.LittleEndian.AppendUint32(dst, uint32(n))
	}
	if typeless {
		return append(dst, 1)
	}
	return append(dst, 0)
}

// Field returns a cursor at one of the object's top-level fields. It jumps over the metadata,
// which is often the larger half.
func (u *Unpacked) Field(name string) (jsonscan.Cursor, bool) {
	c := jsonscan.At(u.text)
	c.EnterObject()
	for key, ok := c.Key(); ok; key, ok = c.Key() {
		switch {
		case string(key) == name:
			return c, true
		case c.Pos == u.metaStart:
			c.Pos = u.metaEnd
		default:
			c.Skip()
		}
	}
	return c, false
}
