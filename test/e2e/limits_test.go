package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// Each limit is tried at its value and just past it, on a gateway under a memory cap.

const (
	ownClustersPath = "/apis/cluster.karmada.io/v1alpha1/clusters"
	briefWatch      = "?watch=true&timeoutSeconds=1"
)

func TestLimitDefaults(t *testing.T) {
	t.Parallel()
	binary, err := lab.Binary(t.Context())
	noError(t, err)
	help, err := exec.CommandContext(t.Context(), binary, "serve", "--help").CombinedOutput()
	noError(t, err)
	for flag, want := range map[string]string{
		"max-body-bytes": "3Mi", "max-selector-bytes": "64Ki", "max-selector-terms": "256", "max-object-bytes": "16Mi",
		"max-clusters": "5000", "max-cached-types": "1000", "max-watches": "50000", "max-user-watches": "5000",
		"max-snapshots": "1024", "max-user-snapshots": "128", "snapshot-idle": "5m0s",
		"max-history-bytes": "64Mi", "max-total-history-bytes": "1Gi", "stall-timeout": "30s",
	} {
		_, usage, _ := strings.Cut(strings.Join(strings.Fields(string(help)), " "), " --"+flag+" ")
		usage, _, _ = strings.Cut(usage, " --")
		if !strings.Contains(usage, "(default "+want+")") {
			t.Errorf("--%s should default to %s: %s", flag, want, usage)
		}
	}
}

func TestLimitsOfARequest(t *testing.T) {
	t.Parallel()
	ns, front := newNamespace(t), west.NewFront(t, "")
	addConfigMap(t, west, ns, "flags", "")
	objectLimit := sized(4<<20, 16<<20)
	g := cappedGateway(t, []fleettest.Context{front.Context()}, fmt.Sprint("--max-object-bytes=", objectLimit))
	view, own, path := fleetView(g), g.Config("", fleettest.Admin), configMapsPath(ns)
	awaitList(t, view, path, "flags@west")

	t.Run("body", func(t *testing.T) {
		const limit = 3 << 20
		filled := func(body string, size int) string { return body + strings.Repeat(" ", size-len(body)) }
		for _, c := range []struct {
			cfg        *rest.Config
			path, body string
		}{
			{fleetView(g, "/write"), path, `{"metadata":{"name":"new@west"}}`},
			{own, ownClustersPath, `{"metadata":{"name":"new"},"spec":{"syncMode":"Pull"}}`},
		} {
			httpSend(t, c.cfg, http.MethodPost, c.path+"?dryRun=All", filled(c.body, limit+1)).status(t, 413, "--max-body-bytes")
			noError(t, httpSend(t, c.cfg, http.MethodPost, c.path+"?dryRun=All", filled(c.body, limit)).expect(201))
		}
	})
	t.Run("body with aliases", func(t *testing.T) {
		repeating := func(times int) httpReply {
			body := "metadata: {name: new@west}\ndata: {a: &a " + strings.Repeat("x", 100<<10)
			for i := range times {
				body += fmt.Sprintf(", b%d: *a", i)
			}
			return httpSend(t, fleetView(g, "/write"), http.MethodPost, path+"?dryRun=All", body+"}", "Content-Type", "application/yaml")
		}
		noError(t, repeating(2).expect(201))
		repeating(31).status(t, 413, "--max-body-bytes", "aliases")
	})
	t.Run("selectors", func(t *testing.T) {
		const bytes, terms = 64 << 10, 256
		for _, c := range []struct{ parameter, long, term, separator string }{
			{"labelSelector", "a!=b%s", "a!=b", ","},
			{"fieldSelector", "metadata.name!=%s", "metadata.name!=b", ","},
			{fleet.WhereParameter, `object.kind != "%s"`, "true", "&&"},
		} {
			query := func(text string) string { return "?" + url.Values{c.parameter: {text}}.Encode() }
			ofBytes := func(n int) string {
				if c.parameter == "labelSelector" { // a label's value is short
					return query(strings.ReplaceAll(padded(c.long, n), "x", " "))
				}
				return query(padded(c.long, n))
			}
			ofTerms := func(n int) string { return query(strings.Repeat(c.term+c.separator, n-1) + c.term) }
			for path, want := range map[string]string{path: "flags@west", ownClustersPath: "west"} {
				if c.parameter == fleet.WhereParameter && path == ownClustersPath {
					continue // it cannot be searched
				}
				httpGet(t, view, path+ofBytes(bytes+1)).status(t, 400, "--max-selector-bytes")
				httpGet(t, view, path+ofTerms(terms+1)).status(t, 400, "--max-selector-terms")
				noError(t, errors.Join(httpGet(t, view, path+ofBytes(bytes)).lists(want), httpGet(t, view, path+ofTerms(terms)).lists(want)))
			}
		}
		only := func(n int) *rest.Config {
			return fleetView(g, "/only/"+strings.Repeat(fleet.ClusterNameKey+",", n-1)+fleet.ClusterNameKey)
		}
		httpGet(t, only(terms+1), path).status(t, 400, "--max-selector-terms")
		noError(t, httpGet(t, only(terms), path).lists("flags@west"))
	})
	t.Run("object", func(t *testing.T) {
		const resource = "podtemplates"
		ofSize := func(name string, version, size int) string {
			return padded(itemText(ns, name, version, `,"data":"%s"`), size)
		}
		send, path := script(t, front, resource, ofSize("listed", 1, objectLimit)), "/api/v1/namespaces/"+ns+"/"+resource
		const metadataOnly = "application/json;as=PartialObjectMetadataList;v=v1;g=meta.k8s.io"
		holds := func(want ...string) (r httpReply) {
			fleettest.Eventually(t, func() error {
				r = httpGet(t, view, path, "Accept", metadataOnly)
				return r.lists(want...)
			})
			return r
		}
		holds("listed@west")
		send(eventText("ADDED", ofSize("watched", 2, objectLimit)))
		if warnings := holds("listed@west", "watched@west").warnings(); warnings != "" {
			t.Errorf("objects at the limit are reported: %s", warnings)
		}
		if r := httpGet(t, view, path+"/watched@west"); r.code != 200 || len(r.body) < objectLimit {
			t.Errorf("the largest object came as %d, in %d bytes", r.code, len(r.body))
		}
		send(eventText("ADDED", ofSize("over", 3, objectLimit+1)) + eventText("ADDED", ofSize("small", 4, 200)))
		noError(t, mentions(holds("listed@west", "watched@west", "small@west").warnings(), "west", "oversized"))
		noError(t, mentions(cachedType(t, g, resource).Clusters[0].Message, "--max-object-bytes"))
	})
}

