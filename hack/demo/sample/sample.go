// Package sample runs the demo: three real API servers with sample workloads, and a gateway in front of them.
// Both "make demo" and the test of docs/getting-started.md call Run, so the page shows what a user gets.
package sample

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// cluster is one member of the demo, and how it differs from the others.
type cluster struct {
	name, env string
	// webImage and webReplicas describe the Deployment shop/web.
	webImage    string
	webReplicas int32
	// dbCrashes makes the database's pod fail from the start. hasIncident makes web fail once the gateway is up.
	dbCrashes, hasIncident bool

	// The rest is for the reports to find.
	certificateDays         int
	kubelet                 string
	warmsCache, usesBetaAPI bool
}

const suggestions = `
The fleet is up. In another terminal:

  export KUBECONFIG=%s
  alias kubectl=%s fleetgate=%s

  kubectl get pods -A                                    # all clusters as one
  kubectl -n shop get deployments -o wide                # west runs a newer image
  kubectl -n shop get pods -l cluster.fleetgate.dev/env=prod
  kubectl -n shop describe pod db-0@west
  kubectl -n shop get pods --watch                       # and, meanwhile:
  kubectl --context west -n shop delete pod db-0         # one cluster, passed through
  kubectl get clusters --show-labels
  fleetgate problems -A                                  # web crashes in north
  fleetgate why deploy/web@north -n shop                 # since a ConfigMap was changed
  fleetgate logs deploy/web -n shop -f
  fleetgate images nginx
  fleetgate search pods -A --count-by cluster --sum spec.containers.resources.requests.cpu
  fleetgate diff -n shop                                 # west differs
  fleetgate upgrade-check --to 1.37
  fleetgate certs --expiring 30d
  fleetgate status

docs/getting-started.md is a guided tour.
The API servers are real, but no container runs: the pods' states and logs are sample data.
Ctrl-C stops everything and removes its files.
`

// Run starts the servers on loopback, tells the user on out how to reach them, and serves until ctx ends.
// When it returns, the servers have stopped and their files are gone.
func Run(ctx context.Context, out io.Writer) error {
	clusters := []cluster{
		{name: "east", env: "prod", webImage: "nginx:1.27", webReplicas: 3, certificateDays: 80, kubelet: "v1.34.3", warmsCache: true},
		{name: "north", env: "prod", webImage: "nginx:1.27", webReplicas: 2, hasIncident: true, certificateDays: 12, kubelet: "v1.33.5"},
		{name: "west", env: "staging", webImage: "nginx:1.28", webReplicas: 1, dbCrashes: true, certificateDays: 80, kubelet: "v1.34.3", usesBetaAPI: true},
	}
	var names []string
	var servers []fleettest.MemberOptions
	for _, c := range clusters {
		names, servers = append(names, c.name), append(servers, fleettest.MemberOptions{Name: c.name, Args: []string{betaAPI}})
	}
	_, _ = fmt.Fprintf(out, "Starting the API servers %v. The first run installs kube-apiserver and kubectl if they are missing.\n", names)
	fleet, err := fleettest.StartWith(ctx, servers...)
	if err != nil {
		return err
	}
	defer fleet.Close()
	kubelets := map[string]*fleettest.Kubelet{}
	for _, c := range clusters {
		client := fleet.Member(c.name).Client
		if err := errors.Join(addWorkloads(ctx, client, c), addFindings(ctx, client, fleet.CA, c), addEditor(ctx, client, c)); err != nil {
			return fmt.Errorf("add workloads to %s: %w", c.name, err)
		}
		if kubelets[c.name], err = fleet.Member(c.name).StartKubelet(ctx, nodeName); err != nil {
			return err
		}
		writeFirstLines(kubelets[c.name], c)
	}

	_, _ = fmt.Fprintln(out, "Starting the gateway.")
	gateway, err := fleet.StartGateway(ctx, fleettest.GatewayOptions{Members: fleet.Contexts()})
	if err != nil {
		return err
	}
	if err := gateway.AwaitClusters(ctx, names...); err != nil {
		return err
	}
	for _, c := range clusters {
		if err := gateway.LabelCluster(ctx, c.name, "env", c.env); err != nil {
			return fmt.Errorf("label %s: %w", c.name, err)
		}
	}
	var logging sync.WaitGroup
	defer logging.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	for _, c := range clusters {
		if !c.hasIncident {
			logging.Go(func() { logRequests(ctx, kubelets[c.name], c) })
		} else if err := causeIncident(ctx, gateway, fleet.Member(c.name).Client, kubelets[c.name], c); err != nil {
			return fmt.Errorf("cause the incident in %s: %w", c.name, err)
		}
	}
	binary, err := fleet.Binary(ctx)
	if err != nil {
		return err
	}
	_, _ = fmt.Fprintf(out, suggestions, gateway.Kubeconfig(), fleet.Programs.Kubectl, binary)

	select {
	case <-ctx.Done():
		_, _ = fmt.Fprintln(out, "\nStopping.")
		return nil
	case <-gateway.Exited():
		return errors.New("the gateway ended:\n" + gateway.LogTail())
	}
}
