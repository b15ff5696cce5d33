package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/bench/sim"
	"github.com/fleetgate/fleetgate/test/bench/workload"
)

const (
	growthBound, pastBound = 2, 3
	presentName            = "present"
	// objectRounds is how many an object's history spans, if the small store has enough.
	objectRounds = 4
)

// filled is a gateway with a long history, and members of its own.
type filled struct {
	*gateway
	label     string
	layout    sim.Layout
	simulator *simulator
	// times lie before, between and after the rounds, each of which has changed every pod roundChanges times.
	times []time.Time
	// inNamespace counts the pods of each.
	inNamespace map[string]int
}

// query makes one request, about objects and times that it picks by chance, and checks the reply.
type query func(context.Context) error

// past compares two histories of the same fleet, of which one is longer.
func (r *recording) past(ctx context.Context) error {
	layout := sim.Layout{Clusters: r.history.clusters, Pods: r.clusterPods, Namespaces: r.namespaces}
	pods := layout.Clusters * layout.Pods
	inRound := pods * roundChanges
	if r.history.small < 2*inRound || r.history.large <= r.history.small {
		return fmt.Errorf("-small-store is %d; it must be at least %d for so many pods, and less than -large-store", r.history.small, 2*inRound)
	}
	var both [2]*filled
	for i, size := range []struct {
		name    string
		changes int
	}{{"small-store", r.history.small}, {"large-store", r.history.large}} {
		s, stop, err := r.startSimulator(layout)
		if err != nil {
			return err
		}
		defer stop()
		g, err := r.startRecorder(ctx, size.name, s.contexts(layout.Clusters), []string{allPods}, recordPods, fmt.Sprint("--record-bytes=", roomyBytes))
		if err != nil {
			return err
		}
		defer func() {
			g.Kill()
			_ = os.RemoveAll(g.historyFolder()) // it takes gigabytes
		}()
		both[i] = &filled{gateway: g, layout: layout, simulator: s}
		if err := both[i].fill(ctx, size.changes/inRound); err != nil {
			return err
		}
	}
	small, large := both[0], both[1]
	if err := errors.Join(small.resume(ctx), large.resume(ctx), pause(ctx, r.settle)); err != nil {
		return err
	}

	rounds := min(objectRounds, small.rounds()/2)
	history, err := r.timeQueries(ctx, large.objectHistory(rounds), small.objectHistory(rounds))
	if err != nil {
		return err
	}
	r.out.add(fmt.Sprintf("Growth: a pod's history of %d changes", rounds*roundChanges), "ms", figure{large.label, history[0]}, figure{small.label, history[1]}).against(small.label, atMost(growthBound))
	lists, err := r.timeQueries(ctx, large.pastNamespace, small.pastNamespace, large.presentNamespace)
	if err != nil {
		return err
	}
	name := fmt.Sprintf("namespace of %d pods at a past time", pods/len(large.inNamespace))
	r.out.add("Growth: a "+name, "ms", figure{large.label, lists[0]}, figure{small.label, lists[1]}).against(small.label, atMost(growthBound))
	r.out.add("A "+name, "ms", figure{large.label, lists[0]}, figure{presentName, lists[2]}).against(presentName, atMost(pastBound))
	if err := errors.Join(large.profileQuery(ctx, "object", large.objectHistory(rounds)), large.profileQuery(ctx, "namespace", large.pastNamespace)); err != nil {
		return err
	}
	small.Kill()
	return r.addedMemory(ctx, large, rounds)
}

// fill stops the gateway, and gives its history and its members some rounds of changes.
func (f *filled) fill(ctx context.Context, rounds int) error {
	changes := rounds * roundChanges * f.layout.Clusters * f.layout.Pods
	f.label, f.inNamespace = fmt.Sprint(changes, " changes"), map[string]int{}
	for n := range f.layout.Clusters * f.layout.Pods {
		f.inNamespace[f.layout.Pod(n/f.layout.Pods, n%f.layout.Pods).Namespace()]++
	}
	first, err := f.stopAndWeigh()
	if err != nil {
		return err
	}
	progress("  storing %s", f.label)
	if f.times, err = fillHistory(ctx, f.historyFolder(), f.layout, rounds); err != nil {
		return err
	}
	size, err := folderBytes(f.historyFolder())
	if err != nil {
		return err
	}
	f.bench.out.add("On disk with "+f.label, "MB", figure{gatewayName, float64(size) / 1e6}, figure{"before them", float64(first) / 1e6})
	// The members must be ahead of the history, or the gateway would wait for them to catch up.
	return f.simulator.skip(ctx, podStates+1)
}