func TestLimitsOfWhatStaysOpen(t *testing.T) {
	t.Parallel()
	const ns = "shop"
	front, path := west.NewFront(t, ""), configMapsPath(ns)
	send := script(t, front, "configmaps", itemText(ns, "a", 1, ""), itemText(ns, "b", 1, ""))
	userSnapshots, snapshots, userWatches := sized(8, 128), sized(32, 1024), sized(20, 5000)
	g := cappedGateway(t, []fleettest.Context{front.Context()},
		fmt.Sprint("--max-user-snapshots=", userSnapshots), fmt.Sprint("--max-snapshots=", snapshots),
		fmt.Sprint("--max-user-watches=", userWatches), fmt.Sprint("--max-watches=", userWatches+1))
	awaitWhole(t, fleetView(g), path, "a@west", "b@west")
	user := func(n int) *rest.Config { return actingAs(g, fmt.Sprint("limited-", n)) }

	t.Run("snapshots", func(t *testing.T) {
		each, total := userSnapshots, snapshots
		// Lists share a snapshot if they ask for the same.
		paged := func(n int) string { return fmt.Sprintf("%s?limit=1&labelSelector=!k%d", path, n) }
		awaitList(t, user(0), path, "a@west", "b@west")
		first := listOf(t, httpGet(t, user(0), paged(0))).Continue
		for n := 1; n < total; n++ {
			if n%each == 0 {
				awaitList(t, user(n/each), path, "a@west", "b@west")
			}
			noError(t, httpGet(t, user(n/each), paged(n)).lists("a@west"))
		}
		noError(t, httpGet(t, user(0), paged(total)).lists("a@west"))
		late := user(total / each)
		awaitList(t, late, path, "a@west", "b@west")
		noError(t, httpGet(t, late, paged(0)+"&continue="+listOf(t, httpGet(t, late, paged(0))).Continue).lists("b@west"))
		noError(t, httpGet(t, user(0), paged(0)+"&continue="+first).lists("b@west")) // from the history
	})
	t.Run("watches", func(t *testing.T) {
		quiet := path + "?watch=true&labelSelector=absent"
		first := openStream(t, user(0), quiet)
		for range userWatches - 2 {
			openStream(t, user(0), quiet)
		}
		last := watchConfigMaps(t, user(0), ns, metav1.ListOptions{FieldSelector: "metadata.name=c@west"})
		httpGet(t, user(0), path+briefWatch).status(t, 429, "--max-user-watches")
		openStream(t, user(1), quiet)
		httpGet(t, user(1), path+briefWatch).status(t, 429, "--max-watches")
		send(eventText("ADDED", itemText(ns, "c", 2, "")))
		expectEvent(t, last, watch.Added, "c@west")
		noError(t, first.Close())
		awaitCode(t, user(0), path+briefWatch, 200)
	})
}

