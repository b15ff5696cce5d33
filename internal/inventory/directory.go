package inventory

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	kubeversion "k8s.io/apimachinery/pkg/version"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/inventory/identify"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
	"github.com/fleetgate/fleetgate/internal/member"
)

// A Directory finds the entries of some sources by the names that those sources give them. It is for another
// system's routes, whose callers know no other names. Put it in Options, and call Run beside the Inventory's.
//
// A name leads where its entry says, with its entry's credential. So a duplicate of a Cluster that has another
// name gets a connection of its own, outside the fleet. It may be a clone that nobody has named yet, and
// whoever may use its name must not gain the Cluster's credential.
type Directory struct {
	sources    []string
	duplicates *member.Set
	listing    atomic.Pointer[Listing]
}

// Listing is what a Directory holds at one instant. It is immutable.
type Listing struct {
	// Entries are by their names.
	Entries map[string]*Listed
	// Followed are those of the Directory's sources that the gateway follows, and Unread those of them that it has
	// not read. Entries has only what the mirrors remember of an unread source.
	Followed, Unread sets.Set[string]
	// Settled is false until each of them has been read or has failed.
	Settled bool
	// Changed is closed when the Listing is replaced.
	Changed chan struct{}
}

// Listed is an entry, and the way to its cluster.
type Listed struct {
	Source string
	// Cluster is the fleet's name for the cluster, or "" while there is none.
	Cluster string
	// Member is nil while the entry is new or has changed, and its cluster's answer is awaited.
	Member *member.Member
	// Version is the one that the source has recorded, or nil.
	Version *kubeversion.Info
	// Tunnelled is true if the source's own system reaches the cluster through a tunnel.
	Tunnelled bool

	// described stands for the Cluster of an entry that has none.
	described *clusterv1alpha1.Cluster
	unusable  bool
}

// InFleet reports whether Member is that of the Cluster.
func (l *Listed) InFleet() bool { return l.described == nil }

// Describe returns a Cluster that shows an entry which is not InFleet. It is not stored, and shares its maps.
func (l *Listed) Describe() *clusterv1alpha1.Cluster {
	c := *l.described
	if l.Member != nil && l.Member.State().Health.Probed {
		c.Status.Conditions = []metav1.Condition{readyCondition(l.Member.State().Health)}
	}
	return &c
}

// NewDirectory returns the Directory of the sources given. If several have a name, it belongs to the first.
func NewDirectory(limits member.Options, sources ...string) *Directory {
	d := &Directory{sources: sources, duplicates: member.NewSet(limits)}
	d.listing.Store(&Listing{Changed: make(chan struct{})})
	return d
}

// Run keeps the connections of duplicates until ctx ends.
func (d *Directory) Run(ctx context.Context) error { return d.duplicates.Run(ctx) }

// Listing returns the current entries.
func (d *Directory) Listing() *Listing { return d.listing.Load() }

// update follows a pass of the connector, whose members are in place. A nil Directory does nothing.
func (d *Directory) update(c *connector, p *plan, v *catalogState) {
	if d == nil {
		return
	}
	next := &Listing{Entries: map[string]*Listed{}, Followed: sets.New[string](), Changed: make(chan struct{})}
	for _, s := range c.opts.Sources {
		if slices.Contains(d.sources, s.Name()) {
			next.Followed.Insert(s.Name())
		}
	}
	next.Unread, next.Settled = next.Followed.Intersection(v.unread), len(next.Followed.Intersection(v.awaited)) == 0
	if len(next.Followed) > 0 {
		d.fill(next, c, p, v)
	}
	close(d.listing.Swap(next).Changed)
}

