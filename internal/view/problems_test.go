package view_test

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/problems"
	"github.com/fleetgate/fleetgate/internal/view"
)

var (
	nodes        = cachetest.Resource(corev1.SchemeGroupVersion.WithResource("nodes"), "Node", false)
	statefulSets = cachetest.Resource(appsv1.SchemeGroupVersion.WithResource("statefulsets"), "StatefulSet", true)
	gadgets      = cachetest.Resource(schema.GroupVersionResource{Group: "example.com", Version: "v1", Resource: "gadgets"}, "Gadget", true)

	notReady = json.RawMessage(`{"status":{"conditions":[{"type":"Ready","status":"False"}]}}`)
)

// crashingPod belongs to the StatefulSet db, if it has that one's UID.
func crashingPod(owner string) json.RawMessage {
	owners := ""
	if owner != "" {
		owners = `{"apiVersion":"apps/v1","kind":"StatefulSet","name":"db","uid":"` + owner + `","controller":true}`
	}
	return json.RawMessage(`{"metadata":{"ownerReferences":[` + owners + `]},"status":{"containerStatuses":[{"name":"app","state":{"waiting":{"reason":"CrashLoopBackOff"}}}]}}`)
}

// runWithProblems gives east a broken node, a broken StatefulSet in shop, and a broken pod in both namespaces.
func runWithProblems(t *testing.T, test func(*testing.T, *fixture)) {
	t.Helper()
	runWith(t, &problems.Options{Patience: time.Hour}, func(t *testing.T, f *fixture) {
		f.east.Serve(nodes, statefulSets, gadgets)
		f.east.Put(nodes, "", "n1", notReady)
		f.east.Put(statefulSets, "shop", "db", nil)
		f.east.Put(cachetest.Pods, "shop", "web", crashingPod(""))
		f.east.Put(cachetest.Pods, "bank", "web", crashingPod(""))
		cachetest.Advance(30 * time.Second)
		db := view.Item{Object: &f.Cache.Find(statefulSets).Store.Named("shop", "db", "east")[0].Object}.JSON()
		f.east.Put(cachetest.Pods, "shop", "db-0", crashingPod(jsonscan.FindString(db, "metadata", "uid")))
		cachetest.Advance(10 * time.Second)
		test(t, f)
	})
}

func (f *fixture) allow(allows func(r cachetest.Request) bool) {
	f.east.Authorize(allows)
	f.west.Authorize(allows)
	cachetest.Advance(10 * time.Minute)
}

func TestAProblemShowsToThoseWhoMayListWhatItIsMadeFrom(t *testing.T) {
	runWithProblems(t, func(t *testing.T, f *fixture) {
		for _, c := range []struct{ namespace, resources, want string }{
			{"shop", "pods statefulsets", "shop/pod:web@east shop/statefulset.apps:db@east"},
			{"shop", "pods", "shop/pod:web@east"},
			{"shop", "statefulsets", ""},
			{"", "pods", "bank/pod:web@east shop/pod:web@east"},
			{"", "nodes", "default/node:n1@east"},
			{"default", "nodes pods", ""},
		} {
			f.allow(func(r cachetest.Request) bool {
				return (c.namespace == "" || r.Namespace == c.namespace) && slices.Contains(strings.Fields(c.resources), r.Resource)
			})
			names, _, err := f.list(view.Scope{}, problems.Resource())
			if names != c.want || err != nil && c.namespace != "default" {
				t.Errorf("with %s in %q, the problems are %q (%v), want %q", c.resources, c.namespace, names, err, c.want)
			}
			_, err = f.resolve(view.Scope{}, problems.Resource(), "shop", "statefulset.apps:db@east").Get(t.Context(), view.GetOptions{})
			if (err == nil) != strings.Contains(c.want, "statefulset") {
				t.Errorf("with %s in %q, a get gives %v", c.resources, c.namespace, err)
			}
		}
		f.allow(func(cachetest.Request) bool { return false })
		if _, _, err := f.list(view.Scope{}, problems.Resource()); !apierrors.IsForbidden(err) {
			t.Errorf("without any right, the list gives %v", err)
		}
	})
}

