package cache

import (
	"context"
	"errors"
	"io"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

// stallTimeout ends a request that brings nothing for this long.
const stallTimeout = time.Minute

// request returns a list or watch of a type as the gateway. It asks for a table with whole
// objects, so that one stream brings both the objects and their cells.
func (t *Type) request(verb, namespace string, query url.Values) member.Request {
	if !t.Resource.Namespaced {
		namespace = ""
	}
	query.Set("includeObject", string(metav1.IncludeObject))
	return member.Request{AsGateway: true, Verb: verb, Resource: t.Resource.GVR, Namespace: namespace, Query: query, Accept: object.TableAccept}
}

// smallestList returns a list of one object's metadata. It names no version, so that the member
// cannot answer from a watch cache that has fallen behind.
func (t *Type) smallestList(namespace string) member.Request {
	request := t.request("list", namespace, url.Values{})
	request.Query, request.Accept = url.Values{"limit": {"1"}}, "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io,application/json"
	return request
}

// open sends the reflector's own list or watch, and notes the reply's warnings.
func (r *reflector) open(ctx context.Context, verb string, query url.Values) (io.ReadCloser, error) {
	resp, err := r.conn.Open(ctx, r.typ.request(verb, r.namespace, query))
	if err != nil {
		return nil, err
	}
	r.warnings = member.AppendWarnings(r.warnings, resp.Header)
	return resp.Body, nil
}

func (r *reflector) openWatch(ctx context.Context, version string, timeout time.Duration) (io.ReadCloser, error) {
	return r.open(ctx, "watch", url.Values{
		"resourceVersion": {version}, "allowWatchBookmarks": {"true"}, "timeoutSeconds": {strconv.Itoa(int(timeout.Seconds()))},
	})
}

// readerFunc lets a function observe each read of a body.
type readerFunc func([]byte) (int, error)

func (r readerFunc) Read(p []byte) (int, error) { return r(p) }

// readPage calls each for every object in one page of the list.
func (r *reflector) readPage(ctx context.Context, query url.Values, slot *listSlot, each func(*object.Object, error) error) (metav1.ListMeta, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallTimeout, func() { cancel(errors.New("the member sent nothing for a minute")) })
	defer stall.Stop()
	body, err := r.open(ctx, "list", query)
	if err != nil {
		return metav1.ListMeta{}, err
	}
	defer func() { _ = body.Close() }()
	return r.decoder.ReadList(readerFunc(func(p []byte) (int, error) {
		n, err := body.Read(p)
		stall.Reset(stallTimeout)
		slot.bytes.Add(int64(n))
		r.owner.progress.Store(time.Now().UnixNano())
		return n, err
	}), each)
}

// fetch returns an object, or nil if there is none, and the member's version at that instant. It
// lists by name, because the credential may lack the right to get.
func (r *reflector) fetch(ctx context.Context, n objectName) (current *object.Object, version string, err error) {
	byName := url.Values{"fieldSelector": {fields.OneTermEqualSelector("metadata.name", n.name).String()}}
	resp, err := r.conn.Open(ctx, r.typ.request("list", n.namespace, byName))
	if err != nil {
		return nil, "", err
	}
	defer func() { _ = resp.Body.Close() }()
	decoder := r.newDecoder(ctx)
	meta, err := decoder.ReadList(resp.Body, func(draft *object.Object, err error) error {
		if err == nil && draft.Key() == object.NewKey(n.namespace, n.name, r.member.Name) {
			current = new(decoder.Pack())
		}
		return err
	})
	return current, meta.ResourceVersion, err
}

// currentVersion returns the version at which the member would list now.
func (r *reflector) currentVersion(ctx context.Context) (string, error) {
	var list struct{ Metadata metav1.ListMeta }
	err := r.readJSON(ctx, r.typ.smallestList(r.namespace), &list)
	return list.Metadata.ResourceVersion, err
}

func (r *reflector) newDecoder(ctx context.Context) *object.Decoder {
	return &object.Decoder{
		Type: r.typ.objects, Cluster: r.member.Name, MaxBytes: r.typ.cache.opts.MaxObjectBytes,
		DatePaths: func() map[string]string { return r.datePaths(ctx) },
	}
}

// datePaths reads the paths of the type's date columns from its CRD. It returns none if the CRD
// cannot be read. A column whose path is not otherwise known then keeps the member's text.
func (r *reflector) datePaths(ctx context.Context) map[string]string {
	var crd struct {
		Spec struct {
			Versions []struct {
				Name                     string
				AdditionalPrinterColumns []struct{ Name, Type, JSONPath string }
			}
		}
	}
	gvr, paths := r.typ.Resource.GVR, map[string]string{}
	crds := schema.GroupVersionResource{Group: "apiextensions.k8s.io", Version: "v1", Resource: "customresourcedefinitions"}
	if err := r.readJSON(ctx, member.Request{AsGateway: true, Resource: crds, Name: gvr.GroupResource().String()}, &crd); err != nil {
		return nil
	}
	for _, version := range crd.Spec.Versions {
		for _, column := range version.AdditionalPrinterColumns {
			if version.Name == gvr.Version && column.Type == "date" {
				paths[column.Name] = column.JSONPath
			}
		}
	}
	return paths
}

func (r *reflector) readJSON(ctx context.Context, request member.Request, into any) error {
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	return r.conn.ReadJSON(ctx, request, int64(r.typ.cache.opts.MaxObjectBytes), into)
}

const (
	// maxLists bounds the lists of one type that are under way, since each holds buffers.
	maxLists = 16
	// slotBytesPerSecond is the least that a list must bring to keep its slot. A slower one goes on
	// without a slot, so that slow members keep no others waiting.
	slotBytesPerSecond = 128 << 10
)

// listSlot is one list's place among maxLists.
type listSlot struct {
	release func()       // must be called when the list ends
	bytes   atomic.Int64 // what the list has brought in the current second
}

// takeListSlot waits for a place in slots.
func takeListSlot(ctx context.Context, slots *semaphore.Weighted) (*listSlot, error) {
	if err := slots.Acquire(ctx, 1); err != nil {
		return nil, err
	}
	s := &listSlot{}
	ctx, cancel := context.WithCancel(ctx)
	var meter sync.WaitGroup
	meter.Go(func() {
		defer slots.Release(1)
		for fast := true; fast && wakeup.Sleep(ctx, time.Second); {
			fast = s.bytes.Swap(0) >= slotBytesPerSecond
		}
	})
	s.release = func() {
		cancel()
		meter.Wait()
	}
	return s, nil
}
