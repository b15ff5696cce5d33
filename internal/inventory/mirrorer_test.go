package inventory

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/inventory/inventorytest"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

// gatedClusters and gatedAbsent call before ahead of each write of a declaration, which fails if that does.
type gatedClusters struct {
	ClusterWriter
	before func(verb string) error
}

func (w gatedClusters) Create(ctx context.Context, c *clusterv1alpha1.Cluster, o metav1.CreateOptions) (*clusterv1alpha1.Cluster, error) {
	if err := w.before("create mirror"); err != nil {
		return nil, err
	}
	return w.ClusterWriter.Create(ctx, c, o)
}

func (w gatedClusters) Delete(ctx context.Context, name string, o metav1.DeleteOptions) error {
	if err := w.before("delete mirror"); err != nil {
		return err
	}
	return w.ClusterWriter.Delete(ctx, name, o)
}

type gatedAbsent struct {
	AbsentClusterWriter
	before func(verb string) error
}

func (w gatedAbsent) Create(ctx context.Context, a *fleetv1.AbsentCluster, o metav1.CreateOptions) (*fleetv1.AbsentCluster, error) {
	if err := w.before("create absent"); err != nil {
		return nil, err
	}
	return w.AbsentClusterWriter.Create(ctx, a, o)
}

func (w gatedAbsent) Delete(ctx context.Context, name string, o metav1.DeleteOptions) error {
	if err := w.before("delete absent"); err != nil {
		return err
	}
	return w.AbsentClusterWriter.Delete(ctx, name, o)
}

func (r *rig) gate(before func(verb string) error) {
	r.intercept = func(o *Options) {
		o.Writer, o.AbsentWriter = gatedClusters{o.Writer, before}, gatedAbsent{o.AbsentWriter, before}
	}
}

// stopAt runs an inventory with the entries until it comes to a write, which is not made.
func (r *rig) stopAt(write string, entries ...source.Entry) {
	r.Helper()
	var reached atomic.Bool
	r.gate(func(verb string) error {
		if verb != write {
			return nil
		}
		reached.Store(true)
		return errors.New("the gateway has ended")
	})
	f := make(feed)
	r.restart(Options{Sources: []source.Source{f}})
	f <- entries
	r.await(write, reached.Load)
	r.stop()
	r.intercept = nil
}

func (r *rig) awaitAbsent(n int) (absent []fleetv1.AbsentCluster) {
	r.Helper()
	r.await(fmt.Sprint(n, " AbsentClusters"), func() bool {
		list, err := r.registry.AbsentClusters.List(r.Context(), metav1.ListOptions{})
		r.must(err)
		absent = list.Items
		return len(absent) == n
	})
	return absent
}

func TestSettingsOutlastAnEndBeforeEachWrite(t *testing.T) {
	r := newRig(t, 0)
	entry := entryAt("a", "prod", newStub(t).showing("P").URL)
	r.serve(entry)
	for i, write := range []string{"create absent", "delete mirror", "create mirror", "delete absent"} {
		round := fmt.Sprint(i)
		r.patch("prod", fmt.Sprintf(`{"metadata": {"labels": {"round": %q, "gone": "soon"}}}`, round))
		if write == "create absent" || write == "delete mirror" {
			r.stopAt(write)
		} else {
			r.serve()
			r.awaitNames()
			r.stopAt(write, entry)
		}
		// Where the mirror exists, what is done to it now counts, and not what was saved of it.
		want := "soon"
		if write != "create mirror" {
			r.patch("prod", `{"metadata": {"labels": {"gone": null}}}`)
			want = ""
		}
		for _, entries := range [][]source.Entry{{entry}, nil, {entry}} {
			r.serve(entries...)
			r.awaitAbsent(1 - len(entries))
			if len(entries) == 0 {
				r.awaitNames()
			} else if got := r.cluster("prod").Labels; got["round"] != round || got["gone"] != want {
				t.Fatalf("after an end before %q, the labels are %v", write, got)
			}
		}
	}
}

