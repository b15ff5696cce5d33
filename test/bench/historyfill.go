package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/test/bench/sim"
	"github.com/fleetgate/fleetgate/test/bench/workload"
)

const (
	// A round gives each pod roundChanges changes soon after each other, as a restart does. Those of batchPods pods
	// are interleaved in one commit.
	roundChanges, batchPods = 5, 200
	// A pod goes through podStates states, and then through the same again. Making a state costs more than storing it.
	podStates = 24
)

// filledCluster stands for one member, and for the gateway's watch of its pods.
type filledCluster struct {
	stream  history.Stream
	cached  *store.Cluster
	tables  *sim.PodTables
	decoder object.Decoder
	// pods are by their index.
	pods []filledPod
	// made counts the states of all pods that have followed their first.
	made int
}

type filledPod struct {
	last    *object.Object
	changes int
	states  [podStates]*object.Object
}

// filler makes changes to pods, and packs them as the gateway's cache does.
type filler struct {
	layout   sim.Layout
	cache    *store.Store
	clusters []*filledCluster
	text     []byte
}

// fillHistory adds changes to the history of a stopped gateway that has recorded a layout's pods. Each round takes the
// pods in an order of its own. It returns the times before, between and after the rounds.
func fillHistory(ctx context.Context, folder string, layout sim.Layout, rounds int) (times []time.Time, _ error) {
	past, err := openHistory(ctx, folder)
	if err != nil {
		return nil, err
	}
	defer past.Close()
	f, err := newFiller(ctx, past, layout)
	if err != nil {
		return nil, err
	}
	writer, err := past.Begin(ctx, nil)
	if err != nil {
		return nil, err
	}
	var resumed []history.Transition
	for _, c := range f.clusters {
		resumed = append(resumed, history.Transition{Stream: c.stream, State: fleet.Synced})
	}
	if err := writer.Commit(ctx, time.Now(), resumed); err != nil {
		return nil, err
	}

	group, filling := errgroup.WithContext(ctx)
	batches, written := make(chan []history.Observation, 2), 0
	group.Go(func() (err error) {
		defer close(batches)
		times, err = f.run(filling, rounds, batches)
		return err
	})
	group.Go(func() error {
		for batch := range batches {
			changes, err := writer.Append(filling, batch)
			if written += changes; err == nil {
				err = writer.Commit(filling, batch[len(batch)-1].Time, nil)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
	if err := group.Wait(); err != nil {
		return nil, err
	} else if want := rounds * roundChanges * layout.Clusters * layout.Pods; written != want {
		return nil, fmt.Errorf("the history has taken %d of %d changes", written, want)
	}
	return times, writer.Commit(ctx, time.Now(), nil)
}

// newFiller starts from the pods as they are before any change.
func newFiller(ctx context.Context, past *history.Store, layout sim.Layout) (*filler, error) {
	extent, err := past.Extent(ctx)
	if err != nil {
		return nil, err
	}
	window, err := past.Between(ctx, extent.Since, extent.Through)
	if err != nil {
		return nil, err
	}
	streams := map[string]history.Stream{}
	for _, s := range podStreams(window) {
		streams[s.Cluster.Name] = s
	}
	const logBytes = 1 << 20
	f := &filler{layout: layout, cache: store.New(store.NewClock(1), store.NewBudget(logBytes, logBytes))}
	pods := object.NewType(corev1.SchemeGroupVersion.WithKind("Pod"), f.cache.Neighbours)
	for n := range layout.Clusters {
		name := sim.Name(n)
		c := &filledCluster{
			stream: streams[name], cached: store.NewCluster(name, nil), pods: make([]filledPod, layout.Pods),
			decoder: object.Decoder{Type: pods, Cluster: name, MaxBytes: 1 << 20},
		}
		if c.stream.Cluster == nil {
			return nil, fmt.Errorf("the history has no pods of %s", name)
		}
		c.tables, err = sim.NewPodTables()
		for index := 0; index < layout.Pods && err == nil; index++ {
			c.pods[index].last, err = f.pack(c, layout.Pod(n, index))
		}
		if err != nil {
			return nil, err
		}
		f.clusters = append(f.clusters, c)
	}
	return f, nil
}

func (f *filler) pack(c *filledCluster, pod workload.Pod) (*object.Object, error) {
	f.text = c.tables.Append(f.text[:0], pod)
	if _, err := c.decoder.ReadObject(f.text); err != nil {
		return nil, err
	}
	packed := c.decoder.Pack()
	f.cache.Put(c.cached, packed)
	return &packed, nil
}

// change takes the nth pod of the fleet to its next state.
func (f *filler) change(n int) (_ history.Observation, err error) {
	cluster, index := n/f.layout.Pods, n%f.layout.Pods
	c := f.clusters[cluster]
	p := &c.pods[index]
	before, next := p.last, &p.states[p.changes%podStates]
	if p.changes++; *next == nil {
		c.made++
		pod := f.layout.Pod(cluster, index)
		pod.Changes, pod.Version = p.changes, sim.VersionAfter(c.made)
		*next, err = f.pack(c, pod)
	}
	p.last = *next
	return history.Observation{Stream: c.stream, Key: before.Key(), Time: time.Now(), Before: before, After: p.last}, err
}

// run sends the changes in batches, and returns what fillHistory does.
func (f *filler) run(ctx context.Context, rounds int, batches chan<- []history.Observation) ([]time.Time, error) {
	times, random := []time.Time{time.Now()}, rand.New(rand.NewPCG(3, 4))
	for range rounds {
		for pods := range slices.Chunk(random.Perm(f.layout.Clusters*f.layout.Pods), batchPods) {
			batch := make([]history.Observation, roundChanges*len(pods))
			for i := range batch {
				var err error
				if batch[i], err = f.change(pods[i%len(pods)]); err != nil {
					return nil, err
				}
			}
			select {
			case batches <- batch:
			case <-ctx.Done():
				return nil, ctx.Err()
			}
		}
		times = append(times, time.Now())
	}
	return times, nil
}
