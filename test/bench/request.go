package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/test/bench/workload"
)

// userAgent is not curl's, for which API servers indent their JSON.
const userAgent = "fleetgate-bench"

// server is a base URL with a credential.
type server struct {
	config *rest.Config
	client *http.Client
	header http.Header // further fields of each request; curl and h2load do not send them
	caFile string      // empty means the system's authorities
}

func (b *bench) newServer(config *rest.Config) (*server, error) {
	config = rest.CopyConfig(config)
	config.DisableCompression, config.UserAgent, config.QPS, config.Timeout = true, userAgent, -1, 0
	config.Host = strings.TrimSuffix(config.Host, "/")
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, err
	}
	client, err := rest.HTTPClientFor(config)
	s := &server{config: config, client: client}
	if err != nil || len(config.CAData) == 0 {
		return s, err
	}
	file, err := os.CreateTemp(b.fleet.Dir, "ca")
	if err != nil {
		return nil, err
	}
	s.caFile = file.Name()
	_, err = file.Write(config.CAData)
	return s, errors.Join(err, file.Close())
}

// open returns the body of a reply with status 200.
func (s *server) open(ctx context.Context, method, path string) (io.ReadCloser, error) {
	req, err := http.NewRequestWithContext(ctx, method, s.config.Host+path, nil)
	if err != nil {
		return nil, err
	}
	maps.Copy(req.Header, s.header)
	req.Header.Set("Accept", "application/json")
	resp, err := s.client.Do(req)
	if err != nil {
		return nil, err
	}
	if resp.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(resp.Body, 500))
		_ = resp.Body.Close()
		return nil, fmt.Errorf("%s %s: %s: %s", method, req.URL, resp.Status, bytes.TrimSpace(text))
	}
	return resp.Body, nil
}

func (s *server) copy(ctx context.Context, path string, to io.Writer) (int64, error) {
	body, err := s.open(ctx, http.MethodGet, path)
	if err != nil {
		return 0, err
	}
	defer func() { _ = body.Close() }()
	return io.Copy(to, body)
}

func (s *server) decode(ctx context.Context, method, path string, into any) error {
	body, err := s.open(ctx, method, path)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	return json.NewDecoder(body).Decode(into)
}

// request is a GET whose reply must hold a known number of pods.
type request struct {
	*server
	path string
	pods int
}

func (r request) url() string { return r.config.Host + r.path }

// read makes the request on the server's standing connection, checks the reply and returns its size.
func (r request) read(ctx context.Context, to io.Writer) (int64, error) {
	var counter podCounter
	size, err := r.copy(ctx, r.path, io.MultiWriter(&counter, to))
	if err == nil && counter.pods != r.pods {
		err = fmt.Errorf("GET %s: got %d pods, want %d", r.url(), counter.pods, r.pods)
	}
	return size, err
}

func (r request) check(ctx context.Context) error {
	_, err := r.read(ctx, io.Discard)
	return err
}

// podCounter counts the pods in JSON without parsing it, which would take the servers' cores.
type podCounter struct {
	pods int
	tail []byte // the last bytes so far, too few for a whole marker
}

func (c *podCounter) Write(p []byte) (int, error) {
	const keep = len(workload.Marker) - 1
	marker := []byte(workload.Marker)
	c.tail = append(c.tail, p[:min(keep, len(p))]...)
	c.pods += bytes.Count(c.tail, marker)
	// The search is fastest for a rare first letter, and JSON is full of quotes.
	rare := bytes.IndexByte(marker, 'P')
	for at := 0; ; at++ {
		next := bytes.IndexByte(p[at:], 'P')
		if next < 0 {
			break
		}
		at += next
		if at >= rare && bytes.HasPrefix(p[at-rare:], marker) {
			c.pods++
		}
	}
	last := c.tail
	if len(p) > keep {
		last = p
	}
	c.tail = append(c.tail[:0], last[max(0, len(last)-keep):]...)
	return len(p), nil
}
