// Package inventorytest gives the tests of controllers the real registry, on a real etcd, in process.
package inventorytest

import (
	"context"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizerfactory"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/internal/etcd"
	"github.com/fleetgate/fleetgate/internal/registry"
)

// StartRegistry serves a registry to anyone until the test ends, and returns its address and a
// client whose informers are running.
func StartRegistry(t testing.TB, maxClusters int) (*rest.Config, *registry.Client) {
	t.Helper()
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	db, err := etcd.Start(t.Context(), t.TempDir())
	check(err)
	t.Cleanup(db.Close)

	scheme := registry.NewScheme()
	config := server.NewConfig(serializer.NewCodecFactory(scheme))
	config.ExternalAddress = "127.0.0.1:443"
	config.LoopbackClientConfig = &rest.Config{}
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.Authentication.Authenticator = authenticator.RequestFunc(func(*http.Request) (*authenticator.Response, bool, error) {
		return &authenticator.Response{User: &user.DefaultInfo{Name: "test", Groups: []string{user.SystemPrivilegedGroup}}}, true, nil
	})
	registry.ConfigureOpenAPI(config, scheme)
	storage := registry.NewEtcdOptions()
	storage.StorageConfig.Transport.ServerList = []string{db.Endpoint()}
	storage.SkipHealthEndpoints = true
	check(storage.ApplyTo(config))

	api, err := config.Complete(nil).New("registry", server.NewEmptyDelegate())
	check(err)
	t.Cleanup(api.Destroy)
	check(registry.Install(api, registry.Options{
		Scheme: scheme, RESTOptions: config.RESTOptionsGetter, Secrets: true, MaxClusters: maxClusters,
		Authorizer: authorizerfactory.NewAlwaysAllowAuthorizer(),
	}))
	front := httptest.NewServer(api.Handler)
	t.Cleanup(front.Close)

	address := &rest.Config{Host: front.URL, QPS: -1}
	client, err := registry.NewClient(address)
	check(err)
	Run(t, client.Run)
	return address, client
}

// Run runs the parts until the test ends or stop is called, which waits for them.
func Run(t testing.TB, parts ...func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(t.Context())
	var wg sync.WaitGroup
	for _, part := range parts {
		wg.Go(func() {
			if err := part(ctx); err != nil {
				t.Error(err)
			}
		})
	}
	stop = func() {
		cancel()
		wg.Wait()
	}
	t.Cleanup(stop)
	return stop
}