// startCold starts the stopped gateway without its checkpoint, so that it lists what the members have now.
func (f *filled) startCold(ctx context.Context) error {
	if err := os.RemoveAll(filepath.Join(f.DataDir, "checkpoint")); err != nil {
		return err
	}
	return f.Start(ctx)
}

// resume starts the stopped gateway, and waits until it records again.
func (f *filled) resume(ctx context.Context) error {
	if err := f.startCold(ctx); err != nil {
		return err
	}
	return f.awaitRecording(ctx, allPods)
}

func (f *filled) rounds() int { return len(f.times) - 1 }

func (f *filled) anyPod() workload.Pod {
	return f.layout.Pod(rand.IntN(f.layout.Clusters), rand.IntN(f.layout.Pods))
}

func (f *filled) objectHistory(rounds int) query {
	changes := rounds * roundChanges
	return func(ctx context.Context) error {
		pod, first := f.anyPod(), rand.IntN(f.rounds()-rounds+1)
		path := fleet.ReportsPath + "/" + fleet.ChangesReport + "?" + url.Values{
			fleet.TypesParameter: {"pods"}, fleet.NamespaceParameter: {pod.Namespace()}, fleet.NameParameter: {pod.Name()}, fleet.StatusParameter: {"true"},
			fleet.SinceParameter: {f.times[first].Format(time.RFC3339Nano)}, fleet.UntilParameter: {f.times[first+rounds].Format(time.RFC3339Nano)},
		}.Encode()
		var list fleet.ChangeList
		err := f.decode(ctx, http.MethodGet, path, &list)
		if err == nil && (len(list.Items) != changes || !list.Complete) {
			err = fmt.Errorf("GET %s: got %d changes and the gaps %v, want %d and none", path, len(list.Items), list.Gaps, changes)
		}
		return err
	}
}

func pastPath(at time.Time) string {
	return "/fleet/" + fleet.AtOption + "/" + at.UTC().Format(time.RFC3339Nano)
}

// pastNamespace picks a time in the middle half of the history. One time alone could favour either store, since the
// cost depends on how long ago an object's state was last stored whole.
func (f *filled) pastNamespace(ctx context.Context) error {
	from, to := f.times[f.rounds()/4], f.times[f.rounds()-f.rounds()/4]
	return f.namespaceIn(ctx, pastPath(from.Add(rand.N(to.Sub(from)))))
}

func (f *filled) presentNamespace(ctx context.Context) error { return f.namespaceIn(ctx, "/fleet") }

func (f *filled) namespaceIn(ctx context.Context, view string) error {
	namespace := f.anyPod().Namespace()
	return request{f.server, view + "/api/v1/namespaces/" + namespace + "/pods", f.inNamespace[namespace]}.check(ctx)
}

// timeQueries returns the median milliseconds of each. They take turns, on standing connections.
func (r *recording) timeQueries(ctx context.Context, queries ...query) (medians []float64, _ error) {
	samples, err := inTurns(r.samples, len(queries), func(i int) (float64, error) {
		began := time.Now()
		err := queries[i](ctx)
		return milliseconds(time.Since(began)), err
	})
	for _, times := range samples {
		medians = append(medians, quantile(times, 0.5))
	}
	return medians, err
}

// profileQuery takes a CPU profile of unmeasured repetitions, if profiles are wanted.
func (g *gateway) profileQuery(ctx context.Context, phase string, q query) (err error) {
	wait := g.startProfile(ctx, phase)
	for began := time.Now(); err == nil && g.bench.profiles != "" && time.Since(began) < g.bench.profileTime; {
		err = q(ctx)
	}
	return errors.Join(err, wait())
}
