package inventory

import (
	"cmp"
	"math"
	"slices"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// coveredEntry is an entry whose cluster a higher rank lists under the same name.
type coveredEntry struct {
	entry source.Entry
	by    entryKey
}

// merge returns the entries of all sources, and apart from them those that are covered. Entries of
// one name that lead to different places all stay.
func merge(published map[string][]source.Entry) (all map[entryKey]source.Entry, covered map[entryKey]coveredEntry) {
	all, covered = map[entryKey]source.Entry{}, map[entryKey]coveredEntry{}
	ranked := map[string][]entryKey{}
	for sourceName, entries := range published {
		for _, entry := range entries {
			key := entryKey{sourceName, entry.ID}
			all[key] = entry
			if entry.Rank > 0 {
				ranked[entry.Name] = append(ranked[entry.Name], key)
			}
		}
	}
	for _, keys := range ranked {
		slices.SortFunc(keys, func(a, b entryKey) int { return cmp.Or(cmp.Compare(all[a].Rank, all[b].Rank), cmp.Compare(a.id, b.id)) })
		for _, key := range keys {
			entry := all[key]
			if i := slices.IndexFunc(keys, func(other entryKey) bool { return all[other].Rank < entry.Rank && standsFor(all[other], entry) }); i >= 0 {
				covered[key] = coveredEntry{entry, keys[i]}
			}
		}
	}
	for key := range covered {
		delete(all, key)
	}
	return all, covered
}

// standsFor reports whether entry can take the place of another of its name without sending
// requests anywhere new. The proxy counts, since it decides where an endpoint leads.
func standsFor(entry, other source.Entry) bool {
	return other.Endpoint == "" ||
		entry.Clone == other.Clone && fleet.Address(entry.Endpoint, entry.ProxyURL) == fleet.Address(other.Endpoint, other.ProxyURL)
}

// rankOf puts the entries without a rank last.
func rankOf(entry source.Entry) int { return cmp.Or(entry.Rank, math.MaxInt) }

// nameOwners returns the entry that gets each name if no Cluster holds it. Where the best rank is
// shared, none does: which one got it would depend on order.
func nameOwners(entries map[entryKey]source.Entry) map[string]entryKey {
	first, best := map[string]entryKey{}, map[string]int{}
	for key, entry := range entries {
		if reserved(entry.Name, key, entry) {
			continue
		}
		rank := rankOf(entry)
		switch rival, contested := best[entry.Name]; {
		case !contested || rank < rival:
			first[entry.Name], best[entry.Name] = key, rank
		case rank == rival:
			delete(first, entry.Name)
		}
	}
	return first
}

// reserved reports whether name is the hub's, and the entry is from another of the hub's inventories.
func reserved(name string, key entryKey, entry source.Entry) bool {
	return name == fleet.LocalCluster && entry.Rank > 0 && key.source != fleet.LocalCluster
}
