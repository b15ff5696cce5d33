package view

import (
	"context"
	"slices"
	"sync"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilcache "k8s.io/apimachinery/pkg/util/cache"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object/refs"
)

const (
	// maxDefinitions bounds the CRDs that one request reads, and definitionTimeout the time for one.
	maxDefinitions    = 8
	definitionTimeout = 2 * time.Second
	// maxDefined and definedFor bound what is remembered of them.
	maxDefined = 4096
	definedFor = 30 * time.Second
	// listKindFor is longer, because every list needs it, and it hardly ever changes.
	listKindFor = 10 * time.Minute
)

// definitions reads what the members' CRDs say about a type. It uses the gateway's credential, since
// every caller may read the same in OpenAPI.
type definitions struct {
	maxBytes int64
	// known holds the definedKinds and declaredPaths that CRDs have lately been found to define, and their list kinds.
	known *utilcache.LRUExpireCache
}

type definedKind struct {
	cluster string
	kind    schema.GroupKind
}

// get returns a member's CRD of a resource, or nil if it has none or does not show it.
func (d *definitions) get(ctx context.Context, m *cache.Member, resource schema.GroupResource) *apiextensionsv1.CustomResourceDefinition {
	conn := m.Link.State().Conn
	if conn == nil || refs.IsBuiltIn(resource.Group) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, definitionTimeout)
	defer cancel()
	crd := &apiextensionsv1.CustomResourceDefinition{}
	request := member.Request{AsGateway: true, Resource: apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions"), Name: resource.String()}
	if conn.ReadJSON(ctx, request, d.maxBytes, crd) != nil || crd.Name != request.Name {
		return nil
	}
	return crd
}

// schemas returns the schemas that members have of a type.
func (d *definitions) schemas(ctx context.Context, members []*cache.Member, resource schema.GroupVersionResource) (schemas []*apiextensionsv1.JSONSchemaProps) {
	crds := make([]*apiextensionsv1.CustomResourceDefinition, len(members))
	var reads sync.WaitGroup
	for i, m := range members {
		reads.Go(func() { crds[i] = d.get(ctx, m, resource.GroupResource()) })
	}
	reads.Wait()
	for _, crd := range crds {
		if crd == nil {
			continue
		}
		for _, version := range crd.Spec.Versions {
			if version.Name == resource.Version && version.Schema != nil {
				schemas = append(schemas, version.Schema.OpenAPIV3Schema)
			}
		}
	}
	return schemas
}

// isCustom reports whether a member is known to have a CRD of a kind. An empty resource is looked up in its discovery.
func (d *definitions) isCustom(ctx context.Context, m *cache.Member, kind schema.GroupKind, resource schema.GroupResource) bool {
	key := definedKind{m.Name, kind}
	if _, known := d.known.Get(key); known {
		return true
	}
	if resource.Empty() {
		resource, _ = m.Link.State().APIs.ResourceOf(kind)
	}
	if resource.Empty() || d.get(ctx, m, resource) == nil {
		return false
	}
	d.known.Add(key, true, definedFor)
	return true
}

// listKind returns the kind that the CRD of the request's type gives its lists, or "". Discovery does not tell it.
// definers returns the members that can be asked.
func (r *Request) listKind(ctx context.Context, definers func() []*cache.Member) string {
	d, key := r.view.definitions, r.Kind().GroupKind()
	if refs.IsBuiltIn(key.Group) || r.asked.isProblems() {
		return ""
	}
	if kind, known := d.known.Get(key); known {
		return kind.(string)
	}
	members := definers()
	if len(members) == 0 || members[0].Link.State().APIs.Aggregates(r.resource.GVR.GroupVersion()) {
		return ""
	}
	ctx, cancel := context.WithDeadline(ctx, r.clusters.waitUntil())
	defer cancel()
	kind, life := "", definedFor
	if crd := d.get(ctx, members[0], r.Resource()); crd != nil {
		kind, life = crd.Spec.Names.ListKind, listKindFor
	}
	d.known.Add(key, kind, life)
	return kind
}

// definers returns a few of the members that the caller reads, and that can show the type's CRD now.
func definers(rd *read) []*cache.Member {
	members := slices.DeleteFunc(slices.Clone(rd.readable()), func(m *cache.Member) bool {
		state := m.Link.State()
		_, serves := state.APIs.Find(rd.resource.GVR)
		return !serves || !state.Health.Ready
	})
	return members[:min(len(members), maxDefinitions)]
}
