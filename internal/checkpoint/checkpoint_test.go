package checkpoint

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/datadir"
)

// started gives each member a pod, and has a gateway cache them.
func (r *rig) started() {
	put(r.east, "shop/a", "1")
	put(r.west, "shop/b", "1")
	r.start()
	r.read(pods, "")
	r.expect("a@east=1 b@west=1")
}

func TestWatchesResumeWithoutAList(t *testing.T) {
	for name, end := range map[string]func(*rig){"a stop": func(r *rig) { r.stop() }, "kill -9": (*rig).kill} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				r.started()
				cachetest.Advance(interval)
				put(r.west, "shop/c", "1")
				cachetest.Advance(interval)
				put(r.west, "shop/c", "2")
				cachetest.Advance(time.Second)
				end(r)
				r.west.Delete(pods, "shop", "b")
				put(r.east, "shop/a", "2")
				r.start()
				cachetest.Advance(time.Minute)
				r.expect("a@east=2 c@west=2")
				r.expectLists(r.east, 1)
				r.expectLists(r.west, 1)
			})
		})
	}
}

func TestADeadMemberKeepsItsObjectsAndTypesOverRestarts(t *testing.T) {
	simulate(t, func(r *rig) {
		widgets := cachetest.Resource(schema.GroupVersionResource{Group: "example.test", Version: "v1", Resource: "widgets"}, "Widget", false)
		r.west.Serve(widgets)
		r.started()
		r.stop()
		stopped, revive := time.Now(), r.west.Stop()
		for range 2 {
			cachetest.Advance(time.Hour)
			r.start()
			r.expect("a@east=1 b@west=1 west:Stale")
			west := r.Cache.Members().Get("west")
			if since := r.Cache.Find(pods).Status(west, "").Since; !since.Equal(stopped) {
				r.Fatalf("west is stale since %v, want %v", since, stopped)
			}
			if _, known := west.Link.State().APIs.Find(widgets.GVR); !known {
				r.Fatal("the type that only west has is forgotten")
			}
			r.stop()
		}
		r.start()
		put(r.west, "shop/b", "2")
		revive()
		cachetest.Advance(settled)
		r.expect("a@east=1 b@west=2")
	})
}

func TestAnEtcdThatWasRestoredMeanwhileIsFoundOut(t *testing.T) {
	simulate(t, func(r *rig) {
		r.started()
		restore := r.west.Snapshot()
		put(r.west, "shop/lost", "1")
		cachetest.Advance(time.Second)
		r.stop()
		restore()
		put(r.west, "shop/new", "1") // at the version that the lost pod had
		r.start()
		r.expect("a@east=1 b@west=1 new@west=1")
	})
}

func TestAnotherClusterOfTheSameNameGetsNoObjects(t *testing.T) {
	simulate(t, func(r *rig) {
		r.started()
		r.stop()
		r.members[1] = cachetest.NewMember("west")
		r.members[1].Stop()
		r.start()
		r.expect("a@east=1 west:Unsynced")
	})
}

func TestWhatWasRemovedOrRefusedDoesNotComeBack(t *testing.T) {
	for name, change := range map[string]func(*rig){
		"removed": func(r *rig) { r.Set.Remove("west") },
		"refused": func(r *rig) {
			r.west.Fail(func(q cachetest.Request) bool { return q.Resource == "pods" }, http.StatusForbidden)
			r.west.CutWatches()
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, func(r *rig) {
				r.started()
				cachetest.Advance(interval)
				change(r)
				cachetest.Advance(2 * interval)
				r.kill()
				r.west.Stop()
				r.start()
				r.expect("a@east=1 west:Unsynced")
			})
		})
	}
}

func TestNamespacesThatAreCachedByThemselvesResume(t *testing.T) {
	simulate(t, func(r *rig) {
		r.west.Fail(func(q cachetest.Request) bool { return q.Resource == "pods" && q.Namespace == "" }, http.StatusForbidden)
		put(r.west, "shop/b", "1")
		r.start()
		r.read(pods, "shop")
		r.stop()
		put(r.west, "shop/b", "2")
		r.start()
		if got, all := r.shown(pods, "shop"), r.shown(pods, ""); got != "b@west=2" || !strings.HasSuffix(all, "west:Refused") {
			r.Fatalf("got %q in the namespace, and %q in all", got, all)
		}
		r.expectLists(r.west, 2) // the refused one, and the namespace's
	})
}

func TestARegistryKeepsItsObjectsButSecretsAreNeverWritten(t *testing.T) {
	simulate(t, func(r *rig) {
		r.registries = []*searchv1alpha1.ResourceRegistry{{Spec: searchv1alpha1.ResourceRegistrySpec{ResourceSelectors: []searchv1alpha1.ResourceSelector{
			{APIVersion: "v1", Kind: "Pod", Namespace: "shop"}, {APIVersion: "v1", Kind: "Secret"},
		}}}}
		put(r.west, "shop/b", "1")
		put(r.west, "bank/c", "1")
		r.west.Put(cachetest.Secrets, "shop", "key", map[string]string{"value": "hunter2"})
		r.start()
		r.stop()
		r.start()
		if got, secrets := r.shown(pods, "shop"), r.shown(cachetest.Secrets, ""); got != "b@west=1" || secrets != "key@west=hunter2" {
			r.Fatalf("got the pods %q and the Secrets %q", got, secrets)
		}
		r.expectLists(r.west, 1)
		if files := r.files(); !slices.Equal(files, []string{"members", "pods"}) {
			r.Fatalf("the folder holds %q", files)
		}
	})
}

