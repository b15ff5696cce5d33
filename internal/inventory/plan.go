package inventory

import (
	"cmp"
	"slices"
	"strconv"

	"k8s.io/apimachinery/pkg/util/sets"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// plan says which Cluster stands for which entry.
type plan struct {
	names   map[entryKey]string                   // of every entry
	mirrors map[entryKey]*clusterv1alpha1.Cluster // of the entries that have one
	orphans map[string]*clusterv1alpha1.Cluster   // by name: mirrors that stand for no entry
	taken   sets.Set[string]                      // names that no further entry can get
}

// newPlan names every entry. A name is chosen once: after that the mirror holds it across
// restarts, and previous holds it while the mirror is being made or has been deleted.
func newPlan(clusters []*clusterv1alpha1.Cluster, v *view, previous map[entryKey]string) *plan {
	p := sortClusters(clusters, v, previous)
	var unnamed []entryKey
	for key := range v.entries {
		if p.mirrors[key] != nil {
			continue
		}
		if name := previous[key]; name != "" && !p.taken.Has(name) {
			p.assign(key, name)
		} else {
			unnamed = append(unnamed, key)
		}
	}
	if len(unnamed) > 0 {
		p.nameEntries(unnamed, v)
	}
	return p
}

// sortClusters tells mirrors, orphans and everything else apart. It names no entry that lacks a mirror.
func sortClusters(clusters []*clusterv1alpha1.Cluster, v *view, previous map[entryKey]string) *plan {
	p := &plan{
		names:   make(map[entryKey]string, len(v.entries)),
		mirrors: make(map[entryKey]*clusterv1alpha1.Cluster, len(v.entries)),
		orphans: map[string]*clusterv1alpha1.Cluster{},
		taken:   sets.New[string](),
	}
	for _, c := range clusters {
		key, isMirror := v.mirrorOf(c)
		_, exists := v.entries[key]
		switch {
		case isMirror && exists:
			if rival := p.mirrors[key]; rival != nil {
				if keeps(rival, c, previous[key]) {
					c, rival = rival, c
				}
				p.orphans[rival.Name] = rival
			}
			p.mirrors[key], p.names[key] = c, c.Name
			p.taken.Insert(c.Name)
		case isMirror && !v.unread.Has(key.source) && c.DeletionTimestamp == nil:
			p.orphans[c.Name] = c
		default:
			p.taken.Insert(c.Name)
		}
	}
	return p
}

// keeps reports whether a wins over b when both claim one entry.
func keeps(a, b *clusterv1alpha1.Cluster, knownName string) bool {
	if a.Name == knownName || b.Name == knownName {
		return a.Name == knownName
	}
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name)) < 0
}

func (p *plan) nameEntries(keys []entryKey, v *view) {
	slices.SortFunc(keys, func(a, b entryKey) int {
		return cmp.Or(cmp.Compare(a.source, b.source), cmp.Compare(a.id, b.id))
	})
	first := firstClaims(v.entries)
	keys = slices.DeleteFunc(keys, func(key entryKey) bool { return p.adopt(key, v) })

	keys = slices.DeleteFunc(keys, func(key entryKey) bool {
		name := v.entries[key].Name
		free := validName(name) && first[name] == key && !p.taken.Has(name)
		if free {
			p.assign(key, name)
		}
		return free
	})
	for _, key := range keys {
		p.assign(key, p.freeName(key, v.entries[key]))
	}
}

// adopt gives an entry the mirror that its cluster had under another ID, as when its file was
// moved, or when another inventory listed it first.
func (p *plan) adopt(key entryKey, v *view) bool {
	entry := v.entries[key]
	for _, name := range []string{entry.Name, derivedName(entry.Name, entry.Endpoint)} {
		orphan := p.orphans[name]
		if orphan == nil || p.taken.Has(name) || reserved(name, key, entry) {
			continue
		}
		was, _ := v.mirrorOf(orphan)
		same := was.source == key.source && orphan.Spec.APIEndpoint == entry.Endpoint
		if entry.Rank > 0 {
			same = standsFor(entry, orphan.Spec.APIEndpoint, orphan.Spec.ProxyURL)
		}
		if same {
			delete(p.orphans, name)
			p.mirrors[key] = orphan
			p.assign(key, name)
			return true
		}
	}
	return false
}

// freeName salts with the endpoint where it can, which gives a cluster the same name on every gateway.
func (p *plan) freeName(key entryKey, entry source.Entry) string {
	name := derivedName(entry.Name, entry.Endpoint)
	for n := 0; p.taken.Has(name); n++ {
		name = derivedName(entry.Name, key.source+key.id+strconv.Itoa(n))
	}
	return name
}

func (p *plan) assign(key entryKey, name string) {
	p.names[key] = name
	p.taken.Insert(name)
}
