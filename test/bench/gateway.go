package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	allPods     = "/api/v1/pods"
	syncTimeout = 15 * time.Minute
	// recordNothing keeps a gateway from caching the types that it records by default.
	recordNothing = "--record=0"
)

// gateway is a running gateway, reached as its administrator.
type gateway struct {
	*fleettest.Gateway
	*server
	bench *bench
	// name begins the names of its profiles.
	name string
}

func (b *bench) startGateway(ctx context.Context, name string, members []fleettest.Context, flags ...string) (*gateway, error) {
	return b.startBinary(ctx, "", name, members, flags...)
}

// startBinary starts the gateway at a path. An empty path means the one under test.
func (b *bench) startBinary(ctx context.Context, binary, name string, members []fleettest.Context, flags ...string) (*gateway, error) {
	args := slices.Concat([]string{"--cache-idle=24h", fmt.Sprint("--profiling=", b.profiles != "")}, flags, strings.Fields(b.gatewayArgs))
	g, err := b.fleet.StartGateway(ctx, fleettest.GatewayOptions{Binary: binary, Members: members, Args: args})
	if err != nil {
		return nil, err
	}
	admin, err := b.newServer(g.Config("", fleettest.Admin))
	return &gateway{Gateway: g, server: admin, bench: b, name: name}, err
}

// awaitSync returns the gateway's usage when a strict list by label first succeeds with all pods
// cached. The resident memory is read after the pause of -settle.
func (g *gateway) awaitSync(ctx context.Context, selector string, matches, pods int) (usage, error) {
	profiled := g.startProfile(ctx, "sync")
	err := fleettest.Await(ctx, syncTimeout, func() error {
		if err := (request{g.server, "/fleet/strict" + allPods + "?labelSelector=" + selector, matches}).check(ctx); err != nil {
			return g.unlessExited(err)
		}
		cached, err := g.cached(ctx, "pods")
		if err == nil && cached.Objects != pods {
			err = fmt.Errorf("%d of %d pods are cached", cached.Objects, pods)
		}
		return err
	})
	u, usageErr := g.bench.settledUsage(ctx, g.PID())
	if err := errors.Join(err, usageErr, profiled()); err != nil {
		return u, fmt.Errorf("sync: %w\n%s", err, g.LogTail())
	}
	return u, g.heapProfile(ctx, "sync")
}

// unlessExited ends a wait for a gateway that has died. Reading its usage then fails.
func (g *gateway) unlessExited(err error) error {
	select {
	case <-g.Exited():
		return nil
	default:
		return err
	}
}

func (b *bench) settledUsage(ctx context.Context, pids ...int) (usage, error) {
	u, err := readUsage(pids...)
	if err != nil {
		return u, err
	}
	if err := pause(ctx, b.settle); err != nil {
		return u, err
	}
	later, err := readUsage(pids...)
	u.residentMB = later.residentMB
	return u, err
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	case <-time.After(d):
		return nil
	}
}

// awaitCached has the types of some lists cached, and waits until none has a gap.
func (g *gateway) awaitCached(ctx context.Context, paths ...string) error {
	return inParallel(ctx, len(paths), func(ctx context.Context, i int) error {
		return fleettest.Await(ctx, syncTimeout, func() error {
			_, err := g.copy(ctx, "/fleet/strict"+paths[i]+"?limit=1", io.Discard)
			return g.unlessExited(err)
		})
	})
}

func (g *gateway) cached(ctx context.Context, resource string) (fleet.TypeReport, error) {
	var report fleet.Report
	if err := g.decode(ctx, http.MethodGet, fleet.ReportPath, &report); err != nil {
		return fleet.TypeReport{}, err
	}
	for _, t := range report.Types {
		if t.Resource == resource {
			return t, nil
		}
	}
	return fleet.TypeReport{}, fmt.Errorf("the gateway has not cached %s", resource)
}

// startProfile begins a CPU profile, if profiles are wanted. The caller must wait for it.
func (g *gateway) startProfile(ctx context.Context, phase string) (wait func() error) {
	done := make(chan error, 1)
	go func() {
		done <- g.saveProfile(ctx, phase+".cpu", fmt.Sprintf("profile?seconds=%.0f", max(1, g.bench.profileTime.Seconds())))
	}()
	return func() error { return <-done }
}

// profile takes a CPU profile of an unmeasured repetition of r, if profiles are wanted.
func (g *gateway) profile(ctx context.Context, phase string, with instrument, r request) error {
	if g.bench.profiles == "" {
		return nil
	}
	sample, err := with(ctx, []request{r})
	if err != nil {
		return err
	}
	wait := g.startProfile(ctx, phase)
	for began := time.Now(); err == nil && time.Since(began) < g.bench.profileTime; {
		_, err = sample(ctx)
	}
	return errors.Join(err, wait())
}

func (g *gateway) heapProfile(ctx context.Context, phase string) error {
	return g.saveProfile(ctx, phase+".heap", "heap?gc=1")
}

func (g *gateway) saveProfile(ctx context.Context, file, path string) error {
	dir := g.bench.profiles
	if dir == "" {
		return nil
	}
	var data bytes.Buffer
	if _, err := g.copy(ctx, "/debug/pprof/"+path, &data); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, g.name+"-"+file+".prof"), data.Bytes(), 0o644)
}
