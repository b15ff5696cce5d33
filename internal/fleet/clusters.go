package fleet

import (
	"fmt"
	"iter"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/query"
)

// What a request says about its clusters must make sense in the fleet as it is. A mistyped key,
// value or name would otherwise select no cluster, or every one, and look like a success.

// only returns the view's selector of clusters.
func (c *call) only() query.ClusterSelector { return query.NewClusterSelector(c.route.View.Only) }

func clusterOf(m *cache.Member) query.Cluster { return query.Cluster{Name: m.Name, Labels: m.Labels()} }

func clustersIn(members []*cache.Member) iter.Seq[query.Cluster] {
	return func(yield func(query.Cluster) bool) {
		for _, m := range members {
			if !yield(clusterOf(m)) {
				return
			}
		}
	}
}

func (c *call) membersOf(selector query.ClusterSelector) []*cache.Member {
	return slices.DeleteFunc(slices.Clone(c.roster.Items), func(m *cache.Member) bool { return !selector.Matches(clusterOf(m)) })
}

// checkClusters judges a request's selector of clusters.
func (c *call) checkClusters(selector query.ClusterSelector) error {
	if len(selector) == 0 {
		return nil
	}
	check := func(members []*cache.Member) (err error) {
		if !c.resuming {
			err = selector.Check(clustersIn(members))
		}
		if err == nil && c.takesWrites() {
			err = selector.CheckDefinite(clustersIn(members))
		}
		return err
	}
	if check(c.roster.Items) == nil {
		return nil
	}
	if !c.roster.Synced {
		return unavailable(c.gapMessage(nil))
	}
	// The message lists names and labels, so it is about the clusters that a hub lets the caller use.
	usable, err := c.usable("get", c.roster.Items)
	if err == nil {
		err = check(usable)
	}
	if err == nil {
		err = badRequest("the selector also matches a cluster that lacks one of its keys; select the values that you mean with = or in")
	}
	return err
}

// checkSelected refuses a list that may be acted on or waited for, if it selects no cluster or fails to leave one out.
func (c *call) checkSelected() error {
	if c.route.Info.Verb != "list" && c.route.Info.Verb != "watch" || c.resuming {
		return nil
	}
	var message string
	switch q := c.query; {
	case q.UnknownExcluded != "" && c.takesWrites():
		message = noSuchCluster(q.UnknownExcluded)
	case !q.SelectsClusters() || !c.actsOnWhatItReads() && !c.waits() || len(c.members()) > 0:
		return nil
	case q.Cluster != "":
		message = noSuchCluster(q.Cluster)
	default:
		message = fmt.Sprintf("no cluster matches all of %.400s, so there is nothing to act on", labels.NewSelector().Add(q.Selector...))
	}
	if !c.roster.Synced {
		return unavailable(c.gapMessage(nil))
	}
	return badRequest("%s", message)
}
