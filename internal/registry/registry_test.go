package registry

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
)

func TestEtcdKeys(t *testing.T) {
	s := startServer(t, Options{Secrets: true})
	s.do(201, "POST", clustersPath, cluster("x", ""))
	s.do(201, "POST", registriesPath, `metadata: {name: x}`)
	s.do(201, "POST", secretsPath, `metadata: {name: x}`)
	for key, want := range map[string]metav1.TypeMeta{
		"/registry/cluster.karmada.io/clusters/x":          {APIVersion: "cluster.karmada.io/v1alpha1", Kind: "Cluster"},
		"/registry/search.karmada.io/resourceRegistries/x": {APIVersion: "search.karmada.io/v1alpha1", Kind: "ResourceRegistry"},
		"/registry/fleetgate.dev/secrets/any/x":            {APIVersion: "v1", Kind: "Secret"},
	} {
		stored, err := s.etcd.Get(t.Context(), key)
		must(t, err)
		if len(stored.Kvs) != 1 || *decode[metav1.TypeMeta](t, string(stored.Kvs[0].Value)) != want {
			t.Errorf("%s holds %v, want JSON of %v", key, stored.Kvs, want)
		}
	}
}

func TestTables(t *testing.T) {
	s := startServer(t, Options{Secrets: true})
	s.do(201, "POST", clustersPath, cluster("east", `zones: [a, b], apiEndpoint: "https://127.0.0.1:1", proxyURL: "http://u:p@127.0.0.1:2"`))
	s.do(200, "PATCH", clustersPath+"/east/status", `status: {kubernetesVersion: v1.34.3, conditions: [{type: Ready, status: "True"}]}`)
	s.do(201, "POST", clustersPath, cluster("west", ""))
	s.do(201, "POST", registriesPath, `metadata: {name: pods}`)
	s.do(201, "POST", secretsPath, `{metadata: {name: s}, stringData: {a: b}}`)

	for path, want := range map[string]string{
		clustersPath + "?limit=1": "Name=east Version=v1.34.3 Mode=Push Ready=True Age +Zones=a,b +Region=<none> +Provider=<none> +API-Endpoint=https://127.0.0.1:1 +Proxy-URL=http://127.0.0.1:2 +Guards=<none> (more)",
		clustersPath + "/west":    "Name=west Version= Mode=Push Ready=Unknown Age +Zones=<none> +Region=<none> +Provider=<none> +API-Endpoint= +Proxy-URL=<none> +Guards=<none> ",
		registriesPath:            "Name=pods Created At ",
		secretsPath:               "Name=s Type=Opaque Data=1 Age ",
	} {
		table := decode[metav1.Table](t, s.send(200, "GET", path, "", "application/json;as=Table;g=meta.k8s.io;v=v1"))
		got := ""
		for i, column := range table.ColumnDefinitions {
			if column.Priority > 0 {
				got += "+"
			}
			got += column.Name
			if column.Name != "Age" && column.Type != "date" {
				got += fmt.Sprint("=", table.Rows[0].Cells[i])
			}
			got += " "
		}
		if table.Continue != "" {
			got += "(more)"
		}
		if got != want || len(table.Rows) != 1 || table.ResourceVersion == "" {
			t.Errorf("%s: %d rows at version %q\n got %s\nwant %s", path, len(table.Rows), table.ResourceVersion, got, want)
		}
	}
}

func TestDiscoveryAndOpenAPI(t *testing.T) {
	s := startServer(t, Options{})
	wantContains(t, s.do(200, "GET", "/apis/cluster.karmada.io/v1alpha1", ""), `"singularName":"cluster"`, `"clusters/status"`)
	wantContains(t, s.send(200, "GET", "/openapi/v2", "", "application/json"), `"io.karmada.cluster.v1alpha1.ClusterSpec"`, `"io.k8s.api.core.v1.Taint"`)
	wantContains(t, s.send(200, "GET", "/openapi/v3/apis/search.karmada.io/v1alpha1", "", "application/json"), `"io.karmada.search.v1alpha1.ClusterAffinity"`)
	wantContains(t, s.send(200, "GET", clustersPath, "", "application/vnd.kubernetes.protobuf,application/json"), `"kind":"ClusterList"`)
	s.do(404, "GET", secretsPath, "")
}

