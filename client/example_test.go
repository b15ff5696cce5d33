package client_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/client"
)

// sampleGateway stands in for a gateway with the clusters east and west.
func sampleGateway() *httptest.Server {
	mux := http.NewServeMux()
	for path, body := range map[string]string{
		"/apis/cluster.karmada.io/v1alpha1/clusters": `{"items":[
			{"metadata":{"name":"east","labels":{"env":"prod"}}},{"metadata":{"name":"west","labels":{"env":"staging"}}}]}`,
		"/clusters/east/version":      `{"gitVersion":"v1.34.3"}`,
		"/clusters/east/api/v1/nodes": `{"items":[{"metadata":{"name":"east-1"}}]}`,
		"/clusters/west/api/v1/nodes": `{"items":[{"metadata":{"name":"west-1"}}]}`,
	} {
		mux.HandleFunc(path, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprint(w, body)
		})
	}
	return httptest.NewServer(mux)
}

// must ends an example at its first error.
func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func ExampleThroughGateway() {
	ctx, gateway := context.Background(), sampleGateway()
	defer gateway.Close()

	fleet := must(client.ThroughGateway(&rest.Config{Host: gateway.URL}, client.Options{QPS: 50, Burst: 100}))
	for _, found := range must(fleet.List(ctx, "env=prod")) {
		cluster := must(fleet.Connect(ctx, found.Name))
		nodes := must(cluster.Typed.CoreV1().Nodes().List(ctx, metav1.ListOptions{}))
		fmt.Println(cluster.Name, must(cluster.Version(ctx)), nodes.Items[0].Name)
	}
	// Output: east v1.34.3 east-1
}

func ExampleThroughHub() {
	fleet := must(client.ThroughHub(&rest.Config{Host: "https://hub.example"}, client.Options{}))
	fmt.Println(must(fleet.Config(context.Background(), "east")).Host)
	// Output: https://hub.example/apis/cluster.karmada.io/v1alpha1/clusters/east/proxy
}

func ExampleDirect() {
	// GettersFor returns getters that ask a server. These could read an informer or a vault.
	fleet := must(client.Direct(client.Getters{
		Cluster: func(_ context.Context, name string) (*clusterv1alpha1.Cluster, error) {
			return &clusterv1alpha1.Cluster{Spec: clusterv1alpha1.ClusterSpec{
				APIEndpoint: "https://" + name + ".example",
				SecretRef:   &clusterv1alpha1.LocalSecretReference{Namespace: "fleet", Name: name},
			}}, nil
		},
		Secret: func(context.Context, string, string) (*corev1.Secret, error) {
			return &corev1.Secret{Data: map[string][]byte{client.TokenKey: []byte("sample")}}, nil
		},
	}, client.Options{QPS: 50}))

	config := must(fleet.Config(context.Background(), "east"))
	fmt.Println(config.Host, config.QPS, config.Burst)
	// Output: https://east.example 50 10
}

func ExampleFleet_ContextConfig() {
	ctx, gateway := context.Background(), sampleGateway()
	defer gateway.Close()

	fleet := must(client.ThroughGateway(&rest.Config{Host: gateway.URL}, client.Options{}))
	nodes := must(kubernetes.NewForConfig(must(fleet.ContextConfig("")))).CoreV1().Nodes()
	for _, name := range []string{"east", "west"} {
		fmt.Println(must(nodes.List(client.WithCluster(ctx, name), metav1.ListOptions{})).Items[0].Name)
	}
	_, err := nodes.List(ctx, metav1.ListOptions{})
	fmt.Println(errors.Is(err, client.ErrNoCluster))
	// Output:
	// east-1
	// west-1
	// true
}

func ExampleSplitName() {
	name, cluster := client.SplitName("web-0@east")
	fmt.Println(name, cluster, client.JoinName(name, "west"))
	// Output: web-0 east web-0@west
}
