package apidocs

import (
	"bytes"
	"container/list"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/klauspost/compress/s2"
)

const (
	// maxDocumentBytes bounds one OpenAPI document of a member.
	maxDocumentBytes = 64 << 20
	// maxLibraryBytes bounds the members' documents that are kept. Those being read may take as much again.
	maxLibraryBytes = 48 << 20
	// entryBytes is what an entry takes beside its name and text.
	entryBytes   = 192
	pointerBytes = 8
)

type digest = [sha256.Size]byte

// entry is a path, a schema or another field of a document, as it is encoded there.
type entry struct {
	place
	sum    digest
	packed []byte
	size   int
	users  int // guarded by the library's lock
}

func (e *entry) cost() int { return entryBytes + len(e.name) + len(e.packed) }

// parts is a member's document. It is immutable, and stays readable after the library has dropped it.
type parts struct {
	sum     digest
	entries []*entry
	size    int
}

// library keeps the members' documents. Most of what they hold is the same in all, and is kept once.
type library struct {
	limit int

	mu        sync.Mutex // guards all below
	bytes     int
	entries   map[digest]*entry
	documents map[digest]*list.Element
	order     list.List // of *parts, the longest unused first
}

func newLibrary(limit int) *library {
	return &library{limit: limit, entries: map[digest]*entry{}, documents: map[digest]*list.Element{}}
}

func (l *library) find(sum digest) *parts {
	l.mu.Lock()
	defer l.mu.Unlock()
	kept := l.documents[sum]
	if kept == nil {
		return nil
	}
	l.order.MoveToBack(kept)
	return kept.Value.(*parts)
}

// read adds a document, entry by entry as it arrives.
func (l *library) read(r io.Reader, f format) (*parts, error) {
	doc, whole, one := &parts{}, sha256.New(), sha256.New()
	split := splitProtobuf
	if f.accept == jsonType {
		split = splitJSON
	}
	var packed []byte
	err := split(r, f.layout, func(at place, text []byte) error {
		doc.size += len(text) + entryBytes
		if doc.size > maxDocumentBytes {
			return fmt.Errorf("its document is larger than %d MiB", maxDocumentBytes>>20)
		}
		var sum digest
		one.Reset()
		_, _ = fmt.Fprintf(one, "%s %s %d ", f.accept, at.section, len(at.name))
		_, _ = one.Write(text)
		_, _ = whole.Write(one.Sum(sum[:0]))
		e, err := l.use(sum, nil)
		if e == nil && err == nil {
			packed = s2.Encode(packed[:cap(packed)], text) //nolint:staticcheck // the cache needs s2 anyway, for its dictionaries
			e, err = l.use(sum, &entry{place: at, sum: sum, packed: bytes.Clone(packed), size: len(text)})
		}
		if err == nil {
			doc.entries = append(doc.entries, e)
		}
		return err
	})
	whole.Sum(doc.sum[:0])

	l.mu.Lock()
	defer l.mu.Unlock()
	if err != nil || l.documents[doc.sum] != nil {
		l.releaseLocked(doc)
		return doc, err
	}
	l.documents[doc.sum] = l.order.PushBack(doc)
	l.shrinkLocked()
	return doc, nil
}

// use counts one more user of an entry. If the library lacks it, it takes the one offered, which may be nil.
func (l *library) use(sum digest, offered *entry) (*entry, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.bytes > 2*l.limit {
		l.shrinkLocked()
		if l.bytes > 2*l.limit {
			return nil, errors.New("the documents that are being read are too large together")
		}
	}
	e := l.entries[sum]
	if e == nil {
		e = offered
		if e == nil {
			return nil, nil
		}
		l.entries[sum], l.bytes = e, l.bytes+e.cost()
	}
	e.users, l.bytes = e.users+1, l.bytes+pointerBytes
	return e, nil
}

func (l *library) shrinkLocked() {
	for l.bytes > l.limit && l.order.Len() > 0 {
		oldest := l.order.Remove(l.order.Front()).(*parts)
		delete(l.documents, oldest.sum)
		l.releaseLocked(oldest)
	}
}

func (l *library) releaseLocked(doc *parts) {
	for _, e := range doc.entries {
		l.bytes -= pointerBytes
		e.users--
		if e.users == 0 {
			delete(l.entries, e.sum)
			l.bytes -= e.cost()
		}
	}
}
