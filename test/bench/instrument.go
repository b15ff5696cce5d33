package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"math/rand/v2"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

const (
	connections = 16
	// curl and h2load discard what they read, so their replies are checked by size against one whose
	// pods were counted. sizeSlack allows for a longer resource version, and is far less than a pod.
	sizeSlack = 256
)

// entrant is one party to a comparison. Of entrants with the same name, the best counts.
type entrant struct {
	name string
	// requests are made in parallel. Only fresh and warm take more than one.
	requests []request
}

func enter(name string, requests ...request) entrant { return entrant{name, requests} }

// sampler takes one sample of an entrant.
type sampler func(context.Context) (float64, error)

// instrument checks an entrant's replies once, unmeasured, and returns its sampler.
type instrument func(context.Context, []request) (sampler, error)

// inTurns takes a sample of each party in each round, and returns the samples by party. The order
// within a round is random, so that noise hits all alike.
func inTurns[T any](rounds, parties int, sample func(party int) (T, error)) ([][]T, error) {
	samples := make([][]T, parties)
	for range rounds {
		for _, i := range rand.Perm(parties) {
			value, err := sample(i)
			if err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], value)
		}
	}
	return samples, nil
}

// compare returns the median of each entrant. They take turns.
func compare(ctx context.Context, with instrument, rounds int, best func(a, b float64) float64, entrants []entrant) ([]figure, error) {
	samplers := make([]sampler, len(entrants))
	for i, e := range entrants {
		var err error
		if samplers[i], err = with(ctx, e.requests); err != nil {
			return nil, fmt.Errorf("%s: %w", e.name, err)
		}
	}
	samples, err := inTurns(rounds, len(entrants), func(i int) (float64, error) {
		value, err := samplers[i](ctx)
		if err != nil {
			return 0, fmt.Errorf("%s: %w", entrants[i].name, err)
		}
		return value, nil
	})
	if err != nil {
		return nil, err
	}
	var figures []figure
	for i, e := range entrants {
		median := quantile(samples[i], 0.5)
		if at := slices.IndexFunc(figures, func(f figure) bool { return f.Of == e.name }); at >= 0 {
			figures[at].Value = best(figures[at].Value, median)
		} else {
			figures = append(figures, figure{e.name, median})
		}
	}
	return figures, nil
}

