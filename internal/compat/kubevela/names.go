package kubevela

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/controller"
	"github.com/fleetgate/fleetgate/internal/inventory"
	"github.com/fleetgate/fleetgate/internal/inventory/identify"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/restriction"
)

// On these routes a name means what it means to KubeVela, which reads the Secrets and ManagedClusters itself and
// then acts on those names. Only a name that KubeVela does not have is taken for that of a Cluster.

// These are the names of two inventories.
const secretsSource, managedSource = "kubevela", "ocm"

// "vela cluster join" uses a cluster the moment that it has written its Secret, and deletes that if the request fails.
// So a request waits, for a Secret to arrive and then for its cluster to say which one it is.
const secretWait, answerWait = time.Second, identify.Timeout + identify.Grace

// NewDirectory returns the directory for an Adapter, with KubeVela's order of lookup.
func NewDirectory(limits member.Options) *inventory.Directory {
	return inventory.NewDirectory(limits, local, secretsSource, managedSource)
}

// target is where a name leads.
type target struct {
	member *member.Member
	// cluster is the fleet's name for it. It may be empty.
	cluster string
	// err is set if there is no member that serves, and worthWaiting is how long one may take to come.
	err          error
	worthWaiting time.Duration
}

// noSuchCluster begins with the words by which KubeVela knows that it should try again. It is never a 404, which
// callers would take for the absence of the object that they asked for.
func noSuchCluster(name, why string) error {
	return apistatus.Unavailable("no such cluster %.300q: %s", name, why)
}

// find looks a name up without waiting.
func (a *Adapter) find(listing *inventory.Listing, name string) target {
	synced := a.Members.Synced() // read first: a member that is absent after the sync is known to be absent
	if !listing.Settled {
		return target{err: errStarting(name), worthWaiting: answerWait}
	}
	entry := listing.Entries[name]
	switch {
	case entry != nil && entry.Member == nil:
		return target{err: errUnanswered(name), worthWaiting: answerWait}
	case entry != nil:
		return targetOf(name, entry.Cluster, entry.Member)
	case a.Hub && name == local:
		return target{err: noSuchCluster(name, "that name is the hub's, so call the hub itself, or add local to the gateway's --inventory")}
	case listing.Unread.Has(secretsSource):
		return target{err: errUnread(name)}
	}
	if m, found := a.Members.Get(name); found {
		return targetOf(name, name, m)
	}
	switch split := a.Split(); {
	case !synced:
		return target{err: errStarting(name), worthWaiting: answerWait}
	case split != "":
		return target{err: noSuchCluster(name, split), worthWaiting: secretWait}
	case listing.Followed.Has(secretsSource):
		return target{err: noSuchCluster(name, "no cluster Secret or Cluster has that name"), worthWaiting: secretWait}
	}
	return target{err: noSuchCluster(name, "no Cluster has that name, and the gateway reads KubeVela's Secrets only with --inventory kubevela")}
}

func targetOf(name, cluster string, m *member.Member) target {
	if state := m.State(); state.Removed || state.Conn == nil && !state.Health.Probed {
		return target{err: errUnanswered(name), worthWaiting: answerWait}
	}
	return target{member: m, cluster: cluster}
}

func errStarting(name string) error {
	return noSuchCluster(name, "the gateway is still reading its list of clusters; try again")
}

func errUnanswered(name string) error {
	return noSuchCluster(name, "it is new or has changed, and has not said yet which cluster it is; try again")
}

func errUnread(name string) error {
	return noSuchCluster(name, "the gateway cannot read KubeVela's Secrets, and so cannot tell which cluster that is; its log says why")
}

// await is find, but gives a cluster that is on its way the time to arrive.
func (a *Adapter) await(ctx context.Context, name string) target {
	for start := time.Now(); ; {
		listing, members := a.Directory.Listing(), a.Members.Changed()
		t := a.find(listing, name)
		left := t.worthWaiting - time.Since(start)
		if t.err == nil || left <= 0 {
			return t
		}
		select {
		case <-listing.Changed:
		case <-members:
		case <-time.After(left):
		case <-ctx.Done():
			return t
		}
	}
}

