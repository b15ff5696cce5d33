package problems_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/problems"
)

var (
	services    = cachetest.Resource(corev1.SchemeGroupVersion.WithResource("services"), "Service", true)
	deployments = cachetest.Resource(appsv1.SchemeGroupVersion.WithResource("deployments"), "Deployment", true)
	replicaSets = cachetest.Resource(appsv1.SchemeGroupVersion.WithResource("replicasets"), "ReplicaSet", true)
)

const (
	patience = 2 * time.Minute
	// soon is within what a problem shows.
	soon = 3 * time.Second

	ready    = `"status":{"phase":"Running","conditions":[{"type":"Ready","status":"True"}]}`
	unready  = `"status":{"phase":"Running","conditions":[{"type":"Ready","status":"False"}]}`
	crashing = `"status":{"phase":"Running","containerStatuses":[{"name":"app","state":{"waiting":{"reason":"CrashLoopBackOff"}}}]}`
)

func custom(resource, version string) member.Resource {
	return cachetest.Resource(schema.GroupVersionResource{Group: "example.com", Version: version, Resource: resource}, "K"+resource, true)
}

func fields(parts ...string) json.RawMessage {
	return json.RawMessage("{" + strings.Join(parts, ",") + "}")
}

// fixture is an Index over the member east, which has yet to be applied.
type fixture struct {
	*cachetest.Fleet
	t     *testing.T
	index *problems.Index
	east  *cachetest.Member
}

func run(t *testing.T, options cache.Options, test func(*testing.T, *fixture)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{Fleet: cachetest.Start(t, options), t: t, east: cachetest.NewMember("east")}
		f.east.Serve(services, deployments, replicaSets)
		f.index = problems.New(problems.Options{Cache: f.Cache, Members: f.Set, Patience: patience})
		var running sync.WaitGroup
		running.Go(func() { _ = f.index.Run(t.Context()) })
		t.Cleanup(running.Wait)
		test(t, f)
	})
}

func (f *fixture) start() {
	f.t.Helper()
	f.Apply(f.east)
	cachetest.Advance(time.Second)
}

// expect lets time pass, and wants some problems and gaps then.
func (f *fixture) expect(d time.Duration, want string) {
	f.t.Helper()
	cachetest.Advance(d)
	var got []string
	for e := range f.index.Store.Snapshot(store.Selection{}).After("") {
		got = append(got, fmt.Sprintf("%s@%s %s", e.Name(), e.Cluster.Name, e.Labels().Get(fleetv1.ReasonLabel)))
	}
	gaps, _ := f.index.Gaps(func(*store.Cluster) bool { return true }, "")
	for _, gap := range gaps {
		got = append(got, fmt.Sprintf("%s is %s", gap.Cluster.Name, gap.State))
	}
	if strings.Join(got, ", ") != want {
		f.t.Fatalf("the index has %.500q with %+v, want %q", strings.Join(got, ", "), gaps, want)
	}
}

// putDeployment adds web with a crashing pod.
func (f *fixture) putDeployment() {
	f.east.Put(deployments, "shop", "web", nil)
	f.east.Put(replicaSets, "shop", "web-1", fields(f.ownedBy(deployments, "web")))
	f.east.Put(cachetest.Pods, "shop", "web-1-a", fields(f.ownedBy(replicaSets, "web-1"), crashing))
}

func (f *fixture) ownedBy(r member.Resource, name string) string {
	resp, err := f.east.RoundTrip(httptest.NewRequestWithContext(f.t.Context(), http.MethodGet, "https://east/apis/apps/v1/namespaces/shop/"+r.GVR.Resource+"/"+name, nil))
	if err != nil {
		f.t.Fatal(err)
	}
	defer func() { _ = resp.Body.Close() }()
	var stored struct{ Metadata struct{ UID string } }
	if err := json.NewDecoder(resp.Body).Decode(&stored); err != nil {
		f.t.Fatal(err)
	}
	return fmt.Sprintf(`"metadata":{"ownerReferences":[{"apiVersion":"apps/v1","kind":%q,"name":%q,"uid":%q,"controller":true}]}`, r.Kind, name, stored.Metadata.UID)
}

