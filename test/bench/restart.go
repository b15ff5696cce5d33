package main

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"strconv"
	"time"

	"github.com/fleetgate/fleetgate/test/bench/sim"
)

// restarts begins with the kill, since after a clean stop there is a checkpoint even if none is written periodically.
func (s *scale) restarts() []measurement {
	return []measurement{
		{"kill", func(ctx context.Context) error {
			return s.restart(ctx, "kill", "After `kill -9`", func() error {
				defer s.large.Kill()
				return pause(ctx, s.checkpointWait)
			})
		}},
		{"stop", func(ctx context.Context) error {
			return s.restart(ctx, "stop", "After a clean stop", func() error {
				began := time.Now()
				err := s.large.Stop()
				s.out.add("A clean stop takes", "s", figure{gatewayName, time.Since(began).Seconds()}).missIf(err != nil)
				return err
			})
		}},
	}
}

// restart ends the large gateway, changes a pod in each cluster, and starts it again on its data folder.
func (s *scale) restart(ctx context.Context, phase, name string, end func() error) error {
	// The small gateway's requests would be counted too.
	s.small.Kill()
	if err := end(); err != nil {
		return err
	}
	g, stamp := s.large.gateway, strconv.FormatInt(time.Now().UnixMicro(), 10)
	size, sizeErr := folderBytes(filepath.Join(g.DataDir, "checkpoint"))
	before, err := s.simulator.requests(ctx)
	if err := errors.Join(sizeErr, err, s.simulator.stamp(ctx, stamp)); err != nil {
		return err
	}
	if err := g.Start(ctx); err != nil {
		return err
	}
	g.name = phase
	selector, matches := s.firstWorkload()
	synced, err := g.awaitSync(ctx, selector, matches, s.large.pods)
	if err != nil {
		return err
	}
	// A gateway that counts as synced must have what changed while the gateway was down.
	changesErr := g.shows(ctx, allPods+"?labelSelector="+selector, stamp, sim.Spread)
	after, err := s.simulator.requests(ctx)
	used, usageErr := readUsage(g.PID())
	if err := errors.Join(changesErr, err, usageErr); err != nil {
		return err
	}
	got := after.Since(before)
	s.out.add(name+": start to synced", "s", figure{gatewayName, synced.ageSeconds}, figure{"cold", s.large.synced.ageSeconds}).against("cold", atMost(0.25))
	s.out.add(name+": full lists", "", figure{gatewayName, float64(got[sim.FullList])}, figure{"of metadata", float64(got[sim.MetadataList])}).within(atMost(0))
	s.out.add(name+": the checkpoint", "MB", figure{gatewayName, float64(size) / 1e6})
	s.out.add(name+": resident", "MB", figure{gatewayName, synced.residentMB}).within(atMost(residentBoundMB))
	s.out.add(name+": peak", "MB", figure{gatewayName, used.peakMB}).within(atMost(peakBoundMB))
	progress("  own CPU %.1f s; the members got: %v", synced.cpuSeconds, got)
	return nil
}

// folderBytes returns zero for a folder that does not exist.
func folderBytes(dir string) (size int64, err error) {
	err = filepath.WalkDir(dir, func(_ string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		info, err := entry.Info()
		if err == nil {
			size += info.Size()
		}
		return err
	})
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	return size, err
}
