package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	addedBoundMB   = 100
	cpuByNamespace = "/fleet/strict" + allPods + "?countBy=namespace&sum=spec.containers.resources.requests.cpu"
	// imagesByJQ prints a line for each container of each pod.
	imagesByJQ = `.items[] | .metadata as $m | (.spec | .containers[], .initContainers[]?, .ephemeralContainers[]?) | [$m.namespace, $m.name, .name, .image] | @tsv`
)

// reports comes last, because the first report of images has more types cached.
func (s *scale) reports(ctx context.Context) error {
	g, pods := s.large.gateway, s.large.pods
	withNginx, milliCPU := 0, 0
	for i := range pods {
		pod := s.layout.Pod(i/s.layout.Pods, i%s.layout.Pods)
		if milliCPU += pod.MilliCPU(); pod.RunsNginx() {
			withNginx++
		}
	}
	images := func(pattern string, containers int) func() error {
		return func() error {
			var list fleet.ImageList
			if err := g.decode(ctx, http.MethodGet, fleet.ReportsPath+"/strict/images?image="+pattern, &list); err != nil {
				return err
			} else if i := slices.IndexFunc(list.Items, func(u fleet.ImageUse) bool { return !strings.HasPrefix(u.Workload, "deployment/") || u.Digest == "" }); i >= 0 {
				return fmt.Errorf("the images have the row %+v", list.Items[i])
			}
			return checkContainers(list, containers)
		}
	}
	sum := func() error {
		var counts fleet.Counts
		if err := g.decode(ctx, http.MethodGet, cpuByNamespace, &counts); err != nil {
			return err
		} else if got, _ := counts.Sums[0].Value.Float64(); counts.Total != pods || got != float64(milliCPU)/1000 {
			return fmt.Errorf("%d pods request %v cores, want %d and %dm", counts.Total, got, pods, milliCPU)
		}
		return nil
	}
	var before, after fleet.Report
	beforeErr := g.decode(ctx, http.MethodGet, fleet.ReportPath, &before)
	first, addedMB, err := s.costOf(ctx, 1, images("nginx", withNginx))
	if err := errors.Join(beforeErr, err, g.decode(ctx, http.MethodGet, fleet.ReportPath, &after)); err != nil {
		return err
	}
	s.out.add(fmt.Sprintf("The first `images`, which has %d more types cached", len(after.Types)-len(before.Types)), "s", figure{gatewayName, first})
	s.out.add("The first `images`: memory added", "MB", figure{gatewayName, addedMB})
	list, _, err := s.costOf(ctx, 1, func() error { return request{g.server, "/fleet/strict" + allPods, pods}.check(ctx) })
	if err != nil {
		return err
	}
	for _, r := range []struct {
		name, phase string
		run         func() error
		time, added *target
	}{
		{"`images nginx`", "images", images("nginx", withNginx), atMost(0.1), atMost(addedBoundMB)},
		{"`images '*'`", "all-images", images("*", 2*pods), nil, nil},
		{"CPU requests by namespace", "sum", sum, atMost(0.1), atMost(addedBoundMB)},
	} {
		seconds, addedMB, err := s.costOf(ctx, s.runs, r.run)
		if err != nil {
			return err
		}
		s.out.add(r.name, "s", figure{gatewayName, seconds}, figure{"list all", list}).against("list all", r.time)
		s.out.add(r.name+": memory added", "MB", figure{gatewayName, addedMB}).within(r.added)
		wait := g.startProfile(ctx, r.phase)
		for began := time.Now(); err == nil && s.profiles != "" && time.Since(began) < s.profileTime; {
			err = r.run()
		}
		if err := errors.Join(err, wait()); err != nil {
			return err
		}
	}
	return nil
}

// costOf returns the median time of some runs, and the most memory that one of them has added to the large gateway.
func (s *scale) costOf(ctx context.Context, runs int, run func() error) (seconds, addedMB float64, _ error) {
	var times []float64
	for range runs {
		before, err := s.settledUsage(ctx, s.large.PID())
		if err := errors.Join(err, resetPeak(s.large.PID())); err != nil {
			return 0, 0, err
		}
		began := time.Now()
		err = run()
		times = append(times, time.Since(began).Seconds())
		after, usageErr := readUsage(s.large.PID())
		if err := errors.Join(err, usageErr); err != nil {
			return 0, 0, err
		}
		addedMB = max(addedMB, after.peakMB-before.residentMB)
	}
	return quantile(times, 0.5), addedMB, nil
}

func checkContainers(list fleet.ImageList, want int) error {
	got := 0
	for _, use := range list.Items {
		got += int(use.Pods)
	}
	if got != want || !list.Complete {
		return fmt.Errorf("the images are of %d containers, want %d; the gaps are %v", got, want, list.Gaps)
	}
	return nil
}

// images times the command against what people do without it: kubectl and jq, for all clusters at once.
func (r *reference) images(ctx context.Context) error {
	binary, err := r.fleet.Binary(ctx)
	jq, jqErr := fleettest.FindProgram(ctx, "jq", "jq")
	if err := errors.Join(err, jqErr); err != nil {
		return err
	}
	containers := make([]int, len(r.members))
	var contexts []fleettest.Context
	total := 0
	for i, m := range r.members {
		for _, pod := range m.pods {
			containers[i] += len(pod.images)
		}
		contexts, total = append(contexts, fleettest.ContextOf(m.name, m.config)), total+containers[i]
	}
	kubeconfig := filepath.Join(r.fleet.Dir, "members-for-kubectl")
	if err := fleettest.WriteKubeconfig(kubeconfig, contexts...); err != nil {
		return err
	}
	own := func() error {
		out, err := exec.CommandContext(ctx, binary, "images", "--kubeconfig", r.gateway.Kubeconfig(), "-o", "json").Output()
		var list fleet.ImageList
		if err := errors.Join(err, json.Unmarshal(out, &list)); err != nil {
			return fmt.Errorf("fleetgate images: %w", err)
		}
		return checkContainers(list, total)
	}
	byHand := func() error {
		return inParallel(ctx, len(r.members), func(ctx context.Context, i int) error {
			out, err := exec.CommandContext(ctx, "sh", "-c", `"$1" --kubeconfig "$2" --cache-dir "$2.cache" --context "$3" get pods -A -o json | "$4" -r "$5"`,
				"sh", r.fleet.Programs.Kubectl, kubeconfig, r.members[i].name, jq, imagesByJQ).Output()
			if got := bytes.Count(out, []byte("\n")); err == nil && got != containers[i] {
				err = fmt.Errorf("kubectl and jq have found %d containers, want %d", got, containers[i])
			}
			return err
		})
	}
	var times [2][]float64
	for range r.runs + 1 {
		for i, run := range []func() error{own, byHand} {
			began := time.Now()
			if err := run(); err != nil {
				return err
			}
			times[i] = append(times[i], float64(time.Since(began).Milliseconds()))
		}
	}
	const byHandName = "kubectl and jq"
	r.out.add("`fleetgate images`", "ms", figure{gatewayName, quantile(times[0][1:], 0.5)}, figure{byHandName, quantile(times[1][1:], 0.5)}, figure{"the first run", times[0][0]}).
		against(byHandName, atMost(1.0/20))
	return nil
}