func TestAProblemOpensAndCloses(t *testing.T) {
	run(t, cache.Options{}, func(_ *testing.T, f *fixture) {
		f.start()
		f.putDeployment()
		f.expect(time.Second, "")
		f.expect(soon-time.Second, "deployment.apps:web@east CrashLoopBackOff")
		f.east.Put(cachetest.Pods, "shop", "web-1-a", fields(ready))
		f.expect(time.Second, "")
		f.east.Put(cachetest.Pods, "shop", "web-1-a", fields(unready))
		f.expect(patience-time.Second, "")
		f.expect(2*time.Second, "pod:web-1-a@east PodNotReady")
		f.Set.Remove("east")
		f.expect(time.Second, "")
	})
}

func TestAClusterIsAGapUntilItsFirstProblemsAreKnown(t *testing.T) {
	run(t, cache.Options{}, func(_ *testing.T, f *fixture) {
		f.putDeployment()
		list, ask := f.east.Hang(cachetest.Matching("list", services)), f.east.Hang(cachetest.Matching("get", replicaSets))
		f.Apply(f.east)
		f.expect(0, "east is Syncing")
		f.expect(soon, "east is Syncing")
		list()
		f.expect(time.Second, "east is Syncing")
		ask()
		f.expect(time.Second, "deployment.apps:web@east CrashLoopBackOff")
	})
}

func TestAMemberIsAskedOnceAboutAnOwner(t *testing.T) {
	run(t, cache.Options{}, func(t *testing.T, f *fixture) {
		f.start()
		f.putDeployment()
		refuse := f.east.Fail(cachetest.Matching("get", replicaSets), http.StatusForbidden)
		f.expect(soon, "replicaset.apps:web-1@east CrashLoopBackOff")
		refuse()
		f.expect(10*time.Second, "deployment.apps:web@east CrashLoopBackOff")
		asked := len(f.east.Requests(cachetest.Matching("", replicaSets)))
		f.expect(5*time.Minute, "deployment.apps:web@east CrashLoopBackOff")
		if more := len(f.east.Requests(cachetest.Matching("", replicaSets))) - asked; more > 0 {
			t.Errorf("the member was asked %d more times", more)
		}
	})
}

func TestABusyMemberMakesNoProblemOfAnotherObject(t *testing.T) {
	run(t, cache.Options{}, func(_ *testing.T, f *fixture) {
		f.start()
		f.putDeployment()
		answer := f.east.Hang(cachetest.Matching("get", replicaSets))
		f.expect(15*time.Second, "east is Unchecked")
		answer()
		f.expect(10*time.Second, "deployment.apps:web@east CrashLoopBackOff")
	})
}

func TestAServiceFollowsItsPods(t *testing.T) {
	run(t, cache.Options{}, func(_ *testing.T, f *fixture) {
		const none, labels = "service:web@east NoEndpoints", `"metadata":{"labels":{"app":"web"}}`
		f.start()
		f.east.Put(services, "shop", "web", fields(`"spec":{"selector":{"app":"web"}}`))
		f.east.Put(cachetest.Pods, "bank", "web", fields(labels, ready))
		f.expect(soon, none)
		for _, leave := range []func(){
			func() { f.east.Delete(cachetest.Pods, "shop", "web") },
			func() { f.east.Put(cachetest.Pods, "shop", "web", fields(ready)) },
			func() { f.east.Put(cachetest.Pods, "shop", "web", fields(labels, `"status":{"phase":"Succeeded"}`)) },
		} {
			f.east.Put(cachetest.Pods, "shop", "web", fields(labels, ready))
			f.expect(time.Second, "")
			leave()
			f.expect(soon, none)
		}
		f.east.Delete(services, "shop", "web")
		f.expect(time.Second, "")
	})
}

