package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/dynamic"

	"github.com/fleetgate/fleetgate/test/bench/workload"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// mixType is a type whose stored size is measured.
type mixType struct {
	name     string
	resource schema.GroupVersionResource
	count    int
	// object makes the nth object. It is nil for pods, which fill makes.
	object func(n int) any
}

func mixTypes(count int) []mixType {
	of := func(group, resource string) schema.GroupVersionResource {
		return schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}
	}
	few := max(1, count/10)
	return []mixType{
		{fmt.Sprint("Pods in workloads of ", workload.Replicas), of("", "pods"), count, nil},
		{"Nodes", of("", "nodes"), count, func(n int) any { return workload.Node(n) }},
		{"Deployments", of("apps", "deployments"), count, func(n int) any { return workload.Deployment(n) }},
		{"Events", of("", "events"), count, func(n int) any { return workload.Event(n) }},
		{"ConfigMaps of random text", of("", "configmaps"), few, func(n int) any { return workload.ConfigMap(n) }},
		{"CRDs", of("apiextensions.k8s.io", "customresourcedefinitions"), few, func(n int) any { return workload.Definition(n) }},
	}
}

func runMix(ctx context.Context, b *bench) error {
	b.out.Title = "Bytes per object, as stored, on a real API server"
	types := mixTypes(b.mixObjects)
	lone := types[0]
	lone.name = "Pods without siblings"
	return errors.Join(b.weighTypes(ctx, "lone", 1, lone), b.weighTypes(ctx, "mix", workload.Replicas, types...))
}

// weighTypes starts a member and a gateway that hold only these types, and pods in workloads of a size.
func (b *bench) weighTypes(ctx context.Context, name string, replicas int, types ...mixType) error {
	m, err := b.startMember(ctx, name)
	if err != nil {
		return err
	}
	if err := m.fill(ctx, b.mixObjects, replicas); err != nil {
		return err
	}
	for _, t := range types {
		if err := m.create(ctx, t); err != nil {
			return fmt.Errorf("create %s: %w", t.resource.Resource, err)
		}
	}
	g, err := b.startGateway(ctx, name, []fleettest.Context{fleettest.ContextOf(m.name, m.config)})
	if err != nil {
		return err
	}
	var errs []error
	for _, t := range types {
		errs = append(errs, fleettest.Await(ctx, fleettest.Timeout, func() error { return b.weigh(ctx, g, m, t) }))
	}
	return errors.Join(errs...)
}

func (m *member) create(ctx context.Context, t mixType) error {
	client, err := dynamic.NewForConfig(m.config)
	if err != nil || t.object == nil {
		return err
	}
	return inParallel(ctx, t.count, func(ctx context.Context, n int) error {
		text, err := json.Marshal(t.object(n))
		if err != nil {
			return err
		}
		var object unstructured.Unstructured
		if err := object.UnmarshalJSON(text); err != nil {
			return err
		}
		_, err = client.Resource(t.resource).Namespace(object.GetNamespace()).Create(ctx, &object, metav1.CreateOptions{})
		return err
	})
}

// weigh compares the member's JSON with what the gateway holds. Both include the few objects that
// an API server makes for itself.
func (b *bench) weigh(ctx context.Context, g *gateway, m *member, t mixType) error {
	path := "/api/v1/" + t.resource.Resource
	if t.resource.Group != "" {
		path = "/apis/" + t.resource.GroupVersion().String() + "/" + t.resource.Resource
	}
	var direct, served struct{ Items []json.RawMessage }
	if err := errors.Join(m.decode(ctx, http.MethodGet, path, &direct), g.decode(ctx, http.MethodGet, "/fleet/strict"+path, &served)); err != nil {
		return err
	}
	cached, err := g.cached(ctx, t.resource.Resource)
	if err != nil {
		return err
	}
	count, raw := len(direct.Items), 0
	if count < t.count || len(served.Items) != count || cached.Objects != count {
		return fmt.Errorf("%s: made %d; the member has %d, and the gateway holds %d and serves %d", t.name, t.count, count, cached.Objects, len(served.Items))
	}
	for _, item := range direct.Items {
		raw += len(item)
	}
	b.out.add(fmt.Sprintf("%s (%d)", t.name, count), "B", figure{gatewayName, float64(cached.Bytes) / float64(count)},
		figure{"raw JSON", float64(raw) / float64(count)}).against("raw JSON", nil)
	return nil
}
