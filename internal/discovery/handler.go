// Package discovery tells clients what the fleet view serves: the union of the members' APIs and
// the gateway's own groups, as discovery documents, a version and OpenAPI.
package discovery

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/route"
)

const (
	// maxUnions bounds the views whose merged discovery is remembered.
	maxUnions = 16
	// maxDocumentCacheBytes bounds the merged OpenAPI documents that are remembered, compressed.
	maxDocumentCacheBytes = 32 << 20
	maxEditionBytes       = 8 << 20
	// maxDownloads bounds the requests for OpenAPI documents to all members together.
	maxDownloads = 3 * parallelFetches
)

// Options configure a Handler.
type Options struct {
	// Own is the gateway's own API. It gets requests whose context carries the caller.
	// Nil leaves the gateway's groups out.
	Own http.Handler
}

// Handler answers the fleet view's discovery, version and OpenAPI requests.
type Handler struct {
	set    *member.Set
	own    *ownAPI
	codecs runtime.NegotiatedSerializer

	firstWait firstWait
	unions    *lru[*union]
	fleet     atomic.Pointer[fleetTypes]

	editions  *lru[*edition]
	library   *library
	documents *lru[*document]
	turns     turns
	downloads *semaphore.Weighted
	silent    silentMembers
	merging   sync.Mutex // held while a merged OpenAPI document is written
}

// fleetTypes is the union of all members, valid until changed is closed.
type fleetTypes struct {
	changed <-chan struct{}
	*union
}

// New returns a Handler over the members of set.
func New(set *member.Set, opts Options) *Handler {
	return &Handler{
		set:       set,
		own:       &ownAPI{handler: opts.Own},
		codecs:    newCodecs(),
		firstWait: firstWait{set: set, deadlines: map[*member.Member]time.Time{}},
		unions:    newLRU[*union](maxUnions),
		editions:  newLRU[*edition](maxEditionBytes),
		library:   newLibrary(maxLibraryBytes),
		turns:     turns{taken: map[string]chan struct{}{}},
		downloads: semaphore.NewWeighted(maxDownloads),
		documents: newLRU[*document](maxDocumentCacheBytes),
		silent:    silentMembers{until: map[string]time.Time{}},
	}
}

// Serve answers a request for /api, /apis and their groups and versions, /version or /openapi,
// about the members in view. Any other path gets a 404 Status.
func (h *Handler) Serve(w http.ResponseWriter, req *http.Request, inner *url.URL, members []*member.Member) {
	if err := h.serve(w, req, strings.Trim(inner.Path, "/"), members); err != nil {
		route.WriteError(w, err)
	}
}

func (h *Handler) serve(w http.ResponseWriter, req *http.Request, path string, members []*member.Member) error {
	root, rest, _ := strings.Cut(path, "/")
	if root != "api" && root != "apis" && root != "openapi" && path != "version" {
		return notFound(path)
	}
	if req.Method != http.MethodGet && req.Method != http.MethodHead {
		return statusError(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed,
			"/%s does not take %s; use GET", path, req.Method)
	}
	h.firstWait.forMembers(req.Context(), members)

	switch root {
	case "version":
		serveVersion(w, members)
		return nil
	case "openapi":
		return h.serveOpenAPI(w, req, rest, members)
	default:
		return h.serveDiscovery(w, req, path, members)
	}
}

// Find returns a type as the whole fleet knows it. A hit takes no lock and allocates nothing while
// no member changes. On a miss it waits for new members, has discovery read again and looks once
// more. The gateway's own groups are not the members' types and are never found. The caller must
// not change the result's Verbs.
func (h *Handler) Find(ctx context.Context, gvr schema.GroupVersionResource) (member.Resource, bool) {
	if IsOwnGroup(gvr.Group) {
		return member.Resource{}, false
	}
	if r, ok := h.fleetTypes().resources[gvr]; ok {
		return r, true
	}
	h.firstWait.forFleet(ctx)
	if r, ok := h.readFleetTypes().resources[gvr]; ok {
		return r, true
	}
	h.set.RefreshAPIs(ctx)
	r, ok := h.readFleetTypes().resources[gvr]
	return r, ok
}

func (h *Handler) fleetTypes() *fleetTypes {
	known := h.fleet.Load()
	if known == nil {
		return h.readFleetTypes()
	}
	select {
	case <-known.changed:
		return h.readFleetTypes()
	default:
		return known
	}
}

func (h *Handler) readFleetTypes() *fleetTypes {
	// The channel is taken first, so a result that is already out of date is never trusted again.
	known := &fleetTypes{changed: h.set.Changed()}
	known.union = h.unionOf(h.set.List(), nil)
	h.fleet.Store(known)
	return known
}

func notFound(path string) error {
	return statusError(http.StatusNotFound, metav1.StatusReasonNotFound,
		"no cluster in this view serves /%s; kubectl api-resources lists what they serve", path)
}

func statusError(code int32, reason metav1.StatusReason, format string, args ...any) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{
		Status: metav1.StatusFailure, Code: code, Reason: reason, Message: fmt.Sprintf(format, args...),
	}}
}
