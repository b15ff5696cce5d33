package view

import (
	"context"
	"io"
	"iter"
	"slices"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/clusterselector"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/restriction"
)

const (
	// startupWait is for how long after its start the gateway holds requests back until it has read all its
	// sources of clusters. A source that takes longer is stuck, and must not use up every first wait.
	startupWait = 10 * time.Second
	// leastWait is what healthy members get for a step that can only begin when the first wait is over.
	leastWait = cache.FirstWait / 8
)

// Clusters are the members that one request is about.
type Clusters struct {
	view   *View
	caller user.Info
	// deadline is when the request's one first wait is over.
	deadline time.Time
	// all is the whole fleet. A watch renews it.
	all *cache.MemberList
	// only is the scope's selector, and definite says that the scope takes writes.
	only     clusterselector.Selector
	definite bool
	// restriction is that of the caller's credential. No cluster outside it is ever in scope or usable.
	restriction restriction.Restriction
	// query selects among the clusters, by the scope's selector and more. It is nil until one is parsed.
	query *query.Query
}

// Clusters returns the clusters of a scope, for a request that is about no objects. It starts that request's first wait.
func (v *View) Clusters(ctx context.Context, caller user.Info, scope Scope) Clusters {
	now := time.Now()
	c := Clusters{
		view: v, caller: caller, deadline: now.Add(cache.FirstWait), all: v.cache.Members(),
		only: clusterselector.New(scope.Clusters), definite: scope.Writable, restriction: restriction.Of(caller),
	}
	if c.all.Synced || now.Sub(v.created) > startupWait {
		return c
	}
	ctx, cancel := context.WithDeadline(ctx, c.deadline)
	defer cancel()
	for ; !c.all.Synced && ctx.Err() == nil; c.all = v.cache.Members() {
		select {
		case <-c.all.Changed():
		case <-ctx.Done():
		}
	}
	return c
}

// waitUntil returns until when a step that begins now may wait for members.
func (c *Clusters) waitUntil() time.Time {
	return time.Now().Add(max(time.Until(c.deadline), leastWait))
}

// Unscoped returns the whole fleet, within the same first wait.
func (c *Clusters) Unscoped() Clusters {
	return Clusters{view: c.view, caller: c.caller, deadline: c.deadline, all: c.all, restriction: c.restriction}
}

// Len returns the number of clusters that a Request's query selects.
func (c *Clusters) Len() int { return len(c.selected()) }

// Members returns the members in scope, after the new ones among them have had the first wait to tell their types.
func (c *Clusters) Members(ctx context.Context) []*member.Member {
	members := links(c.inScope())
	c.view.types.Await(ctx, members, c.deadline)
	return members
}

// Usable returns the members in scope that a hub, if there is one, lets the caller read. Their
// names may be shown to the caller. The gaps are those whose types are not known.
func (c *Clusters) Usable(ctx context.Context) ([]*member.Member, Gaps, error) {
	members, err := c.usable(ctx, "get", c.inScope())
	return links(members), Gaps{Items: undiscovered(members)}, err
}

// RefreshTypes has the members' types read again.
func (c *Clusters) RefreshTypes(ctx context.Context) { c.view.types.Refresh(ctx) }

// Known reports whether the gateway has read all its sources of clusters. Until then, any may be missing.
func (c *Clusters) Known() bool { return c.all.Synced }

// Down returns the gap of a cluster that cannot be asked now, and whether it is one.
func (c *Clusters) Down(cluster string) (Gap, bool) {
	m := c.all.Get(cluster)
	if m == nil {
		return Gap{}, false
	}
	state := m.Link.State()
	return unreachable(m), state.Conn == nil || state.APIs == nil || state.Health.Down()
}

// Open reads a path that holds no objects, such as /metrics, from one of the Usable members, as the caller.
// The caller closes the result.
func (c *Clusters) Open(ctx context.Context, m *member.Member, path, accept string) (io.ReadCloser, error) {
	conn := m.State().Conn
	if conn == nil {
		return nil, apistatus.Unavailable("cluster %s cannot be used now; \"fleetgate status\" tells more", m.Name())
	}
	resp, err := conn.Open(ctx, member.Request{Caller: c.caller, Path: path, Accept: accept})
	if err != nil {
		return nil, err
	}
	return resp.Body, nil
}

// Check refuses a selector of clusters that makes no sense in the fleet as it is. A mistyped key or
// value would otherwise select no cluster, or every one, and look like a success. Every verb calls it.
func (c *Clusters) Check(ctx context.Context) error { return c.check(ctx, false) }

