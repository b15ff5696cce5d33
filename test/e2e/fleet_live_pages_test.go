package e2e

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// pagesOf follows a list to its end, and returns each page's names and warnings.
func pagesOf(t *testing.T, cfg *rest.Config, path string) (pages [][]string, warnings []string) {
	t.Helper()
	for next := ""; next != "" || pages == nil; {
		r := httpGet(t, cfg, path+"&continue="+next)
		var list metav1.PartialObjectMetadataList
		noError(t, r.decode(&list))
		var names []string
		for _, item := range list.Items {
			names = append(names, item.Name)
		}
		pages, warnings, next = append(pages, names), append(warnings, r.warnings()), list.Continue
	}
	return pages, warnings
}

// The gateway has so little memory that these few megabytes are to it what a gigabyte is to one with the defaults.
func TestFleetLiveListsLargerThanMemory(t *testing.T) {
	t.Parallel()
	const each = 12
	size := sized(80<<10, 240<<10)
	ns, front := newNamespace(t), west.NewFront(t, "")
	var all, ofWest, others []string
	for i := range each {
		for _, m := range []*fleettest.Member{east, west} {
			data := make([]byte, size)
			_, _ = rand.NewChaCha8([32]byte{byte(i)}).Read(data)
			secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("s%02d", i)}, Data: map[string][]byte{"a": data}, Type: corev1.SecretType(fmt.Sprint("t", i%3))}
			_, err := m.Client.CoreV1().Secrets(ns).Create(t.Context(), secret, metav1.CreateOptions{})
			noError(t, err)
		}
		name := fmt.Sprintf("s%02d@", i)
		all, ofWest, others = append(all, name+"east", name+"twin", name+"west"), append(ofWest, name+"west"), append(others, name+"east", name+"twin")
	}
	g := ownGateway(t, []fleettest.Context{east.Context(), east.Context().AsClone("twin"), front.Context()}, fmt.Sprint("--max-request-memory=", sized(8<<20, 24<<20)))
	// The members are real and the machine may be busy, so the complete answers are asked for patiently.
	view, strict, path := fleetView(g), fleetView(g, "/strict"), "/api/v1/namespaces/"+ns+"/secrets"
	where := func(expression string) string { return url.Values{fleet.WhereParameter: {expression}}.Encode() }
	paged := func(t *testing.T, query string, limit int) []string {
		t.Helper()
		pages, _ := pagesOf(t, strict, fmt.Sprintf("%s?limit=%d&%s", path, limit, query))
		for _, page := range pages {
			if len(page) > limit {
				t.Errorf("a page with the limit %d has %q", limit, page)
			}
		}
		return slices.Concat(pages...)
	}

	t.Run("streamed", func(t *testing.T) {
		noError(t, httpGet(t, strict, path).lists(all...))
		httpGet(t, strict, path, "Accept", "application/vnd.kubernetes.protobuf;q=1").status(t, http.StatusRequestEntityTooLarge, "limit")
	})
	t.Run("paged", func(t *testing.T) {
		noError(t, httpGet(t, strict, path+"?limit=1").lists("s00@east"))
		noError(t, errors.Join(sameNames(paged(t, "", 5), all...), sameNames(paged(t, "", 500), all...)))
		noError(t, sameNames(paged(t, "labelSelector="+fleet.ClusterLabel+"=west", 5), ofWest...))
		noError(t, mentions(g.Kubectl(t, fleet.ReadContext).Run(t, "-n", ns, "get", "secrets"), append(all, "TYPE")...))
	})
	t.Run("a member is first asked for few Secrets", func(t *testing.T) {
		var limit atomic.Value
		defer front.Handle(fleettest.Lists("secrets"), http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			limit.CompareAndSwap(nil, req.URL.Query().Get("limit"))
			answering(listText())(w, req)
		}))()
		noError(t, httpGet(t, strict, path+"?limit=500").expect(http.StatusOK))
		if limit.Load() != "8" {
			t.Errorf("the first limit was %v", limit.Load())
		}
	})
	t.Run("where", func(t *testing.T) {
		noError(t, sameNames(paged(t, where(`object.metadata.name.startsWith("s1")`), 1), all[30:]...))
	})
	t.Run("orderBy", func(t *testing.T) {
		want := slices.Clone(all)
		slices.Reverse(want)
		if got := paged(t, "orderBy=-name,-cluster", 500); !slices.Equal(got, want) {
			t.Errorf("got %q, want %q", got, want)
		}
		httpGet(t, strict, path+"?orderBy=name").status(t, http.StatusRequestEntityTooLarge, "--max-request-memory", "limit")
		first := path + "?orderBy=name&limit=2"
		next := listOf(t, httpGet(t, strict, first)).Continue
		addSecret(t, west, ns, "a")
		httpGet(t, strict, first+"&continue="+next).status(t, http.StatusGone, "order")
		noError(t, west.Client.CoreV1().Secrets(ns).Delete(t.Context(), "a", metav1.DeleteOptions{}))
	})
	t.Run("countBy", func(t *testing.T) {
		var counts fleet.Counts
		noError(t, httpGet(t, strict, path+"?countBy=type").decode(&counts))
		if counts.Total != len(all) || len(counts.Items) != 3 || counts.Items[0].Count != each {
			t.Errorf("got %+v", counts)
		}
	})
	t.Run("a member that ignores the limit", func(t *testing.T) {
		var items []string
		for i := range each {
			items = append(items, fmt.Sprintf(`{"metadata":{"namespace":%q,"name":"s%02d","resourceVersion":"1"}%s}`, ns, each-1-i, noise(size)))
		}
		defer front.Handle(fleettest.Lists("secrets"), answering(listText(items...)))()
		pages, _ := pagesOf(t, strict, path+"?limit=5")
		noError(t, errors.Join(sameNames(slices.Concat(pages...), all...), httpGet(t, strict, path).lists(all...)))
	})
	t.Run("a member that hangs is waited for once", func(t *testing.T) {
		var asked atomic.Int32
		defer front.Handle(fleettest.Lists("secrets"), http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			asked.Add(1)
			<-req.Context().Done()
		}))()
		pages, warnings := pagesOf(t, view, path+"?limit=2")
		noError(t, sameNames(slices.Concat(pages...), others...))
		for _, warning := range warnings {
			noError(t, mentions(warning, "west"))
		}
		if n := asked.Load(); n > 2 { // the first round is repeated if the list has to wait for memory
			t.Errorf("west was asked %d times for %d pages", n, len(pages))
		}
	})
	t.Run("a member that fails late", func(t *testing.T) {
		defer front.Handle(fleettest.Lists("secrets"), http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if req.URL.Query().Has("continue") {
				w.WriteHeader(http.StatusInternalServerError)
				return
			}
			answering(`{"kind":"List","metadata":{"continue":"more"},"items":[`+itemText(ns, "s00", 1, "")+`]}`)(w, req)
		}))()
		if n, err := io.Copy(io.Discard, openStream(t, view, path)); err == nil {
			t.Errorf("the list ended as if it were whole, after %d bytes", n)
		}
		pages, warnings := pagesOf(t, view, path+"?limit=500")
		noError(t, errors.Join(sameNames(slices.Concat(pages...), append(others, "s00@west")...), mentions(warnings[len(warnings)-1], "west")))
		httpGet(t, strict, path+"?countBy=type").status(t, http.StatusServiceUnavailable, "west")
	})
	t.Run("warnings", func(t *testing.T) {
		const text = "v1 Secret is deprecated"
		warning := func(body string) http.HandlerFunc {
			return func(w http.ResponseWriter, req *http.Request) {
				w.Header()["Warning"] = []string{`299 - "` + text + `"`, `299 front "` + text + `"`}
				answering(body)(w, req)
			}
		}
		item := itemText(ns, "s00", 1, "")
		defer front.Handle(fleettest.Lists("secrets"), warning(listText(item)))()
		defer front.Handle(fleettest.Path(path+"/s00"), warning(item))()
		defer front.Handle(fleettest.Watches("secrets"), warning(eventText("ADDED", item)))()
		for _, rest := range []string{"?limit=1", "/s00@west", briefWatch + "&labelSelector=" + fleet.ClusterLabel + "=west"} {
			if got := httpGet(t, strict, path+rest).warnings(); strings.Count(got, text) != 1 {
				t.Errorf("%s warns %q", rest, got)
			}
		}
	})
}

// In a fleet this large, a few members are asked first, and each for a part of its objects.
func TestLiveListOfManyClusters(t *testing.T) {
	t.Parallel()
	const clusters, each = 34, 32
	ns := newNamespace(t)
	var members []fleettest.Context
	var all []string
	for i := range each {
		addSecret(t, east, ns, fmt.Sprint("s", i))
	}
	for n := range clusters {
		members = append(members, east.Context().AsClone(fmt.Sprint("c", n)))
		for i := range each {
			all = append(all, fmt.Sprintf("s%d@c%d", i, n))
		}
	}
	strict, path := fleetView(ownGateway(t, members), "/strict"), "/api/v1/namespaces/"+ns+"/secrets"
	awaitList(t, strict, path, all...)
	pages, _ := pagesOf(t, strict, path+"?limit=500")
	noError(t, sameNames(slices.Concat(pages...), all...))
}
