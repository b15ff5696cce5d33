package apidocs

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/munnerz/goautoneg"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/handler3"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/member"
)

const (
	jsonType = "application/json"
	v2Path   = "/openapi/v2"
	v3Path   = "/openapi/v3"
)

// format is one encoding of one version of OpenAPI.
type format struct {
	accept      string // what members are asked for
	contentType string
	layout      section
}

// negotiate chooses between JSON and protobuf for OpenAPI "v2" or "v3".
func negotiate(req *http.Request, version string, layout section) (format, error) {
	// Clients ask with "@", which is not valid in a Content-Type.
	protobuf := "application/com.github.proto-openapi.spec." + version
	asked, answered := protobuf+"@v1.0+protobuf", protobuf+".v1.0+protobuf"
	switch goautoneg.Negotiate(cmp.Or(req.Header.Get("Accept"), jsonType), []string{jsonType, asked, answered}) {
	case jsonType:
		return format{jsonType, jsonType, layout}, nil
	case asked, answered:
		return format{asked, answered, layout}, nil
	}
	return format{}, apistatus.Errorf(http.StatusNotAcceptable, metav1.StatusReasonNotAcceptable,
		"OpenAPI %s is served as %s or %s", version, jsonType, answered)
}

// serveOpenAPI answers the path below /openapi/.
func (h *Handler) serveOpenAPI(w http.ResponseWriter, req *http.Request, path string, members []*member.Member) error {
	parts := strings.Split(path, "/")
	switch {
	case path == "v2":
		return h.serveV2(w, req, members)
	case path == "v3":
		return h.serveV3Index(w, req, members)
	case len(parts) == 3 && parts[0] == "v3" && parts[1] == "api":
		return h.serveV3(w, req, schema.GroupVersion{Version: parts[2]}, members)
	case len(parts) == 4 && parts[0] == "v3" && parts[1] == "apis" && parts[2] != "":
		return h.serveV3(w, req, schema.GroupVersion{Group: parts[2], Version: parts[3]}, members)
	}
	return notFound("openapi/" + path)
}

func (h *Handler) serveV2(w http.ResponseWriter, req *http.Request, members []*member.Member) error {
	f, err := negotiate(req, "v2", v2Layout())
	if err != nil {
		return err
	}
	found, missing := h.gather(req.Context(), members, nil, v2Path, f)
	own, err := h.fetchOwn(req.Context(), v2Path, f)
	if err != nil {
		return err
	}
	// The members describe shared types such as Secret, unless one would hide the gateway's kinds.
	if slices.ContainsFunc(found, hasOwnGroup) {
		found = slices.Insert(found, 0, own)
	} else {
		found = append(found, own)
	}
	return h.serveMerged(w, req, v2Path, f, found, missing)
}

func hasOwnGroup(c *candidate) bool {
	return slices.ContainsFunc(c.state.APIs.Groups, func(g apiGroup) bool { return discovery.IsOwnGroup(g.Name) })
}

func (h *Handler) serveV3(w http.ResponseWriter, req *http.Request, gv schema.GroupVersion, members []*member.Member) error {
	f, err := negotiate(req, "v3", v3Layout())
	if err != nil {
		return err
	}
	path := v3Path + "/" + indexKey(gv)
	if discovery.IsOwnGroup(gv.Group) || gv == fleetv1.SchemeGroupVersion {
		own, err := h.fetchOwn(req.Context(), path, f)
		if err != nil {
			return err
		}
		return h.serveMerged(w, req, path, f, []*candidate{own}, nil)
	}
	found, missing := h.gather(req.Context(), members, &gv, path, f)
	return h.serveMerged(w, req, path, f, found, missing)
}

func (h *Handler) fetchOwn(ctx context.Context, path string, f format) (*candidate, error) {
	own := &candidate{source: source{path: path, format: f}}
	own.doc, own.err = h.current(ctx, own.source, time.Now())
	if errors.Is(own.err, errNoDocument) {
		return nil, notFound(path[1:])
	}
	if own.err != nil {
		return nil, errOwnDocument(path, own.err)
	}
	return own, nil
}

func errOwnDocument(path string, cause error) error {
	return apistatus.Unavailable("read the gateway's own %s: %v", path, cause)
}