// check is Check for a request that may resume a list or watch, and may then select nothing.
func (c *Clusters) check(ctx context.Context, resuming bool) error {
	selector := c.only
	if c.query != nil {
		selector = c.query.Selector
	}
	if len(selector) == 0 {
		return nil
	}
	check := func(members []*cache.Member) (err error) {
		if !resuming {
			err = selector.Check(clustersIn(members))
		}
		if err == nil && c.definite {
			err = selector.CheckDefinite(clustersIn(members))
		}
		return err
	}
	if check(c.reached(c.all.Items)) == nil {
		return nil
	}
	if !c.all.Synced {
		return errStarting()
	}
	// The message lists names and labels, so it is about the clusters that a hub lets the caller use.
	usable, err := c.usable(ctx, "get", c.all.Items)
	if err == nil {
		err = check(usable)
	}
	if err == nil {
		err = apistatus.BadRequest("the selector also matches a cluster that lacks one of its keys; select the values that you mean with = or in")
	}
	return err
}

// Sole returns the cluster that the scope names by selecting no other, or "".
func (c *Clusters) Sole() (string, error) {
	if len(c.only) == 0 {
		return "", nil
	}
	if !c.all.Synced {
		return "", errStarting()
	}
	if members := c.inScope(); len(members) == 1 && c.only.Definite().Matches(clusterOf(members[0])) {
		return members[0].Name, nil
	}
	return "", nil
}

func (c *Clusters) inScope() []*cache.Member {
	return slices.DeleteFunc(slices.Clone(c.all.Items), func(m *cache.Member) bool { return !c.only.Matches(clusterOf(m)) || !c.reaches(m) })
}

func (c *Clusters) reaches(m *cache.Member) bool { return c.restriction.Reaches(m.Name, m.Labels()) }

// reached leaves out the members that the caller's credential cannot use. It does not change its argument.
func (c *Clusters) reached(members []*cache.Member) []*cache.Member {
	if len(c.restriction.Clusters) == 0 {
		return members
	}
	return slices.DeleteFunc(slices.Clone(members), func(m *cache.Member) bool { return !c.reaches(m) })
}

// checkReach returns a 403 for the name of a cluster that the caller's credential cannot use. An empty answer would say that it has no such objects.
func (c *Clusters) checkReach(cluster string) error {
	if m := c.all.Get(cluster); m != nil && !c.reaches(m) {
		return c.restriction.RefuseCluster(cluster)
	}
	return nil
}

// selects reports whether the query is about a cluster, by its labels as they are now.
func (c *Clusters) selects(cluster *store.Cluster) bool {
	return c.query.MatchesCluster(cluster.Name, cluster.Labels())
}

// selected returns the members that the query is about. The caller must not change the result.
func (c *Clusters) selected() []*cache.Member {
	switch {
	case !c.query.SelectsClusters():
		return c.all.Items
	case c.query.Cluster == "":
		return slices.DeleteFunc(slices.Clone(c.all.Items), func(m *cache.Member) bool { return !c.selects(m.Cluster) })
	}
	if m := c.all.Get(c.query.Cluster); m != nil && c.selects(m.Cluster) {
		return []*cache.Member{m}
	}
	return nil
}

// named returns the one cluster that the query names, or "".
func (c *Clusters) named() string {
	if c.query == nil {
		return ""
	}
	return c.query.Cluster
}

// isFixed reports whether the query or the scope gives one cluster's name. A version of a member's own is
// then that cluster's, whereas a selector on labels may have moved to another since.
func (c *Clusters) isFixed() bool { return c.named() != "" || c.only.NamesOne() }

// usable returns the members to which a hub, if there is one, lets the caller send a verb of clusters/proxy.
func (c *Clusters) usable(ctx context.Context, verb string, members []*cache.Member) ([]*cache.Member, error) {
	return c.view.access.Usable(ctx, c.caller, verb, c.reached(members))
}

// health returns a cluster's health. That of an unknown cluster is the zero value, which is not down.
func (c *Clusters) health(cluster string) (health member.Health) {
	if m := c.all.Get(cluster); m != nil {
		health = m.Link.State().Health
	}
	return health
}

// gap describes a cluster that is in some incomplete state.
func (c *Clusters) gap(cluster string, status cache.Status) Gap {
	return Gap{Cluster: cluster, Status: status, Health: c.health(cluster), Partial: status.State.Partly()}
}

// gaps completes a list of gaps with the clusters that the gateway may not know of yet.
func (c *Clusters) gaps(items []Gap) Gaps {
	return Gaps{Items: items, Unnamed: !c.all.Synced && c.all.Get(c.named()) == nil}
}

func clusterOf(m *cache.Member) clusterselector.Cluster {
	return clusterselector.Cluster{Name: m.Name, Labels: m.Labels()}
}

func clustersIn(members []*cache.Member) iter.Seq[clusterselector.Cluster] {
	return func(yield func(clusterselector.Cluster) bool) {
		for _, m := range members {
			if !yield(clusterOf(m)) {
				return
			}
		}
	}
}

func links(members []*cache.Member) []*member.Member {
	links := make([]*member.Member, len(members))
	for i, m := range members {
		links[i] = m.Link
	}
	return links
}
