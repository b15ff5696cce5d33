package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/bench/sim"
	"github.com/fleetgate/fleetgate/test/bench/workload"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// restampAfter is when the changes are made again, for a watch that began after them.
const restampAfter = 5 * time.Second

// stamper changes the stampedWorkloads of every member.
type stamper func(ctx context.Context, stamp string) error

// callers are the users of a layout, each with a connection of its own and an informer for each type.
type callers struct {
	informers []*informer
	stamp     stamper
	// stop returns when all informers have ended.
	stop func()
}

func objectName(resource string, first workload.Pod) string {
	if resource == "pods" {
		return first.Name()
	}
	return first.App()
}

func startCallers(ctx context.Context, g *gateway, layout sim.Layout, stamp stamper) (*callers, error) {
	c := &callers{stamp: stamp}
	for n, user := range layout.Users {
		// A dialer of its own keeps client-go from sharing the connection.
		config := g.Config("", user)
		config.Dial, config.DisableCompression, config.UserAgent = new(net.Dialer).DialContext, true, userAgent
		client, err := corev1client.NewForConfig(config)
		if err != nil {
			return nil, err
		}
		for _, resource := range sim.GrantedResources() {
			in := &informer{user: user, path: "/api/v1/" + resource, client: client.RESTClient()}
			in.allowed, in.stamped = keysFor(layout, n, resource)
			c.informers = append(c.informers, in)
		}
	}
	var running sync.WaitGroup
	ctx, cancel := context.WithCancel(ctx)
	for _, in := range c.informers {
		running.Go(func() { in.run(ctx) })
	}
	c.stop = func() {
		cancel()
		running.Wait()
	}
	return c, nil
}

// keysFor returns the objects that a user may see in the fleet view, and those of them that a stamping changes.
func keysFor(layout sim.Layout, user int, resource string) (allowed, stamped sets.Set[string]) {
	allowed, stamped = sets.New[string](), sets.New[string]()
	for cluster := range layout.Clusters {
		for n := user * sim.GrantedNamespaces; n < (user+1)*sim.GrantedNamespaces; n++ {
			first := layout.FirstPod(cluster, n)
			key := keyOf(first.Namespace(), objectName(resource, first)+fleet.Separator+first.Cluster)
			allowed.Insert(key)
			if slices.Contains(stampedWorkloads(layout, cluster), n) {
				stamped.Insert(key)
			}
		}
	}
	return allowed, stamped
}

func (c *callers) all(check func(*informer) error) (first error) {
	failed := 0
	for _, in := range c.informers {
		if err := check(in); err != nil {
			failed, first = failed+1, err
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d watches, such as: %w", failed, len(c.informers), first)
	}
	return nil
}

// awaitDelivery waits until every watch is complete, and has brought changes that were made during this call.
func (c *callers) awaitDelivery(ctx context.Context, timeout time.Duration) error {
	// A stamp is a time, so that it is above those of all earlier calls.
	first := int(time.Now().UnixMicro())
	var stamped time.Time
	return fleettest.Await(ctx, timeout, func() error {
		if err := c.all((*informer).complete); err != nil {
			return err
		}
		err := c.all(func(in *informer) error { return in.delivering(first) })
		if err != nil && time.Since(stamped) > restampAfter {
			err = errors.Join(err, c.stamp(ctx, strconv.FormatInt(time.Now().UnixMicro(), 10)))
			stamped = time.Now()
		}
		return err
	})
}

// awaitNoGap waits until a strict list has succeeded for each caller and type.
func (c *callers) awaitNoGap(ctx context.Context, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return inParallel(ctx, len(c.informers), func(ctx context.Context, i int) error {
		return fleettest.Await(ctx, timeout, func() error {
			return c.informers[i].get("/fleet/strict").Param("limit", "1").Do(ctx).Error()
		})
	})
}

// await waits until the callers' watches are complete and delivering, without a gap.
func (c *callers) await(ctx context.Context, timeout time.Duration) error {
	began := time.Now()
	if err := c.awaitDelivery(ctx, timeout); err != nil {
		return err
	}
	return c.awaitNoGap(ctx, timeout-time.Since(began))
}

// ended returns how many watches have ended so far.
func (c *callers) ended() (n int) {
	for _, in := range c.informers {
		in.locked(func() { n += in.ended })
	}
	return n
}

// wrong fails if any caller was ever sent what it should not have been.
func (c *callers) wrong() error {
	return c.all(func(in *informer) (err error) {
		in.locked(func() { err = in.wrong })
		return err
	})
}