func TestLimitsOfHistory(t *testing.T) {
	t.Parallel()
	// A change keeps a little over 10,000 bytes alive: one type has room for 9, and both for 14.
	const ns = "shop"
	front, resources := west.NewFront(t, ""), []string{"configmaps", "podtemplates"}
	sends := map[string]func(string){}
	for _, resource := range resources {
		sends[resource] = script(t, front, resource, itemText(ns, "a", 1, noise(10000)), itemText(ns, "b", 1, ""))
	}
	view := fleetView(cappedGateway(t, []fleettest.Context{front.Context()}, "--max-history-bytes=100Ki", "--max-total-history-bytes=150Ki"))
	pathOf := func(resource string) string { return "/api/v1/namespaces/" + ns + "/" + resource }
	version := 1
	// change returns the gateway's version after n more changes.
	change := func(resource string, n int) (latest string) {
		var data string
		for range n {
			version, data = version+1, noise(10000)
			sends[resource](eventText("MODIFIED", itemText(ns, "a", version, data)))
		}
		fleettest.Eventually(t, func() error {
			r := httpGet(t, view, pathOf(resource))
			latest = listOf(t, r).ResourceVersion
			if r.lists("a@west", "b@west") != nil || !strings.Contains(string(r.body), data) {
				return errors.New("the last change has not arrived")
			}
			return nil
		})
		return latest
	}
	resumes := func(resource, from string, want int) {
		t.Helper()
		events := string(httpGet(t, view, pathOf(resource)+briefWatch+"&resourceVersion="+from).body)
		if got := strings.Count(events, `"MODIFIED"`); got != want || strings.Contains(events, `"code":410`) != (want == 0) {
			t.Fatalf("a watch of %s got %d changes, want %d, or 410 in place of none: %.300s", resource, got, want, events)
		}
	}
	busy, other := resources[0], resources[1]
	busyStart, otherStart := change(busy, 0), change(other, 0)
	nextPage := pathOf(busy) + "?limit=1&continue=" + listOf(t, httpGet(t, view, pathOf(busy)+"?limit=1")).Continue

	later := change(busy, 9)
	resumes(busy, busyStart, 9)
	change(busy, 1)
	resumes(busy, busyStart, 0)
	resumes(busy, later, 1)
	noError(t, httpGet(t, view, nextPage).lists("b@west")) // an open snapshot outlasts the history

	// Past the total, a type keeps its equal share.
	later = change(other, 7)
	resumes(other, otherStart, 7)
	change(other, 1)
	resumes(other, otherStart, 0)
	resumes(other, later, 1)
}

