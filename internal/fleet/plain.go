package fleet

import (
	"cmp"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/kubeapi/reply"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

// Plain is the fleet under the members' own names, as other systems' routes show it. A list holds
// every copy of a name, and a request about one object goes to the one cluster that has it.
type Plain struct {
	// Type limits the view to what ResourceRegistries keep of it, read from the cache and marked with
	// object.SourceAnnotation. Nil means all clusters, asked live.
	Type *cache.Type
	// Reader, if set, is who reads and locates objects in place of the caller.
	Reader user.Info
	// ReadOnly refuses all changes.
	ReadOnly bool
	// Ambiguous returns the error for a name that several clusters hold.
	Ambiguous func(clusters []string) error
}

// Registered returns the type of a request's resource if a ResourceRegistry names it, or nil.
func (h *Handler) Registered(info *request.RequestInfo) (*cache.Type, error) {
	t, known := h.cache.Registered(schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource})
	if !known {
		return nil, unavailable("the gateway has not read its ResourceRegistries yet")
	}
	return t, nil
}

// plainCall prepares a request about a resource.
func (h *Handler) plainCall(w http.ResponseWriter, req *http.Request, view Plain) (*call, error) {
	c, err := h.newCall(w, req)
	if err != nil {
		return nil, err
	}
	c.plain = &view
	if info := c.route.Info; view.Reader != nil && info.Subresource == "" && slices.Contains([]string{"get", "list", "watch"}, info.Verb) {
		c.caller = view.Reader
	}
	c.renewCoverage()
	return c, c.prepare()
}

// ServePlain answers a request about a resource, or returns an error without having written anything.
func (h *Handler) ServePlain(w http.ResponseWriter, req *http.Request, view Plain) error {
	c, err := h.plainCall(w, req, view)
	if err != nil {
		return err
	}
	return c.serveResource()
}

// Locate returns the one member that holds the object of a request. It changes nothing.
func (h *Handler) Locate(w http.ResponseWriter, req *http.Request, view Plain) (*member.Member, error) {
	c, err := h.plainCall(w, req, view)
	if err != nil {
		return nil, err
	}
	m, err := c.holder(true)
	if err != nil {
		return nil, err
	}
	return m.Link, nil
}

// ServeCopies answers a get or a list with a whole list of all copies, which show the members' own
// versions. An error means that nothing was written.
func (h *Handler) ServeCopies(w http.ResponseWriter, req *http.Request, view Plain) error {
	c, err := h.plainCall(w, req, view)
	if err != nil {
		return err
	}
	var found rows
	if view.Type == nil {
		c.warn("no ResourceRegistry names " + c.resource.GVR.GroupResource().String() + ", so the answer is empty")
	} else if found, err = c.copies(); err != nil {
		return err
	}
	format, _ := reply.Negotiate(http.Header{"Accept-Encoding": req.Header["Accept-Encoding"]}, nil, reply.List, false) // always JSON
	out := c.replies.New(w, format, c.kind(), nil)
	defer out.Close()
	return out.List(metav1.ListMeta{}, func(yield func(reply.Item) bool) {
		for _, e := range found {
			if !yield(reply.Item{Object: &e.Object, Style: object.Style{Naming: object.Annotated}}) {
				return
			}
		}
	})
}

func (c *call) copies() (rows, error) {
	if c.route.Info.Verb == "get" {
		found, _, err := c.candidates("")
		found.sortByKey()
		return found, err
	}
	if err := c.authorize(access.List); err != nil {
		return nil, err
	}
	defer c.inquiry.Close()
	s := &source{Type: c.plain.Type}
	snap, gaps := c.snapshot(s, 0)
	c.warnOfType(s.Type)
	if err := cmp.Or(c.reportGaps(gaps), c.checkCachedPaths(s)); err != nil {
		return nil, err
	}
	return c.filter(snap.After(""), 0)
}

// registered reports whether the view is limited to what ResourceRegistries keep.
func (c *call) registered() bool { return c.plain != nil && c.plain.Type != nil }

// renewCoverage reports whether what the registries keep has changed since it was last read.
func (c *call) renewCoverage() bool {
	if !c.registered() {
		return false
	}
	before := c.coverage
	c.coverage = c.plain.Type.Coverage()
	return !c.coverage.Same(before)
}

// covered reports whether an object is in what a registered view holds.
func (c *call) covered(e *store.Entry) bool {
	return !c.registered() || c.coverage.Covers(e.Cluster, e.Namespace())
}

// cachedNamespace returns the namespace in which the cache must be complete for the request.
func (c *call) cachedNamespace() string {
	if c.registered() && c.query.Namespace == "" {
		return cache.WarmNamespaces
	}
	return c.query.Namespace
}

// locate finds the member for a write or a subresource under a plain name.
func (c *call) locate() (*cache.Member, error) {
	reader := *c
	if c.plain.Reader != nil {
		reader.caller = c.plain.Reader
	}
	found, gaps, err := reader.candidates("")
	acts := c.req.Method != http.MethodGet || c.route.Stream() && c.route.Info.Subresource != "log"
	switch {
	case err != nil:
		return nil, err
	case len(found) > 1:
		return nil, c.ambiguous(found)
	case acts && !c.roster.Synced:
		return nil, unavailable(c.gapMessage(nil))
	case acts && len(gaps) > 0:
		// The cluster that was meant may be one that did not answer.
		return nil, apierrors.NewServiceUnavailable("cannot tell which cluster holds the object: " + c.describeGaps(gaps) + " did not answer; name the cluster")
	}
	e, err := c.oneOf(found, gaps)
	if err != nil {
		return nil, err
	}
	return c.target(e.Cluster.Name)
}

// clustersOf returns the sorted clusters of entries.
func clustersOf(entries rows) (names []string) {
	for _, e := range entries {
		names = append(names, e.Cluster.Name)
	}
	slices.Sort(names)
	return names
}
