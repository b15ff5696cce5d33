package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"golang.org/x/sync/errgroup"

	"github.com/fleetgate/fleetgate/test/bench/sim"
)

const (
	changeBoundBytes = 250
	allDeployments   = "/apis/apps/v1/deployments"
	rawName          = "raw JSON"
)

// weighed is a type whose history is weighed, in a layout that has one such object for each pod.
type weighed struct {
	name, path string
	changing   sim.Advancing
	layout     sim.Layout
	// flags have it recorded.
	flags []string
}

// bytes weighs pods, which share what they can with their siblings, and Deployments that have no sibling.
func (r *recording) bytes(ctx context.Context) error {
	objects := r.history.objects
	return errors.Join(
		r.weighHistory(ctx, weighed{"pod", allPods, sim.Pods, sim.Layout{Clusters: 1, Pods: objects, Namespaces: r.namespaces}, []string{recordPods}}),
		r.weighHistory(ctx, weighed{"Deployment", allDeployments, sim.Deployments, sim.Layout{Clusters: 1, Pods: objects, Replicas: 1, Namespaces: max(objects, sim.GrantedNamespaces), Deployments: true}, nil}))
}

// weighHistory compares three sizes of the folder: without the type, with its first versions, and with its changes.
func (r *recording) weighHistory(ctx context.Context, w weighed) error {
	var others errgroup.Group
	var without int64
	others.Go(func() (err error) {
		without, err = r.weighOthers(ctx, w.layout)
		return err
	})
	defer func() { _ = others.Wait() }()
	s, stop, err := r.startSimulator(w.layout)
	if err != nil {
		return err
	}
	defer stop()
	g, err := r.startRecorder(ctx, "bytes", s.contexts(w.layout.Clusters), []string{w.path}, w.flags...)
	if err != nil {
		return err
	}
	defer g.Kill()
	objects := w.layout.Clusters * w.layout.Pods
	raw, err := g.meanBytes(ctx, "/clusters/"+sim.Name(0)+w.path, w.layout.Pods)
	if err != nil {
		return err
	}
	first, err := g.stopAndWeigh()
	if err != nil {
		return err
	}
	if err := g.Start(ctx); err != nil {
		return err
	}
	if err := g.awaitRecording(ctx, w.path); err != nil {
		return err
	}
	changes := objects * r.history.objectChanges
	if err := g.record(ctx, s, w.changing, changes); err != nil {
		return err
	}
	changed, err := g.stopAndWeigh()
	if err := errors.Join(err, others.Wait()); err != nil {
		return err
	}
	r.out.add(fmt.Sprintf("A %s's first version on disk (%d)", w.name, objects), "B", figure{gatewayName, float64(first-without) / float64(objects)}, figure{rawName, raw}).against(rawName, nil)
	r.out.add(fmt.Sprintf("A change to a %s on disk (%d)", w.name, changes), "B", figure{gatewayName, float64(changed-first) / float64(changes)}).within(atMost(changeBoundBytes))
	return nil
}

// weighOthers returns the bytes of a history that has all of a layout but its pods and Deployments.
func (r *recording) weighOthers(ctx context.Context, layout sim.Layout) (int64, error) {
	layout.Deployments = false
	s, stop, err := r.startSimulator(layout)
	if err != nil {
		return 0, err
	}
	defer stop()
	g, err := r.startRecorder(ctx, "others", s.contexts(layout.Clusters), nil)
	if err != nil {
		return 0, err
	}
	return g.stopAndWeigh()
}

// meanBytes returns the mean size of the items of a list, which must have that many.
func (s *server) meanBytes(ctx context.Context, path string, items int) (float64, error) {
	var list struct{ Items []json.RawMessage }
	if err := s.decode(ctx, http.MethodGet, path, &list); err != nil {
		return 0, err
	} else if len(list.Items) != items {
		return 0, fmt.Errorf("%s has %d items, want %d", path, len(list.Items), items)
	}
	size := 0
	for _, item := range list.Items {
		size += len(item)
	}
	return float64(size) / float64(items), nil
}
