package logs

import (
	"context"
	"io"
	"math"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// rig is one container behind an API server, and a stream that reads it. It belongs in a synctest bubble.
type rig struct {
	*fleettest.ContainerLog
	t       *testing.T
	options *options
	account *budget.Account
	stream  *stream
	// stop ends the stream's goroutine.
	stop func()

	mu     sync.Mutex
	events []fleet.LogEvent
	// room returns how many bytes of the next answer arrive. The answer then ends as if it were whole.
	room func() int
	// refusal, if set, is the answer to each request.
	refusal  error
	requests int
	open     []context.CancelFunc
}

func newRig(t *testing.T, req Request) *rig {
	req.Target = "web-0"
	o, err := parse(req, time.Now())
	if err != nil {
		t.Fatal(err)
	}
	r := &rig{ContainerLog: fleettest.NewContainerLog("web-0", "main"), t: t, options: o, room: func() int { return math.MaxInt }}
	r.account = budget.New(budget.DefaultBytes).Open("ann")
	r.newStream(containerStatus{running: true}, false)
	return r
}

func (r *rig) newStream(status containerStatus, late bool) {
	set := &streamSet{session: &session{options: r.options, account: r.account}}
	r.stream = &set.newStream(fleet.LogSource{}, status, late).stream
	r.stream.open = r.serve
	r.stream.put = func(entries []entry, _ bool) {
		r.mu.Lock()
		defer r.mu.Unlock()
		for _, e := range entries {
			r.events = append(r.events, e.LogEvent)
			r.account.Release(e.held)
		}
	}
	r.setStatus(status)
}

func (r *rig) setStatus(status containerStatus) {
	r.stream.setStatus(streamStatus{containerStatus: status})
}

// follow runs the stream as its set does: again, whenever the status is not the one that it has finished with.
func (r *rig) follow() {
	ctx, cancel := context.WithCancel(r.t.Context())
	var running sync.WaitGroup
	running.Go(func() {
		for ctx.Err() == nil {
			for finished := r.stream.follow(ctx); ctx.Err() == nil && *r.stream.status.Load() == finished; {
				time.Sleep(listPause)
			}
		}
	})
	r.stop = func() {
		cancel()
		running.Wait()
	}
	r.t.Cleanup(r.stop)
}

// resume replaces the stream with one that knows only what a client does, after it has lost the last few events.
func (r *rig) resume(lost int) {
	r.events = r.events[:max(len(r.events)-lost, 0)]
	r.options.resumed = map[fleet.LogSource]position{}
	for _, e := range r.events {
		if at, ok := parsePosition(e.Position); ok {
			r.options.resumed[e.LogSource] = at
		}
	}
	r.newStream(r.stream.status.Load().containerStatus, true)
}

// cut ends the open answers, and refuses further requests with an error unless that is nil.
func (r *rig) cut(refusal error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, cancel := range r.open {
		cancel()
	}
	r.open, r.refusal = nil, refusal
}

func (r *rig) serve(ctx context.Context, params url.Values) (io.ReadCloser, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.requests++; r.refusal != nil {
		return nil, r.refusal
	}
	ctx, cancel := context.WithCancel(ctx)
	r.open = append(r.open, cancel)
	body, pipe := io.Pipe()
	w := &pipeReply{PipeWriter: pipe, room: r.room(), code: make(chan int, 1)}
	go func() {
		r.ServeHTTP(w, httptest.NewRequestWithContext(ctx, http.MethodGet, "/?"+params.Encode(), nil))
		w.Flush()
		_ = pipe.Close()
	}()
	if <-w.code != http.StatusOK {
		message, _ := io.ReadAll(body)
		return nil, apistatus.BadRequest("%s", message)
	}
	return body, nil
}

type pipeReply struct {
	*io.PipeWriter
	room int
	code chan int
}

func (w *pipeReply) Header() http.Header { return http.Header{} }
func (w *pipeReply) Flush()              { w.WriteHeader(http.StatusOK) }

func (w *pipeReply) WriteHeader(code int) {
	select {
	case w.code <- code:
	default:
	}
}

func (w *pipeReply) Write(p []byte) (int, error) {
	if w.Flush(); len(p) == 0 {
		return 0, nil
	}
	n, err := w.PipeWriter.Write(p[:min(len(p), w.room)])
	if w.room -= n; w.room == 0 {
		return n, io.ErrClosedPipe
	}
	return n, err
}

func (r *rig) told() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return len(r.events)
}

func (r *rig) asked() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.requests
}

// got returns each line's text, and the type of each other event that a person is shown.
func (r *rig) got() (all []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.events {
		if e.Type == fleet.LogLine {
			all = append(all, e.Text)
		} else if e.Type != fleet.LogProgress {
			all = append(all, "<"+string(e.Type)+">")
		}
	}
	return all
}

func (r *rig) expect(want ...string) {
	r.t.Helper()
	got := r.got()
	if slices.Equal(got, want) {
		return
	}
	same := 0
	for same < min(len(got), len(want)) && got[same] == want[same] {
		same++
	}
	r.t.Fatalf("after %d events as expected, got %.60q, want %.60q", same, got[same:min(len(got), same+6)], want[same:min(len(want), same+6)])
}

// print writes lines a millisecond apart.
func (r *rig) print(words string) {
	for _, word := range strings.Fields(words) {
		time.Sleep(time.Millisecond)
		r.Print(word)
	}
}
