package cache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

// source is one type in one member, in one namespace or in all, and the way to ask for it. Its methods
// are safe for concurrent use.
type source struct {
	owner     *clusterSync
	typ       *Type
	member    *Member
	namespace string
	conn      atomic.Pointer[member.Conn]
	// layout is that of the last table in a list or a watch, or nil. It saves each new decoder a request for the CRD.
	layout atomic.Pointer[object.Layout]
}

// openWatch sends a watch that lasts for timeout. It calls sending when its turn has come, and cancel, which
// must end ctx, if no reply begins.
func (src *source) openWatch(ctx context.Context, cancel context.CancelCauseFunc, version string, timeout time.Duration, sending func()) (*http.Response, error) {
	request := src.typ.request("watch", src.namespace, url.Values{
		"resourceVersion": {version}, "allowWatchBookmarks": {"true"}, "timeoutSeconds": {strconv.Itoa(int(timeout.Seconds()))},
	})
	replied, err := src.typ.cache.workload.start(ctx)
	if err != nil {
		return nil, err
	}
	defer replied()
	sending()
	defer timeRequest(&request, stallTimeout, cancel).Stop()
	return src.conn.Load().Open(ctx, request)
}

// fetch returns an object, or nil if there is none, and the member's version at that instant. It
// lists by name, because the credential may lack the right to get.
func (src *source) fetch(ctx context.Context, n objectName) (current *object.Object, version string, err error) {
	byName := url.Values{"fieldSelector": {fields.OneTermEqualSelector("metadata.name", n.name).String()}}
	err = exchange(ctx, src.conn.Load(), src.typ.request("list", n.namespace, byName), listInterval, func(resp *http.Response, _ *time.Timer) error {
		decoder := src.newDecoder(func() map[string]string { return src.datePaths(ctx) })
		meta, err := decoder.ReadList(resp.Body, func(draft *object.Object, err error) error {
			if err == nil && draft.Key() == n.key(src.member) {
				current = new(decoder.Pack())
			}
			return err
		})
		version = meta.ResourceVersion
		return err
	})
	return current, version, err
}

// currentVersion lists one object's metadata, and returns the list's version, or "" if the reply does not tell.
// The request names no version, so that the member cannot answer from a watch cache that has fallen behind.
func (src *source) currentVersion(ctx context.Context, timeout time.Duration) (string, error) {
	var list struct{ Metadata metav1.ListMeta }
	err := readJSON(ctx, src.conn.Load(), src.typ.metadataList(src.namespace, url.Values{"limit": {"1"}}), timeout, maxSmallReply, &list)
	if errors.Is(err, errUnreadable) {
		return "", nil // some servers ignore the limit
	}
	return list.Metadata.ResourceVersion, err
}

func (src *source) newDecoder(datePaths func() map[string]string) *object.Decoder {
	decoder := &object.Decoder{Type: src.typ.Objects, Cluster: src.member.Name, MaxBytes: src.typ.cache.opts.MaxObjectBytes, DatePaths: datePaths}
	if layout := src.layout.Load(); layout != nil {
		decoder.Layout = *layout
	}
	return decoder
}

// keepLayout has later decoders go on from one that has read a list or a watch.
func (src *source) keepLayout(decoder *object.Decoder) {
	if old := src.layout.Load(); old == nil || *old != decoder.Layout {
		src.layout.Store(new(decoder.Layout))
	}
}

// heldEntries returns what the store has of the reflector's objects.
func (src *source) heldEntries() map[object.Key]*store.Entry {
	held := map[object.Key]*store.Entry{}
	for _, e := range src.typ.Store.Entries(src.member.Cluster) {
		if src.namespace == "" || e.Namespace() == src.namespace {
			held[e.Key()] = e
		}
	}
	return held
}

// validate takes the decoder's results, and returns why the object cannot be stored, or nil.
func (src *source) validate(draft *object.Object, err error) error {
	if err == nil && !src.mayHold(objectName{draft.Namespace(), draft.Name()}) {
		return fmt.Errorf("%w: it has no name, or is in the wrong namespace", object.ErrMalformed)
	}
	return err
}

func (src *source) mayHold(n objectName) bool {
	return n.name != "" && n.namespace == cmp.Or(src.namespace, n.namespace) && (n.namespace != "") == src.typ.Resource.Namespaced
}
