package fleettest

import (
	"fmt"
	"math"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// recordBytes is the length at which containerd splits a line into records.
	recordBytes = 16 << 10
	stampLayout = "2006-01-02T15:04:05.000000000Z07:00 "
)

// ContainerLog is what one container of a Kubelet has written, in this run and in the one before.
type ContainerLog struct {
	pod, container string

	mu                sync.Mutex // guards the rest, and the files
	current, previous *logFile
	changed           chan struct{}
}

// logFile is the output of one run. A record is a line with its line break, or a part of one.
type logFile struct {
	records []logRecord
	// rotated counts the records that only an open stream can still get.
	rotated int
	exited  bool
}

type logRecord struct {
	time time.Time
	text string
}

// NewContainerLog returns the empty log of a container that runs, for a test that needs no Kubelet.
func NewContainerLog(pod, container string) *ContainerLog {
	return &ContainerLog{pod: pod, container: container, current: new(logFile), changed: make(chan struct{})}
}

// Print adds lines that are written now.
func (l *ContainerLog) Print(lines ...string) {
	for _, line := range lines {
		l.Write(time.Now(), line+"\n")
	}
}

// Write adds output of a given time. Each of its lines but perhaps the last ends in a line break.
func (l *ContainerLog) Write(at time.Time, output string) {
	l.change(func() {
		for line := range strings.Lines(output) {
			for ; len(line) > recordBytes+1; line = line[recordBytes:] {
				l.current.records = append(l.current.records, logRecord{at, line[:recordBytes]})
			}
			l.current.records = append(l.current.records, logRecord{at, line})
		}
	})
}

// Exit ends the run, and with it the streams that follow it. As while a container waits for its restart, the run's
// output is then both the log and the previous log.
func (l *ContainerLog) Exit() { l.change(func() { l.current.exited, l.previous = true, l.current }) }

// Restart ends the run, and starts one with an empty log.
func (l *ContainerLog) Restart() {
	l.change(func() { l.current.exited, l.previous, l.current = true, l.current, new(logFile) })
}

// Rotate puts the output so far out of the reach of new requests.
func (l *ContainerLog) Rotate() { l.change(func() { l.current.rotated = len(l.current.records) }) }

func (l *ContainerLog) change(apply func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	apply()
	close(l.changed)
	l.changed = make(chan struct{})
}

// ServeHTTP answers as a kubelet does. The API server has checked the parameters. The tail counts records and not lines, and
// is taken before the times are compared.
func (l *ContainerLog) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	query := req.URL.Query()
	number := func(name string, otherwise int) int {
		if n, err := strconv.Atoi(query.Get(name)); err == nil {
			return n
		}
		return otherwise
	}
	since, _ := time.Parse(time.RFC3339, query.Get("sinceTime"))
	if query.Has("sinceSeconds") {
		since = time.Now().Add(-time.Duration(number("sinceSeconds", 0)) * time.Second)
	}
	stamps, follows, room := query.Get("timestamps") == "true", query.Get("follow") == "true", number("limitBytes", math.MaxInt)

	l.mu.Lock()
	file, next := l.current, 0
	if query.Get("previous") == "true" {
		file = l.previous
	}
	if file != nil {
		next = max(file.rotated, len(file.records)-number("tailLines", math.MaxInt))
	}
	l.mu.Unlock()
	if file == nil {
		w.WriteHeader(http.StatusBadRequest)
		_, _ = fmt.Fprintf(w, "previous terminated container %q in pod %q not found", l.container, l.pod)
		return
	}

	var out []byte
	for startsLine := true; ; {
		l.mu.Lock()
		records, exited, changed := file.records[next:], file.exited, l.changed
		l.mu.Unlock()
		next += len(records)
		for _, r := range records {
			if out = out[:0]; !r.time.Before(since) {
				if stamps && startsLine {
					out = r.time.UTC().AppendFormat(out, stampLayout)
				}
				out = append(out, r.text...)
			}
			n, err := w.Write(out[:min(len(out), room)])
			if room -= n; err != nil || room == 0 {
				return
			}
			startsLine = strings.HasSuffix(r.text, "\n")
		}
		if !follows || exited || http.NewResponseController(w).Flush() != nil {
			return
		}
		select {
		case <-changed:
		case <-req.Context().Done():
			return
		}
	}
}
