package object

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/cespare/xxhash/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// TableAccept asks a member for objects together with their table cells, where it can give both.
// It goes with the query parameter includeObject=Object.
const TableAccept = "application/json;as=Table;v=v1;g=meta.k8s.io,application/json"

// MetadataAccept asks a member for an object's metadata alone, where it can give that.
const MetadataAccept = "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io,application/json"

const (
	listBufferBytes  = 128 << 10
	watchBufferBytes = 24 << 10
	replyBufferBytes = 8 << 10
	// envelopeBytes is the room for the event, table and cells around an object.
	envelopeBytes = 256 << 10
	// maxColumns bounds a table's width, because in a merged table one wide member widens every member's rows.
	maxColumns = 256
)

// Decoder reads one member's replies about one type, as tables or as plain objects. The objects that it returns are
// drafts: call Pack to keep one. See Parser.Parse.
type Decoder struct {
	Parser
	Type    *Type
	Cluster string
	// MaxBytes bounds one object.
	MaxBytes int
	// DatePaths, if set, is asked for the paths of a custom resource's date columns.
	DatePaths func() map[string]string
	Layout
}

// Layout is what a Decoder has learned from earlier tables. A watch sends its columns only once, so a Decoder
// that takes over from another needs that one's Layout.
type Layout struct {
	origin *Origin
	header uint64 // a hash of the column definitions that origin was made from
}

// Skipped reports whether an error is about one object only, so that the stream can go on.
func Skipped(err error) bool {
	return errors.Is(err, ErrMalformed) || errors.Is(err, jsonscan.ErrSyntax) || errors.Is(err, jsonscan.ErrTooLarge)
}

var errColumns = errors.New("the table's columns cannot be used")

// Unreadable reports whether a stream cannot go on because of what it has brought, and not because it broke off.
func Unreadable(err error) bool {
	return errors.Is(err, jsonscan.ErrNoEnd) || errors.Is(err, errColumns)
}

// value returns a stream's next value, which holds at most one object.
func (d *Decoder) value(s *jsonscan.Stream) ([]byte, error) {
	text, err := s.Value()
	if errors.Is(err, jsonscan.ErrTooLarge) {
		err = d.errTooLarge()
	}
	return text, err
}

func (d *Decoder) errTooLarge() error {
	return fmt.Errorf("%w: the limit for an object is %d bytes (--max-object-bytes)", jsonscan.ErrTooLarge, d.MaxBytes)
}

// parse parses one object. MaxBytes applies to the object alone, so that the limit is the same in a list, a
// table and an event.
func (d *Decoder) parse(text, cells []byte) (*Object, error) {
	if len(text) > d.MaxBytes {
		return nil, d.errTooLarge()
	}
	return d.Parse(d.Origin(), text, cells)
}

// Origin returns the origin of the objects that are being read. It is known from the first table.
func (d *Decoder) Origin() *Origin {
	if d.origin == nil {
		d.origin = &Origin{Type: d.Type, Cluster: d.Cluster, Columns: d.Type.Columns(nil, nil)}
	}
	return d.origin
}

// Tabular reports whether the objects came in a table.
func (o *Origin) Tabular() bool { return !o.Columns.implied }

func (d *Decoder) setColumns(header []byte) error {
	if len(header) <= len("null") {
		return nil
	}
	sum := xxhash.Sum64(header)
	if sum == d.header {
		return nil
	}
	width := 0
	for range jsonscan.Elements(header) {
		width++
	}
	if width > maxColumns || len(header) > envelopeBytes {
		return fmt.Errorf("%w: there are %d in %d bytes, and the limits are %d and %d", errColumns, width, len(header), maxColumns, envelopeBytes)
	}
	var definitions []metav1.TableColumnDefinition
	if err := json.Unmarshal(header, &definitions); err != nil {
		return fmt.Errorf("%w: %w", errColumns, err)
	}
	var paths map[string]string
	if d.DatePaths != nil && slices.ContainsFunc(definitions, isDate) {
		paths = d.DatePaths()
	}
	d.origin = &Origin{Type: d.Type, Cluster: d.Cluster, Columns: d.Type.Columns(definitions, paths)}
	d.header = sum
	return nil
}

