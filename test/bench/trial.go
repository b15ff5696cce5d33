package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// ordinaryPause lies between the ordinary lists that are made beside a burden.
const ordinaryPause = 200 * time.Millisecond

// call is a GET, or with a body a POST.
type call struct {
	user, path string
	header     http.Header
	body       []byte
	// leastBytes is the length that a whole answer cannot be below.
	leastBytes int64
}

// trial is a burden on a gateway that has had no other.
type trial struct {
	*gateway
	pods  int
	users map[string]*server

	addedMB, cpuSeconds float64

	mu                    sync.Mutex // guards the fields below
	answers, refusals     []time.Duration
	ordinary, ordinaryBad int
}

// weigh tries a burden alone and in a crowd, and adds its rows.
func (c *costs) weigh(ctx context.Context, b burden) error {
	one, err := c.try(ctx, b, 1)
	if err != nil {
		return fmt.Errorf("%s, alone: %w", b.name, err)
	}
	many, err := c.try(ctx, b, crowd)
	if err != nil {
		return fmt.Errorf("%s, %d at once: %w", b.name, crowd, err)
	}
	slowest := func(times ...[]time.Duration) float64 {
		return slices.Max(append(slices.Concat(times...), 0)).Seconds()
	}
	c.out.add(b.name+": memory added by one", "MB", figure{gatewayName, one.addedMB}).within(atMost(oneBoundMB))
	c.out.add(fmt.Sprintf("%s: by %d at once", b.name, crowd), "MB", figure{gatewayName, many.addedMB}).within(atMost(crowdBoundMB))
	refused, answered := len(one.refusals)+len(many.refusals), len(one.answers)+len(many.answers)
	times := []figure{{gatewayName, slowest(one.refusals, many.refusals)}}
	if len(one.answers) > 0 {
		times = append(times, figure{"answer alone", slowest(one.answers)})
	}
	if len(many.answers) > 0 {
		times = append(times, figure{"slowest answer", slowest(many.answers)})
	}
	times = append(times, figure{fmt.Sprint("own CPU for ", crowd), many.cpuSeconds})
	c.out.add(fmt.Sprintf("%s: slowest refusal (%d of %d refused)", b.name, refused, refused+answered), "s", times...).within(atMost(refusalBoundSeconds))
	c.out.add(b.name+": ordinary lists that failed", "", figure{gatewayName, float64(one.ordinaryBad + many.ordinaryBad)},
		figure{"made", float64(one.ordinary + many.ordinary)}).within(atMost(0))
	return nil
}

func (c *costs) try(ctx context.Context, b burden, clients int) (*trial, error) {
	clusters := cmp.Or(b.clusters, costClusters)
	g, err := c.startGateway(ctx, "costs", c.simulator.contexts(clusters))
	if err != nil {
		return nil, err
	}
	defer g.Kill()
	t := &trial{gateway: g, pods: clusters * costPods, users: map[string]*server{}}
	if err := t.prepare(ctx, b); err != nil {
		return nil, err
	}
	before, err := c.settledUsage(ctx, g.PID())
	if err := errors.Join(err, resetPeak(g.PID())); err != nil {
		return nil, err
	}

	var sending, listing sync.WaitGroup
	errs, sent := make([]error, clients), make(chan struct{})
	for n := range clients {
		calls := b.calls(n)
		sending.Go(func() { errs[n] = t.sendAll(ctx, calls) })
	}
	listing.Go(func() { t.listBeside(ctx, sent) })
	sending.Wait()
	close(sent)
	listing.Wait()

	after, err := readUsage(g.PID())
	if err := cmp.Or(cmp.Or(errs...), err); err != nil {
		return nil, fmt.Errorf("%w\n%s", err, g.LogTail())
	}
	t.cpuSeconds = after.cpuSeconds - before.cpuSeconds
	t.addedMB = max(after.peakMB-before.residentMB, 0)
	if b.after != nil && clients > 1 {
		err = b.after(ctx, t)
	}
	return t, err
}

