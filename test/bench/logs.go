package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"flag"
	"fmt"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	sternName, unthrottledName = "stern", "stern --qps=-1"
	// linePrefix, a pod's number and the line's number start the text of each line.
	linePrefix, linePadding = "line ", " GET /cart?item=31415 200 0.004 Mozilla/5.0 (X11; Linux x86_64) trace=4bf92f3577b34da6a3ce"
	// linesWithin is how long a client may print no line before the rest count as lost.
	linesWithin = time.Minute
	// liveRounds is in how many parts the followed lines are written. After each, the kubelet's connections are cut.
	liveRounds = 10
)

type logOptions struct{ pods, lines int }

func (o *logOptions) addFlags(f *flag.FlagSet) {
	f.IntVar(&o.pods, "log-pods", 100, "Logs: pods")
	f.IntVar(&o.lines, "log-lines", 1000000, "Logs: lines of all pods together")
}

// mergedLogs is a real API server with a simulated kubelet, and a gateway before it.
type mergedLogs struct {
	*bench
	gateway *gateway
	kubelet *fleettest.Kubelet
	// kubeconfig leads straight to the member.
	kubeconfig string
}

func (m *mergedLogs) measurements() []measurement {
	return []measurement{{"first-lines", m.firstLines}, {"old-lines", m.oldLines}, {"new-lines", m.newLines}}
}

func runLogs(ctx context.Context, b *bench) error {
	b.out.Title = fmt.Sprintf("Logs of %d pods, on a real API server", b.logs.pods)
	member, err := b.fleet.StartMember(ctx, fleettest.MemberOptions{Name: "east"})
	if err != nil {
		return err
	}
	m := &mergedLogs{bench: b, kubeconfig: filepath.Join(b.fleet.Dir, "east.kubeconfig")}
	if m.kubelet, err = member.StartKubelet(ctx, "node"); err != nil {
		return err
	}
	if err := errors.Join(fleettest.WriteKubeconfig(m.kubeconfig, member.Context()), inParallel(ctx, b.logs.pods, m.runPod)); err != nil {
		return err
	}
	if m.gateway, err = b.startGateway(ctx, "logs", []fleettest.Context{member.Context()}); err != nil {
		return err
	}
	if err := m.gateway.awaitCached(ctx, allPods); err != nil {
		return err
	}
	return b.measure(ctx, m.measurements())
}

func (m *mergedLogs) runPod(ctx context.Context, pod int) error {
	_, err := m.kubelet.RunPod(ctx, &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: fmt.Sprint("web-", pod), Labels: map[string]string{"app": "web"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "shop/web:1"}}},
	})
	return err
}

func (m *mergedLogs) log(pod int) *fleettest.ContainerLog {
	return m.kubelet.Log(metav1.NamespaceDefault, fmt.Sprint("web-", pod), "web")
}

// write gives each pod its lines from one number up to another. Ten in a row share the time that at returns for the first.
func (m *mergedLogs) write(from, to int, at func(number int) time.Time) {
	for ; from < to; from += 10 {
		for pod := range m.logs.pods {
			var text strings.Builder
			for number := from; number < min(from+10, to); number++ {
				fmt.Fprint(&text, linePrefix, pod, " ", number, linePadding, "\n")
			}
			m.log(pod).Write(at(from), text.String())
		}
	}
}

// fill empties the logs, and gives each some lines of the last hour.
func (m *mergedLogs) fill(each int) {
	for pod := range m.logs.pods {
		m.log(pod).Restart()
	}
	start := time.Now().Add(-time.Hour)
	m.write(0, each, func(number int) time.Time {
		return start.Add(time.Duration(number) * 50 * time.Minute / time.Duration(each))
	})
}

func (m *mergedLogs) fleetgate(ctx context.Context, args ...string) ([]string, error) {
	binary, err := m.fleet.Binary(ctx)
	return append([]string{binary, "logs", "--kubeconfig", m.gateway.Kubeconfig(), "-l", "app=web"}, args...), err
}

func (m *mergedLogs) stern(ctx context.Context, args ...string) ([]string, error) {
	binary, err := fleettest.FindProgram(ctx, "stern", "stern=1.34")
	return append([]string{binary, "--kubeconfig", m.kubeconfig, "-l", "app=web", "--max-log-requests", strconv.Itoa(m.logs.pods)}, args...), err
}

// readLines runs a client, and passes on the numbers in each of its lines until take returns false or the client ends.
// It returns false if the client has fallen silent first.
func readLines(ctx context.Context, command []string, take func(pod, number int) (more bool)) (ended bool, _ error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var stderr bytes.Buffer
	client := exec.CommandContext(ctx, command[0], command[1:]...)
	client.Stderr = &stderr
	out, err := client.StdoutPipe()
	if err == nil {
		err = client.Start()
	}
	if err != nil {
		return false, err
	}
	silence, more := time.AfterFunc(linesWithin, stop), true
	for lines := bufio.NewScanner(out); more && err == nil && lines.Scan(); silence.Reset(linesWithin) {
		_, text, _ := strings.Cut(lines.Text(), linePrefix)
		podText, numberText, _ := strings.Cut(strings.TrimSuffix(text, linePadding), " ")
		pod, podErr := strconv.Atoi(podText)
		number, numberErr := strconv.Atoi(numberText)
		if podErr != nil || numberErr != nil {
			err = fmt.Errorf("%s has printed %.200q", command[0], lines.Text())
		} else {
			more = take(pod, number)
		}
	}
	silence.Stop()
	silent := ctx.Err() != nil
	if !more || err != nil {
		stop()
	}
	if exit := client.Wait(); exit != nil && more && !silent && err == nil {
		err = fmt.Errorf("%s: %w: %.1000s", command[0], exit, &stderr)
	}
	return !silent, err
}

