package object

import (
	"encoding/binary"
	"errors"
	"unique"

	"github.com/cespare/xxhash/v2"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// A payload is one state of an object by itself, uncompressed and without its resource version. Histories
// hold payloads, so a change to their form needs a new format number there.

// uncompressed stands in place of a dictionary's number, for an object whose packed bytes are its payload.
const uncompressed = 255

// Payload returns that of the unpacked object. Importer.ReadPayload takes it.
func (u *Unpacked) Payload() []byte {
	if u.base != nil {
		return u.buf[u.baseEnd:]
	}
	return u.buf
}

// Delta returns the object's payload as its differences from that of its Base, which it must have. The caller must not change the result.
func (o *Object) Delta() []byte { return o.packedBytes() }

// PayloadText returns what Unpacked.Text does for an intact payload.
func PayloadText(payload []byte) []byte {
	return payload[:binary.LittleEndian.Uint32(payload[len(payload)-trailerBytes:])]
}

// ReadPayload returns the object that an intact payload and its names stand for. It keeps nothing of the payload's memory.
func (im *Importer) ReadPayload(origin *Origin, namespace, name, version string, payload []byte) (Object, error) {
	if len(payload) < trailerBytes {
		return Object{}, errors.New("the payload is cut short")
	}
	o, err := newDraft(origin, []byte(namespace), []byte(name), []byte(version))
	if err != nil {
		return o, err
	}
	text := PayloadText(payload)
	p := Parser{workspace: &workspace{pairs: im.pairs[:0]}}
	if c := jsonscan.At(text); c.Seek("metadata", "labels") {
		err = p.readLabels(c)
	}
	if im.pairs = p.pairs; im.labels == (Labels{}) || im.labels.pairs.Value() != string(p.pairs) { // neighbours are often siblings
		im.labels = Labels{unique.Make(string(p.pairs))}
	}
	o.packed, o.dictionary, o.labels = string(payload), uncompressed, im.labels
	o.uid, o.content = HashUID(jsonscan.Text(jsonscan.Find(text, "metadata", "uid"))), xxhash.Sum64(text)
	if err == nil {
		err = im.Finish(&o)
	}
	return o, err
}

// Compact compresses an object that ReadPayload has returned, for a caller that holds many.
func (o *Object) Compact(scratch *[]byte) {
	if o.dictionary == uncompressed {
		o.packed, o.dictionary = o.origin.Type.compress(o.packedBytes(), scratch)
	}
}