func TestAnOverflowingChangeLogLosesNothing(t *testing.T) {
	run(t, cache.Options{HistoryBytes: 1}, func(_ *testing.T, f *fixture) {
		f.east.Put(cachetest.Pods, "shop", "a", fields(crashing))
		f.east.Put(cachetest.Pods, "shop", "b", fields(`"metadata":{"labels":{"app":"web"}}`, ready))
		f.east.Put(services, "shop", "web", fields(`"spec":{"selector":{"app":"web"}}`))
		f.start()
		f.expect(0, "pod:a@east CrashLoopBackOff")
		f.east.Delete(cachetest.Pods, "shop", "a")
		f.east.Delete(cachetest.Pods, "shop", "b")
		f.east.Put(cachetest.Pods, "shop", "c", fields(crashing))
		f.east.Put(cachetest.Pods, "shop", "d", fields(ready))
		f.expect(soon, "pod:c@east CrashLoopBackOff, service:web@east NoEndpoints")
	})
}

func TestNothingOpensOrClosesWhileAClusterIsDown(t *testing.T) {
	run(t, cache.Options{}, func(_ *testing.T, f *fixture) {
		f.east.Put(cachetest.Pods, "shop", "a", fields(crashing))
		f.east.Put(cachetest.Pods, "shop", "b", fields(unready))
		f.start()
		start := f.east.Stop()
		f.east.Put(cachetest.Pods, "shop", "b", fields(ready))
		f.expect(time.Hour, "cluster.cluster.karmada.io:east@east ClusterUnreachable, pod:a@east CrashLoopBackOff, east is Stale")
		w, _ := f.index.Store.Watch(f.Cache.Clock().Now(), store.Interest{})
		defer w.Close()
		start()
		f.expect(5*time.Minute, "pod:a@east CrashLoopBackOff")
		if events, _, _, _ := w.Read(nil); len(events) != 1 {
			f.t.Errorf("the recovery made %d changes, want one", len(events))
		}
	})
}

func TestEachClusterIsCheckedInOneVersionOfACustomType(t *testing.T) {
	run(t, cache.Options{}, func(_ *testing.T, f *fixture) {
		west, beta, stable := cachetest.NewMember("west"), custom("widgets", "v1beta1"), custom("widgets", "v1")
		f.east.Serve(stable)
		west.Serve(beta)
		f.east.Put(stable, "shop", "w", fields(unready))
		west.Put(beta, "shop", "w", fields(unready))
		f.start()
		f.Apply(west)
		f.expect(time.Second, "kwidgets.example.com:w@east NotReady, kwidgets.example.com:w@west NotReady")
		answer := west.Hang(cachetest.Matching("", beta)) // so far, only discovery says that it has gone
		west.Unserve(beta)
		f.expect(15*time.Second, "kwidgets.example.com:w@east NotReady, kwidgets.example.com:w@west NotReady, west is Unchecked")
		answer()
		f.expect(time.Minute, "kwidgets.example.com:w@east NotReady")
	})
}

func TestWhatIsPastALimitIsAGap(t *testing.T) {
	run(t, cache.Options{}, func(t *testing.T, f *fixture) {
		for i := range 201 {
			f.east.Serve(custom(fmt.Sprintf("t%03d", i), "v1"))
		}
		for i := range 501 {
			f.east.Put(cachetest.Pods, "shop", fmt.Sprint(i), fields(crashing))
		}
		f.east.Put(cachetest.Pods, "bank", "odd", fields(`"status":{"phase":7}`))
		f.start()
		cachetest.Advance(time.Minute)
		message, counts := f.index.Status(f.Cache.Members().Get("east"), "").Message, f.index.Counts()
		for _, want := range []string{"no room for t200.example.com", "1 problems are past the limits", "1 objects cannot be decoded"} {
			if !strings.Contains(message, want) {
				t.Errorf("the status says %q, want %q in it", message, want)
			}
		}
		if counts[0].Checked || counts[0].Reasons[string(fleetv1.CrashLoopBackOff)] != 500 {
			t.Errorf("the counts are %+v", counts)
		}
	})
}
