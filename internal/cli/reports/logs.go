package reports

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/wakeup"
)

const (
	// The gateway counts as gone if it takes logsOpenWithin to answer, or is then silent for logsSilence.
	logsOpenWithin, logsSilence = time.Minute, 4 * fleet.LogHeartbeatInterval
	// The pause before a reconnection doubles from leastReconnectPause to longestReconnectPause.
	leastReconnectPause, longestReconnectPause = 100 * time.Millisecond, 2 * time.Second
	// reconnectFor is how long logs that are not followed wait for the gateway to come back.
	reconnectFor = 30 * time.Second
	// maxLogEventBytes holds the longest line, with every byte escaped.
	maxLogEventBytes = 8 << 20
)

// LogOptions say which logs to print.
type LogOptions struct {
	// Target is TYPE/NAME, with or without @CLUSTER. Namespace is empty for all.
	Target, LabelSelector, Namespace, Container string
	Since, Grep                                 string
	// Tail is -1 for all lines.
	Tail                         int64
	Follow, Previous, Timestamps bool
}

// logReader reads the gateway's answer, over as many connections as that takes.
type logReader struct {
	client  *viewclient.Client
	params  url.Values
	printer *logPrinter
	// start is zero until the gateway has first answered.
	start     time.Time
	positions map[fleet.LogSource]string
	// removed are the containers among positions whose pods are no longer listed, the oldest first.
	removed []fleet.LogSource
	// cut is when the connection was lost, and zero while there is one.
	cut time.Time
}

// outputError is a failure to print, after which it is no use to reconnect.
type outputError struct{ error }

// Logs prints the merged logs of some pods. It returns an error if they are incomplete, unless they are followed.
func (c Command) Logs(ctx context.Context, o LogOptions) (err error) {
	params := url.Values{
		fleet.TargetParameter: {o.Target}, "labelSelector": {o.LabelSelector}, fleet.NamespaceParameter: {o.Namespace}, fleet.ContainerParameter: {o.Container},
		fleet.SinceParameter: {o.Since}, fleet.GrepParameter: {o.Grep},
		fleet.FollowParameter: {strconv.FormatBool(o.Follow)}, fleet.PreviousParameter: {strconv.FormatBool(o.Previous)},
	}
	if o.Tail != -1 {
		params.Set(fleet.TailParameter, strconv.FormatInt(o.Tail, 10))
	}
	r := &logReader{params: params, printer: newLogPrinter(c, o), positions: map[fleet.LogSource]string{}}
	if r.client, err = c.narrow(params).Service(fleet.LogsPath); err != nil {
		return err
	}
	for pause := leastReconnectPause; ; pause = min(2*pause, longestReconnectPause) {
		err := r.read(ctx)
		switch flushErr := r.printer.flush(); {
		case flushErr != nil:
			return flushErr
		case err == nil:
			return r.printer.incomplete()
		case ctx.Err() != nil && o.Follow:
			return nil
		case ctx.Err() != nil:
			return errors.New("interrupted before the end of the logs")
		case r.start.IsZero() || !mayResume(err) || !o.Follow && !r.cut.IsZero() && time.Since(r.cut) > reconnectFor:
			return err
		case r.cut.IsZero():
			r.cut, pause = time.Now(), leastReconnectPause
			safetext.Say(c.Stderr, "Warning: the logs are interrupted, and will go on where they were: %v", err)
		}
		wakeup.Sleep(ctx, pause)
	}
}

func mayResume(err error) bool {
	return mayPass(err) && apierrors.ReasonForError(err) != fleet.LogsIncomplete && !errors.As(err, new(outputError))
}

// read makes one request. It returns nil at the end of the logs.
func (r *logReader) read(ctx context.Context) error {
	request := viewclient.Request{Params: r.params, Accept: viewclient.Objects}
	if !r.start.IsZero() {
		resume := fleet.LogResume{Start: r.start}
		for source, position := range r.positions {
			resume.Positions = append(resume.Positions, fleet.LogPosition{LogSource: source, Position: position})
		}
		request.Method = http.MethodPost
		request.Body, _ = json.Marshal(resume) // its time has been read from JSON
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	silence := time.AfterFunc(logsOpenWithin, func() { cancel(errors.New("the gateway has fallen silent")) })
	defer silence.Stop()
	body, _, err := r.client.Open(ctx, request)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	lines := bufio.NewScanner(readerFunc(func(p []byte) (int, error) {
		silence.Stop()
		if err := r.printer.flush(); err != nil {
			return 0, err
		}
		silence.Reset(logsSilence)
		defer silence.Stop()
		return body.Read(p)
	}))
	lines.Buffer(make([]byte, 64<<10), maxLogEventBytes)
	lines.Split(func(data []byte, _ bool) (int, []byte, error) { return bufio.ScanLines(data, false) }) // a line that is cut comes again
	for lines.Scan() {
		if ended, err := r.take(lines.Bytes()); ended || err != nil {
			return err
		}
	}
	return fmt.Errorf("read the gateway's answer: %w", cmp.Or(context.Cause(ctx), lines.Err(), io.ErrUnexpectedEOF))
}

type readerFunc func([]byte) (int, error)

func (f readerFunc) Read(p []byte) (int, error) { return f(p) }

// take handles one line of the answer.
func (r *logReader) take(line []byte) (ended bool, _ error) {
	var event fleet.LogEvent
	if err := json.Unmarshal(line, &event); err != nil || event.Type == "" {
		var status metav1.Status
		if json.Unmarshal(line, &status) != nil || status.Kind != "Status" {
			return false, errors.New("the server did not answer like a gateway")
		}
		return false, &apierrors.StatusError{ErrStatus: status}
	}
	switch {
	case event.Type == fleet.LogStart:
		if !r.cut.IsZero() {
			safetext.Say(r.printer.stderr, "The logs go on.")
		}
		r.start, r.cut = event.Time, time.Time{}
	case event.Position != "":
		r.keepPosition(&event)
	}
	return event.Type == fleet.LogEnd, r.printer.print(&event)
}

// keepPosition forgets only those of the containers that have been gone for longest, since a pod can be listed again.
func (r *logReader) keepPosition(e *fleet.LogEvent) {
	if r.positions[e.LogSource] = e.Position; e.Type == fleet.LogLine { // one that is back has first sent a LogProgress
		return
	}
	r.removed = slices.DeleteFunc(r.removed, func(s fleet.LogSource) bool { return s == e.LogSource })
	if e.Type == fleet.LogRemoved {
		r.removed = append(r.removed, e.LogSource)
	}
	if len(r.removed) > fleet.MaxRemovedLogPositions {
		delete(r.positions, r.removed[0])
		r.removed = r.removed[1:]
	}
}
