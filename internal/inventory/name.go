package inventory

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

const (
	maxNameLength = clusterv1alpha1.MaxClusterNameLength
	suffixLength  = 6
	maxStemLength = maxNameLength - 1 - suffixLength
)

func validName(name string) bool {
	return len(name) <= maxNameLength && len(validation.IsDNS1123Label(name)) == 0
}

// derivedName is a valid name that resembles original, with a suffix that depends on original
// and on salt alone. Other entries play no part, so the name cannot pass to another cluster.
func derivedName(original, salt string) string {
	sum := sha256.Sum256([]byte(original + "\x00" + salt))
	return stem(original) + "-" + hex.EncodeToString(sum[:])[:suffixLength]
}

func stem(original string) string {
	// arn:PARTITION:eks:REGION:ACCOUNT:cluster/NAME reads best as NAME-REGION.
	if arn := strings.Split(original, ":"); len(arn) == 6 && arn[0] == "arn" {
		original = strings.TrimPrefix(arn[5], "cluster/") + "-" + arn[3]
	}
	s := strings.Join(strings.FieldsFunc(strings.ToLower(original), func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < '0' || r > '9')
	}), "-")
	switch {
	case s == "":
		return "cluster"
	case len(s) > maxStemLength:
		// Tools put the distinctive part at either end.
		const half = (maxStemLength - 1) / 2
		return strings.TrimRight(s[:half], "-") + "-" + strings.TrimLeft(s[len(s)-half:], "-")
	}
	return s
}

// naming gives each cluster of a plan its name. A name is chosen once: after that the mirror or the
// AbsentCluster holds it, and previous holds it while the mirror is being made or has been deleted.
type naming struct {
	plan     *plan
	previous map[entryKey]string
	owners   map[string]entryKey
	taken    sets.Set[string]
}

func newNaming(p *plan, s *snapshot, previous map[entryKey]string) *naming {
	n := &naming{plan: p, previous: previous, owners: nameOwners(p.groups), taken: make(sets.Set[string], len(s.clusters))}
	for _, c := range s.clusters {
		n.taken.Insert(c.Name)
	}
	return n
}

// renamed reports whether the user has renamed the cluster in its source: its entry is gone, and a
// new one has a name that it can take. A duplicate that takes over renames nothing.
func (n *naming) renamed(g *group) bool {
	c, r := g.primary, g.record
	if reserved(r.cluster.Name, c.key, c.entry) {
		return true
	}
	return n.plan.candidates[r.key] == nil && !r.unmarked && !c.onlyStandsIn() && c.entry.Name != r.EntryName && n.plainNameFree(c)
}

func (n *naming) plainNameFree(c *candidate) bool {
	name := c.entry.Name
	return c.wellNamed && n.owners[name] == c.key && !n.taken.Has(name)
}

func (n *naming) assign() {
	for _, r := range n.plan.retiring {
		if len(r.cluster.Finalizers) == 0 {
			n.taken.Delete(r.cluster.Name)
		}
	}
	var unnamed []*group
	for _, g := range n.plan.groups {
		if c := g.cluster(); c != nil {
			g.name = c.Name
		} else {
			unnamed = append(unnamed, g)
		}
	}
	slices.SortFunc(unnamed, func(a, b *group) int {
		return cmp.Or(cmp.Compare(a.primary.key.source, b.primary.key.source), cmp.Compare(a.primary.key.id, b.primary.key.id))
	})
	for _, choose := range []func(*group) string{n.nameBeforeAbsence, n.nameOfEntryBefore, n.plainName, n.freeName} {
		unnamed = slices.DeleteFunc(unnamed, func(g *group) bool {
			name := choose(g)
			if name == "" || n.taken.Has(name) {
				return false
			}
			g.name = name
			n.taken.Insert(name)
			return true
		})
	}
}

func (n *naming) nameBeforeAbsence(g *group) string {
	if g.record == nil || n.renamed(g) {
		return ""
	}
	return g.record.cluster.Name
}

// nameOfEntryBefore lets an entry keep its name when its server changes, unless the name was another entry's.
func (n *naming) nameOfEntryBefore(g *group) string {
	c := g.primary
	name := n.previous[c.key]
	if name == "" && c.mirror != nil {
		name = c.mirror.cluster.Name
	}
	suffix, derived := strings.CutPrefix(name, stem(c.entry.Name)+"-")
	if name == c.entry.Name || derived && len(suffix) == suffixLength {
		return name
	}
	return ""
}

func (n *naming) plainName(g *group) string {
	if n.plainNameFree(g.primary) {
		return g.primary.entry.Name
	}
	return ""
}

// freeName derives a name that is not taken. It hashes the endpoint where it can, which gives a cluster the same name on every gateway.
func (n *naming) freeName(g *group) string {
	c := g.primary
	name := derivedName(c.entry.Name, c.entry.Endpoint)
	for i := 0; n.taken.Has(name); i++ {
		name = derivedName(c.entry.Name, c.key.source+c.key.id+strconv.Itoa(i))
	}
	return name
}

// nameOwners returns the entry that gets each name if no Cluster holds it. Where the best rank is
// shared, none does: which one got it would depend on order.
func nameOwners(groups []*group) map[string]entryKey {
	first, best := map[string]entryKey{}, map[string]int{}
	for _, g := range groups {
		key, entry := g.primary.key, g.primary.entry
		if g.primary.fixed != nil || reserved(entry.Name, key, entry) {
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