func (m *mergedLogs) firstLines(ctx context.Context) error {
	m.fill(100)
	ours, err := m.fleetgate(ctx, "--follow", "--tail=10")
	theirs, sternErr := m.stern(ctx, "--tail=10")
	if err := errors.Join(err, sternErr); err != nil {
		return err
	}
	names, commands := []string{gatewayName, sternName, unthrottledName}, [][]string{ours, theirs, append([]string{theirs[0], "--qps=-1"}, theirs[1:]...)}
	samples, err := inTurns(m.runs, len(names), func(i int) (took [2]float64, _ error) {
		began, seen := time.Now(), map[int]bool{}
		_, err := readLines(ctx, commands[i], func(pod, _ int) bool {
			if took[0] = time.Since(began).Seconds() * 1000; len(seen) == 0 {
				took[1] = took[0]
			}
			seen[pod] = true
			return len(seen) < m.logs.pods
		})
		if err == nil && len(seen) < m.logs.pods {
			err = fmt.Errorf("%s has shown only %d pods", names[i], len(seen))
		}
		return took, err
	})
	if err != nil {
		return err
	}
	medians := func(which int) (figures []figure) {
		for i, name := range names {
			var times []float64
			for _, took := range samples[i] {
				times = append(times, took[which])
			}
			figures = append(figures, figure{name, quantile(times, 0.5)})
		}
		return figures
	}
	m.out.add("Until each pod has shown a line", "ms", medians(0)...).against(sternName, atMost(1))
	m.out.add("Until any line shows", "ms", medians(1)...).against(sternName, nil)
	return nil
}

// tally counts which of each pod's lines have come.
type tally struct {
	seen                  [][]bool
	distinct, repeated    int
	latest, behindAnother int
}

func newTally(pods, each int) *tally {
	t := &tally{seen: make([][]bool, pods)}
	for pod := range pods {
		t.seen[pod] = make([]bool, each)
	}
	return t
}

func (t *tally) add(pod, number int) {
	if t.seen[pod][number] {
		t.repeated++
	} else {
		t.seen[pod][number], t.distinct = true, t.distinct+1
	}
	if number/10 < t.latest {
		t.behindAnother++
	}
	t.latest = max(t.latest, number/10)
}

func (m *mergedLogs) addTally(what string, t *tally, total int) {
	m.out.add(what+": lines lost", "", figure{gatewayName, float64(total - t.distinct)}, figure{"written", float64(total)}).within(atMost(0))
	m.out.add(what+": lines repeated", "", figure{gatewayName, float64(t.repeated)}).within(atMost(0))
}

func (m *mergedLogs) oldLines(ctx context.Context) error {
	each := max(m.logs.lines/m.logs.pods, 1)
	m.fill(each)
	ours, err := m.fleetgate(ctx)
	theirs, sternErr := m.stern(ctx, "--no-follow", "--qps=-1")
	if err := errors.Join(err, sternErr, resetPeak(m.gateway.PID())); err != nil {
		return err
	}
	before, err := readUsage(m.gateway.PID())
	if err != nil {
		return err
	}
	profiled := m.gateway.startProfile(ctx, "old-lines")
	var tallies [2]*tally
	var took [2]float64
	for i, command := range [][]string{ours, theirs} {
		began := time.Now()
		tallies[i] = newTally(m.logs.pods, each)
		if _, err := readLines(ctx, command, func(pod, number int) bool { tallies[i].add(pod, number); return true }); err != nil {
			return errors.Join(err, profiled())
		}
		took[i] = time.Since(began).Seconds()
	}
	after, err := readUsage(m.gateway.PID())
	if err := errors.Join(err, profiled()); err != nil {
		return err
	}
	m.addTally("Old lines", tallies[0], each*m.logs.pods)
	m.out.add("Old lines: out of order", "", figure{gatewayName, float64(tallies[0].behindAnother)}, figure{unthrottledName, float64(tallies[1].behindAnother)})
	m.out.add("Old lines: time", "s", figure{gatewayName, took[0]}, figure{unthrottledName, took[1]}).against(unthrottledName, nil)
	m.out.add("Old lines: memory added", "MB", figure{gatewayName, after.peakMB - before.residentMB})
	return nil
}

// newLines follows lines as they are written. The kubelet's connections are cut after each round, and halfway the gateway is killed.
func (m *mergedLogs) newLines(ctx context.Context) error {
	each := max(m.logs.lines/m.logs.pods, liveRounds)
	m.fill(1)
	command, err := m.fleetgate(ctx, "--follow")
	if err != nil {
		return err
	}
	t, total := newTally(m.logs.pods, each), each*m.logs.pods
	// The client has a tenth of a round's lines at each disturbance, so the rest are on their way.
	due, round := make(chan int, liveRounds), 0
	var writing sync.WaitGroup
	var restartErr error
	writing.Go(func() {
		for round := range due {
			if round == liveRounds/2 {
				m.gateway.Kill()
				restartErr = m.gateway.Start(ctx)
			} else if round > 0 {
				m.kubelet.Cut()
			}
			m.write(max(round*each/liveRounds, 1), (round+1)*each/liveRounds, func(int) time.Time { return time.Now() })
		}
	})
	_, err = readLines(ctx, command, func(pod, number int) bool {
		t.add(pod, number)
		for ; round < liveRounds && t.distinct >= max((10*round-9)*(total/liveRounds)/10, m.logs.pods); round++ {
			due <- round
		}
		return t.distinct < total
	})
	close(due)
	if writing.Wait(); errors.Join(err, restartErr) != nil {
		return errors.Join(err, restartErr)
	}
	m.addTally("New lines, through cuts and a kill", t, total)
	return nil
}
