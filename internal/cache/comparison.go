package cache

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// maxDifferences bounds the names that one page can add to a comparison, as a member may ignore the limit.
const maxDifferences = 100_000

var errDiffers = relistError{errors.New("the member's objects differ from those that its watch has brought")}

// comparison holds the store against a list of the objects' metadata, while the watch runs.
//
// It takes the stored objects and the watch's version at one instant, before the first page. An object that is listed at
// a later version is left to the watch. Any other has not changed since that instant, so the store must have had
// precisely that state. This holds even if the pages are of different versions.
type comparison struct {
	r *reflector
	pager
	done    bool
	version string
	held    map[object.Key]*store.Entry
	listed  sets.Set[*store.Entry]

	unpacked object.Unpacked
	metadata []byte
}

func newComparison(r *reflector) *comparison {
	r.mu.Lock()
	defer r.mu.Unlock()
	return &comparison{r: r, version: r.position.Version, held: r.heldEntries(), listed: sets.New[*store.Entry]()}
}

// readPage returns the objects of the next page that the store lacks or has wrong. After an error, it can be called again.
func (c *comparison) readPage(ctx context.Context, slot *listSlot) ([]objectName, error) {
	r, differing := c.r, sets.New[objectName]()
	err := r.requestPage(ctx, slot, r.typ.metadataList(r.namespace, c.query()), func(_ http.Header, body io.Reader) error {
		meta, err := r.newDecoder(nil).ReadMetadataList(body, func(metadata []byte) error {
			n := objectName{jsonscan.FindString(metadata, "namespace"), jsonscan.FindString(metadata, "name")}
			if r.mayHold(n) && !c.agrees(c.held[n.key(r.member)], metadata) {
				differing.Insert(n)
			}
			if len(differing) > maxDifferences {
				return errDiffers
			}
			return nil
		})
		switch {
		case err != nil:
			return err
		case older(meta.ResourceVersion, c.version):
			return errWentBack
		}
		return c.advance(meta)
	})
	if c.renew(err) {
		return nil, nil
	}
	c.done = err == nil && c.token == ""
	return differing.UnsortedList(), err
}

// agrees reports whether an object's listed metadata fits its stored state, which may be nil.
func (c *comparison) agrees(held *store.Entry, metadata []byte) bool {
	if held != nil {
		c.listed.Insert(held)
	}
	version := jsonscan.FindString(metadata, "resourceVersion")
	if older(c.version, version) {
		return true
	}
	if held == nil || held.MemberVersion() != version {
		return false
	}
	// A restored etcd gives the same versions out again.
	c.unpacked.Unpack(&held.Object)
	c.metadata = c.unpacked.AppendMetadata(c.metadata[:0], object.Style{Naming: object.Unchanged})
	return sameJSON(c.metadata, metadata)
}

// sameJSON ignores the order of fields, which in a custom resource differs between the object and its metadata alone.
func sameJSON(a, b []byte) bool {
	var x, y any
	return bytes.Equal(a, b) || json.Unmarshal(a, &x) == nil && json.Unmarshal(b, &y) == nil && reflect.DeepEqual(x, y)
}

// unlisted returns the objects that no page has shown, and for which no event has come either.
func (c *comparison) unlisted() (names []objectName) {
	for _, e := range c.held {
		if c.listed.Has(e) {
			continue
		}
		if now := c.r.typ.entry(c.r.member, e.Namespace(), e.Name()); now != nil && now.Version == e.Version {
			names = append(names, objectName{e.Namespace(), e.Name()})
		}
	}
	return names
}

// repair brings a store up to date that lacks changes from before the watch. It fetches what a comparison finds. That
// ends however long it takes, because the watch already brings all later changes.
type repair struct {
	*comparison
	toFetch []objectName
}

func newRepair(r *reflector) *repair { return &repair{comparison: newComparison(r)} }

// run returns nil when the store is complete. After an error, it can be called again.
func (p *repair) run(ctx context.Context) error {
	for {
		done, err := p.r.refresh(ctx, p.toFetch)
		p.toFetch = slices.DeleteFunc(p.toFetch, sets.New(done...).Has)
		if err != nil || p.done {
			return err
		}
		slot, err := p.r.typ.cache.workload.takeListSlot(ctx, p.r.typ.listSlots)
		if err != nil {
			return err
		}
		differing, err := p.readPage(ctx, slot)
		slot.release()
		if err != nil {
			return err
		}
		if p.r.overflow.any() {
			differing = slices.DeleteFunc(differing, func(n objectName) bool { return p.held[n.key(p.r.member)] == nil })
		}
		if p.toFetch = differing; p.done {
			p.toFetch = append(p.toFetch, p.unlisted()...)
		}
	}
}
