package problems

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/refs"
	"github.com/fleetgate/fleetgate/internal/problems/rules"
)

const (
	// After a judgement a cluster rests for restFactor times as long, but at most for longestRest. One with much trouble so leaves time for the others.
	restFactor, longestRest = 20, 2 * time.Second
	// The first judgement waits up to firstWait for custom types and for answers. Afterwards, those that take longer than slowAnswer are a gap.
	firstWait, slowAnswer = time.Minute, 3 * time.Second
	// namedTypes is how many a status names.
	namedTypes = 3
)

// cluster is all that the follower knows of one member. It implements rules.Cluster.
type cluster struct {
	follower *follower
	member   *cache.Member
	// state and plan are those of the last update. plan is nil until one has been made for the member's APIs.
	state *member.State
	plan  *plan

	suspects  map[suspectKey]*suspect
	services  services
	questions questions
	open      map[object.Key]*fleetv1.Problem
	origin    *object.Origin
	status    cache.Status

	// changed asks for a judgement, and due and examineDue are when time does. It takes place no sooner than rested.
	changed                 bool
	due, examineDue, rested time.Time
	// wasReady and started say that the member has been ready, and that its first lists have been judged. incompleteSince is when a judgement last began to wait.
	wasReady, started bool
	incompleteSince   time.Time
}

func newCluster(f *follower, m *cache.Member) *cluster {
	return &cluster{
		follower: f, member: m, suspects: map[suspectKey]*suspect{}, open: map[object.Key]*fleetv1.Problem{},
		services: services{selectors: map[string]map[string][]object.Term{}, due: sets.New[types.NamespacedName]()},
		origin:   &object.Origin{Type: f.objects, Cluster: m.Name, Columns: f.columns},
		status:   cache.Status{State: fleet.Syncing, Since: time.Now()},
	}
}

func (c *cluster) remove() {
	c.questions.stop()
	c.publish(nil)
}

func (c *cluster) dueBy(at time.Time) { c.due = earlier(c.due, at) }

// earlier takes zero for never.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

// update judges the cluster if there is a reason to.
func (c *cluster) update(ctx context.Context, now time.Time) {
	state := c.member.Link.State()
	if next := c.follower.choice.plans[state.APIs]; next != nil && next != c.plan {
		c.plan, c.changed = next, true
	}
	c.changed = c.questions.collect(now) || c.changed || state != c.state
	c.state, c.wasReady = state, c.wasReady || state.Health.Ready
	if state.Health.Down() {
		c.noteDown(now)
		return
	} else if !state.Health.Ready || c.plan == nil || !c.started && c.listsBuiltin() {
		c.publishOwn(nil)
		c.setStatus(fleet.Syncing, "", now)
		return
	}
	c.checkServices(now)
	if !now.Before(c.rested) && (c.changed || !c.due.IsZero() && !now.Before(c.due) || c.mustExamine(now)) {
		c.changed, c.due, c.examineDue = false, time.Time{}, time.Time{}
		c.judge(ctx, now)
		c.rested = now.Add(min(restFactor*time.Since(now), longestRest))
	}
}

// noteDown leaves the other problems as they were last known.
func (c *cluster) noteDown(now time.Time) {
	health, state := c.state.Health, fleet.Unsynced
	if c.started {
		state = fleet.Stale
	}
	if c.changed && (!c.wasReady || now.Sub(health.Since) >= rules.Settle) {
		about := fleetv1.ProblemObject{APIVersion: clusterv1alpha1.SchemeGroupVersion.String(), Kind: clusterv1alpha1.ResourceKindCluster, Name: c.member.Name}
		p := rules.NewProblem(about, fleetv1.ClusterUnreachable, fmt.Sprintf("%.200s", health.Cause()), health.Since)
		p.Status.MayBeOlder, c.changed = !c.wasReady, false
		c.publishOwn(p)
	}
	c.setStatus(state, health.Message, health.Since)
}

