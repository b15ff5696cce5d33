package e2e

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

const acceptTable = "application/json;as=Table;v=v1;g=meta.k8s.io"

// fleetView returns an administrator's configuration for /fleet, followed by any options.
func fleetView(g *fleettest.Gateway, options ...string) *rest.Config {
	return g.Config("/fleet"+strings.Join(options, ""), fleettest.Admin)
}

func typedClient(t *testing.T, cfg *rest.Config) *kubernetes.Clientset {
	t.Helper()
	client, err := kubernetes.NewForConfig(cfg)
	noError(t, err)
	return client
}

func configMapsPath(ns string) string { return "/api/v1/namespaces/" + ns + "/configmaps" }

// httpReply is an answer as it came over the wire: no retries, and no decoding.
type httpReply struct {
	request string
	code    int
	header  http.Header
	body    []byte
}

// httpGet takes headers as pairs of name and value.
func httpGet(t *testing.T, cfg *rest.Config, path string, headers ...string) httpReply {
	t.Helper()
	return httpSend(t, cfg, http.MethodGet, path, "", headers...)
}

func httpSend(t *testing.T, cfg *rest.Config, method, path, body string, headers ...string) httpReply {
	t.Helper()
	client, err := rest.HTTPClientFor(cfg)
	noError(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), fleettest.Timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, method, cfg.Host+path, strings.NewReader(body))
	noError(t, err)
	if body != "" {
		req.Header.Set("Content-Type", "application/json")
	}
	for pair := range slices.Chunk(headers, 2) {
		req.Header.Set(pair[0], pair[1])
	}
	resp, err := client.Do(req)
	noError(t, err)
	defer func() { _ = resp.Body.Close() }()
	data, err := io.ReadAll(resp.Body)
	noError(t, err)
	return httpReply{request: method + " " + req.URL.RequestURI(), code: resp.StatusCode, header: resp.Header, body: data}
}

func (r httpReply) expect(code int) error {
	if r.code != code {
		return fmt.Errorf("%s: got %d, want %d: %.600s", r.request, r.code, code, r.body)
	}
	return nil
}

// decode requires a 200 in JSON.
func (r httpReply) decode(into any) error {
	if err := r.expect(http.StatusOK); err != nil {
		return err
	}
	return json.Unmarshal(r.body, into)
}

// status requires a Status with the given code, whose message mentions each of the words.
func (r httpReply) status(t *testing.T, code int, words ...string) metav1.Status {
	t.Helper()
	noError(t, r.expect(code))
	var status metav1.Status
	if err := json.Unmarshal(r.body, &status); err != nil || status.Kind != "Status" || int(status.Code) != code {
		t.Fatalf("%s: want a Status with code %d, got %.600s", r.request, code, r.body)
	}
	noError(t, mentions(status.Message, words...))
	return status
}

// lists requires a list of exactly the given names, in any order.
func (r httpReply) lists(want ...string) error {
	var list metav1.PartialObjectMetadataList
	if err := r.decode(&list); err != nil {
		return err
	}
	var got []string
	for _, item := range list.Items {
		got = append(got, item.Name)
	}
	if err := sameNames(got, want...); err != nil {
		return fmt.Errorf("%s: %w; warnings: %q", r.request, err, r.warnings())
	}
	return nil
}

func (r httpReply) warnings() string { return strings.Join(r.header.Values("Warning"), "\n") }

// awaitList waits until a list holds exactly the given names, and returns that reply.
// The fleet view shows a change made in a member only after its watch has brought it.
func awaitList(t *testing.T, cfg *rest.Config, path string, want ...string) (r httpReply) {
	t.Helper()
	fleettest.Eventually(t, func() error {
		r = httpGet(t, cfg, path)
		return r.lists(want...)
	})
	return r
}

func sameNames(got []string, want ...string) error {
	got, want = slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))
	if !slices.Equal(got, want) {
		return fmt.Errorf("got %q, want %q", got, want)
	}
	return nil
}

func mentions(text string, words ...string) error {
	for _, word := range words {
		if !strings.Contains(text, word) {
			return fmt.Errorf("%q is missing from:\n%s", word, text)
		}
	}
	return nil
}

// hasLine requires a line of text that mentions all the words.
func hasLine(text string, words ...string) error {
	for line := range strings.Lines(text) {
		if mentions(line, words...) == nil {
			return nil
		}
	}
	return fmt.Errorf("no line has all of %q in:\n%.4000s", words, text)
}

// cachedType returns what a gateway reports about a resource, or nil if it does not cache it.
func cachedType(t *testing.T, g *fleettest.Gateway, resource string) *fleet.TypeReport {
	t.Helper()
	var report fleet.Report
	noError(t, httpGet(t, g.Config("", fleettest.Admin), fleet.ReportPath).decode(&report))
	if i := slices.IndexFunc(report.Types, func(r fleet.TypeReport) bool { return r.Resource == resource }); i >= 0 {
		return &report.Types[i]
	}
	return nil
}

// awaitOpen waits until a front has exactly n such calls open.
func awaitOpen(t *testing.T, front *fleettest.Front, match fleettest.Match, n int) {
	t.Helper()
	fleettest.Eventually(t, func() error {
		if got := front.Open(match); got != n {
			return fmt.Errorf("the member has %d such calls open, want %d", got, n)
		}
		return nil
	})
}