// prepare syncs the cache, and connects the callers.
func (t *trial) prepare(ctx context.Context, b burden) (err error) {
	for _, user := range []string{fleettest.Admin, fleettest.Alice} {
		if t.users[user], err = t.bench.newServer(t.Config("", user)); err != nil {
			return err
		}
	}
	// The memory for the first versions in the history must not count as a request's.
	if _, err := t.historyReport(ctx); !errors.Is(err, errRecordsNothing) {
		if err := t.awaitRecording(ctx); err != nil {
			return err
		}
	}
	return fleettest.Await(ctx, syncTimeout, func() error {
		_, err := t.copy(ctx, "/fleet/strict/api/v1/"+cmp.Or(b.cached, "pods")+"?limit=1", io.Discard)
		return t.unlessExited(cmp.Or(err, t.listOrdinarily(ctx)))
	})
}

func (t *trial) sendAll(ctx context.Context, calls []call) error {
	for _, c := range calls {
		took, refused, err := t.send(ctx, c)
		if err != nil {
			return err
		}
		t.mu.Lock()
		if refused {
			t.refusals = append(t.refusals, took)
		} else {
			t.answers = append(t.answers, took)
		}
		t.mu.Unlock()
	}
	return nil
}

// send fails for what is neither a whole answer nor a refusal for the request's rights or cost.
func (t *trial) send(ctx context.Context, c call) (took time.Duration, refused bool, err error) {
	s, method := t.users[c.user], http.MethodGet
	if c.body != nil {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, s.config.Host+c.path, bytes.NewReader(c.body))
	if err != nil {
		return 0, false, err
	}
	maps.Copy(req.Header, c.header)
	began := time.Now()
	resp, err := s.client.Do(req)
	if err != nil {
		return 0, false, err
	}
	defer func() { _ = resp.Body.Close() }()
	head, headErr := io.ReadAll(io.LimitReader(resp.Body, 500))
	rest, err := io.Copy(io.Discard, resp.Body)
	took, size := time.Since(began), int64(len(head))+rest
	switch code := resp.StatusCode; {
	case headErr != nil || err != nil:
		return 0, false, fmt.Errorf("the reply broke off after %d bytes: %w", size, errors.Join(headErr, err))
	case code == http.StatusForbidden && c.user != fleettest.Admin, code == http.StatusRequestEntityTooLarge, code == http.StatusTooManyRequests,
		code == http.StatusBadRequest && bytes.Contains(head, []byte("--max-")):
		return took, true, nil
	case code != http.StatusOK || size < c.leastBytes || resp.Header.Get("Warning") != "" || resp.Header.Get(fleet.GapsHeader) != "":
		return 0, false, fmt.Errorf("got %s with %d bytes and the warning %q: %s", resp.Status, size, resp.Header.Get("Warning"), head)
	}
	return took, false, nil
}

// listBeside makes ordinary lists until the burden has been sent, and one afterwards.
func (t *trial) listBeside(ctx context.Context, sent <-chan struct{}) {
	for last := false; ; {
		err := t.listOrdinarily(ctx)
		t.mu.Lock()
		t.ordinary++
		if err != nil {
			t.ordinaryBad++
			progress("  an ordinary list failed: %v", err)
		}
		t.mu.Unlock()
		if last {
			return
		}
		select {
		case <-sent:
			last = true
		case <-time.After(ordinaryPause):
		}
	}
}

// listOrdinarily gets all pods in pages, as kubectl does.
func (t *trial) listOrdinarily(ctx context.Context) error {
	var counter podCounter
	var page bytes.Buffer
	token := regexp.MustCompile(`"continue":"([^"]+)"`)
	for next := ""; ; {
		page.Reset()
		if _, err := t.copy(ctx, fmt.Sprintf("/fleet/strict%s?limit=%d&continue=%s", allPods, firstPage, next), io.MultiWriter(&counter, &page)); err != nil {
			return err
		}
		found := token.FindSubmatch(page.Bytes()[:min(page.Len(), 1000)])
		if found == nil {
			break
		}
		next = string(found[1])
	}
	if counter.pods != t.pods {
		return fmt.Errorf("got %d pods, want %d", counter.pods, t.pods)
	}
	return nil
}