func TestAnEditJustBeforeTheDeletionIsKept(t *testing.T) {
	r := newRig(t, 0)
	var once sync.Once
	r.gate(func(verb string) (err error) {
		if verb == "delete mirror" {
			once.Do(func() {
				_, err = r.registry.Clusters.Patch(t.Context(), "prod", "application/merge-patch+json", []byte(`{"metadata": {"labels": {"env": "prod"}}}`), metav1.PatchOptions{})
			})
		}
		return err
	})
	f := r.serve(entryAt("a", "prod", newStub(t).URL))
	r.cluster("prod")
	f <- nil
	r.awaitNames()
	if got := r.awaitAbsent(1)[0].Labels; got["env"] != "prod" {
		t.Errorf("the labels kept are %v", got)
	}
}

func TestALaggingInformerLosesNoSettings(t *testing.T) {
	r := newRig(t, 0)
	never := cache.NewSharedInformer(cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{
		ListWithContextFunc: func(context.Context, metav1.ListOptions) (runtime.Object, error) {
			return &fleetv1.AbsentClusterList{}, nil
		},
		WatchFuncWithContext: func(context.Context, metav1.ListOptions) (watch.Interface, error) { return watch.NewFake(), nil },
	}, listsFirst{}), &fleetv1.AbsentCluster{}, 0)
	inventorytest.Run(t, func(ctx context.Context) error {
		never.RunWithContext(ctx)
		return nil
	})
	r.intercept = func(o *Options) { o.Absent = never }
	entry := entryAt("a", "prod", newStub(t).showing("P").URL)
	f := r.serve(entry)
	r.patch("prod", `{"metadata": {"labels": {"env": "prod"}}}`)
	f <- nil
	r.awaitNames()
	f <- []source.Entry{entry}
	if got := r.cluster("prod").Labels; got["env"] != "prod" {
		t.Errorf("the cluster has come back with %v", got)
	}
}

// listsFirst makes an informer begin with a list.
type listsFirst struct{}

func (listsFirst) IsWatchListSemanticsUnSupported() bool { return true }

func TestSettingsOutlastAFinalizer(t *testing.T) {
	r := newRig(t, 0)
	entry := entryAt("a", "prod", newStub(t).showing("P").URL)
	f := r.serve(entry)
	r.patch("prod", `{"metadata": {"labels": {"env": "prod"}, "finalizers": ["example.com/hold"]}}`)
	f <- nil
	held := r.awaitCluster("prod", func(c *clusterv1alpha1.Cluster) bool { return c.DeletionTimestamp != nil })
	r.await("the member to go", func() bool { return len(r.members.List()) == 0 })
	r.awaitCluster("prod", readyIs("StatusCollectionFailed", "only a finalizer holds"))
	f <- []source.Entry{entry}
	r.patch("prod", `{"metadata": {"labels": {"tier": "db"}}}`)
	r.await("the second label to be saved", func() bool { return r.awaitAbsent(1)[0].Labels["tier"] == "db" })
	r.patch("prod", `{"metadata": {"finalizers": null}}`)
	if got := r.awaitCluster("prod", func(c *clusterv1alpha1.Cluster) bool { return c.UID != held.UID }).Labels; got["env"] != "prod" || got["tier"] != "db" {
		t.Errorf("the cluster has come back with %v", got)
	}
}

func TestTheLimitOfAbsentClustersIsNamed(t *testing.T) {
	r := newRig(t, 0)
	r.intercept = func(o *Options) { o.MaxAbsent = 1 }
	f := r.serve(entryAt("a", "one", newStub(t).URL), entryAt("a", "two", newStub(t).URL))
	for _, name := range []string{"one", "two"} {
		r.patch(name, `{"metadata": {"labels": {"env": "prod"}}}`)
		r.await("the member's label", func() bool { return r.state(name).Cluster.Labels["env"] == "prod" })
	}
	f <- nil
	first := r.awaitAbsent(1)[0]
	other := strings.NewReplacer("one", "two", "two", "one").Replace(first.Spec.ClusterName)
	r.awaitCluster(other, readyIs("StatusCollectionFailed", "--max-clusters"))
	if r.state(other).Conn != nil {
		t.Error("a cluster that has left its source can still be used")
	}
	r.must(r.registry.AbsentClusters.Delete(t.Context(), first.Name, metav1.DeleteOptions{}))
	r.awaitNames()
	if got := r.awaitAbsent(1)[0]; got.Spec.ClusterName != other || got.Labels["env"] != "prod" {
		t.Errorf("got %+v", got.ObjectMeta)
	}
}