// quantile sorts the samples, of which there must be some.
func quantile(samples []float64, q float64) float64 {
	slices.Sort(samples)
	return samples[int(math.Ceil(q*float64(len(samples))))-1]
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// freshTimes gives milliseconds by curl, the set-up of TLS included.
func (b *bench) freshTimes(ctx context.Context, entrants ...entrant) ([]figure, error) {
	return compare(ctx, fresh, b.runs, math.Min, entrants)
}

// warmTimes gives milliseconds on a standing connection, for times that a handshake would drown.
func (b *bench) warmTimes(ctx context.Context, entrants ...entrant) ([]figure, error) {
	return compare(ctx, warm, b.samples, math.Min, entrants)
}

// rates gives requests a second by h2load.
func (b *bench) rates(ctx context.Context, entrants ...entrant) ([]figure, error) {
	return compare(ctx, b.load, b.runs, math.Max, entrants)
}

func warm(ctx context.Context, requests []request) (sampler, error) {
	sample := func(ctx context.Context) (float64, error) {
		began := time.Now()
		var others errgroup.Group
		for _, r := range requests[1:] {
			others.Go(func() error { return r.check(ctx) })
		}
		err := errors.Join(requests[0].check(ctx), others.Wait())
		return milliseconds(time.Since(began)), err
	}
	_, err := sample(ctx)
	return sample, err
}

func fresh(ctx context.Context, requests []request) (sampler, error) {
	sizes := make([]int64, len(requests))
	for i, r := range requests {
		var err error
		if sizes[i], err = r.read(ctx, io.Discard); err != nil {
			return nil, err
		}
	}
	return func(ctx context.Context) (float64, error) {
		times := make([]float64, len(requests))
		var group errgroup.Group
		for i, r := range requests {
			group.Go(func() (err error) {
				times[i], err = curl(ctx, r, sizes[i])
				return err
			})
		}
		err := group.Wait()
		return slices.Max(times), err
	}, nil
}

func curl(ctx context.Context, r request, size int64) (float64, error) {
	args := []string{"--disable", "--silent", "--show-error", "--globoff", "--http2", "--user-agent", userAgent, "--header", "@-",
		"--output", "/dev/null", "--write-out", "%{http_code} %{size_download} %{time_total}", r.url()}
	if r.config.Insecure {
		args = append(args, "--insecure")
	} else if r.caFile != "" {
		args = append(args, "--cacert", r.caFile)
	}
	cmd := exec.CommandContext(ctx, "curl", args...)
	cmd.Stdin = strings.NewReader("Accept: application/json\nAuthorization: Bearer " + r.config.BearerToken + "\n")
	out, err := cmd.CombinedOutput()
	if err != nil {
		return 0, fmt.Errorf("curl %s: %w: %s", r.url(), err, out)
	}
	var status int
	var got, seconds float64
	if _, err := fmt.Sscan(string(out), &status, &got, &seconds); err != nil {
		return 0, fmt.Errorf("read curl's output %q: %w", out, err)
	}
	if status != 200 || math.Abs(got-float64(size)) > sizeSlack {
		return 0, fmt.Errorf("curl %s: got status %d and %.0f bytes, want 200 and %d", r.url(), status, got, size)
	}
	return seconds * 1000, nil
}

func (b *bench) load(ctx context.Context, requests []request) (sampler, error) {
	r := requests[0]
	size, err := r.read(ctx, io.Discard)
	if err != nil {
		return nil, err
	}
	// Each run is sized by the one before, and two go unmeasured.
	count := 10 * connections
	sample := func(ctx context.Context) (float64, error) {
		rate, err := h2load(ctx, r, size, count)
		count = max(10*connections, int(rate*b.loadTime.Seconds()))
		return rate, err
	}
	for range 2 {
		if _, err := sample(ctx); err != nil {
			return nil, err
		}
	}
	return sample, nil
}

func h2load(ctx context.Context, r request, size int64, count int) (float64, error) {
	out, err := exec.CommandContext(ctx, "h2load", "-n", strconv.Itoa(count), "-c", strconv.Itoa(connections), "-N", "60",
		"-H", "user-agent: "+userAgent, "-H", "accept: application/json", "-H", "authorization: Bearer "+r.config.BearerToken, r.url()).CombinedOutput()
	found := regexp.MustCompile(`(?s)finished in \S+ ([\d.]+) req/s.* (\d+) succeeded.*status codes: (\d+) 2xx.*\((\d+)\) data`).FindSubmatch(out)
	if err != nil || found == nil {
		return 0, errors.Join(fmt.Errorf("h2load %s gave no result: %s", r.url(), out), err)
	}
	var rate, total float64
	var succeeded, ok int
	if _, err := fmt.Sscan(fmt.Sprintf("%s %s %s %s", found[1], found[2], found[3], found[4]), &rate, &succeeded, &ok, &total); err != nil {
		return 0, err
	}
	if succeeded != count || ok != count || math.Abs(total-float64(size)*float64(count)) > sizeSlack {
		return 0, fmt.Errorf("h2load %s: got %d good replies and %.0f bytes, want %d of %d bytes each", r.url(), min(succeeded, ok), total, count, size)
	}
	return rate, nil
}

func findInstruments() error {
	for program, debian := range map[string]string{"curl": "curl", "h2load": "nghttp2-client"} {
		if _, err := exec.LookPath(program); err != nil {
			return fmt.Errorf("%w; install it (Debian: %s)", err, debian)
		}
	}
	return nil
}

// sampleDuring calls sample at once, and then at intervals for as long as work runs. An error of either ends both.
func sampleDuring(ctx context.Context, interval time.Duration, sample func() error, work func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	done := make(chan struct{})
	group.Go(func() error {
		defer close(done)
		return work(ctx)
	})
	group.Go(func() error {
		for {
			if err := sample(); err != nil {
				return err
			}
			select {
			case <-done:
				return nil
			case <-time.After(interval):
			}
		}
	})
	return group.Wait()
}
