package e2e

import (
	"context"
	"crypto/rand"
	"debug/buildinfo"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

const (
	memoryCap = 512 << 20
	// The race detector keeps shadow memory for the heap, and state for each goroutine.
	raceMemoryFactor = 10
)

// cappedGateway is ownGateway under a memory cap. Like a container's, the cap is on resident memory,
// and a gateway that passes it is killed. An rlimit would count what the race detector only maps.
func cappedGateway(t *testing.T, members []fleettest.Context, args ...string) *fleettest.Gateway {
	t.Helper()
	binary, err := lab.Binary(t.Context())
	noError(t, err)
	info, err := buildinfo.ReadFile(binary)
	noError(t, err)
	limit := int64(memoryCap)
	if slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		limit *= raceMemoryFactor
	}
	options := reaching(members, args...)
	options.MeasureMemory = true
	g := readyGateway(t, options)
	var watchdog sync.WaitGroup
	t.Cleanup(watchdog.Wait)
	watchdog.Go(func() {
		var peak int64
		for last := false; !last; {
			select {
			case <-t.Context().Done():
				last = true
			case <-time.After(100 * time.Millisecond):
			}
			resident, err := residentBytes(g.PID())
			if err != nil {
				t.Errorf("read the gateway's memory; it may have ended: %v", err)
				return
			}
			peak = max(peak, resident)
			if peak > limit {
				t.Errorf("the gateway held %d MiB, and its cap is %d MiB", peak>>20, limit>>20)
				_ = syscall.Kill(g.PID(), syscall.SIGKILL)
				return
			}
		}
		t.Logf("the gateway held at most %d MiB of its %d MiB", peak>>20, limit>>20)
	})
	return g
}

// residentBytes returns a process's highest resident size on Linux, and its present one elsewhere.
func residentBytes(pid int) (int64, error) {
	var text []byte
	var err error
	if runtime.GOOS == "linux" {
		text, err = os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
		_, peak, _ := strings.Cut(string(text), "VmHWM:")
		text = []byte(peak)
	} else {
		text, err = exec.Command("ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output()
	}
	var kibibytes int64
	if err == nil {
		_, err = fmt.Sscan(string(text), &kibibytes)
	}
	return kibibytes << 10, err
}

// answering replies with a fixed text.
func answering(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, text)
	}
}

func listText(items ...string) string {
	return `{"kind":"List","metadata":{"resourceVersion":"1"},"items":[` + strings.Join(items, ",") + `]}`
}

func eventText(eventType, object string) string {
	return `{"type":"` + eventType + `","object":` + object + "}\n"
}

// itemText is an object, with rest after its metadata.
func itemText(ns, name string, version int, rest string) string {
	return fmt.Sprintf(`{"metadata":{"namespace":%q,"name":%q,"resourceVersion":"%d"}%s}`, ns, name, version, rest)
}

// padded fills the one "%s" of a text so that the result has exactly size bytes.
func padded(text string, size int) string {
	return strings.Replace(text, "%s", strings.Repeat("x", size-len(text)+len("%s")), 1)
}

// noise is a field of about size bytes that does not compress.
func noise(size int) string {
	raw := make([]byte, size*3/4)
	_, _ = rand.Read(raw)
	return `,"data":{"a":"` + base64.StdEncoding.EncodeToString(raw) + `"}`
}

// script stands in for a member's objects of one type, so that no other test's changes count.
// The result sends text on the gateway's watch.
func script(t *testing.T, front *fleettest.Front, resource string, items ...string) (send func(string)) {
	texts := make(chan string, 64)
	front.Handle(fleettest.Lists(resource), answering(listText(items...)))
	front.Handle(fleettest.Watches(resource), http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		for http.NewResponseController(w).Flush() == nil {
			select {
			case text := <-texts:
				_, _ = io.WriteString(w, text)
			case <-req.Context().Done():
				return
			}
		}
	}))
	return func(text string) {
		select {
		case texts <- text:
		case <-t.Context().Done():
		}
	}
}

// actingAs returns the fleet view of an administrator with another name.
func actingAs(g *fleettest.Gateway, user string) *rest.Config {
	cfg := fleetView(g)
	cfg.Impersonate = rest.ImpersonationConfig{UserName: user, Groups: []string{"system:masters"}}
	return cfg
}

// openStream requires a 200, and returns the body unread. It is closed when the test ends.
func openStream(t *testing.T, cfg *rest.Config, path string) io.ReadCloser {
	t.Helper()
	client, err := rest.HTTPClientFor(cfg)
	noError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	t.Cleanup(cancel)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, cfg.Host+path, nil)
	noError(t, err)
	resp, err := client.Do(req) //nolint:bodyclose // the caller or the end of the test closes it
	noError(t, err)
	if resp.StatusCode != http.StatusOK {
		body, _ := io.ReadAll(resp.Body)
		t.Fatalf("GET %s: got %d: %.600s", path, resp.StatusCode, body)
	}
	return resp.Body
}
