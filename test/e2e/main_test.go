// Package e2e tests the fleetgate binary against real API servers, with real clients.
package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"testing"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// The servers that all tests share. A test keeps to namespaces and cluster-scoped names of its
// own, and leaves these servers running and the gateway's set of clusters as it is. To break or
// reconfigure something, it starts its own gateway, front or member on lab.
var (
	lab        *fleettest.Fleet
	east, west *fleettest.Member
	// gateway serves east, labelled env=prod, and west, labelled env=staging.
	gateway *fleettest.Gateway
)

// recording turns the history on in a test's own gateway, as it is by default.
const recording = "--record=7d"

var long = flag.Bool("long", false, "use more seeds, and try the limits at their default sizes")

// sized returns the size of a test's data: the least that proves the point, or the full size with -long.
func sized(least, full int) int {
	if *long {
		return full
	}
	return least
}

// variantVariable chooses another setting for the whole suite: "tunnel" or "mixed".
const variantVariable = "FLEETGATE_E2E"

// westIsOld reports the variant "mixed", in which west runs the oldest supported Kubernetes.
func westIsOld() bool { return os.Getenv(variantVariable) == "mixed" }

// reaching describes a gateway for some members. In the variant "tunnel" it reaches them through agents.
func reaching(members []fleettest.Context, args ...string) fleettest.GatewayOptions {
	if os.Getenv(variantVariable) == "tunnel" {
		return fleettest.GatewayOptions{Tunnelled: members, Args: args}
	}
	return fleettest.GatewayOptions{Members: members, Args: args}
}

func TestMain(m *testing.M) {
	debug.SetGCPercent(400) // The members' etcd runs in this process.
	if err := runTests(m); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func runTests(m *testing.M) (err error) {
	ctx := context.Background()
	westOptions := fleettest.MemberOptions{Name: "west"}
	if westIsOld() {
		westOptions.Version = fleettest.OldestKubernetesVersion
	}
	if lab, err = fleettest.StartWith(ctx, fleettest.MemberOptions{Name: "east"}, westOptions); err != nil {
		return err
	}
	defer lab.Close()
	east, west = lab.Member("east"), lab.Member("west")
	if gateway, err = lab.StartGateway(ctx, reaching(lab.Contexts())); err != nil {
		return err
	}
	// Recording would have each of a hundred further gateways list two dozen types. A test that needs it passes recording.
	lab.GatewayArgs = []string{"--record=0", "--problems=false"}
	err = gateway.AwaitClusters(ctx, "east", "west")
	for name, env := range map[string]string{"east": "prod", "west": "staging"} {
		if err == nil {
			err = errors.Join(gateway.LabelCluster(ctx, name, "env", env), gateway.LabelCluster(ctx, name, "example.com/lab", "yes"))
		}
	}
	if err == nil && m.Run() != 0 {
		err = errors.New("tests failed")
	}
	if err != nil {
		return fmt.Errorf("%w; the shared gateway's log ends:\n%s", err, gateway.LogTail())
	}
	return nil
}
