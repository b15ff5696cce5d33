package report

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/image"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query"
)

// A scan does not parse a sibling that looks like the last one. Whatever small thing differs, it must count as if it had.
func TestSiblingsAreCountedByWhatEachHas(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	rarely := func(usual, other string) string { return []string{usual, other}[random.IntN(12)/11] }
	podType := object.NewType(schema.GroupVersionKind{Version: "v1", Kind: "Pod"}, func(_, _ object.Key) iter.Seq[*object.Object] { return slices.Values([]*object.Object{}) })
	filler := rand.New(rand.NewPCG(3, 4)).Perm(300) // which makes a delta much shorter than the pod
	decoder, want, deltas := object.Decoder{Type: podType, MaxBytes: 1 << 20}, map[fleet.ImageUse]fleet.PodCount{}, 0
	var rows []query.Row
	for i := range 3000 {
		if cluster := rarely("east", "west"); cluster != decoder.Cluster {
			decoder.Cluster, decoder.Layout = cluster, object.Layout{}
		}
		owner, text, digest, init := rarely("web", "wet"), rarely(rarely("nginx:1", "redis:1"), "nginx:12"), rarely("sha256:a", "sha256:b"), rarely("", "nginx:0")
		pod := fmt.Sprintf(`{"metadata":{"name":"web-%d","namespace":"shop","uid":"%[1]d","ownerReferences":[{"apiVersion":"apps/v1","kind":"StatefulSet","name":%q,"uid":%[2]q,"controller":true}]},`+
			`"spec":{"nodeName":"n%[1]d","args":"%[3]v","containers":[{"name":"a","env":[%[4]s],"image":%[5]q}]%[6]s},"status":{"podIP":"%[1]d","containerStatuses":[{"name":"a","restartCount":%[7]d,"imageID":%[8]q}]}}`,
			i, owner, filler, rarely("", `{"image":"nginx:9"}`), text, strings.Repeat(`,"initContainers":[{"name":"i","image":"nginx:0"}]`, min(len(init), 1)), random.IntN(12), digest)
		if _, err := decoder.ReadObject([]byte(pod)); err != nil {
			t.Fatal(err)
		}
		if rows = append(rows, query.Row{Object: new(decoder.Pack())}); rows[i].Object.Base() != nil {
			deltas++
		}
		use := fleet.ImageUse{Cluster: decoder.Cluster, Namespace: "shop", Workload: "statefulset/" + owner}
		if use.Container, use.ContainerType, use.Image = "i", fleet.InitContainer, "docker.io/library/"+init; init != "" {
			want[use]++
		}
		if use.Container, use.ContainerType, use.Image, use.Digest = "a", fleet.RegularContainer, "docker.io/library/"+text, digest; text != "redis:1" {
			want[use]++
		}
	}
	found := &imageUses{parser: new(image.Parser), memory: budget.From(t.Context()).Tally(nil), pods: map[use]int{}, owners: map[ownerID]string{}, resembling: sets.New[string]()}
	if err := found.parse(ImageOptions{Pattern: "nginx"}); err != nil {
		t.Fatal(err)
	}
	err := query.NewCompiler().Scan(t.Context(), slices.Values(rows), func() query.Reader { return newImageReader(found, schema.GroupResource{Resource: "pods"}) })
	got := map[fleet.ImageUse]fleet.PodCount{}
	for _, use := range found.list().Items {
		pods := use.Pods
		use.Pods = 0
		got[use] = pods
	}
	if diff := cmp.Diff(want, got); diff != "" || err != nil || deltas < len(rows)/2 {
		t.Errorf("of %d pods, %d are deltas; the error is %v (-want +got):\n%s", len(rows), deltas, err, diff)
	}
}
