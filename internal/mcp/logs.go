package mcp

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/url"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
)

const logsDescription = `Read the newest log lines of all pods of a workload, or of a label selector, in all clusters, merged by time. ` +
	`Use "grep" to find an error or a request in many pods, and "previous" for what a container wrote before it crashed. A node has only the newest file of a log.`

// A search for a pattern looks further back, since it keeps few of the lines.
const usualTail, usualGrepTail, maxTail = 30, 2000, 10_000

// partBytes is the smallest part into which a container runtime splits a long line. A kubelet's tail counts each part as a line.
const partBytes = 8 << 10

type logsInput struct {
	Object        string `json:"object,omitempty" jsonschema:"A pod, workload or Service as TYPE/NAME, or as TYPE/NAME@CLUSTER for one cluster. Give this or labelSelector."`
	LabelSelector string `json:"labelSelector,omitempty" jsonschema:"On the pods' labels: app=web."`
	Namespace     string `json:"namespace,omitempty" jsonschema:"Default: all."`
	Container     string `json:"container,omitempty" jsonschema:"Default: all."`
	Grep          string `json:"grep,omitempty" jsonschema:"Keep the lines that this regular expression matches: (?i)error|timeout."`
	Since         string `json:"since,omitempty" jsonschema:"An age such as 15m, or a time in RFC 3339."`
	Tail          int    `json:"tail,omitempty" jsonschema:"How many of each container's last lines to read, up to 10000. Default: 30; 2000 with grep; all with grep and since."`
	Previous      bool   `json:"previous,omitempty" jsonschema:"Read the run before the last restart."`
	someClusters
}

func readLogs(ctx context.Context, client *viewclient.Client, in logsInput, a *answer) error {
	usual := usualTail
	if in.Grep != "" {
		usual = usualGrepTail
	}
	tail, err := bounded("tail", in.Tail, usual, maxTail)
	if err != nil {
		return err
	}
	params := url.Values{
		fleet.TargetParameter: {in.Object}, "labelSelector": {in.LabelSelector}, fleet.NamespaceParameter: {in.Namespace}, fleet.ContainerParameter: {in.Container},
		fleet.GrepParameter: {in.Grep}, fleet.SinceParameter: {in.Since}, fleet.TailParameter: {strconv.Itoa(tail)}, fleet.PreviousParameter: {strconv.FormatBool(in.Previous)},
	}
	if in.Tail == 0 && in.Grep != "" && in.Since != "" {
		tail = 0
		params.Del(fleet.TailParameter)
	}
	maps.DeleteFunc(params, func(_ string, values []string) bool { return values[0] == "" })
	service, err := client.Service(fleet.LogsPath)
	if err != nil {
		return err
	}
	body, _, err := service.Open(ctx, viewclient.Request{Params: params, Accept: viewclient.Objects})
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	logs := logEnd{namespaces: in.Namespace == "", counts: map[fleet.LogSource]int{}}
	if err := logs.read(body); err != nil {
		return err
	}
	logs.write(a)
	if tail > 0 {
		logs.tellOfUnread(a, tail, in.Grep != "")
	}
	return nil
}

// logEnd is as much of the end of merged logs as an answer has room for.
type logEnd struct {
	namespaces bool

	lines []string
	// bytes is what lines take in an answer, and dropped counts the lines before them.
	bytes, dropped int
	// counts are the most that a kubelet may have counted towards each container's tail.
	counts map[fleet.LogSource]int
	// troubles are the gaps that are open, and the losses.
	troubles []fleet.LogEvent
	notes    []string
}

func (l *logEnd) read(events io.Reader) error {
	for decoder := json.NewDecoder(events); ; {
		var line json.RawMessage
		var e fleet.LogEvent
		err := decoder.Decode(&line)
		if err == nil {
			err = json.Unmarshal(line, &e)
		}
		if errors.Is(err, io.EOF) {
			return errors.New("the gateway's answer ended before the logs did; try again")
		} else if err != nil {
			return fmt.Errorf("read the gateway's answer: %w", err)
		}
		switch e.Type {
		case fleet.LogEnd:
			return nil
		case fleet.LogLine:
			l.add(e)
		case fleet.LogGap, fleet.LogLoss:
			l.troubles = append(l.troubles, e)
		case fleet.LogGapClosed:
			l.troubles = slices.DeleteFunc(l.troubles, func(t fleet.LogEvent) bool { return t.Type == fleet.LogGap && t.LogSource == e.LogSource })
		case fleet.LogNote:
			l.notes = append(l.notes, about(e))
		case "":
			var status metav1.Status
			_ = json.Unmarshal(line, &status) // it has been decoded once
			return &apierrors.StatusError{ErrStatus: status}
		}
	}
}

func (l *logEnd) add(e fleet.LogEvent) {
	source := e.Pod + fleet.Separator + e.Cluster
	if l.namespaces {
		source = e.Namespace + "/" + source
	}
	line := fmt.Sprintf("%s %s %s | %s", stamp(e.Time), source, e.Container, e.Text)
	l.counts[e.LogSource] += 1 + (len(e.Text)+e.Omitted)/partBytes
	for l.lines, l.bytes = append(l.lines, line), l.bytes+roomFor(line); l.bytes > maxContentBytes; l.dropped++ {
		l.lines, l.bytes = l.lines[1:], l.bytes-roomFor(l.lines[0])
	}
}

func (l *logEnd) write(a *answer) {
	a.cover(fleet.Coverage{Notes: l.notes})
	for _, e := range l.troubles {
		gap := fleet.ReportGap{Reason: e.Reason, Message: e.Message}
		if e.Pod != "" {
			gap.Message = about(e)
		}
		if e.Cluster != "" {
			gap.Clusters = []string{e.Cluster}
		}
		a.cover(fleet.Coverage{Gaps: []fleet.ReportGap{gap}})
	}
	for _, line := range l.lines {
		a.line(line)
	}
	if len(l.lines) == 0 {
		a.line("No line was found.")
	} else if l.dropped > 0 {
		a.leaveOut(`the %d oldest lines did not fit; use "grep", lower "tail", or name one pod or "container"`, l.dropped)
	}
}

// tellOfUnread says so if a tail may have been too short for a log. With a pattern, that cannot be told from the lines.
func (l *logEnd) tellOfUnread(a *answer, tail int, grep bool) {
	if !grep && !slices.ContainsFunc(slices.Collect(maps.Values(l.counts)), func(count int) bool { return count >= tail }) {
		return
	}
	wayOut := `raise "tail"`
	if tail == maxTail || l.dropped > 0 {
		wayOut = `search them with "grep" and "since", and without "tail"`
	}
	a.leaveOut("any lines before the last %d of each container, which were not read (a long line counts as several, and the first may lack its start); %s", tail, wayOut)
}

// about returns an event's message with its source.
func about(e fleet.LogEvent) string {
	if e.Cluster == "" {
		return e.Message
	}
	return fmt.Sprintf("%s: %s", e.LogSource, e.Message)
}
