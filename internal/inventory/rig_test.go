package inventory

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"sync"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreinformers "k8s.io/client-go/informers/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/inventory/inventorytest"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/pki"
	"github.com/fleetgate/fleetgate/internal/registry"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// rig is a registry on which an inventory can be started again and again.
type rig struct {
	*testing.T
	address  *rest.Config
	registry *registry.Client
	core     kubernetes.Interface

	// intercept may change the options of the next inventory.
	intercept func(*Options)
	// standby keeps the next inventory from leading.
	standby bool

	members *member.Set
	stop    func()
}

// newRig makes the test parallel, since it mostly waits for grace periods and retries.
func newRig(t *testing.T, maxClusters int) *rig {
	t.Parallel()
	address, client := inventorytest.StartRegistry(t, maxClusters)
	r := &rig{T: t, address: address, registry: client, core: kubernetes.NewForConfigOrDie(address), stop: func() {}}
	return r
}

// restart replaces the running inventory by one that knows only what the registry holds.
func (r *rig) restart(o Options) {
	r.stop()
	client, err := registry.NewClient(r.address)
	r.must(err)
	r.members = member.NewSet(member.Options{})
	o.Clusters, o.Writer, o.Secrets, o.Members = client.Clusters.Informer, client.Clusters, InformerSecrets{coreinformers.NewSecretInformer(r.core, "", 0, nil)}, r.members
	o.Absent, o.AbsentWriter, o.MaxAbsent = client.AbsentClusters.Informer, client.AbsentClusters, registry.DefaultMaxClusters
	if r.intercept != nil {
		r.intercept(&o)
	}
	inv := New(o)
	parts := []func(context.Context) error{client.Run, r.members.Run, inv.Run}
	if !r.standby {
		parts = append(parts, inv.Lead)
	}
	r.stop = inventorytest.Run(r, parts...)
}

// serve restarts with one source, and waits until it is mirrored.
func (r *rig) serve(entries ...source.Entry) feed {
	r.Helper()
	f := make(feed)
	r.restart(Options{Sources: []source.Source{f}})
	f <- entries
	r.await("sync", r.members.Synced)
	return f
}

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) await(what string, done func() bool) {
	r.Helper()
	fleettest.Eventually(r, func() error {
		if !done() {
			return fmt.Errorf("still waiting for %s", what)
		}
		return nil
	})
}

// awaitNames waits until both the registry and the members are exactly these.
func (r *rig) awaitNames(want ...string) {
	r.Helper()
	slices.Sort(want)
	fleettest.Eventually(r, func() error {
		list, err := r.registry.Clusters.List(r.Context(), metav1.ListOptions{})
		if err != nil {
			return err
		}
		var stored, members []string
		for _, c := range list.Items {
			stored = append(stored, c.Name)
		}
		for _, m := range r.members.List() {
			members = append(members, m.Name())
		}
		if !slices.Equal(stored, want) || !slices.Equal(members, want) {
			return fmt.Errorf("the Clusters are %q and the members %q, want %q", stored, members, want)
		}
		return nil
	})
}

func (r *rig) awaitCluster(name string, ok func(*clusterv1alpha1.Cluster) bool) (c *clusterv1alpha1.Cluster) {
	r.Helper()
	fleettest.Eventually(r, func() (err error) {
		c, err = r.registry.Clusters.Get(r.Context(), name, metav1.GetOptions{})
		if err == nil && !ok(c) {
			err = fmt.Errorf("the Cluster has %v, %v, endpoint %q and %+v", c.Labels, c.Annotations, c.Spec.APIEndpoint, c.Status)
		}
		return err
	})
	return c
}

func (r *rig) cluster(name string) *clusterv1alpha1.Cluster {
	r.Helper()
	return r.awaitCluster(name, func(*clusterv1alpha1.Cluster) bool { return true })
}

func (r *rig) state(name string) *member.State {
	r.Helper()
	m, ok := r.members.Get(name)
	if !ok {
		r.Fatalf("no member %q", name)
	}
	return m.State()
}