func (c *cluster) judge(ctx context.Context, now time.Time) {
	suspects, unreadable := c.examine(now)
	verdict := rules.Judge(c, slices.Values(suspects), now, c.follower.opts.Patience)
	c.dueBy(verdict.Next)
	c.dueBy(c.questions.send(ctx, &c.follower.tasks, c.state.Conn, now))
	lacks, listing := c.lacks()
	if leftOut := c.publish(verdict.Problems); leftOut > 0 {
		lacks = append(lacks, fmt.Sprintf("%d problems are past the limits of %d in a namespace and %d in a cluster", leftOut, maxInNamespace, maxInCluster))
	}
	if unreadable > 0 {
		lacks = append(lacks, fmt.Sprintf("%d objects cannot be decoded", unreadable))
	}
	waits, limit := verdict.Pending || listing && !c.started, slowAnswer
	if !c.started {
		limit = firstWait
	}
	if !waits {
		c.incompleteSince = time.Time{}
	} else if c.incompleteSince.IsZero() {
		c.incompleteSince = now
	}
	if overdue := c.incompleteSince.Add(limit); waits && now.Before(overdue) {
		if c.dueBy(overdue); !c.started {
			c.setStatus(fleet.Syncing, "", now)
			return
		}
	} else if verdict.Pending {
		lacks = append(lacks, "it has yet to say what some pods belong to or need")
	}
	if c.started = true; len(lacks) > 0 {
		c.setStatus(fleet.Unchecked, strings.Join(lacks, "; "), now)
	} else {
		c.setStatus(fleet.Synced, "", now)
	}
}

func (c *cluster) setStatus(state fleet.SyncState, message string, since time.Time) {
	if c.status.Message = message; state != c.status.State {
		c.status.State, c.status.Since = state, since
	}
}

// listsBuiltin reports whether one of Kubernetes' own types has yet to arrive. The rules would take its objects for missing.
func (c *cluster) listsBuiltin() bool {
	for resource := range c.plan.types {
		if t := c.feed(resource); t != nil && refs.IsBuiltIn(resource.Group) && t.gaps[c.member.Cluster].State == fleet.Syncing {
			return true
		}
	}
	return false
}

// lacks says which types are not checked in full, and whether the first list of one is under way.
func (c *cluster) lacks() (lacks []string, listing bool) {
	var types []string
	for resource := range c.plan.types {
		if t := c.feed(resource); t != nil && !c.knows(t) {
			state := t.gaps[c.member.Cluster].State
			types, listing = append(types, fmt.Sprintf("%s (%s)", resource, state)), listing || state == fleet.Syncing
		}
	}
	if slices.Sort(types); len(types) > 0 {
		lacks = append(lacks, "the gateway lacks "+fleet.NameFirst(types, namedTypes))
	}
	if len(c.plan.leftOut) > 0 {
		lacks = append(lacks, "there is no room for "+fleet.NameFirst(c.plan.leftOut, namedTypes)+", so choose with --problem-types")
	}
	return lacks, listing
}

// feed returns the one that the cluster's objects of a resource are read from, or nil.
func (c *cluster) feed(resource schema.GroupResource) *feed {
	if c.plan == nil {
		return nil
	}
	return c.follower.feeds[c.plan.types[resource]]
}

// reads reports whether the cluster's objects in a feed count. They do not in a second version, or once the member refuses the gateway.
func (c *cluster) reads(t *feed) bool {
	return t != nil && c.feed(t.Resource.GVR.GroupResource()) == t && !t.refused.Hides(c.member.Cluster)
}

// knows reports whether a feed has all that the cluster does.
func (c *cluster) knows(t *feed) bool {
	if t == nil {
		return false
	}
	_, isGap := t.gaps[c.member.Cluster]
	return !isGap
}

// Cached implements rules.Cluster.
func (c *cluster) Cached(resource schema.GroupResource, namespace, name string) (text []byte, known bool) {
	t := c.feed(resource)
	if !c.reads(t) {
		return nil, false
	}
	for _, e := range t.cached.Store.Named(namespace, name, c.member.Name) {
		c.follower.scratch.Unpack(&e.Object)
		return c.follower.scratch.Text(), true
	}
	_, served := c.state.APIs.Find(t.Resource.GVR)
	return nil, served && c.knows(t) && c.state.Scope.Reaches(t.Resource, namespace)
}

// Ask implements rules.Cluster.
func (c *cluster) Ask(q rules.Question) rules.Answer { return c.questions.ask(q) }

// Resource implements rules.Cluster.
func (c *cluster) Resource(kind schema.GroupKind) (member.Resource, bool) {
	resource, _ := c.state.APIs.ResourceOf(kind)
	return c.resourceNamed(resource)
}

// resourceNamed returns the version of a resource that is checked, or else the one that the member prefers.
func (c *cluster) resourceNamed(resource schema.GroupResource) (member.Resource, bool) {
	if t := c.feed(resource); t != nil {
		return t.Resource, true
	}
	return c.state.APIs.Preferred(resource)
}
