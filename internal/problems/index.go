// Package problems keeps the list of what is wrong in the fleet, as objects of the type Problem.
//
// An Index has some types cached, and is a cursor into their change logs. It passes each change to package rules, keeps the
// few objects in which those find something, and judges a cluster anew when one of them changes or a time is up. So its
// work follows the changes, its memory follows the trouble, and a reader only ever sees a store of Problems.
//
// An Index reads with the gateway's credential. Package view applies a caller's rights, by each Problem's MadeFrom.
package problems

import (
	"context"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/problems/rules"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	roundInterval = 200 * time.Millisecond
	// logBytes bounds the changes to Problems that watches can resume from.
	logBytes = 16 << 20
)

// Options configure an Index.
type Options struct {
	Cache   *cache.Cache
	Members *member.Set
	// Patience is how long a state that healthy objects go through may last. It must be above zero.
	Patience time.Duration
	// CustomTypes, if set, are the only custom ones that are checked. Each is RESOURCE.GROUP, or a group.
	CustomTypes []string
}

// An Index holds the Problems of all clusters. Its methods are safe for concurrent use.
type Index struct {
	// Store may only be read.
	Store *store.Store

	opts    Options
	objects *object.Type
	columns *object.Columns
	chosen  atomic.Pointer[choice]
	// sources are the types that Problems have been made from. The list only grows, and does so before such a Problem is stored.
	sources  atomic.Pointer[[]member.Resource]
	unpacked sync.Pool

	mu sync.Mutex // guards the rest
	// Each cluster of judged is in gaps or in checkedSince. All three are replaced, and never changed.
	judged       *cache.MemberList
	gaps         map[*store.Cluster]cache.Status
	checkedSince map[*store.Cluster]time.Time
	changed      chan struct{}
}

// Resource returns the type of Problems.
func Resource() member.Resource {
	return member.Resource{GVR: fleetv1.ProblemsResource(), Kind: fleetv1.ResourceKindProblem, Namespaced: true, Verbs: []string{"get", "list", "watch"}}
}

// New returns an Index that has checked nothing yet.
func New(o Options) *Index {
	x := &Index{
		Store: store.New(o.Cache.Clock(), store.NewBudget(logBytes, logBytes)), opts: o,
		judged: &cache.MemberList{}, changed: make(chan struct{}),
		unpacked: sync.Pool{New: func() any { return new(object.Unpacked) }},
	}
	x.objects = object.NewType(fleetv1.SchemeGroupVersion.WithKind(fleetv1.ResourceKindProblem), x.Store.Neighbours)
	x.columns = x.objects.Columns(columns(), nil)
	x.chosen.Store(&choice{})
	var sources []member.Resource
	for _, t := range rules.Builtin() {
		sources = append(sources, t.Resource)
	}
	x.sources.Store(new(append(sources, member.Resource{GVR: corev1.SchemeGroupVersion.WithResource("events"), Kind: "Event", Namespaced: true})))
	return x
}

// Run keeps the Problems current until ctx ends.
func (x *Index) Run(ctx context.Context) error {
	f := &follower{Index: x, feeds: map[*cache.Type]*feed{}, clusters: map[*store.Cluster]*cluster{}}
	defer f.close()
	f.tasks.Go(func() { x.keepTypes(ctx) })
	for wakeup.Sleep(ctx, roundInterval) {
		f.round(ctx)
	}
	return nil
}

// Sources returns the types that a Problem in the Store can be made from, with pods first. The caller must not change the result.
func (x *Index) Sources() []member.Resource { return *x.sources.Load() }

// Checks reports whether the objects of a resource are looked at.
func (x *Index) Checks(resource schema.GroupResource) bool {
	return slices.ContainsFunc(x.chosen.Load().types, func(t checkedType) bool { return t.Resource.GVR.GroupResource() == resource })
}

// PastSources is Sources for the Problems that an earlier run may have recorded.
func (x *Index) PastSources() []member.Resource {
	sources := slices.Clone(x.Sources())
	for _, t := range x.chosen.Load().types {
		if !hasResource(sources, t.Resource.GVR.GroupResource().String()) {
			sources = append(sources, t.Resource)
		}
	}
	return sources
}

func hasResource(all []member.Resource, name string) bool {
	resource, group, _ := strings.Cut(name, ".")
	return slices.ContainsFunc(all, func(r member.Resource) bool { return r.GVR.Resource == resource && r.GVR.Group == group })
}

// MadeFrom returns that field of a stored or recorded Problem.
func (x *Index) MadeFrom(problem *object.Object) (resources []string) {
	u := x.unpacked.Get().(*object.Unpacked)
	defer x.unpacked.Put(u)
	u.Unpack(problem)
	for name := range jsonscan.Elements(jsonscan.Find(u.Text(), "spec", "madeFrom")) {
		resources = append(resources, string(jsonscan.Text(name)))
	}
	return resources
}

// Columns returns the layout of the table of Problems.
func (x *Index) Columns(func(*store.Cluster) bool) []*object.Columns {
	return []*object.Columns{x.columns}
}

// Warnings returns what is wrong with the Options.
func (x *Index) Warnings(func(*store.Cluster) bool) []string { return x.chosen.Load().warnings }

// A Count is what one cluster has.
type Count struct {
	Cluster string
	// Checked is false if further problems may be unknown.
	Checked bool
	Reasons map[string]int
}

// Counts returns one for each cluster.
func (x *Index) Counts() (counts []Count) {
	for _, m := range x.opts.Cache.Members().Items {
		count := Count{Cluster: m.Name, Checked: x.Status(m, "").State.Complete(), Reasons: map[string]int{}}
		for _, e := range x.Store.Entries(m.Cluster) {
			count.Reasons[e.Labels().Get(fleetv1.ReasonLabel)]++
		}
		counts = append(counts, count)
	}
	return counts
}
