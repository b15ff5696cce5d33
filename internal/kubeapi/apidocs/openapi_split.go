package apidocs

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

const (
	readBufferBytes = 64 << 10
	maxEntryBytes   = 16 << 20
)

// section is an OpenAPI document, or a part of one that holds named entries or further sections.
// Entries are handled as opaque bytes, because a decoded document takes many times its size.
type section struct {
	name  string           // in JSON; no two sections of a layout have the same
	field protowire.Number // in protobuf

	entries  protowire.Number // the repeated field of named entries, if there are no sections
	sections []section
}

func v2Layout() section {
	return section{sections: []section{
		{name: "paths", field: 8, entries: 2},
		{name: "definitions", field: 9, entries: 1},
		{name: "parameters", field: 10, entries: 1},
	}}
}

func v3Layout() section {
	return section{sections: []section{
		{name: "paths", field: 4, entries: 1},
		{name: "components", field: 5, sections: []section{
			{name: "schemas", field: 1, entries: 1},
			{name: "responses", field: 2, entries: 1},
			{name: "parameters", field: 3, entries: 1},
			{name: "requestBodies", field: 5, entries: 1},
		}},
	}}
}

// place is where an entry stands. The name is empty for a field that is no named entry, such as
// the title, and for the empty text that only says that a section is there.
type place struct{ section, name string }

// sink takes an entry with its key or tag. The text is valid only during the call.
type sink func(at place, text []byte) error

func splitJSON(r io.Reader, layout section, take sink) error {
	in, text := jsonscan.NewStream(r, readBufferBytes, maxEntryBytes), []byte(nil)
	var split func(section) error
	split = func(s section) error {
		if err := errors.Join(in.Expect('{'), take(place{section: s.name}, nil)); err != nil {
			return err
		}
		for first := true; ; first = false {
			ended, err := in.Accept('}')
			if err == nil && !ended && !first {
				err = in.Expect(',')
			}
			if err != nil || ended {
				return err
			}
			key, err := in.Value()
			if err != nil || key[0] != '"' {
				return errors.Join(jsonscan.ErrSyntax, err)
			}
			at := place{s.name, string(jsonscan.Text(key))}
			text = append(append(text[:0], key...), ':')
			if err := in.Expect(':'); err != nil {
				return err
			}
			child := slices.IndexFunc(s.sections, func(child section) bool { return child.name == at.name })
			if next, _ := in.Peek(); child >= 0 && next != 'n' {
				err = split(s.sections[child])
			} else if value, failure := in.Value(); failure != nil || child >= 0 { // a null is no section
				err = failure
			} else {
				text = append(text, value...)
				if s.sections != nil {
					at.name = ""
				}
				err = take(at, text)
			}
			if err != nil {
				return err
			}
		}
	}
	return split(layout)
}

// protobufReader reads fields, and counts their bytes.
type protobufReader struct {
	in   *bufio.Reader
	read uint64
	text []byte
}

func (r *protobufReader) ReadByte() (byte, error) {
	r.read++
	return r.in.ReadByte()
}

func splitProtobuf(r io.Reader, layout section, take sink) error {
	return (&protobufReader{in: bufio.NewReaderSize(r, readBufferBytes)}).split(layout, 0, take)
}

// split reads a section up to an offset, or for zero to the end of the document.
func (r *protobufReader) split(s section, end uint64, take sink) error {
	err := take(place{section: s.name}, nil)
	for err == nil && (end == 0 || r.read < end) {
		if _, err := r.in.Peek(1); end == 0 && errors.Is(err, io.EOF) {
			return nil
		}
		err = r.field(s, take)
	}
	if err == nil && r.read != end {
		return errors.New("a field is longer than its message")
	}
	return err
}

func (r *protobufReader) field(s section, take sink) error {
	tag, tagErr := binary.ReadUvarint(r)
	length, err := binary.ReadUvarint(r)
	if err := errors.Join(tagErr, err); err != nil {
		return err
	}
	number, wireType := protowire.DecodeTag(tag)
	// A document and its sections have only strings and messages.
	if wireType != protowire.BytesType || length > maxDocumentBytes {
		return fmt.Errorf("the field %d is not OpenAPI's", number)
	}
	if child := slices.IndexFunc(s.sections, func(child section) bool { return child.field == number }); child >= 0 {
		return r.split(s.sections[child], r.read+length, take)
	}
	if length > maxEntryBytes {
		return fmt.Errorf("an entry is larger than %d MiB", maxEntryBytes>>20)
	}
	r.text = protowire.AppendVarint(protowire.AppendVarint(r.text[:0], tag), length)
	head := len(r.text)
	r.text, r.read = slices.Grow(r.text, int(length))[:head+int(length)], r.read+length
	if _, err := io.ReadFull(r.in, r.text[head:]); err != nil {
		return err
	}
	at := place{section: s.name}
	if s.sections == nil && number == s.entries {
		at.name = entryName(r.text[head:])
	}
	return take(at, r.text)
}

func entryName(entry []byte) string {
	const nameField = 1
	for len(entry) > 0 {
		number, wireType, length := protowire.ConsumeField(entry)
		if length < 0 {
			break
		}
		if number == nameField && wireType == protowire.BytesType {
			_, _, tag := protowire.ConsumeTag(entry)
			name, _ := protowire.ConsumeString(entry[tag:])
			return name
		}
		entry = entry[length:]
	}
	return ""
}
