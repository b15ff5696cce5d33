package e2e

import (
	"errors"
	"net/http"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	ctrlclient "sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/fleetgate/fleetgate/client"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// checkLibraryClients uses each client of the cluster labelled env=staging, which must be west.
func checkLibraryClients(t *testing.T, f *client.Fleet) {
	ctx, ns := t.Context(), newNamespace(t)
	addConfigMap(t, east, ns, "twin", "")
	addConfigMap(t, west, ns, "twin", "")
	found, err := f.Find(ctx, "env=staging")
	noError(t, err)
	c, err := f.Connect(ctx, found.Name)
	noError(t, err)

	typed, err := c.Typed.CoreV1().ConfigMaps(ns).Get(ctx, "twin", metav1.GetOptions{})
	noError(t, err)
	untyped, err := c.Dynamic.Resource(corev1.SchemeGroupVersion.WithResource("configmaps")).Namespace(ns).Get(ctx, "twin", metav1.GetOptions{})
	noError(t, err)
	if typed.Data["home"] != "west" || untyped.GetUID() != typed.UID {
		t.Errorf("got %v and %v, want west's", typed, untyped)
	}

	_, err = c.Raw(ctx, http.MethodPost, "/apis/apps/v1/namespaces/"+ns+"/deployments?fieldManager=library", []byte(`{"metadata":{"name":"web"},
		"spec":{"selector":{"matchLabels":{"a":"b"}},"template":{"metadata":{"labels":{"a":"b"}},"spec":{"containers":[{"name":"c","image":"i"}]}}}}`))
	noError(t, err)
	deployments := schema.GroupResource{Group: "apps", Resource: "deployments"}
	scale, err := c.Scale.Scales(ns).Get(ctx, deployments, "web", metav1.GetOptions{})
	noError(t, err)
	scale.Spec.Replicas = 3
	_, err = c.Scale.Scales(ns).Update(ctx, deployments, scale, metav1.UpdateOptions{})
	noError(t, err)
	noError(t, mentions(string(httpGet(t, west.Config(fleettest.Admin), "/apis/apps/v1/namespaces/"+ns+"/deployments/web").body),
		`"replicas":3`, `"manager":"library"`))

	patched, err := c.Raw(ctx, http.MethodPatch, configMapsPath(ns)+"/twin", []byte(`{"data":{"new":"yes"}}`))
	noError(t, err)
	noError(t, mentions(string(patched), `"home":"west"`, `"new":"yes"`))
	if _, err := c.Raw(ctx, http.MethodGet, configMapsPath(ns)+"/absent", nil); !apierrors.IsNotFound(err) {
		t.Errorf("got %v, want NotFound", err)
	}
	want, err := west.Client.Discovery().ServerVersion()
	noError(t, err)
	if got, err := c.Version(ctx); err != nil || *got != *want {
		t.Errorf("got the version %v, %v, want %v", got, err, want)
	}
	if c, err = f.Connect(ctx, "absent"); err == nil {
		_, err = c.Version(ctx)
	}
	if !apierrors.IsNotFound(err) {
		t.Errorf("an unknown cluster: got %v, want NotFound", err)
	}
}

// checkOneClientForAll writes to east and west with one controller-runtime client.
func checkOneClientForAll(t *testing.T, f *client.Fleet) {
	ctx, ns := t.Context(), newNamespace(t)
	config, err := f.ContextConfig("")
	noError(t, err)
	types, err := f.Connect(ctx, "east")
	noError(t, err)
	all, err := ctrlclient.New(config, ctrlclient.Options{Mapper: types.Mapper})
	noError(t, err)

	if err := all.Create(ctx, &corev1.ConfigMap{ObjectMeta: objectMeta(t, ns, "stray", "")}); !errors.Is(err, client.ErrNoCluster) {
		t.Errorf("without a cluster: got %v", err)
	}
	for _, m := range []*fleettest.Member{east, west} {
		noError(t, all.Create(client.WithCluster(ctx, m.Name), &corev1.ConfigMap{ObjectMeta: objectMeta(t, ns, "for-"+m.Name, "")}))
		noError(t, httpGet(t, m.Config(fleettest.Admin), configMapsPath(ns)).lists("for-"+m.Name))
	}

	config, err = f.ContextConfig("west")
	noError(t, err)
	all, err = ctrlclient.New(config, ctrlclient.Options{})
	noError(t, err)
	noError(t, all.Get(ctx, ctrlclient.ObjectKey{Namespace: ns, Name: "for-west"}, &corev1.ConfigMap{}))
	noError(t, all.Get(client.WithCluster(ctx, "east"), ctrlclient.ObjectKey{Namespace: ns, Name: "for-east"}, &corev1.ConfigMap{}))
}

func TestLibraryThroughGateway(t *testing.T) {
	t.Parallel()
	f, err := client.ThroughGateway(gateway.Config("", fleettest.Admin), client.Options{})
	noError(t, err)
	checkLibraryClients(t, f)
	checkOneClientForAll(t, f)
}

func TestLibraryThroughHub(t *testing.T) {
	t.Parallel()
	f, err := client.ThroughHub(sharedHub(t).Config(fleettest.Admin), client.Options{})
	noError(t, err)
	checkLibraryClients(t, f)
	checkOneClientForAll(t, f)
}

func TestLibraryDirect(t *testing.T) {
	t.Parallel()
	getters, err := client.GettersFor(sharedHub(t).Config(fleettest.Admin))
	noError(t, err)
	f, err := client.Direct(getters, client.Options{QPS: -1})
	noError(t, err)
	checkLibraryClients(t, f)
	if config, err := f.Config(t.Context(), "west"); err != nil || config.Host != west.URL() {
		t.Errorf("got %v, %v, want west's own address", config, err)
	}
}
