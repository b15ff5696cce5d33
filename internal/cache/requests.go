package cache

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

const (
	// maxLists bounds one type's lists under way, since each holds buffers.
	maxLists = 16
	// A list that brings less than this in a second gives its slot to the next and goes on
	// without, so that slow members keep no others waiting.
	slotBytesPerSecond = 128 << 10
	// stallTimeout ends a request that brings nothing for this long.
	stallTimeout = time.Minute

	metadataAccept = "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io,application/json"
)

var errStalled = errors.New("the member sent nothing for a minute")

// slot is a list's turn.
type slot struct {
	release func()
	bytes   atomic.Int64
}

func (f *feed) takeSlot(ctx context.Context) (*slot, error) {
	select {
	case f.typ.lists <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	s, done := &slot{}, make(chan struct{})
	var pace sync.WaitGroup
	pace.Go(func() {
		defer func() { <-f.typ.lists }()
		tick := time.NewTicker(time.Second)
		defer tick.Stop()
		for {
			select {
			case <-done:
				return
			case <-tick.C:
				if s.bytes.Swap(0) < slotBytesPerSecond {
					return
				}
			}
		}
	})
	s.release = func() {
		close(done)
		pace.Wait()
	}
	return s, nil
}

// readerFunc lets a function observe each read of a body.
type readerFunc func([]byte) (int, error)

func (r readerFunc) Read(p []byte) (int, error) { return r(p) }

func (f *feed) page(ctx context.Context, query url.Values, s *slot, each func(*object.Object, error) error) (metav1.ListMeta, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	stall := time.AfterFunc(stallTimeout, func() { cancel(errStalled) })
	defer stall.Stop()
	query.Set("includeObject", string(metav1.IncludeObject))
	body, err := f.getObjects(ctx, query)
	if err != nil {
		return metav1.ListMeta{}, err
	}
	defer func() { _ = body.Close() }()
	return f.decoder.ReadList(readerFunc(func(p []byte) (int, error) {
		n, err := body.Read(p)
		stall.Reset(stallTimeout)
		s.bytes.Add(int64(n))
		f.progress.Store(time.Now().UnixNano())
		return n, err
	}), each)
}

func (f *feed) openWatch(ctx context.Context, version string, timeout time.Duration) (io.ReadCloser, error) {
	return f.getObjects(ctx, url.Values{
		"watch": {"true"}, "resourceVersion": {version}, "allowWatchBookmarks": {"true"},
		"timeoutSeconds": {strconv.Itoa(int(timeout.Seconds()))}, "includeObject": {string(metav1.IncludeObject)},
	})
}

// getObjects sends the feed's list or watch, and notes the reply's warnings.
func (f *feed) getObjects(ctx context.Context, query url.Values) (io.ReadCloser, error) {
	resp, err := f.conn.Own(member.NewGet(ctx, f.typ.Resource.Path(f.namespace), query, object.TableAccept))
	if err != nil {
		return nil, err
	}
	if err := member.Failure(resp); err != nil {
		_ = resp.Body.Close()
		return nil, err
	}
	f.warnings = withWarnings(f.warnings, resp.Header)
	return resp.Body, nil
}

// currentVersion returns the version at which the member would list now.
func (f *feed) currentVersion(ctx context.Context) (string, error) {
	var list struct{ Metadata metav1.ListMeta }
	err := f.getJSON(ctx, f.typ.Resource.Path(f.namespace), url.Values{"limit": {"1"}}, metadataAccept, &list)
	return list.Metadata.ResourceVersion, err
}

// datePaths reads the paths of the type's date columns from its CRD. Without the right to, there
// are none, and a column whose path is not otherwise known keeps the member's text.
func (f *feed) datePaths(ctx context.Context) map[string]string {
	var crd struct {
		Spec struct {
			Versions []struct {
				Name                     string
				AdditionalPrinterColumns []struct{ Name, Type, JSONPath string }
			}
		}
	}
	gvr, paths := f.typ.Resource.GVR, map[string]string{}
	if f.getJSON(ctx, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"+gvr.GroupResource().String(), nil, "application/json", &crd) != nil {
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

func (f *feed) getJSON(ctx context.Context, path string, query url.Values, accept string, into any) error {
	ctx, cancel := context.WithTimeout(ctx, stallTimeout)
	defer cancel()
	body, err := f.get(ctx, path, query, accept)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	return json.NewDecoder(io.LimitReader(body, int64(f.typ.cache.opts.MaxObjectBytes))).Decode(into)
}

func (f *feed) get(ctx context.Context, path string, query url.Values, accept string) (io.ReadCloser, error) {
	return f.conn.OwnBody(member.NewGet(ctx, path, query, accept))
}
