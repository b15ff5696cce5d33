package e2e

import (
	"context"
	"sync"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// hubTimeout is the --request-timeout of the shared hub and of its gateway.
const hubTimeout = 10 * time.Second

// aggregation is a hub, and the gateway behind its aggregator. That gateway serves east, labelled
// env=prod, and west, labelled env=staging, from Clusters and the hub's Secrets.
type aggregation struct {
	*fleettest.Hub
	Gateway *fleettest.Gateway
}

var startHub = sync.OnceValues(func() (h aggregation, err error) {
	ctx, args := context.Background(), []string{"--request-timeout=" + hubTimeout.String()}
	m, err := lab.StartMember(ctx, fleettest.MemberOptions{Name: "hub", Args: args})
	if err != nil {
		return h, err
	}
	if h.Hub, err = m.AsHub(); err != nil {
		return h, err
	}
	if h.Gateway, err = h.StartGateway(ctx, fleettest.GatewayOptions{Args: args}); err != nil {
		return h, err
	}
	for m, env := range map[*fleettest.Member]string{east: "prod", west: "staging"} {
		if err := h.AddCluster(ctx, h.Gateway, m.Name, m.Config(fleettest.Admin)); err != nil {
			return h, err
		}
		if err := h.Gateway.LabelCluster(ctx, m.Name, "env", env); err != nil {
			return h, err
		}
	}
	if err := h.Gateway.AwaitClusters(ctx, east.Name, west.Name); err != nil {
		return h, err
	}
	return h, h.Register(ctx, h.Gateway)
})

// sharedHub returns the suite's one hub, which starts on first use. A test keeps to names of its own
// there. For other flags or clusters, it starts a gateway of its own with NewGateway.
func sharedHub(t *testing.T) aggregation {
	t.Helper()
	h, err := startHub()
	if h.Gateway != nil {
		t.Cleanup(func() {
			if t.Failed() {
				t.Logf("the log of the hub's gateway ends:\n%s", h.Gateway.LogTail())
			}
		})
	}
	noError(t, err)
	return h
}

// grant gives a user rules in the hub until revoke is called. The hub and the gateway take a moment to notice either.
func (h aggregation) grant(t *testing.T, user string, rules ...rbacv1.PolicyRule) (revoke func()) {
	t.Helper()
	return grantRule(t, h.Member, "", userSubject(user), rules...)
}
