package registry

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/server"
	"k8s.io/apiserver/pkg/util/compatibility"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/internal/etcd"
)

const (
	clustersPath   = "/apis/cluster.karmada.io/v1alpha1/clusters"
	registriesPath = "/apis/search.karmada.io/v1alpha1/resourceregistries"
	secretsPath    = "/api/v1/namespaces/any/secrets"

	// limitedUser may do anything but read Secrets outside the namespace "own".
	limitedUser = "limited"

	apply = "APPLY"
)

// testServer is a generic API server with the registry, on an embedded etcd.
type testServer struct {
	t    *testing.T
	url  string
	etcd *clientv3.Client
	user string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startServer(t *testing.T, o Options) testServer {
	t.Helper()
	db, err := etcd.Start(t.Context(), t.TempDir())
	must(t, err)
	t.Cleanup(db.Close)

	o.Scheme = NewScheme()
	config := server.NewConfig(serializer.NewCodecFactory(o.Scheme))
	ConfigureOpenAPI(config, o.Scheme)
	config.ExternalAddress = "127.0.0.1:443"
	config.LoopbackClientConfig = &rest.Config{}
	config.EffectiveVersion = compatibility.DefaultBuildEffectiveVersion()
	config.Authentication.Authenticator = authenticator.RequestFunc(func(r *http.Request) (*authenticator.Response, bool, error) {
		return &authenticator.Response{User: &user.DefaultInfo{Name: r.Header.Get("Test-User")}}, true, nil
	})
	config.Authorization.Authorizer = authorizer.AuthorizerFunc(func(_ context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
		if a.GetUser().GetName() == limitedUser && a.GetVerb() == "get" && a.GetResource() == "secrets" && a.GetNamespace() != "own" {
			return authorizer.DecisionNoOpinion, "", nil
		}
		return authorizer.DecisionAllow, "", nil
	})
	storage := NewEtcdOptions()
	storage.StorageConfig.Transport.ServerList = []string{db.Endpoint()}
	storage.SkipHealthEndpoints = true
	must(t, storage.ApplyTo(config))
	s, err := config.Complete(nil).New("test", server.NewEmptyDelegate())
	must(t, err)
	t.Cleanup(s.Destroy)
	o.RESTOptions, o.Authorizer = config.RESTOptionsGetter, config.Authorization.Authorizer
	must(t, Install(s, o))
	s.PrepareRun()

	listener := httptest.NewServer(s.Handler)
	t.Cleanup(listener.Close)
	raw, err := etcd.NewClient(storage.StorageConfig.Transport)
	must(t, err)
	t.Cleanup(func() { _ = raw.Close() })
	return testServer{t: t, url: listener.URL, etcd: raw}
}

func (s testServer) as(name string) testServer {
	s.user = name
	return s
}

// do sends a YAML body as JSON, requires the status code, and returns the reply.
// PATCH is a merge patch, and APPLY a server-side apply.
func (s testServer) do(code int, method, path, body string) string {
	s.t.Helper()
	return s.send(code, method, path, body, "application/vnd.kubernetes.protobuf;q=0.1,application/json")
}

func (s testServer) send(code int, method, path, body, accept string) string {
	s.t.Helper()
	contentType := "application/json"
	switch method {
	case http.MethodPatch:
		contentType = "application/merge-patch+json"
	case apply:
		method, contentType = http.MethodPatch, "application/apply-patch+yaml"
		if !strings.Contains(path, "?") {
			path += "?fieldManager=test"
		}
	}
	if body != "" {
		encoded, err := yaml.YAMLToJSON([]byte(body))
		must(s.t, err)
		body = string(encoded)
	}
	req, err := http.NewRequestWithContext(s.t.Context(), method, s.url+path, strings.NewReader(body))
	must(s.t, err)
	req.Header = http.Header{"Content-Type": {contentType}, "Accept": {accept}, "Test-User": {s.user}}
	resp, err := http.DefaultClient.Do(req)
	must(s.t, err)
	defer func() { _ = resp.Body.Close() }()
	reply, err := io.ReadAll(resp.Body)
	must(s.t, err)
	if resp.StatusCode != code {
		s.t.Fatalf("%s %s %s: got %d %s, want %d", method, path, body, resp.StatusCode, reply, code)
	}
	return string(reply)
}

func decode[T any](t *testing.T, reply string) *T {
	t.Helper()
	obj := new(T)
	must(t, json.Unmarshal([]byte(reply), obj))
	return obj
}

func wantContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("missing %s in %.2000s", part, text)
		}
	}
}

func cluster(name, spec string) string {
	return `{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {name: ` + name + `}, spec: {syncMode: Push, ` + spec + `}}`
}
