package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const operatorDir = "../../examples/operator"

// siteSuite looks at the example operator's work directly in the members.
type siteSuite struct{ ns string }

func (s siteSuite) sites() string { return "/apis/web.example.com/v1/namespaces/" + s.ns + "/sites" }

func (s siteSuite) deployments() string { return "/apis/apps/v1/namespaces/" + s.ns + "/deployments" }

func (s siteSuite) events() string { return "/apis/events.k8s.io/v1/namespaces/" + s.ns + "/events" }

func (s siteSuite) patch(t *testing.T, m *fleettest.Member, path, patch string) {
	t.Helper()
	noError(t, httpSend(t, m.Config(fleettest.Admin), http.MethodPatch, path, patch, "Content-Type", "application/merge-patch+json").expect(http.StatusOK))
}

// await waits until a member's Site "shop" has a true status, and children with the given content.
func (s siteSuite) await(t *testing.T, m *fleettest.Member, page string, replicas, ready int32) {
	t.Helper()
	admin := m.Config(fleettest.Admin)
	fleettest.Eventually(t, func() error {
		var site struct {
			metav1.ObjectMeta `json:"metadata"`
			Status            struct {
				ObservedGeneration int64 `json:"observedGeneration"`
				ReadyReplicas      int32 `json:"readyReplicas"`
			} `json:"status"`
		}
		var cm corev1.ConfigMap
		var servers appsv1.Deployment
		if err := errors.Join(
			httpGet(t, admin, s.sites()+"/shop").decode(&site),
			httpGet(t, admin, configMapsPath(s.ns)+"/shop").decode(&cm),
			httpGet(t, admin, s.deployments()+"/shop").decode(&servers),
		); err != nil {
			return err
		}
		switch {
		case len(site.Finalizers) != 1 || site.Status.ObservedGeneration != site.Generation || site.Status.ReadyReplicas != ready:
			return fmt.Errorf("%s: the Site of generation %d has the finalizers %v and the status %+v", m.Name, site.Generation, site.Finalizers, site.Status)
		case cm.Data["index.html"] != page || *servers.Spec.Replicas != replicas:
			return fmt.Errorf("%s: the page is %q, with %d replicas", m.Name, cm.Data["index.html"], *servers.Spec.Replicas)
		case !metav1.IsControlledBy(&cm, &site) || !metav1.IsControlledBy(&servers, &site):
			return fmt.Errorf("%s: the owners are %v and %v, want the UID %s", m.Name, cm.OwnerReferences, servers.OwnerReferences, site.UID)
		}
		return nil
	})
}

// expectNoFleetNames reads all that the operator wrote to a member, managed fields included.
func (s siteSuite) expectNoFleetNames(t *testing.T, m *fleettest.Member) {
	t.Helper()
	for _, path := range []string{s.sites(), configMapsPath(s.ns), s.deployments(), s.events()} {
		r := httpGet(t, m.Config(fleettest.Admin), path)
		noError(t, r.expect(http.StatusOK))
		if text := string(r.body); strings.Contains(text, fleet.Separator) || strings.Contains(text, "fleetgate.dev") {
			t.Errorf("the fleet's naming reached %s: %s", m.Name, text)
		}
	}
}

func TestOperatorReconcilesInEveryCluster(t *testing.T) {
	t.Parallel()
	program, err := fleettest.Build(t.Context(), "examples/operator")
	noError(t, err)
	s, members := siteSuite{ns: newNamespace(t)}, []*fleettest.Member{east, west}
	for _, m := range members {
		lab.Kubectl(t, m.Config(fleettest.Admin)).Run(t, "create", "-f", operatorDir+"/crd.yaml")
		awaitList(t, m.Config(fleettest.Admin), s.sites())
	}
	g := ownGateway(t, lab.Contexts())
	strict := g.Config("/fleet/strict/write", fleettest.Admin)
	awaitList(t, strict, s.sites())
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	noError(t, fleettest.WriteKubeconfig(kubeconfig, fleettest.ContextOf("operator", strict)))
	operator := fleettest.Command{Program: program}.Begin(t, "--kubeconfig="+kubeconfig)
	t.Cleanup(func() {
		if t.Failed() {
			t.Logf("the operator's log:\n%s", operator.Stderr())
		}
	})

	kubectl := g.Kubectl(t, fleet.WriteContext).With("-n", s.ns)
	kubectl.Run(t, "apply", "-f", operatorDir+"/sites.yaml")
	for i, m := range members {
		s.await(t, m, "Hello from "+m.Name, int32(i+1), 0)
		fleettest.Eventually(t, func() error {
			var list eventsv1.EventList
			if err := httpGet(t, m.Config(fleettest.Admin), s.events()).decode(&list); err != nil {
				return err
			}
			if len(list.Items) != 1 || list.Items[0].Reason != "Published" || list.Items[0].Regarding.Kind != "Site" {
				return fmt.Errorf("%s has the events %v", m.Name, list.Items)
			}
			return nil
		})
		s.expectNoFleetNames(t, m)
	}

	// A change to a Site, a change to a child and the loss of the children each stay in their cluster.
	kubectl.Run(t, "patch", "site", "shop@west", "--type=merge", `--patch={"spec":{"page":"Sale","replicas":3}}`)
	s.await(t, west, "Sale", 3, 0)
	s.patch(t, west, s.deployments()+"/shop/status", `{"status":{"replicas":3,"readyReplicas":2}}`)
	s.await(t, west, "Sale", 3, 2)
	lab.Kubectl(t, east.Config(fleettest.Admin)).Run(t, "-n", s.ns, "delete", "--wait=false", "configmap/shop", "deployment/shop")
	s.await(t, east, "Hello from east", 1, 0)

	// The operator has one worker, so a Site that kept itself in the queue would have a turn during west's changes.
	turns := func() int { return strings.Count(operator.Stderr(), `name="shop@east"`) }
	round := 0
	fleettest.Eventually(t, func() error {
		before := turns()
		for range 5 {
			round++
			s.patch(t, west, s.sites()+"/shop", fmt.Sprintf(`{"spec":{"page":"Round %d"}}`, round))
			s.await(t, west, fmt.Sprint("Round ", round), 3, 2)
		}
		if after := turns(); before == 0 || after != before {
			return fmt.Errorf("the log's lines about shop@east went from %d to %d with nothing to do", before, after)
		}
		return nil
	})
	// A cache that lags causes conflicts, as against one cluster. Any other failure would be retried for ever.
	for line := range strings.Lines(operator.Stderr()) {
		if strings.Contains(line, "Reconciler error") && !strings.Contains(line, "already exists") && !strings.Contains(line, "Operation cannot be fulfilled") {
			t.Errorf("the operator failed: %s", line)
		}
	}

	// The members have no garbage collector, so only the finalizer can have removed the Deployment.
	kubectl.Run(t, "delete", "site", "shop@east")
	awaitList(t, east.Config(fleettest.Admin), s.sites())
	awaitList(t, east.Config(fleettest.Admin), s.deployments())
	s.await(t, west, fmt.Sprint("Round ", round), 3, 2)
	for _, m := range members {
		s.expectNoFleetNames(t, m)
	}
}
