package discovery

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/munnerz/goautoneg"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/kube-openapi/pkg/handler3"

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
	merge       func(base, more []byte) ([]byte, error)
}

// negotiate chooses between JSON and protobuf for OpenAPI "v2" or "v3".
func negotiate(req *http.Request, version string, layout []section) (format, error) {
	// Clients ask with "@", which is not valid in a Content-Type.
	protobuf := "application/com.github.proto-openapi.spec." + version
	asked, answered := protobuf+"@v1.0+protobuf", protobuf+".v1.0+protobuf"
	accept := req.Header.Get("Accept")
	if accept == "" {
		accept = jsonType
	}
	switch goautoneg.Negotiate(accept, []string{jsonType, asked, answered}) {
	case jsonType:
		return format{jsonType, jsonType, func(base, more []byte) ([]byte, error) { return mergeJSON(base, more, layout) }}, nil
	case asked, answered:
		return format{asked, answered, func(base, more []byte) ([]byte, error) { return mergeProtobuf(base, more, layout) }}, nil
	}
	return format{}, statusError(http.StatusNotAcceptable, metav1.StatusReasonNotAcceptable,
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
	found, missing := h.gather(req.Context(), members, nil, v2Path, f.accept)
	docs := documentsOf(found)
	if h.own.handler != nil {
		own, err := h.fetchOwn(req.Context(), v2Path, f.accept)
		if err != nil {
			return err
		}
		// The members describe shared types such as Secret, unless one would hide the gateway's kinds.
		if slices.ContainsFunc(found, hasOwnGroup) {
			docs = slices.Insert(docs, 0, own)
		} else {
			docs = append(docs, own)
		}
	}
	return h.serveMerged(w, req, v2Path, f, docs, missing)
}

func hasOwnGroup(c *candidate) bool {
	return slices.ContainsFunc(c.state.APIs.Groups, func(g apiGroup) bool { return IsOwnGroup(g.Name) })
}

func (h *Handler) serveV3(w http.ResponseWriter, req *http.Request, gv schema.GroupVersion, members []*member.Member) error {
	f, err := negotiate(req, "v3", v3Layout())
	if err != nil {
		return err
	}
	path := v3Path + "/" + indexKey(gv)
	if IsOwnGroup(gv.Group) && h.own.handler != nil {
		own, err := h.fetchOwn(req.Context(), path, f.accept)
		if err != nil {
			return err
		}
		return own.serve(w, req, f.contentType)
	}
	found, missing := h.gather(req.Context(), members, &gv, path, f.accept)
	return h.serveMerged(w, req, path, f, documentsOf(found), missing)
}

func (h *Handler) fetchOwn(ctx context.Context, path, accept string) (*document, error) {
	doc, err := h.fetch(ctx, "own", h.own.do, path, accept)
	if errors.Is(err, errNoDocument) {
		return nil, notFound(path[1:])
	}
	if err != nil {
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("read the gateway's own %s: %v", path, err))
	}
	return doc, nil
}

func (h *Handler) serveMerged(w http.ResponseWriter, req *http.Request, path string, f format, docs []*document, missing []*candidate) error {
	if len(docs) == 0 && len(missing) > 0 {
		return apierrors.NewServiceUnavailable(describeMissing(missing))
	}
	if len(docs) == 0 {
		return notFound(path[1:])
	}
	doc, err := h.merged(f, docs)
	if err != nil {
		return fmt.Errorf("merge the clusters' %s: %w", path, err)
	}
	warnOfMissing(w, missing)
	return doc.serve(w, req, f.contentType)
}

// merged returns the first document with what only the later ones have.
func (h *Handler) merged(f format, docs []*document) (*document, error) {
	if len(docs) == 1 {
		return docs[0], nil
	}
	key := "merged"
	for _, doc := range docs {
		key += " " + doc.hash
	}
	// Merging unpacks whole documents. One merge at a time bounds that memory, and lets a crowd
	// of clients share the result. No member is called meanwhile.
	if doc, ok := h.documents.get(key); ok {
		return doc, nil
	}
	h.merging.Lock()
	defer h.merging.Unlock()
	if doc, ok := h.documents.get(key); ok {
		return doc, nil
	}

	content, err := docs[0].content()
	if err != nil {
		return nil, err
	}
	for _, doc := range docs[1:] {
		more, err := doc.content()
		if err != nil {
			return nil, err
		}
		if content, err = f.merge(content, more); err != nil {
			return nil, err
		}
	}
	doc, err := readDocument(bytes.NewReader(content))
	if err != nil {
		return nil, err
	}
	h.documents.put(key, doc, len(doc.gzipped))
	return doc, nil
}

// serveV3Index lists each group-version with a hash of its sources' hashes. The URLs start at
// /openapi/v3, which makes clients put their own path prefix in front.
func (h *Handler) serveV3Index(w http.ResponseWriter, req *http.Request, members []*member.Member) error {
	sources := map[string][]string{}
	found, missing := h.gather(req.Context(), members, nil, v3Path, jsonType)
	covered := map[schema.GroupVersionResource]bool{}
	for _, c := range found {
		index, err := decodeIndex(c.doc)
		if err != nil {
			missing = append(missing, c)
			continue
		}
		for _, t := range c.types {
			key := indexKey(t.GroupVersion())
			entry, listed := index.Paths[key]
			if listed && !covered[t] {
				covered[t] = true
				sources[key] = unite(sources[key], []string{entry.ServerRelativeURL})
			}
		}
	}
	if err := h.addOwnSources(req.Context(), sources); err != nil {
		return err
	}

	index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
	for key, urls := range sources {
		hash := sha256.Sum256([]byte(strings.Join(urls, " ")))
		index.Paths[key] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: fmt.Sprintf("%s/%s?hash=%X", v3Path, key, hash)}
	}
	content, err := json.Marshal(index)
	if err != nil {
		return fmt.Errorf("encode the OpenAPI index: %w", err)
	}
	doc, err := readDocument(bytes.NewReader(content))
	if err != nil {
		return fmt.Errorf("compress the OpenAPI index: %w", err)
	}
	warnOfMissing(w, missing)
	return doc.serve(w, req, jsonType)
}

func (h *Handler) addOwnSources(ctx context.Context, sources map[string][]string) error {
	if h.own.handler == nil {
		return nil
	}
	doc, err := h.fetchOwn(ctx, v3Path, jsonType)
	if err != nil {
		return err
	}
	index, err := decodeIndex(doc)
	if err != nil {
		return fmt.Errorf("decode the gateway's own OpenAPI index: %w", err)
	}
	for key, entry := range index.Paths {
		if parts := strings.Split(key, "/"); len(parts) == 3 && IsOwnGroup(parts[1]) {
			sources[key] = []string{entry.ServerRelativeURL}
		}
	}
	return nil
}

func decodeIndex(doc *document) (index handler3.OpenAPIV3Discovery, err error) {
	content, err := doc.content()
	if err != nil {
		return index, err
	}
	err = json.Unmarshal(content, &index)
	return index, err
}

func indexKey(gv schema.GroupVersion) string {
	if gv.Group == "" {
		return "api/" + gv.Version
	}
	return "apis/" + gv.String()
}

func documentsOf(found []*candidate) []*document {
	docs := make([]*document, len(found))
	for i, c := range found {
		docs[i] = c.doc
	}
	return docs
}

func warnOfMissing(w http.ResponseWriter, missing []*candidate) {
	if len(missing) == 0 {
		return
	}
	if header, err := utilnet.NewWarningHeader(299, "", describeMissing(missing)); err == nil {
		w.Header().Add("Warning", header)
	}
}
