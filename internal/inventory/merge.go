package inventory

import (
	"math"
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// merge returns the entries of all sources, but for those whose cluster a higher rank lists under
// the same name. Entries of one name that lead to different places all stay.
func merge(published map[string][]source.Entry) map[entryKey]source.Entry {
	all := map[entryKey]source.Entry{}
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
	var covered []entryKey
	for _, keys := range ranked {
		for _, key := range keys {
			entry := all[key]
			if slices.ContainsFunc(keys, func(other entryKey) bool {
				return all[other].Rank < entry.Rank && standsFor(all[other], entry.Endpoint, entry.ProxyURL)
			}) {
				covered = append(covered, key)
			}
		}
	}
	for _, key := range covered {
		delete(all, key)
	}
	return all
}

// standsFor reports whether entry can take the place of a cluster of its name without sending
// requests anywhere new. The proxy counts, since it decides where an endpoint leads.
func standsFor(entry source.Entry, endpoint, proxyURL string) bool {
	return endpoint == "" || strings.TrimRight(entry.Endpoint, "/") == strings.TrimRight(endpoint, "/") && entry.ProxyURL == proxyURL
}

// firstClaims returns the entry that gets each name if no Cluster holds it. Where the best rank is
// shared, none does: which one got it would depend on order.
func firstClaims(entries map[entryKey]source.Entry) map[string]entryKey {
	first, best := map[string]entryKey{}, map[string]int{}
	for key, entry := range entries {
		if reserved(entry.Name, key, entry) {
			continue
		}
		rank := entry.Rank
		if rank == 0 {
			rank = math.MaxInt
		}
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