func (h *Handler) serveMerged(w http.ResponseWriter, req *http.Request, path string, f format, found, missing []*candidate) error {
	if len(found) == 0 && len(missing) > 0 {
		return apierrors.NewServiceUnavailable(describeMissing(missing))
	}
	if len(found) == 0 {
		return notFound(path[1:])
	}
	doc, err := h.merged(req.Context(), f, found)
	if err != nil {
		return err
	}
	for _, i := range doc.lacks {
		missing = append(missing, found[i])
	}
	return doc.serve(w, req, f.contentType, missing)
}

// merged returns the first document with what only the later ones have. A crowd of clients shares the result.
func (h *Handler) merged(ctx context.Context, f format, found []*candidate) (*document, error) {
	sums := sha256.New()
	for _, c := range found {
		_, _ = sums.Write(c.doc.sum[:])
	}
	key := string(sums.Sum(nil))
	end, err := h.turns.take(ctx, key)
	if err != nil {
		return nil, err
	}
	defer end()
	if doc, ok := h.documents.get(key); ok {
		return doc, nil
	}
	var m merger
	var lacks []int
	asKeyed := true
	for i, c := range found {
		content, err := h.partsOf(ctx, c.source, c.doc)
		asKeyed = asKeyed && err == nil && content.sum == c.doc.sum
		if err == nil {
			err = m.add(content)
		}
		if err != nil && c.member == nil {
			return nil, errOwnDocument(c.path, err)
		} else if err != nil {
			lacks = append(lacks, i)
		}
	}
	if len(lacks) == len(found) {
		return nil, apierrors.NewServiceUnavailable(describeMissing(found))
	}
	h.merging.Lock()
	defer h.merging.Unlock()
	doc, err := newDocument(func(w io.Writer) error { return m.write(w, f) })
	if err != nil {
		return nil, err
	}
	doc.lacks = lacks
	if asKeyed {
		h.documents.put(key, doc, entryBytes+len(doc.gzipped))
	}
	return doc, nil
}

// serveV3Index lists each group-version with a hash of its sources' hashes. The URLs start at
// /openapi/v3, which makes clients put their own path prefix in front.
func (h *Handler) serveV3Index(w http.ResponseWriter, req *http.Request, members []*member.Member) error {
	f, sources := format{accept: jsonType, layout: section{sections: []section{{name: "paths"}}}}, map[string][]*entry{}
	found, missing := h.gather(req.Context(), members, nil, v3Path, f)
	covered := map[schema.GroupVersionResource]bool{}
	for _, c := range found {
		index, err := h.indexOf(req.Context(), c)
		if err != nil {
			missing = append(missing, c)
			continue
		}
		for _, t := range c.types {
			if covered[t] {
				continue
			}
			key := indexKey(t.GroupVersion())
			if e := index[key]; e != nil {
				covered[t] = true
				if !slices.Contains(sources[key], e) {
					sources[key] = append(sources[key], e)
				}
			}
		}
	}
	if err := h.addOwnSources(req.Context(), f, sources); err != nil {
		return err
	}

	index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
	for key, entries := range sources {
		hash := sha256.New()
		for _, e := range entries {
			_, _ = hash.Write(e.sum[:])
		}
		index.Paths[key] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: fmt.Sprintf("%s/%s?hash=%X", v3Path, key, hash.Sum(nil))}
	}
	doc, err := newDocument(func(w io.Writer) error { return json.NewEncoder(w).Encode(index) })
	if err != nil {
		return err
	}
	return doc.serve(w, req, jsonType, missing)
}

func (h *Handler) addOwnSources(ctx context.Context, f format, sources map[string][]*entry) error {
	own, err := h.fetchOwn(ctx, v3Path, f)
	if err != nil {
		return err
	}
	index, err := h.indexOf(ctx, own)
	if err != nil {
		return errOwnDocument(v3Path, err)
	}
	for key, e := range index {
		if parts := strings.Split(key, "/"); len(parts) == 3 && discovery.IsOwnGroup(parts[1]) || key == indexKey(fleetv1.SchemeGroupVersion) {
			sources[key] = []*entry{e}
		}
	}
	return nil
}

// indexOf returns a source's entry for each group-version. It holds the hash of that one's document.
func (h *Handler) indexOf(ctx context.Context, c *candidate) (map[string]*entry, error) {
	content, err := h.partsOf(ctx, c.source, c.doc)
	if err != nil {
		return nil, err
	}
	index := make(map[string]*entry, len(content.entries))
	for _, e := range content.entries {
		index[e.name] = e
	}
	return index, nil
}

func indexKey(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return "api/" + gv.Version
	}
	return "apis/" + gv.String()
}
