package server

import (
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apiserver/pkg/server/healthz"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/replicas"
	"github.com/fleetgate/fleetgate/internal/server/hub"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// syncTimeout is how long readiness waits for the cache and the hub, so that a slow member cannot
	// keep the gateway out of service.
	syncTimeout = 30 * time.Second
	// agentsTimeout is how long readiness waits for the agents of clusters that were Ready.
	agentsTimeout = 10 * time.Second
)

// readiness passes once the gateway has started and its cache has synced, and from then on: neither
// a member's failure nor a new ResourceRegistry takes a gateway out of service. delegate may be nil.
func readiness(started <-chan struct{}, members *member.Set, group *replicas.Group, cacheSynced func() bool, delegate *hub.Delegate) healthz.HealthChecker {
	opened := time.Now()
	var ready atomic.Bool
	return healthz.NamedCheck("fleet", func(*http.Request) error {
		switch age := time.Since(opened); {
		case !wakeup.IsClosed(started):
			return errors.New("the clusters have not been read yet")
		case ready.Load():
		case age < agentsTimeout && !group.State().Leading && slices.ContainsFunc(members.List(), awaitsAgent):
			return errors.New("some agents have not connected to this replica yet")
		case age < syncTimeout && !cacheSynced():
			return errors.New("the types of the ResourceRegistries are still syncing")
		case age < syncTimeout && delegate != nil && !delegate.KnowsAggregator():
			return errors.New("the hub's certificate authorities have not been read yet")
		}
		ready.Store(true)
		return nil
	})
}

// awaitsAgent reports whether m was Ready when this replica read it, but has yet to be reached through its agent.
func awaitsAgent(m *member.Member) bool {
	state := m.State()
	return state.Cluster.UsesAgent() && !state.Health.Ready && meta.IsStatusConditionTrue(state.Cluster.Status.Conditions, clusterv1alpha1.ClusterConditionReady)
}

// inTouch fails while a replica refuses its callers for lack of etcd, so that a balancer sends them to another.
func inTouch(isolation *replicas.Isolation) healthz.HealthChecker {
	return healthz.NamedCheck("revocations", func(*http.Request) error {
		if isolation.Isolated() {
			return errors.New("this replica has lost etcd, and may have missed a revocation or a guard")
		}
		return nil
	})
}