func (d *Directory) fill(next *Listing, c *connector, p *plan, v *catalogState) {
	ways := ways{fleet: c.opts.Members, duplicates: d.duplicates, catalog: v, mirrors: map[entryKey]string{}, used: sets.New[string]()}
	for name, a := range c.applied {
		if entry, listed := v.entries[a.entry]; listed && entry.Fingerprint == a.fingerprint {
			ways.mirrors[a.entry] = name
		}
	}
	add := func(sourceName string, entry source.Entry, l *Listed) {
		l.Source, l.Version, l.Tunnelled, l.unusable = sourceName, entry.Version, entry.Tunnel != "", entry.Config == nil
		// Of two namesakes in one source, one that cannot be used is there to say so. The other must not pass for it.
		if rival := next.Entries[entry.Name]; rival == nil || cmp.Or(
			cmp.Compare(slices.Index(d.sources, sourceName), slices.Index(d.sources, rival.Source)),
			trueFirst(l.unusable, rival.unusable), cmp.Compare(l.Cluster, rival.Cluster)) < 0 {
			next.Entries[entry.Name] = l
		}
	}
	for key, entry := range v.entries {
		if next.Followed.Has(key.source) && !reserved(entry.Name, key, entry) {
			add(key.source, entry, ways.to(p.candidates[key]))
		}
	}
	for key, covered := range v.covered {
		if by := p.candidates[covered.by]; by != nil && next.Followed.Has(key.source) && !reserved(covered.entry.Name, key, covered.entry) {
			if by.group.primary != by { // a duplicate's connection is made for this name, and so from this entry
				by = new(*by)
				by.key, by.entry = key, covered.entry
			}
			add(key.source, covered.entry, ways.to(by))
		}
	}
	for _, r := range p.mirrors {
		if key, entry := r.namedAfter(), (source.Entry{Name: r.EntryName, Rank: 1}); next.Unread.Has(key.source) && entry.Name != "" && !reserved(entry.Name, key, entry) {
			if l := ways.through(r.cluster.Name); l.Member != nil {
				add(key.source, entry, l)
			}
		}
	}
	for _, m := range d.duplicates.List() {
		if !ways.used.Has(m.Name()) {
			d.duplicates.Remove(m.Name())
		}
	}
}

// ways finds the member for each entry of one pass.
type ways struct {
	fleet, duplicates *member.Set
	catalog           *catalogState
	// mirrors are the names of the members that have an entry's present connection.
	mirrors map[entryKey]string
	// used are the names in duplicates that an entry has.
	used sets.Set[string]
}

func (w ways) through(cluster string) *Listed {
	m, _ := w.fleet.Get(cluster)
	return &Listed{Cluster: cluster, Member: m}
}

func (w ways) to(c *candidate) *Listed {
	if c.fixed != nil {
		return w.through(c.fixed.Name)
	}
	if name, connected := w.mirrors[c.key]; connected {
		return w.through(name)
	}
	isDuplicate, cluster := c.group.primary != c, c.group.cluster()
	if isDuplicate && cluster != nil && cluster.Name == c.entry.Name {
		return w.through(cluster.Name)
	}

	// The member's name is in its messages, and tells it from a namesake in another source.
	l := &Listed{described: &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: c.key.String(), UID: types.UID(c.key.String())}}}
	asMirror(l.described, marks{key: c.key}, c.entry)
	spec := member.Spec{Cluster: l.described, Config: c.entry.Config, Fingerprint: c.entry.Fingerprint, Scope: c.entry.Scope}
	spec.ImpersonateMasters = c.entry.CredentialType == clusterv1alpha1.CredentialInternal
	switch {
	case isDuplicate && cluster != nil && c.entry.Config == nil:
		spec.Err = errors.New(c.entry.Problem)
	case isDuplicate && cluster != nil && !c.awaited():
		spec.ClusterUID, spec.Clone, spec.HidesUID = c.UID, c.entry.Clone != "", c.answer.Outcome == identify.Hidden
	case w.catalog.refused.Has(c.key):
		spec.Config, spec.Err = nil, errors.New("the gateway could not store its Cluster, and its log says why")
	default:
		// A duplicate whose credential has changed keeps its streams while it is asked again.
		w.used.Insert(l.described.Name)
		return l
	}
	if cluster != nil {
		l.Cluster, l.described.CreationTimestamp = cluster.Name, cluster.CreationTimestamp
		spec.GuardedBy, _ = w.fleet.Get(cluster.Name)
	}
	w.duplicates.Apply(spec)
	w.used.Insert(l.described.Name)
	l.Member, _ = w.duplicates.Get(l.described.Name)
	return l
}
