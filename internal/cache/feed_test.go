package cache_test

import (
	"fmt"
	"io"
	"net/http"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// cacheOver runs a cache of the one member east until the test ends.
func cacheOver(t *testing.T, config *rest.Config, opts cache.Options) *cache.Cache {
	set := member.NewSet(member.Options{})
	set.Apply(member.Spec{Config: config, Cluster: &clusterv1alpha1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "east"}}})
	c := cache.New(set, opts)
	var running errgroup.Group
	running.Go(func() error { return set.Run(t.Context()) })
	running.Go(func() error { return c.Run(t.Context()) })
	t.Cleanup(func() {
		if err := running.Wait(); err != nil {
			t.Error(err)
		}
	})
	return c
}

func TestARealAPIServer(t *testing.T) {
	lab := fleettest.New(t, "east")
	t.Run("a feed resumes unless the version went back", func(t *testing.T) {
		t.Parallel()
		resumeUnlessTheVersionWentBack(t, lab.Member("east"))
	})
	t.Run("a dead conversion webhook is a gap", func(t *testing.T) {
		t.Parallel()
		nameADeadWebhook(t, lab, lab.Member("east"))
	})
}

func resumeUnlessTheVersionWentBack(t *testing.T, east *fleettest.Member) {
	front, config := east.NewFront(t, ""), east.Config(fleettest.Admin)
	config.Host = front.URL()
	c := cacheOver(t, config, cache.Options{WatchTimeout: time.Second})
	lease, err := c.Open(member.Resource{GVR: corev1.SchemeGroupVersion.WithResource("configmaps"), Kind: "ConfigMap", Namespaced: true}, "")
	if err != nil {
		t.Fatal(err)
	}
	defer lease.Release()

	peeks := func(c fleettest.Call) bool { return fleettest.Lists("configmaps")(c) && c.Query.Get("limit") == "1" }
	lists := func(c fleettest.Call) bool { return fleettest.Lists("configmaps")(c) && !peeks(c) }
	awaitCalls := func(match fleettest.Match, want int) {
		t.Helper()
		fleettest.Eventually(t, func() error {
			if got := len(front.Calls(match)); got < want {
				return fmt.Errorf("%d calls, want %d", got, want)
			}
			return nil
		})
	}
	awaitCalls(fleettest.Watches("configmaps"), 3)
	if got := len(front.Calls(lists)); got != 1 {
		t.Fatalf("watches that ran out on schedule caused %d lists, want only the first", got)
	}

	front.Handle(peeks, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_, _ = io.WriteString(w, `{"metadata":{"resourceVersion":"1"}}`)
	}))
	awaitCalls(lists, 2)
}

func nameADeadWebhook(t *testing.T, lab *fleettest.Fleet, east *fleettest.Member) {
	kubectl := lab.Kubectl(t, east.Config(fleettest.Admin))
	kubectl.Input(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.test}
spec:
  group: example.test
  scope: Cluster
  names: {plural: widgets, kind: Widget}
  conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], clientConfig: {url: "https://127.0.0.1:1/convert"}}}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
  - {name: v2, served: true, storage: false, schema: {openAPIV3Schema: {type: object}}}
`).Run(t, "create", "--validate=false", "-f", "-")
	kubectl.Run(t, "wait", "--for=condition=Established", "crd/widgets.example.test")

	// While there is no object, nothing needs the webhook.
	c, v1 := cacheOver(t, east.Config(fleettest.Admin), cache.Options{}), schema.GroupVersionResource{Group: "example.test", Version: "v1", Resource: "widgets"}
	lease, err := c.Open(member.Resource{GVR: v1.GroupResource().WithVersion("v2"), Kind: "Widget"}, "")
	if err != nil {
		t.Fatal(err)
	}
	defer lease.Release()
	await := func(want fleet.SyncState) {
		t.Helper()
		fleettest.Eventually(t, func() error {
			if got := lease.Status(c.Members().Get("east"), ""); got.State != want {
				return fmt.Errorf("got %+v, want %s", got, want)
			}
			return nil
		})
	}
	await(fleet.Synced)
	widget := &unstructured.Unstructured{Object: map[string]any{"apiVersion": "example.test/v1", "kind": "Widget", "metadata": map[string]any{"name": "w"}}}
	if _, err := east.Dynamic.Resource(v1).Create(t.Context(), widget, metav1.CreateOptions{}); err != nil {
		t.Fatal(err)
	}
	written := time.Now()
	await(fleet.Stale)
	t.Logf("named after %s: %s", time.Since(written), lease.Status(c.Members().Get("east"), "").Message)
}