func TestSecrets(t *testing.T) {
	s := startServer(t, Options{Secrets: true})
	core, err := corev1client.NewForConfig(&rest.Config{Host: s.url, ContentConfig: rest.ContentConfig{ContentType: runtime.ContentTypeProtobuf}})
	must(t, err)
	secrets := core.Secrets("any")

	created, err := secrets.Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "a"},
		Data:       map[string][]byte{"token": []byte("loses"), "kept": []byte("k")},
		StringData: map[string]string{"token": "wins"},
	}, metav1.CreateOptions{})
	must(t, err)
	if created.Type != corev1.SecretTypeOpaque || created.StringData != nil || string(created.Data["token"]) != "wins" || len(created.Data) != 2 {
		t.Errorf("got %v", created)
	}
	wantToken := func(reply, want string) {
		t.Helper()
		if got := decode[corev1.Secret](t, reply); string(got.Data["token"]) != want || got.StringData != nil {
			t.Errorf("got %s, want the token %q in data only", reply, want)
		}
	}
	manifest := func(token string) string {
		return `{apiVersion: v1, kind: Secret, metadata: {name: b}, type: custom, stringData: {token: ` + token + `}}`
	}
	wantToken(s.do(200, "PATCH", secretsPath+"/a", `{immutable: true, stringData: {token: patched}}`), "patched")
	s.do(422, "PATCH", secretsPath+"/a", `stringData: {token: late}`)
	wantToken(s.do(201, apply, secretsPath+"/b", manifest("one")), "one")
	wantToken(s.do(200, apply, secretsPath+"/b", manifest("two")), "two")

	list, err := core.Secrets("").List(t.Context(), metav1.ListOptions{FieldSelector: "type=custom,metadata.namespace=any"})
	must(t, err)
	if len(list.Items) != 1 || list.Items[0].Name != "b" {
		t.Errorf("selected %v, want only b", list.Items)
	}
	s.do(400, "GET", secretsPath+"?fieldSelector=data=x", "")

	_, err = secrets.Create(t.Context(), &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: "largest"},
		Data:       map[string][]byte{"a": make([]byte, corev1.MaxSecretSize)},
	}, metav1.CreateOptions{})
	must(t, err)
}

func TestClientInformersFollowWrites(t *testing.T) {
	s := startServer(t, Options{})
	client, err := NewClient(&rest.Config{Host: s.url})
	must(t, err)
	s.do(201, "POST", clustersPath, cluster("before", ""))

	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	wg.Go(func() { _ = client.Run(ctx) })
	defer wg.Wait()
	defer cancel()
	await := func(done func() bool) {
		t.Helper()
		must(t, wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) { return done(), nil }))
	}
	clusters, registries := client.Clusters.Informer, client.Registries.Informer
	await(func() bool { return clusters.HasSynced() && registries.HasSynced() })

	c, err := client.Clusters.Get(ctx, "before", metav1.GetOptions{})
	must(t, err)
	c.Status.KubernetesVersion = "v1"
	_, err = client.Clusters.UpdateStatus(ctx, c, metav1.UpdateOptions{})
	must(t, err)
	_, err = client.Registries.Create(ctx, &searchv1alpha1.ResourceRegistry{ObjectMeta: metav1.ObjectMeta{Name: "after"}}, metav1.CreateOptions{})
	must(t, err)
	await(func() bool {
		obj, ok, _ := clusters.GetStore().GetByKey("before")
		return ok && obj.(*clusterv1alpha1.Cluster).Status.KubernetesVersion == "v1" && len(registries.GetStore().ListKeys()) == 1
	})
	must(t, client.Clusters.Delete(ctx, "before", metav1.DeleteOptions{}))
	await(func() bool { return len(clusters.GetStore().ListKeys()) == 0 })
}