func TestLimitsThatTimeFrees(t *testing.T) {
	t.Parallel()
	const ns, stallTimeout = "shop", 2 * time.Second
	front, path := west.NewFront(t, ""), configMapsPath(ns)
	send := script(t, front, "configmaps", itemText(ns, "a", 1, ""), itemText(ns, "b", 1, ""))
	g := cappedGateway(t, []fleettest.Context{front.Context()}, "--max-history-bytes=1", "--max-user-snapshots=1", "--max-user-watches=1",
		"--stall-timeout="+stallTimeout.String())
	view := fleetView(g)
	awaitWhole(t, view, path, "a@west", "b@west")
	// frees waits for the room that something has held since a time, and which it must not lose early.
	frees := func(t *testing.T, cfg *rest.Config, path string, since time.Time) {
		t.Helper()
		fleettest.Eventually(t, func() error {
			if r := httpGet(t, cfg, path); r.code != 200 {
				r.status(t, 429, "--max-user-")
				return errors.New("the room is still taken")
			}
			return nil
		})
		if held := time.Since(since); held < stallTimeout {
			t.Errorf("the room was taken away after %v, before its %v were over", held, stallTimeout)
		}
	}

	t.Run("a snapshot that has made room", func(t *testing.T) {
		next := listOf(t, httpGet(t, view, path+"?limit=1")).Continue
		send(eventText("ADDED", itemText(ns, "c", 2, "")) + eventText("ADDED", itemText(ns, "d", 3, "")))
		awaitList(t, view, path, "a@west", "b@west", "c@west", "d@west")
		noError(t, httpGet(t, view, path+"?limit=1").lists("a@west"))
		httpGet(t, view, path+"?limit=1&continue="+next).status(t, 410)
	})

	// More than the windows and socket buffers on the way can hold.
	send(eventText("ADDED", padded(itemText("large", "a", 4, `,"data":{"a":"%s"}`), 15<<20)))
	awaitCode(t, view, configMapsPath("large")+"/a@west", 200, "Accept", "application/json;as=PartialObjectMetadata;v=v1;g=meta.k8s.io")
	for _, protocol := range []string{"h2", "http/1.1"} {
		t.Run("stalled client of "+strings.ReplaceAll(protocol, "/", ""), func(t *testing.T) {
			cfg := actingAs(g, uniqueName("stalled"))
			awaitList(t, cfg, path, "a@west", "b@west", "c@west", "d@west")
			cfg.NextProtos = []string{protocol}
			opened := time.Now()
			stalled := openStream(t, cfg, configMapsPath("large")+"?watch=true")
			noError(t, httpGet(t, view, path).lists("a@west", "b@west", "c@west", "d@west"))
			frees(t, cfg, path+"?watch=true&resourceVersion=1", opened) // a watch that ends at once
			if n, err := io.Copy(io.Discard, stalled); err == nil {
				t.Errorf("the stalled reply ended as if it were whole, after %d bytes", n)
			}
		})
	}
}

func TestLimitsOfTheFleet(t *testing.T) {
	t.Parallel()
	ns := newNamespace(t)
	g := cappedGateway(t, []fleettest.Context{east.Context()}, "--max-clusters=4", "--max-cached-types=2", "--cache-idle=1s")
	view, own := fleetView(g), g.Config("", fleettest.Admin)

	t.Run("cached types", func(t *testing.T) {
		pathOf := func(resource string) string { return "/api/v1/namespaces/" + ns + "/" + resource }
		first := openStream(t, view, pathOf("configmaps")+"?watch=true")
		openStream(t, view, pathOf("podtemplates")+"?watch=true")
		httpGet(t, view, pathOf("limitranges")).status(t, 429, "--max-cached-types")
		noError(t, httpGet(t, g.Config("/clusters/east", fleettest.Admin), pathOf("limitranges")).decode(&corev1.LimitRangeList{}))
		noError(t, first.Close())
		awaitWhole(t, view, pathOf("limitranges"))
	})
	t.Run("clusters", func(t *testing.T) {
		// Odd ones come by server-side apply, which the library stores by another route.
		create := func(n int) httpReply {
			body := fmt.Sprintf(`{"apiVersion":"cluster.karmada.io/v1alpha1","kind":"Cluster","metadata":{"name":"c%d"},"spec":{"syncMode":"Pull"}}`, n)
			if n%2 == 0 {
				return httpSend(t, own, http.MethodPost, ownClustersPath, body)
			}
			return httpSend(t, own, http.MethodPatch, fmt.Sprintf("%s/c%d?fieldManager=test", ownClustersPath, n), body, "Content-Type", "application/apply-patch+yaml")
		}
		replies := make([]httpReply, 24)
		var creates sync.WaitGroup
		for n := range replies {
			creates.Go(func() { replies[n] = create(n) })
		}
		creates.Wait()
		names := []string{"east"}
		for n, r := range replies {
			if r.code == http.StatusCreated {
				names = append(names, fmt.Sprint("c", n))
			} else {
				r.status(t, 400, "--max-clusters")
			}
		}
		noError(t, httpGet(t, own, ownClustersPath).lists(names...))
		if len(names) != 4 {
			t.Fatalf("the gateway has the clusters %q, want 4", names)
		}
		noError(t, httpSend(t, own, http.MethodDelete, ownClustersPath+"/"+names[1], "").expect(200))
		noError(t, create(100).expect(201))
	})
}