// ReadList calls each for every item of a list or row of a table, with either the object or the
// reason that it was skipped. A reply that is not a whole list is an error, never an empty list.
func (d *Decoder) ReadList(r io.Reader, each func(*Object, error) error) (metav1.ListMeta, error) {
	return d.readList(r, func(s *jsonscan.Stream, isRow bool) error { return d.readItem(s, isRow, each) })
}

// ReadMetadataList is ReadList for a caller that wants only the JSON of each item's metadata, which is valid during
// the call. The items may be whole objects. One that cannot be read is an error.
func (d *Decoder) ReadMetadataList(r io.Reader, each func(metadata []byte) error) (metav1.ListMeta, error) {
	return d.readList(r, func(s *jsonscan.Stream, _ bool) error {
		item, err := d.value(s)
		if err != nil {
			return err
		}
		metadata := jsonscan.Find(item, "metadata")
		if metadata == nil {
			return fmt.Errorf("%w: it has no metadata", ErrMalformed)
		}
		return each(metadata)
	})
}

func (d *Decoder) readList(r io.Reader, readItem func(s *jsonscan.Stream, isRow bool) error) (meta metav1.ListMeta, err error) {
	s := jsonscan.NewPooledStream(r, listBufferBytes, d.MaxBytes+envelopeBytes, &d.Type.Buffers.list)
	defer s.Release()
	var kind string
	err = readSequence(s, '{', '}', func() error {
		quoted, err := s.Value()
		if err != nil {
			return err
		}
		key := string(jsonscan.Text(quoted))
		if err := s.Expect(':'); err != nil {
			return err
		}
		holdsItems := key == "rows" || key == "items"
		if next, _ := s.Peek(); next == '[' && holdsItems {
			return readSequence(s, '[', ']', func() error { return readItem(s, key == "rows") })
		}
		value, err := s.Value()
		switch {
		case err != nil:
			return err
		case holdsItems && string(value) != "null":
			return fmt.Errorf("the reply's %s are no array", key)
		case key == "kind":
			kind = string(jsonscan.Text(value))
		case key == "metadata":
			return json.Unmarshal(value, &meta)
		case key == "columnDefinitions":
			return d.setColumns(value)
		}
		return nil
	})
	if err == nil && (kind == "" || kind == "Status" || kind == d.Type.GVK.Kind && !strings.HasSuffix(kind, "Table")) {
		err = fmt.Errorf("the reply is of kind %.40q, not a list", kind)
	}
	return meta, err
}

func (d *Decoder) readItem(s *jsonscan.Stream, isRow bool, each func(*Object, error) error) error {
	var o *Object
	text, err := d.value(s)
	switch {
	case err != nil:
	case isRow:
		o, err = d.parseRow(s.Cursor(text))
	default:
		o, err = d.parse(text, nil)
	}
	if err != nil && !Skipped(err) {
		return err
	}
	return each(o, err)
}

func readSequence(s *jsonscan.Stream, opening, closing byte, element func() error) error {
	if err := s.Expect(opening); err != nil {
		return err
	}
	if empty, err := s.Accept(closing); empty || err != nil {
		return err
	}
	for {
		if err := element(); err != nil {
			return err
		}
		if more, err := s.Accept(','); err != nil {
			return err
		} else if !more {
			return s.Expect(closing)
		}
	}
}

func (d *Decoder) parseRow(c jsonscan.Cursor) (*Object, error) {
	var text, cells []byte
	for isObject := c.EnterObject(); isObject && (text == nil || cells == nil) && c.Item(); {
		key, _ := c.Key()
		switch value := c.Skip(); string(key) {
		case "object":
			text = value
		case "cells":
			cells = value
		}
	}
	if bytes.HasPrefix(text, []byte(`{"kind":"PartialObjectMetadata","apiVersion":"meta.k8s.io/`)) {
		return nil, fmt.Errorf("%w: the table holds only its metadata", ErrMalformed)
	}
	return d.parse(text, cells)
}

