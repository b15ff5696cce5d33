package main

import (
	"context"
	"net/http"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// bcs compares the get of a custom resource on BCS's route with the same get on the proxy.
func (r *reference) bcs(ctx context.Context) error {
	const definitions, kiln = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", "/bench.fleetgate.dev/v1/kilns"
	first := r.members[0]
	client := first.api.Discovery().RESTClient()
	post := func(path, body string) error {
		return client.Post().AbsPath(path).SetHeader("Content-Type", "application/json").Body([]byte(body)).Do(ctx).Error()
	}
	if err := post(definitions, `{"metadata":{"name":"kilns.bench.fleetgate.dev"},"spec":{"group":"bench.fleetgate.dev","scope":"Cluster",
		"names":{"plural":"kilns","kind":"Kiln"},"versions":[{"name":"v1","served":true,"storage":true,
		"schema":{"openAPIV3Schema":{"type":"object","x-kubernetes-preserve-unknown-fields":true}}}]}}`); err != nil {
		return err
	}
	defer func() {
		if err := client.Delete().AbsPath(definitions, "kilns.bench.fleetgate.dev").Do(context.WithoutCancel(ctx)).Error(); err != nil {
			progress("cannot remove the definition of kilns from %s: %v", first.name, err)
		}
	}()
	err := fleettest.Await(ctx, fleettest.Timeout, func() error {
		return post("/apis"+kiln, `{"apiVersion":"bench.fleetgate.dev/v1","kind":"Kiln","metadata":{"name":"big"},"spec":{"celsius":1200}}`)
	})
	if err != nil {
		return err
	}
	named := *r.gateway.server
	named.header = http.Header{"Bcs-Clusterid": {first.name}}
	times, err := r.warmTimes(ctx, enter("BCS", request{&named, "/mesosdriver/v4/customresources" + kiln + "/big", 0}),
		enter("proxy", request{r.gateway.server, "/clusters/" + first.name + "/apis" + kiln + "/big", 0}))
	if err != nil {
		return err
	}
	r.out.add("BCS: get a custom resource", "ms", times...).against("proxy", atMost(1.2))
	return nil
}
