package report

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/view"
)

const (
	// A log is read for so long, and up to so many bytes. A single line can have megabytes.
	logTime, maxLogBytes = 10 * time.Second, 8 << 20
	// logGone starts the one line that a kubelet sends, with the code 200, for a container that has been removed.
	logGone = "unable to retrieve container logs for "
)

// failedRun returns how a container has last ended, if that was a crash. To end at all is one for a container that is started again and again.
func failedRun(c corev1.ContainerStatus) *corev1.ContainerStateTerminated {
	end := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated)
	if end != nil && (end.ExitCode != 0 || c.State.Waiting != nil && c.State.Waiting.Reason == "CrashLoopBackOff") {
		return end
	}
	return nil
}

func describeEnd(end *corev1.ContainerStateTerminated) string {
	if end.Reason == "" {
		return fmt.Sprintf("exit code %d", end.ExitCode)
	}
	return fmt.Sprintf("exit code %d (%.100s)", end.ExitCode, end.Reason)
}

// chooseLog returns the log that is most likely to tell of the trouble of some pods, without its lines, or nil.
// That is the run that crashed of a container that is not ready, else one that runs without being ready, else an earlier crash.
func chooseLog(pods []*corev1.Pod) (*corev1.Pod, *fleet.ContainerLog) {
	for _, fits := range []func(corev1.ContainerStatus) bool{
		func(c corev1.ContainerStatus) bool { return !c.Ready && failedRun(c) != nil },
		func(c corev1.ContainerStatus) bool { return !c.Ready && c.State.Running != nil },
		func(c corev1.ContainerStatus) bool { return failedRun(c) != nil },
	} {
		for _, pod := range pods {
			containers := containersOf(pod)
			if i := slices.IndexFunc(containers, fits); i >= 0 {
				c := containers[i]
				log := &fleet.ContainerLog{Pod: pod.Name, Container: clip(c.Name)}
				if end := failedRun(c); end != nil {
					log.Ended, log.Previous = describeEnd(end), c.State.Terminated == nil
				}
				return pod, log
			}
		}
	}
	return nil, nil
}

func (w *inquiry) readLog(ctx context.Context) {
	pod, log := chooseLog(w.pods.first)
	if log == nil || w.subject.typeName() == "nodes" {
		return
	}
	w.result.Log = log
	log.Unknown = w.part(ctx, func(ctx context.Context, m *memberReader) {
		ctx, cancel := context.WithTimeout(ctx, logTime)
		defer cancel()
		err := w.fetchLog(ctx, pod.Namespace, log)
		// A kubelet keeps one ended run of a container, so the next may have taken its place since the pod was read.
		if log.Previous && (apierrors.IsBadRequest(err) || errors.Is(err, errLogGone)) {
			log.Previous, log.Ended = false, ""
			m.addNote("the log of the run that crashed is gone, so this is that of the latest run")
			err = w.fetchLog(ctx, pod.Namespace, log)
		}
		if err != nil && ctx.Err() != nil {
			err = fmt.Errorf("the log has not come to its end within %v", logTime)
		}
		_ = m.noteFailure("pods/log", err) // no error of a log ends the report
	})
}

var errLogGone = errors.New("the node no longer has it")

// fetchLog sets the lines of a log. After an error, it has those that came before.
func (w *inquiry) fetchLog(ctx context.Context, namespace string, log *fleet.ContainerLog) error {
	q := view.Query{Resource: corev1.SchemeGroupVersion.WithResource("pods"), Cluster: w.member.Name(), Namespace: namespace, Name: log.Pod}
	request, err := w.view.Resolve(ctx, w.Caller, view.Scope{Naming: object.Unchanged}, q)
	if err != nil {
		return err
	}
	stream, err := request.Stream(ctx, "get", "log", false)
	if err != nil {
		return err
	}
	body, err := stream.Open(ctx, url.Values{
		"container": {log.Container}, "previous": {strconv.FormatBool(log.Previous)}, "tailLines": {strconv.Itoa(w.tail + 1)}, "limitBytes": {strconv.Itoa(maxLogBytes)},
	})
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	log.Lines, log.Earlier, err = lastLines(body, w.tail)
	if len(log.Lines) == 1 && strings.HasPrefix(log.Lines[0], logGone) {
		log.Lines, err = nil, errLogGone
	}
	return err
}

// lastLines holds no more than it returns, whatever it is sent.
func lastLines(log io.Reader, most int) (lines []string, earlier bool, _ error) {
	limited := &io.LimitedReader{R: log, N: maxLogBytes}
	reader := bufio.NewReader(limited)
	for continued := false; ; {
		part, continues, err := reader.ReadLine()
		switch {
		case errors.Is(err, io.EOF) && limited.N == 0:
			return lines, earlier, fmt.Errorf("its last lines have over %d bytes, so the very last are missing; ask for fewer", maxLogBytes)
		case errors.Is(err, io.EOF):
			return lines, earlier, nil
		case err != nil:
			return lines, earlier, err
		case !continued:
			if lines = append(lines, clip(string(part))); len(lines) > most {
				lines, earlier = lines[1:], true
			}
		}
		continued = continues
	}
}
