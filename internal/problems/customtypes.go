package problems

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object/refs"
)

const (
	// schemaLife is how long a CRD is taken to stay as it is. All that are due are read within schemasTimeout.
	schemaLife, schemasTimeout = 10 * time.Minute, 10 * time.Second
	parallelSchemas            = 4
	maxSchemaBytes             = 4 << 20
)

// customType is one version of a resource that CRDs define.
type customType struct {
	member.Resource
	hasStatus bool
	// servers are the APIs that have it, and members counts those that have any of them. preferred counts those that name this version first.
	servers            []*member.APIs
	members, preferred int
}

// customTypes returns all that can be watched. Those with a status subresource come first, and of each resource the version that most members serve.
// An aggregated API is left out, since only it can tell what a caller may see of it.
func customTypes(sharing map[*member.APIs]int) []*customType {
	type key struct {
		gvr        schema.GroupVersionResource
		kind       string
		namespaced bool
	}
	found := map[key]*customType{}
	for apis, members := range sharing {
		for _, g := range apis.Groups {
			for _, version := range g.Versions {
				gv := schema.GroupVersion{Group: g.Name, Version: version.Version}
				if refs.IsBuiltIn(g.Name) || apis.Aggregates(gv) {
					continue
				}
				for _, discovered := range version.Resources {
					r, served := apis.Find(gv.WithResource(discovered.Resource))
					if !served || !r.Watchable() {
						continue
					}
					k := key{r.GVR, r.Kind, r.Namespaced}
					t := cmp.Or(found[k], &customType{Resource: r})
					found[k], t.servers, t.members = t, append(t.servers, apis), t.members+members
					t.hasStatus = t.hasStatus || slices.ContainsFunc(discovered.Subresources, isStatus)
					if slices.Index(apis.Versions(r.GVR.GroupResource()), gv.Version) == 0 {
						t.preferred += members
					}
				}
			}
		}
	}
	return slices.SortedFunc(maps.Values(found), func(a, b *customType) int {
		return cmp.Or(
			cmp.Compare(b.rank(), a.rank()), cmp.Compare(a.GVR.Group, b.GVR.Group), cmp.Compare(a.GVR.Resource, b.GVR.Resource),
			b.members-a.members, b.preferred-a.preferred, cmp.Compare(a.GVR.Version, b.GVR.Version), cmp.Compare(a.Kind, b.Kind))
	})
}

func isStatus(s apidiscoveryv2.APISubresourceDiscovery) bool { return s.Subresource == "status" }

func (t *customType) rank() int {
	if t.hasStatus {
		return 1
	}
	return 0
}

// customSchemas remembers which types without a status subresource can hold no conditions. Reports and other bulky types are
// among those, and are not worth caching.
type customSchemas map[schema.GroupVersionResource]*customSchema

type customSchema struct {
	due          time.Time
	noConditions bool
}

// withConditions leaves out the types that are known to have none.
func (known customSchemas) withConditions(ctx context.Context, members []*member.Member, types []*customType) []*customType {
	ctx, cancel := context.WithTimeout(ctx, schemasTimeout)
	defer cancel()
	var reading errgroup.Group
	reading.SetLimit(parallelSchemas)
	earlier := maps.Clone(known)
	clear(known)
	for _, t := range types {
		if t.hasStatus || known[t.GVR] != nil {
			continue
		}
		s := cmp.Or(earlier[t.GVR], &customSchema{})
		known[t.GVR] = s
		if time.Now().Before(s.due) {
			continue
		}
		reading.Go(func() error {
			s.due = time.Now().Add(schemaLife / 10)
			if crd := readDefinition(ctx, members, t); crd != nil {
				s.due, s.noConditions = time.Now().Add(schemaLife), !mayHaveConditions(crd, t.GVR.Version)
			}
			return nil
		})
	}
	_ = reading.Wait() // a type whose CRD cannot be read is checked
	return slices.DeleteFunc(types, func(t *customType) bool { return !t.hasStatus && known[t.GVR].noConditions })
}

// readDefinition asks the first member that is ready and has the type. It returns nil if that fails.
func readDefinition(ctx context.Context, members []*member.Member, t *customType) *apiextensionsv1.CustomResourceDefinition {
	for _, m := range members {
		if state := m.State(); state.Conn != nil && !state.Health.Down() && slices.Contains(t.servers, state.APIs) {
			crd, request := &apiextensionsv1.CustomResourceDefinition{}, member.Request{
				AsGateway: true, Budgeted: true, Name: t.GVR.GroupResource().String(), Resource: apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions"),
			}
			if state.Conn.ReadJSON(ctx, request, maxSchemaBytes, crd) != nil {
				return nil
			}
			return crd
		}
	}
	return nil
}

func mayHaveConditions(crd *apiextensionsv1.CustomResourceDefinition, version string) bool {
	i := slices.IndexFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Name == version })
	if i < 0 || crd.Spec.PreserveUnknownFields || crd.Spec.Versions[i].Schema == nil || crd.Spec.Versions[i].Schema.OpenAPIV3Schema == nil {
		return true
	}
	at := *crd.Spec.Versions[i].Schema.OpenAPIV3Schema
	for _, field := range []string{"status", "conditions"} {
		next, declared := at.Properties[field]
		if !declared {
			return ptr.Deref(at.XPreserveUnknownFields, false) || at.AdditionalProperties != nil
		}
		at = next
	}
	return true
}
