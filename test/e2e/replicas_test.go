package e2e

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// startReplicas starts gateways that share an etcd and a kubeconfig with east, and a balancer before them.
func startReplicas(t *testing.T, n int, etcd ...string) (replicas []*fleettest.Gateway, balancer *fleettest.Relay) {
	t.Helper()
	members := tempFile(t, "members", "")
	noError(t, fleettest.WriteKubeconfig(members, east.Context()))
	args := []string{"--etcd-servers=" + strings.Join(etcd, ","), "--etcd-prefix=/" + uniqueName("replicas"), "--members=" + members}
	var addresses []string
	for range n {
		g := ownGateway(t, nil, args...)
		replicas, addresses = append(replicas, g), append(addresses, g.Address)
	}
	return replicas, newRelay(t, addresses...)
}

// writer creates objects one after another, and remembers those that were acknowledged.
type writer struct {
	mu           sync.Mutex // guards acknowledged
	acknowledged []string
}

func (w *writer) run(ctx context.Context, prefix string, create func(ctx context.Context, name string) error) {
	for i := 0; ctx.Err() == nil; i++ {
		name := fmt.Sprint(prefix, i)
		attempt, cancel := context.WithTimeout(ctx, 5*time.Second)
		if create(attempt, name) == nil {
			w.mu.Lock()
			w.acknowledged = append(w.acknowledged, name)
			w.mu.Unlock()
		}
		cancel()
		time.Sleep(100 * time.Millisecond)
	}
}

func (w *writer) names() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.acknowledged[:len(w.acknowledged):len(w.acknowledged)]
}

func TestReplicasSurviveEachKill(t *testing.T) {
	t.Parallel()
	etcd, err := lab.StartEtcdCluster(t.Context(), 3)
	noError(t, err)
	t.Cleanup(etcd.Close)
	replicas, balancer := startReplicas(t, 3, etcd.URLs...)
	replicas[0].NewAgent(t, fleettest.AgentOptions{Member: west.Context(), Args: []string{"--gateway=https://" + balancer.Address}})
	// One replica's kubeconfig is good for all.
	balanced := func(path string) *rest.Config {
		config, err := replicas[0].IssuedConfig(fleet.GatewayContext)
		noError(t, err)
		config.Host, config.WarningHandler = "https://"+balancer.Address+path, rest.NoWarnings{}
		config.Proxy = http.ProxyURL(nil) // keeps client-go from sharing one connection
		return config
	}
	allServe := func() {
		t.Helper()
		for _, g := range replicas {
			awaitCode(t, g.Config("/clusters/west", fleettest.Admin), "/version", http.StatusOK)
		}
	}
	allServe()

	ns := newNamespace(t)
	informers := []configMapInformer{startInformer(t, balanced("/fleet"), ns), startInformer(t, balanced("/fleet"), ns), startInformer(t, balanced("/fleet/strict"), ns)}
	var writing sync.WaitGroup
	defer writing.Wait()
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	writers := map[string]*writer{"east": {}, "west": {}, "registry": {}}
	for target, w := range writers {
		own, view := typedClient(t, balanced("")).CoreV1(), typedClient(t, balanced("/fleet/write")).CoreV1()
		writing.Go(func() {
			w.run(ctx, target, func(ctx context.Context, name string) (err error) {
				if target == "registry" {
					_, err = own.Secrets(ns).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}}, metav1.CreateOptions{})
				} else {
					_, err = view.ConfigMaps(ns).Create(ctx, &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: name + "@" + target}}, metav1.CreateOptions{})
				}
				return err
			})
		})
	}
	writesGoOn := func() {
		t.Helper()
		for target, w := range writers {
			before := len(w.names())
			fleettest.Eventually(t, func() error {
				if len(w.names()) < before+3 {
					return fmt.Errorf("the writes to %s have stopped", target)
				}
				return nil
			})
		}
	}

	for i, g := range replicas {
		awaitMetric(t, g, "fleetgate_leader 1") // the oldest
		awaitMetric(t, replicas[(i+1)%3], "fleetgate_leader 0")
		g.Kill()
		writesGoOn()
		noError(t, g.Start(t.Context()))
		allServe()
	}
	for i := range etcd.URLs {
		etcd.Kill(i)
		writesGoOn()
		noError(t, etcd.Start(t.Context(), i))
	}
	stop()
	writing.Wait()

	for target, w := range writers {
		config, path := replicas[1].Config("", fleettest.Admin), "/api/v1/namespaces/"+ns+"/secrets"
		if target != "registry" {
			config, path = lab.Member(target).Config(fleettest.Admin), configMapsPath(ns)
		}
		var list metav1.PartialObjectMetadataList
		fleettest.Eventually(t, func() error { return httpGet(t, config, path).decode(&list) })
		lost := sets.New(w.names()...)
		for _, item := range list.Items {
			lost.Delete(item.Name)
		}
		if len(lost) > 0 {
			t.Errorf("acknowledged writes to %s are lost: %v", target, sets.List(lost))
		}
	}
	for _, informer := range informers {
		informer.converges(t, east, west)
	}
	// Some replica still leads.
	replicas[2].Kubectl(t, fleet.GatewayContext).Input(pullCluster("late")).Run(t, "create", "-f", "-")
	clusterSuite{replicas[0]}.awaitNotReady(t, "late", "no agent")
}

func TestReplicasBehindAStickyBalancer(t *testing.T) {
	t.Parallel()
	replicas, balancer := startReplicas(t, 3, lab.EtcdURL)
	balancer.Stick()
	replicas[2].NewAgent(t, fleettest.AgentOptions{Member: west.Context(), Args: []string{"--gateway=https://" + balancer.Address}})
	ns := newNamespace(t)
	addConfigMap(t, west, ns, "a", "")
	for _, g := range replicas {
		awaitList(t, fleetView(g), configMapsPath(ns), "a@west")
	}

	var list corev1.ConfigMapList
	noError(t, httpGet(t, fleetView(replicas[0]), configMapsPath(ns)).decode(&list))
	for _, g := range replicas[1:] {
		noError(t, mentions(string(httpGet(t, fleetView(g), configMapsPath(ns)+"?watch=true&resourceVersion="+list.ResourceVersion).body), `"code":410`))
		// It cannot tell whether it is as new as that, so it must not answer.
		for _, path := range []string{"?resourceVersionMatch=NotOlderThan&", "/a@west?"} {
			httpGet(t, fleetView(g), configMapsPath(ns)+path+"resourceVersion="+list.ResourceVersion).status(t, http.StatusGone, "another replica")
		}
	}

	// A replica is ready only with the agent's tunnel, and a leader that shuts down hands over.
	noError(t, replicas[1].Stop())
	noError(t, replicas[1].Start(t.Context()))
	noError(t, httpGet(t, replicas[1].Config("/clusters/west", fleettest.Admin), configMapsPath(ns)).lists("a"))
	noError(t, replicas[0].Stop())
	awaitMetric(t, replicas[2], "fleetgate_leader 1")
	for _, g := range replicas[1:] {
		awaitCode(t, g.Config("/clusters/west", fleettest.Admin), "/version", http.StatusOK)
	}
}