func TestACallerIsToldWhichProblemsAreWithheld(t *testing.T) {
	runWithProblems(t, func(t *testing.T, f *fixture) {
		f.west.Authorize(func(cachetest.Request) bool { return false })
		r := f.resolve(view.Scope{}, problems.Resource(), "", "")
		if _, err := r.List(t.Context(), view.ListOptions{}); err != nil {
			t.Fatal(err)
		}
		if warnings := strings.Join(r.Warnings(), "\n"); !strings.Contains(warnings, "nothing in west") || !strings.Contains(warnings, "may not list all nodes, ") {
			t.Errorf("the warnings are %q", warnings)
		}
	})
}

func TestAWatchOfProblemsEndsWhenItsRightsChange(t *testing.T) {
	runWithProblems(t, func(t *testing.T, f *fixture) {
		w, err := f.resolve(view.Scope{}, problems.Resource(), "shop", "").Watch(t.Context(), view.WatchOptions{})
		if err != nil {
			t.Fatal(err)
		}
		defer w.Close()
		f.east.Delete(cachetest.Pods, "shop", "web")
		var got []string
		for event, err := range w.Events() {
			if err != nil {
				if got = append(got, "error"); !apierrors.IsResourceExpired(err) {
					t.Errorf("the watch ends with %v", err)
				}
			} else if event.Type == watch.Deleted {
				got = append(got, "closed "+event.Item.Object.Name())
				f.east.Authorize(func(r cachetest.Request) bool { return r.Resource == "pods" })
			}
		}
		if want := "closed pod:web, error"; strings.Join(got, ", ") != want {
			t.Errorf("the watch gave %q, want %q", got, want)
		}
	})
}

func TestAClusterThatIsDownIsAProblemAndAGap(t *testing.T) {
	runWithProblems(t, func(t *testing.T, f *fixture) {
		f.caller = member.AsStored(alice())
		start := f.east.Stop()
		cachetest.Advance(time.Minute)
		page, err := f.resolve(view.Scope{}, problems.Resource(), "default@east", "").List(t.Context(), view.ListOptions{})
		if err != nil || len(page.Gaps.Items) != 1 {
			t.Fatalf("the list is %+v, with %v", page, err)
		}
		stale := map[string]bool{}
		for item := range page.Items {
			stale[item.Object.Name()] = item.Stale
		}
		if len(stale) != 2 || stale["cluster.cluster.karmada.io:east"] || !stale["node:n1"] {
			t.Errorf("the problems and whether they are stale: %v", stale)
		}
		start()
		cachetest.Advance(2 * time.Minute)
		if names, gaps, err := f.list(view.Scope{}, problems.Resource()); strings.Contains(names, "cluster") || gaps != "" || err != nil {
			t.Errorf("afterwards the problems are %q, with the gaps %q and %v", names, gaps, err)
		}
	})
}

func TestWhatTheGatewayMayNotReadMakesNoProblemButAGap(t *testing.T) {
	runWithProblems(t, func(t *testing.T, f *fixture) {
		f.caller = member.AsStored(alice())
		f.east.Fail(cachetest.Matching("", cachetest.Pods), http.StatusForbidden)
		f.east.CutWatches()
		cachetest.Advance(time.Minute)
		page, err := f.resolve(view.Scope{}, problems.Resource(), "", "").List(t.Context(), view.ListOptions{})
		if err != nil || !strings.Contains(page.Gaps.String(), "east (not wholly checked for ") || !strings.Contains(page.Gaps.String(), "pods (Refused)") {
			t.Fatalf("the list is %+v, with %v", page, err)
		}
		if names, _, _ := f.list(view.Scope{}, problems.Resource()); names != "default/node:n1@east" {
			t.Errorf("the problems are %q", names)
		}
	})
}

func TestProblemsCannotBeChanged(t *testing.T) {
	runWithProblems(t, func(t *testing.T, f *fixture) {
		r := f.resolve(view.Scope{Writable: true}, problems.Resource(), "shop", "pod:web@east")
		if _, err := r.Write(t.Context(), view.Change{Verb: "delete"}); !apierrors.IsMethodNotSupported(err) {
			t.Errorf("a deletion gives %v", err)
		}
	})
}
