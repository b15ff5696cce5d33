package discovery

import (
	"encoding/json"
	"fmt"
	"slices"

	"google.golang.org/protobuf/encoding/protowire"
)

// section is a part of an OpenAPI document that holds named entries, or further sections. Merging
// handles entries as opaque bytes, because a decoded document takes many times its size.
type section struct {
	name  string           // in JSON
	field protowire.Number // in protobuf

	entries  protowire.Number // the repeated field of named entries, if there are no sections
	sections []section
}

func v2Layout() []section {
	return []section{
		{name: "paths", field: 8, entries: 2},
		{name: "definitions", field: 9, entries: 1},
		{name: "parameters", field: 10, entries: 1},
	}
}

func v3Layout() []section {
	return []section{
		{name: "paths", field: 4, entries: 1},
		{name: "components", field: 5, sections: []section{
			{name: "schemas", field: 1, entries: 1},
			{name: "responses", field: 2, entries: 1},
			{name: "parameters", field: 3, entries: 1},
			{name: "requestBodies", field: 5, entries: 1},
		}},
	}
}

// mergeJSON returns base with the entries that only more has. No layout means that the two
// objects hold the entries themselves.
func mergeJSON(base, more []byte, layout []section) ([]byte, error) {
	var into, from map[string]json.RawMessage
	if err := json.Unmarshal(base, &into); err != nil {
		return nil, err
	}
	if err := json.Unmarshal(more, &from); err != nil {
		return nil, err
	}
	if into == nil {
		return more, nil
	}
	for name, value := range from {
		i := slices.IndexFunc(layout, func(s section) bool { return s.name == name })
		have, ok := into[name]
		switch {
		case !ok && (i >= 0 || layout == nil):
			into[name] = value
		case i >= 0:
			merged, err := mergeJSON(have, value, layout[i].sections)
			if err != nil {
				return nil, fmt.Errorf("%s: %w", name, err)
			}
			into[name] = merged
		}
	}
	return json.Marshal(into)
}

// mergeProtobuf returns base with the entries that only more has. It appends them, since a
// decoder joins the occurrences of a message field.
func mergeProtobuf(base, more []byte, layout []section) ([]byte, error) {
	extra, err := newEntries([][]byte{base}, [][]byte{more}, section{sections: layout})
	if err != nil {
		return nil, err
	}
	return append(base, extra...), nil
}

// newEntries encodes a message of section s with the entries that more has and base lacks.
// Both are given as the occurrences of that message.
func newEntries(base, more [][]byte, s section) ([]byte, error) {
	var out []byte
	for _, child := range s.sections {
		have, offered, err := fieldOfBoth(base, more, child.field)
		if err != nil {
			return nil, err
		}
		extra, err := newEntries(have, offered, child)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", child.name, err)
		}
		if len(extra) > 0 {
			out = appendField(out, child.field, extra)
		}
	}
	if s.sections != nil {
		return out, nil
	}

	have, offered, err := fieldOfBoth(base, more, s.entries)
	if err != nil {
		return nil, err
	}
	const nameField = 1
	seen := make(map[string]bool, len(have))
	for i, entry := range slices.Concat(have, offered) {
		names, err := fieldOf([][]byte{entry}, nameField)
		if err != nil {
			return nil, err
		}
		if len(names) == 0 || seen[string(names[0])] {
			continue
		}
		seen[string(names[0])] = true
		if i >= len(have) {
			out = appendField(out, s.entries, entry)
		}
	}
	return out, nil
}

func fieldOfBoth(base, more [][]byte, field protowire.Number) (have, offered [][]byte, err error) {
	if have, err = fieldOf(base, field); err != nil {
		return nil, nil, err
	}
	offered, err = fieldOf(more, field)
	return have, offered, err
}

// fieldOf returns every occurrence of a length-delimited field in the messages.
func fieldOf(messages [][]byte, field protowire.Number) ([][]byte, error) {
	var values [][]byte
	for _, rest := range messages {
		for len(rest) > 0 {
			number, wireType, size := protowire.ConsumeField(rest)
			if size < 0 {
				return nil, protowire.ParseError(size)
			}
			if number == field && wireType == protowire.BytesType {
				_, _, tagSize := protowire.ConsumeTag(rest)
				value, _ := protowire.ConsumeBytes(rest[tagSize:])
				values = append(values, value)
			}
			rest = rest[size:]
		}
	}
	return values, nil
}

func appendField(out []byte, field protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(out, field, protowire.BytesType), value)
}
