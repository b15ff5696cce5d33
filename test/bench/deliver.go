package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/test/bench/sim"
	"github.com/fleetgate/fleetgate/test/bench/workload"
)

// lossTimeout is how long after the last change an event still counts as delivered.
const lossTimeout = 30 * time.Second

// watchersPerClient is how many watches share a connection, as one controller's informers do.
const watchersPerClient = 50

// delivery is a gateway that has synced the pods of a simulator.
type delivery struct {
	*bench
	layout    sim.Layout
	simulator *simulator
	gateway   *gateway
}

// watcher is one watch, and the changes that it has yet to show.
type watcher struct {
	path    string
	pending map[int]bool
	delays  []float64
	err     error
}

// watchPaths returns the selective watches that see a pod: three by label, one by namespace and
// one by field. A path ends where a further parameter can follow.
func watchPaths(pod workload.Pod) [5]string {
	byLabel := allPods + "?labelSelector=app%3D" + pod.App() + "&"
	return [...]string{byLabel, byLabel, byLabel, "/api/v1/namespaces/" + pod.Namespace() + "/pods?", allPods + "?fieldSelector=spec.nodeName%3D" + pod.Node() + "&"}
}

// planWatchers aims each watcher at the pod of one change, so that none stays idle.
func (d delivery) planWatchers() []*watcher {
	places := changedPods(d.layout, d.changes)
	paths := func(n int) [5]string { return watchPaths(d.layout.Pod(places[n].cluster, places[n].index)) }
	watchers, byPath := make([]*watcher, d.watchers), map[string][]*watcher{}
	for i := range watchers {
		choice := paths(i % len(places))
		w := &watcher{path: choice[i%len(choice)], pending: map[int]bool{}}
		watchers[i], byPath[w.path] = w, append(byPath[w.path], w)
	}
	for n := range places {
		for _, path := range paths(n) {
			for _, w := range byPath[path] {
				w.pending[n] = true
			}
		}
	}
	return watchers
}

// read takes events until the stream ends, and calls complete when none is pending any more. It fails on
// an event that is not pending, which includes a repeated one.
func (w *watcher) read(stream io.Reader, complete func()) error {
	marker, lines := []byte(`"`+workload.StampAnnotation+`":"`), bufio.NewReaderSize(stream, 32<<10)
	for {
		line, err := lines.ReadSlice('\n')
		if err != nil {
			return fmt.Errorf("the stream ended: %w", err)
		}
		now := time.Now()
		_, stamp, _ := bytes.Cut(line, marker)
		stamp, _, _ = bytes.Cut(stamp, []byte(`"`))
		change, due, _ := bytes.Cut(stamp, []byte("/"))
		n, changeErr := strconv.Atoi(string(change))
		nanos, dueErr := strconv.ParseInt(string(due), 10, 64)
		if changeErr != nil || dueErr != nil || !w.pending[n] || !bytes.HasPrefix(line, []byte(`{"type":"MODIFIED"`)) {
			return fmt.Errorf("got an unexpected event, with the stamp %q: %.300s", stamp, line)
		}
		w.delays = append(w.delays, milliseconds(now.Sub(time.Unix(0, nanos))))
		delete(w.pending, n)
		if len(w.pending) == 0 {
			complete()
		}
	}
}

// sparingly keeps this process to one thread until restore is called. The scheduler's further
// threads would spend the gateway's cores on waking each other.
func sparingly() (restore func()) {
	runtime.GOMAXPROCS(1)
	return runtime.SetDefaultGOMAXPROCS
}

// delivered is what the watchers have got of a burst of changes.
type delivered struct {
	// rate is that of the changes, in a second.
	rate float64
	lost int
	// delays are those of the events that arrived, in milliseconds. There is at least one.
	delays []float64
}

// deliver measures the way of changes from the members to selective watchers.
func (s *scale) deliver(ctx context.Context) error {
	// The small gateway would take its share of the changes, and of the cores.
	s.small.Kill()
	got, err := delivery{s.bench, s.layout, s.simulator, s.large.gateway}.run(ctx)
	if err != nil {
		return err
	}
	s.out.add("Changes made", "/s", figure{gatewayName, got.rate}).within(atLeast(0.99 * float64(s.changeRate)))
	s.out.add(fmt.Sprintf("Events lost, %d watchers", s.watchers), "", figure{gatewayName, float64(got.lost)},
		figure{"delivered", float64(len(got.delays))}).within(atMost(0))
	s.out.add("Delivery, 99th percentile", "ms", figure{gatewayName, quantile(got.delays, 0.99)},
		figure{"median", quantile(got.delays, 0.5)}, figure{"slowest", quantile(got.delays, 1)}).within(atMost(100))
	return nil
}

func (d delivery) run(ctx context.Context) (got delivered, _ error) {
	watchers, expected := d.planWatchers(), 0
	for _, w := range watchers {
		expected += len(w.pending)
	}
	seconds, err := d.watchChanges(ctx, watchers)
	if err != nil {
		return got, err
	}
	for _, w := range watchers {
		if w.err != nil {
			return got, fmt.Errorf("watch %s: %w", w.path, w.err)
		}
		got.delays = append(got.delays, w.delays...)
	}
	if len(got.delays) == 0 {
		return got, fmt.Errorf("none of %d events arrived", expected)
	}
	got.rate, got.lost = float64(d.changes)/seconds, expected-len(got.delays)
	return got, nil
}

// watchChanges opens the watches, has the changes made, and returns the seconds that those took.
// When it returns, the watches have ended.
func (d delivery) watchChanges(ctx context.Context, watchers []*watcher) (seconds float64, err error) {
	var list struct{ Metadata metav1.ListMeta }
	if err := d.gateway.decode(ctx, http.MethodGet, "/fleet/strict"+allPods+"?limit=1", &list); err != nil {
		return 0, err
	}
	var reading sync.WaitGroup
	defer reading.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	finished := make(chan struct{}, len(watchers))
	var client *server
	for i, w := range watchers {
		if i%watchersPerClient == 0 {
			// A dialer of its own keeps client-go from sharing the connection.
			config := rest.CopyConfig(d.gateway.config)
			config.Dial = new(net.Dialer).DialContext
			if client, err = d.newServer(config); err != nil {
				return 0, err
			}
		}
		stream, err := client.open(ctx, http.MethodGet, "/fleet"+w.path+"watch=true&resourceVersion="+list.Metadata.ResourceVersion)
		if err != nil {
			return 0, err
		}
		finish := sync.OnceFunc(func() { finished <- struct{}{} })
		reading.Go(func() {
			defer finish()
			defer func() { _ = stream.Close() }()
			if err := w.read(stream, finish); ctx.Err() == nil {
				w.err = err
			}
		})
	}
	defer sparingly()()
	profiled := d.gateway.startProfile(ctx, "changes")
	err = d.simulator.decode(ctx, http.MethodPost, changesPath, &seconds)
	if err := errors.Join(err, profiled()); err != nil {
		return 0, err
	}
	late := time.After(lossTimeout)
	for range watchers {
		select {
		case <-finished:
		case <-late:
			return seconds, nil
		}
	}
	return seconds, ctx.Err()
}