func (r *rig) create(meta metav1.ObjectMeta, spec clusterv1alpha1.ClusterSpec) {
	r.Helper()
	spec.SyncMode, spec.InsecureSkipTLSVerification = clusterv1alpha1.Push, true
	_, err := r.registry.Clusters.Create(r.Context(), &clusterv1alpha1.Cluster{ObjectMeta: meta, Spec: spec}, metav1.CreateOptions{})
	r.must(err)
}

func (r *rig) patch(name, patch string, subresources ...string) {
	r.Helper()
	r.cluster(name)
	_, err := r.registry.Clusters.Patch(r.Context(), name, types.MergePatchType, []byte(patch), metav1.PatchOptions{}, subresources...)
	r.must(err)
}

// feed is a source that publishes what is sent to it.
type feed chan []source.Entry

func (feed) Name() string { return "test" }

func (f feed) Run(ctx context.Context, publish func([]source.Entry), _ func()) {
	for {
		select {
		case entries := <-f:
			publish(entries)
		case <-ctx.Done():
			return
		}
	}
}

// entryAt is an entry with the token "from-source".
func entryAt(file, name, endpoint string) source.Entry {
	return source.Entry{
		ID: file + "#" + name, Name: name, Endpoint: endpoint, Fingerprint: endpoint,
		Config: &rest.Config{Host: endpoint, BearerToken: "from-source", TLSClientConfig: rest.TLSClientConfig{Insecure: true}},
	}
}

// stub answers health checks and discovery under any path prefix, and records credentials.
type stub struct {
	URL    string
	server *httptest.Server

	mu   sync.Mutex // guards the rest
	seen []string
	// uid is that of kube-system. Empty means that the stub hides it.
	uid string
	// gate, while it is open, holds back the answer about kube-system.
	gate    chan struct{}
	failing bool
}

func newStub(t *testing.T) *stub {
	s := &stub{}
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		s.mu.Lock()
		s.seen = append(s.seen, req.Header.Get("Authorization"))
		uid, gate, failing := s.uid, s.gate, s.failing
		s.mu.Unlock()
		w.Header().Set("Content-Type", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList")
		const list = `{"kind":"APIGroupDiscoveryList","apiVersion":"apidiscovery.k8s.io/v2","items":[%s]}`
		switch path.Base(req.URL.Path) {
		case "kube-system":
			if gate != nil {
				select {
				case <-gate:
				case <-req.Context().Done():
				}
			}
			if failing {
				w.WriteHeader(http.StatusInternalServerError)
			}
			fallthrough
		case "default":
			_, _ = fmt.Fprintf(w, `{"metadata":{"uid":%q}}`, uid)
		case "version":
			_, _ = fmt.Fprint(w, `{"gitVersion":"v1.34.0"}`)
		case "api":
			_, _ = fmt.Fprintf(w, list, `{"versions":[{"version":"v1","resources":[{"resource":"pods","responseKind":{"kind":"Pod"}}]}]}`)
		case "apis":
			_, _ = fmt.Fprintf(w, list, `{"metadata":{"name":"metrics.k8s.io"},"versions":[{"version":"v1beta1","freshness":"Stale"}]}`)
		}
	}))
	// A handshake with httptest's own RSA key costs much more.
	authority, err := pki.NewAuthority()
	if err != nil {
		t.Fatal(err)
	}
	pair, err := authority.Serving("127.0.0.1")
	if err != nil {
		t.Fatal(err)
	}
	cert, err := tls.X509KeyPair(pair.Cert, pair.Key)
	if err != nil {
		t.Fatal(err)
	}
	server.TLS = &tls.Config{Certificates: []tls.Certificate{cert}}
	server.StartTLS()
	t.Cleanup(server.Close)
	s.URL, s.server = server.URL, server
	return s
}

// showing gives the stub a UID.
func (s *stub) showing(uid string) *stub {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.uid = uid
	return s
}

// holdUID keeps back the answers about kube-system until release is called.
func (s *stub) holdUID() (release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	gate := make(chan struct{})
	s.gate = gate
	return func() { close(gate) }
}

// failUID answers questions about kube-system with an error until restore is called.
func (s *stub) failUID() (restore func()) {
	set := func(failing bool) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.failing = failing
	}
	set(true)
	return func() { set(false) }
}

func (s *stub) saw(token string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Contains(s.seen, "Bearer "+token)
}
