package fleet

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	eventsv1 "k8s.io/api/events/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object/refs"
)

// What the members' CRDs say about a type. They are read with the gateway's credential, since every
// caller may read the same in OpenAPI.

const (
	// maxDefinitions bounds the CRDs that one request reads.
	maxDefinitions = 8
	// maxDefined and definedFor bound what is remembered of them.
	maxDefined = 4096
	definedFor = 30 * time.Second
)

// definition returns a member's CRD of a resource, or nil if it has none or does not show it.
func (c *call) definition(m *cache.Member, resource schema.GroupResource) *apiextensionsv1.CustomResourceDefinition {
	state := m.Link.State()
	if state.Conn == nil || refs.IsBuiltIn(resource.Group) {
		return nil
	}
	ctx, cancel := context.WithTimeout(c.ctx, cache.FirstWait)
	defer cancel()
	body, err := state.Conn.OwnBody(member.NewGet(ctx, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/"+resource.String(), nil, runtime.ContentTypeJSON))
	if err != nil {
		return nil
	}
	defer func() { _ = body.Close() }()
	crd := &apiextensionsv1.CustomResourceDefinition{}
	if json.NewDecoder(io.LimitReader(body, int64(c.cache.MaxObjectBytes()))).Decode(crd) != nil || crd.Name != resource.String() {
		return nil
	}
	return crd
}

// definers returns a few of the members that the caller reads, and that can show the type's CRD now.
func (c *call) definers() []*cache.Member {
	members := slices.DeleteFunc(slices.Clone(c.readable()), func(m *cache.Member) bool {
		state := m.Link.State()
		_, serves := state.APIs.Find(c.resource.GVR)
		return !serves || !state.Health.Ready
	})
	return members[:min(len(members), maxDefinitions)]
}

// schemas returns the schemas that members have of the request's type.
func (c *call) schemas(members []*cache.Member) (schemas []*apiextensionsv1.JSONSchemaProps) {
	definitions := make([]*apiextensionsv1.CustomResourceDefinition, len(members))
	var reads sync.WaitGroup
	for i := range definitions {
		reads.Go(func() { definitions[i] = c.definition(members[i], c.resource.GVR.GroupResource()) })
	}
	reads.Wait()
	for _, crd := range definitions {
		if crd == nil {
			continue
		}
		for _, version := range crd.Spec.Versions {
			if version.Name == c.resource.GVR.Version && version.Schema != nil {
				schemas = append(schemas, version.Schema.OpenAPIV3Schema)
			}
		}
	}
	return schemas
}

type definedKind struct {
	cluster string
	kind    schema.GroupKind
}

// refusesSeparator reports whether a member is known to take no "@" in the names of a kind, where
// package refs cannot say so. A CRD's objects have DNS names, and so have new events of events.k8s.io.
func (x *exchange) refusesSeparator(kind schema.GroupKind) bool {
	if kind.Group == eventsv1.GroupName && kind == x.kind().GroupKind() {
		return x.req.Method == http.MethodPost
	}
	custom, judged := x.customKinds[kind]
	if !judged && len(x.customKinds) < maxDefinitions {
		custom = x.isCustom(kind)
		x.customKinds[kind] = custom
	}
	return custom
}

func (x *exchange) isCustom(kind schema.GroupKind) bool {
	key := definedKind{x.member.Name, kind}
	if _, known := x.defined.Get(key); known {
		return true
	}
	resource, found := x.member.Link.State().APIs.ResourceOf(kind)
	if kind == x.kind().GroupKind() { // the member's discovery may lag behind a new type
		resource, found = x.resource.GVR.GroupResource(), true
	}
	if !found || x.definition(x.member, resource) == nil {
		return false
	}
	x.defined.Add(key, true, definedFor)
	return true
}