func TestATypeThatGoesIdleLosesItsFile(t *testing.T) {
	simulate(t, func(r *rig) {
		r.started()
		r.stop()
		r.start()
		cachetest.Advance(11 * time.Minute)
		if r.expect("not cached"); !slices.Equal(r.files(), []string{"members"}) {
			r.Fatalf("the folder holds %q", r.files())
		}
	})
}

func TestALoweredLimitIsAGap(t *testing.T) {
	simulate(t, func(r *rig) {
		r.started()
		r.stop()
		r.options.MaxClusterBytes = 50
		r.start()
		r.expect("east:Partial west:Partial")
	})
}

// Whatever becomes of a file, a dead member shows a state that it once had or nothing, and a live one its present state.
func TestDamageCostsAListAndNothingElse(t *testing.T) {
	simulate(t, func(r *rig) {
		r.started()
		for _, value := range []string{"2", "3"} {
			cachetest.Advance(interval)
			put(r.east, "shop/a", value)
			put(r.west, "shop/b", value)
			put(r.west, "shop/c", value)
		}
		cachetest.Advance(time.Second)
		r.stop()
		r.west.Stop()
		intact := filepath.Join(r.TempDir(), "intact")
		r.must(os.Rename(r.folder, intact))
		random, seen := rand.New(rand.NewPCG(3, 4)), map[string]bool{}
		for round := range 60 {
			r.must(os.RemoveAll(r.folder))
			r.must(os.CopyFS(r.folder, os.DirFS(intact)))
			path := r.podFile()
			if round%10 >= 8 {
				path = filepath.Join(r.folder, membersFile)
			}
			data, err := os.ReadFile(path)
			r.must(err)
			switch at := random.IntN(len(data)); {
			case round == 0:
				data = bytes.Replace(data, fmt.Appendf(nil, firstLine, Format), fmt.Appendf(nil, firstLine, Format+1), 1)
			case round%3 == 0:
				data[at] ^= 1 << random.IntN(8)
			default:
				data = data[:at]
			}
			r.must(os.WriteFile(path, data, 0o600))
			r.start()
			r.read(pods, "")
			seen[r.shown(pods, "")] = true
			r.stop()
		}
		for _, west := range []string{"west:Unsynced", "b@west=1 west:Stale", "b@west=2 c@west=2 west:Stale"} {
			if !seen["a@east=3 "+west] {
				r.Errorf("no damage has left %q", west)
			}
			delete(seen, "a@east=3 "+west)
		}
		if delete(seen, "a@east=3 b@west=3 c@west=3 west:Stale"); len(seen) > 0 {
			r.Fatalf("got states that never were: %v", seen)
		}
	})
}

func TestTheCheckpointMakesWayOnAFullDisk(t *testing.T) {
	simulate(t, func(r *rig) {
		r.started()
		cachetest.Advance(interval)
		r.setFree(datadir.ReserveBytes - 1)
		put(r.west, "shop/b", "2")
		cachetest.Advance(interval)
		if r.expect("a@east=1 b@west=2"); len(r.files()) > 0 {
			r.Fatalf("the folder still holds %q", r.files())
		}
		r.setFree(1 << 40)
		cachetest.Advance(interval)
		r.kill()
		r.west.Stop()
		r.start()
		r.expect("a@east=1 b@west=2 west:Stale")
	})
}

func TestAFileFollowsItsObjectsAndStaysSmall(t *testing.T) {
	simulate(t, func(r *rig) {
		r.started()
		random, noise := rand.New(rand.NewPCG(5, 6)), rand.NewChaCha8([32]byte{})
		for round := range 40 {
			for range 10 {
				name, value := fmt.Sprint("web-", random.IntN(20)), make([]byte, 2000)
				_, _ = noise.Read(value[:random.IntN(len(value))])
				if put(r.west, "shop/"+name, fmt.Sprintf("%x", value)); random.IntN(4) == 0 {
					r.west.Delete(pods, "shop", name)
				}
			}
			cachetest.Advance(interval)
			info, err := os.Stat(r.podFile())
			if r.must(err); info.Size() > leastGrowth+200_000 {
				r.Fatalf("round %d: the file has %d bytes", round, info.Size())
			}
			if round%19 == 18 {
				want := r.shown(pods, "")
				r.kill()
				revive := r.west.Stop()
				r.start()
				r.expect(want + " west:Stale")
				revive()
			}
			r.read(pods, "")
		}
	})
}