// ReadReply returns, as clean JSON, a reply that is about one object.
func (d *Decoder) ReadReply(r io.Reader) ([]byte, error) {
	return d.value(jsonscan.NewStream(r, replyBufferBytes, d.MaxBytes+envelopeBytes))
}

// ReadObject reads clean JSON that is one object, or a table of one row.
func (d *Decoder) ReadObject(text []byte) (*Object, error) {
	return d.readObject(text, jsonscan.At(text))
}

// readObject is ReadObject for a caller that already has a cursor at the text.
func (d *Decoder) readObject(text []byte, c jsonscan.Cursor) (*Object, error) {
	if !isTable(text) || !c.EnterObject() {
		return d.parse(text, nil)
	}
	for key, ok := c.Key(); ok; key, ok = c.Key() {
		switch string(key) {
		case "columnDefinitions":
			if err := d.setColumns(c.Skip()); err != nil {
				return nil, err
			}
		case "rows":
			if c.EnterArray() && c.Item() {
				return d.parseRow(c)
			}
		default:
			c.Skip()
		}
	}
	return nil, fmt.Errorf("%w: the table has no row", ErrMalformed)
}

func isTable(text []byte) bool {
	return bytes.HasPrefix(jsonscan.Find(text, "apiVersion"), []byte(`"meta.k8s.io/`)) && string(jsonscan.Find(text, "kind")) == `"Table"`
}

// Event is one event of a member's watch.
type Event struct {
	Type watch.EventType
	// Object is a draft. It is nil in a bookmark.
	Object *Object
	// Version is where the member's watch can be resumed.
	Version string
	// InitialEventsEnd marks the bookmark that ends a streaming list.
	InitialEventsEnd bool
}

// Events returns the stream that ReadEvent takes.
func (d *Decoder) Events(r io.Reader) *jsonscan.Stream {
	return jsonscan.NewPooledStream(r, watchBufferBytes, d.MaxBytes+envelopeBytes, &d.Type.Buffers.watch)
}

// ReadEvent returns the next event. An ERROR event is returned as its StatusError, and the clean
// end of the watch as io.EOF.
func (d *Decoder) ReadEvent(s *jsonscan.Stream) (Event, error) {
	text, err := d.value(s)
	if err != nil {
		return Event{}, err
	}
	event := Event{Type: watch.EventType(jsonscan.FindString(text, "type"))}
	var body []byte
	c := s.Cursor(text)
	if c.Seek("object") {
		body = new(c).Skip()
	}
	switch event.Type {
	case watch.Added, watch.Modified, watch.Deleted:
		event.Object, err = d.readObject(body, c)
		if err == nil {
			event.Version = event.Object.MemberVersion()
		}
		return event, err
	case watch.Bookmark:
		event.Version = jsonscan.FindString(body, "metadata", "resourceVersion")
		event.InitialEventsEnd = bytes.Contains(body, []byte(`"`+metav1.InitialEventsAnnotationKey+`"`))
		if isTable(body) { // the columns come with the first event, which may be this one
			err = d.setColumns(jsonscan.Find(body, "columnDefinitions"))
		}
		return event, err
	case watch.Error:
		failure := &apierrors.StatusError{}
		if err := json.Unmarshal(body, &failure.ErrStatus); err != nil {
			return event, fmt.Errorf("read the watch's error: %w", err)
		}
		return event, failure
	}
	return event, fmt.Errorf("%w: a watch event of type %.20q", ErrMalformed, event.Type)
}

// FromTable returns the object in the first row of a table, and any other clean JSON as it is.
func FromTable(text []byte) []byte {
	if isTable(text) {
		for row := range jsonscan.Elements(jsonscan.Find(text, "rows")) {
			return jsonscan.Find(row, "object")
		}
	}
	return text
}