// shown is a cluster under the name that it has on these routes.
type shown struct {
	*clusterv1alpha1.Cluster
	name string
	// inFleetAs is the fleet's name for it, if that is another.
	inFleetAs string
	version   *version.Info
	// tunnelled is true if its Secret asks for ClusterProxy, and no address stands in for that.
	tunnelled bool
}

// clusters returns the clusters sorted by name, or else the one that a name given leads to, if any. The Clusters are
// the informer's own.
func (a *Adapter) clusters(ctx context.Context, name string) ([]shown, error) {
	caller, _ := request.UserFrom(ctx)
	r := restriction.Of(caller)
	found, err := a.lookUp(ctx, name)
	return slices.DeleteFunc(found, func(s shown) bool {
		c := cmp.Or(a.cluster(s.inFleetAs), s.Cluster)
		return !r.Reaches(c.Name, c.Labels)
	}), err
}

// lookUp is clusters for a credential that is not limited to some.
func (a *Adapter) lookUp(ctx context.Context, name string) ([]shown, error) {
	listing := a.Directory.Listing()
	if !a.Clusters.HasSynced() || !listing.Settled {
		return nil, apistatus.Unavailable("the gateway is still reading its list of clusters; try again")
	}
	if problem := a.Split(); problem != "" {
		warning.AddWarning(ctx, "", problem)
	}
	if name == "" {
		return a.all(ctx, listing), nil
	}
	if entry := listing.Entries[name]; entry != nil {
		c, found := a.showEntry(name, entry)
		if !found {
			return nil, errUnanswered(name)
		}
		return []shown{c}, nil
	}
	switch c := a.cluster(name); {
	case a.Hub && name == local:
		return nil, nil
	case listing.Unread.Has(secretsSource):
		return nil, errUnread(name)
	case c != nil:
		return []shown{a.showCluster(c)}, nil
	}
	return nil, nil
}

// all lists each entry under its own name, and the other Clusters under theirs.
func (a *Adapter) all(ctx context.Context, listing *inventory.Listing) (all []shown) {
	listed := map[string]bool{}
	for name, entry := range listing.Entries {
		if c, found := a.showEntry(name, entry); found {
			all = append(all, c)
			listed[entry.Cluster] = listed[entry.Cluster] || entry.InFleet()
		}
	}
	for _, c := range controller.List[*clusterv1alpha1.Cluster](a.Clusters) {
		switch entry := listing.Entries[c.Name]; {
		case listed[c.Name], entry != nil && entry.Member == nil:
		case entry != nil, a.Hub && c.Name == local:
			warning.AddWarning(ctx, "", fmt.Sprintf("the Cluster %s is left out, since KubeVela has another cluster of that name; rename one of them", c.Name))
		default:
			all = append(all, a.showCluster(c))
		}
	}
	if listing.Unread.Has(secretsSource) {
		warning.AddWarning(ctx, "", "the gateway cannot read KubeVela's Secrets, so clusters may be missing; its log says why")
	}
	slices.SortFunc(all, func(a, b shown) int { return strings.Compare(a.name, b.name) })
	return all
}

func (a *Adapter) cluster(name string) *clusterv1alpha1.Cluster {
	item, _, _ := a.Clusters.GetStore().GetByKey(name) // a store in memory cannot fail
	c, _ := item.(*clusterv1alpha1.Cluster)
	return c
}

func (a *Adapter) showCluster(c *clusterv1alpha1.Cluster) shown {
	s := shown{Cluster: c, name: c.Name}
	if m, found := a.Members.Get(c.Name); found {
		s.version = m.State().Version
	}
	return s
}

// showEntry reports false for the moment in which an entry's mirror is gone, and the Directory does not know yet.
func (a *Adapter) showEntry(name string, entry *inventory.Listed) (_ shown, found bool) {
	s := shown{name: name, version: entry.Version}
	if entry.InFleet() {
		s.Cluster = a.cluster(entry.Cluster)
	} else {
		s.Cluster = entry.Describe()
	}
	if s.Cluster == nil {
		return s, false
	}
	if entry.Cluster != name {
		s.inFleetAs = entry.Cluster
	}
	if entry.Member != nil {
		s.version = cmp.Or(entry.Member.State().Version, s.version)
	}
	s.tunnelled = entry.Tunnelled && entry.Source == secretsSource && s.Spec.APIEndpoint == ""
	return s, true
}
