package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strconv"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/test/bench/sim"
	"github.com/fleetgate/fleetgate/test/bench/workload"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	informersName = "informers"
	// shortWatch is how long the watches run before they are cut. client-go lists again after one of under a second.
	shortWatch = 2 * time.Second
)

func (t *team) throttled(ctx context.Context) error {
	return errors.Join(
		t.throttle(ctx, "429 to watches", sim.Throttling{Watches: true, RetryAfter: t.retryAfter}),
		t.throttle(ctx, "429 to all but health checks", sim.Throttling{All: true, RetryAfter: t.retryAfter}))
}

// throttle has two equal members refuse requests. The gateway follows the first, and client-go the second.
func (t *team) throttle(ctx context.Context, name string, throttling sim.Throttling) error {
	s, stop, err := t.startSimulator(sim.Layout{Clusters: 2, Pods: workload.Replicas, Namespaces: sim.GrantedNamespaces})
	if err != nil {
		return err
	}
	defer stop()
	// The gateway must follow the same types as the informers.
	g, err := t.startGateway(ctx, "throttled", s.contexts(1), recordNothing, findNoProblems)
	if err != nil {
		return err
	}
	defer g.Kill()
	stopInformers, err := startInformers(ctx, s.configOf(1))
	defer stopInformers()
	if err := errors.Join(err, g.awaitCached(ctx, grantedPaths()...), pause(ctx, shortWatch)); err != nil {
		return err
	}

	before, beforeErr := s.requestsByCluster(ctx)
	err = errors.Join(s.throttle(ctx, throttling), pause(ctx, t.window))
	after, afterErr := s.requestsByCluster(ctx)
	if err := errors.Join(beforeErr, err, afterErr, s.throttle(ctx, sim.Throttling{})); err != nil {
		return err
	}
	own, theirs := after[0].Since(before[0]), after[1].Since(before[1])
	t.out.add(fmt.Sprintf("%s: requests in %.0f s", name, t.window.Seconds()), "", figure{gatewayName, float64(own.Total())},
		figure{informersName, float64(theirs.Total())}).against(informersName, atMost(1))
	progress("  from the gateway: %v; from the informers: %v", own, theirs)

	// A gateway that had given up would have sent the fewest requests.
	began := time.Now()
	stamp := strconv.FormatInt(began.UnixMicro(), 10)
	err = s.stamp(ctx, stamp)
	for _, path := range grantedPaths() {
		err = errors.Join(err, fleettest.Await(ctx, t.patience, func() error { return g.shows(ctx, path, stamp, 1) }))
	}
	t.out.add(name+": current again after its end", "s", figure{gatewayName, time.Since(began).Seconds()}).missIf(err != nil)
	return err
}

// shows fails unless a strict list has a stamp on that many objects.
func (g *gateway) shows(ctx context.Context, path, stamp string, objects int) error {
	var list bytes.Buffer
	if _, err := g.copy(ctx, "/fleet/strict"+path, &list); err != nil {
		return err
	}
	if got := bytes.Count(list.Bytes(), []byte(`"`+workload.StampAnnotation+`":"`+stamp+`"`)); got != objects {
		return fmt.Errorf("%s shows %d of %d changed objects", path, got, objects)
	}
	return nil
}

// startInformers runs one of client-go's informers for each of grantedPaths, and waits until they have synced.
// The caller must call stop even after an error.
func startInformers(ctx context.Context, config *rest.Config) (stop func(), _ error) {
	config.QPS = rest.DefaultQPS
	client, err := corev1client.NewForConfig(config)
	if err != nil {
		return func() {}, err
	}
	var running sync.WaitGroup
	var synced []cache.InformerSynced
	// They would log each refusal.
	ctx, cancel := context.WithCancel(klog.NewContext(ctx, klog.Logger{}))
	for resource, example := range map[string]runtime.Object{"pods": &corev1.Pod{}, "services": &corev1.Service{}, "configmaps": &corev1.ConfigMap{}} {
		informer := cache.NewSharedInformer(cache.NewListWatchFromClient(client.RESTClient(), resource, metav1.NamespaceAll, fields.Everything()), example, 0)
		synced = append(synced, informer.HasSynced)
		running.Go(func() { informer.RunWithContext(ctx) })
	}
	waiting, giveUp := context.WithTimeout(ctx, fleettest.Timeout)
	defer giveUp()
	if !cache.WaitForCacheSync(waiting.Done(), synced...) {
		err = errors.New("client-go's informers did not sync")
	}
	return func() {
		cancel()
		running.Wait()
	}, err
}
