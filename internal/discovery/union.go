package discovery

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"sync"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/member"
)

// union is the merged discovery of a view. It is immutable.
type union struct {
	// from keeps the inputs alive, so that the addresses in the cache key cannot be reused.
	from []*member.APIs

	core, named groupList
	resources   map[schema.GroupVersionResource]member.Resource
}

// groupList is the content of /api or /apis.
type groupList struct {
	groups []apiGroup
	etag   func() (string, error)
}

// unionOf merges the members' APIs with own, which is nil or the gateway's unchanging groups.
// Members that share their APIs are merged once, and the result is remembered.
func (h *Handler) unionOf(members []*member.Member, own []apiGroup) *union {
	var distinct []*member.APIs
	counts := map[*member.APIs]int{}
	for _, m := range members {
		if apis := m.State().APIs; apis != nil {
			if counts[apis]++; counts[apis] == 1 {
				distinct = append(distinct, apis)
			}
		}
	}
	key := fmt.Appendf(nil, "%d", len(own))
	offers := make([]offer, len(distinct))
	for i, apis := range distinct {
		key = fmt.Appendf(key, " %p*%d", apis, counts[apis])
		offers[i] = offer{groups: apis.Groups, members: counts[apis]}
	}
	u, ok := h.unions.get(string(key))
	if !ok {
		u = newUnion(mergeGroups(offers, own))
		u.from = distinct
		h.dropOutdatedUnions()
		h.unions.put(string(key), u, 1)
	}
	return u
}

// dropOutdatedUnions forgets the unions that were made from APIs which no member has any more.
func (h *Handler) dropOutdatedUnions() {
	current := map[*member.APIs]bool{}
	for _, m := range h.set.List() {
		current[m.State().APIs] = true
	}
	h.unions.deleteFunc(func(u *union) bool {
		return slices.ContainsFunc(u.from, func(apis *member.APIs) bool { return !current[apis] })
	})
}

func newUnion(groups []apiGroup) *union {
	u := &union{resources: map[schema.GroupVersionResource]member.Resource{}}
	core, named := []apiGroup{}, []apiGroup{}
	for _, g := range groups {
		if g.Name == "" {
			core = append(core, g)
		} else {
			named = append(named, g)
		}
		for _, v := range g.Versions {
			for i := range v.Resources {
				r := &v.Resources[i]
				if kindOf(r) == "" {
					continue
				}
				gvr := schema.GroupVersionResource{Group: g.Name, Version: v.Version, Resource: r.Resource}
				u.resources[gvr] = member.Resource{
					GVR: gvr, Kind: kindOf(r), Namespaced: r.Scope == apidiscoveryv2.ScopeNamespace, Verbs: r.Verbs,
				}
			}
		}
	}
	u.core, u.named = newGroupList(core), newGroupList(named)
	return u
}

func newGroupList(groups []apiGroup) groupList {
	return groupList{groups: groups, etag: sync.OnceValues(func() (string, error) {
		sum := sha256.New()
		if err := json.NewEncoder(sum).Encode(groups); err != nil {
			return "", fmt.Errorf("encode the fleet's discovery: %w", err)
		}
		return hex.EncodeToString(sum.Sum(nil)), nil
	})}
}
