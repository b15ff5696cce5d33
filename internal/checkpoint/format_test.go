package checkpoint

import (
	"bytes"
	"encoding/json"
	"os"
	"testing"

	"github.com/fleetgate/fleetgate/internal/cache/cachetest"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
)

// The folder was written by the first release with a checkpoint, and is never made anew. It has pods that are
// compressed against dictionaries and against siblings, and a later save that changes one and deletes another.
func TestFormat1Opens(t *testing.T) {
	var want []json.RawMessage
	text, err := os.ReadFile("testdata/format1.json")
	if err == nil {
		err = json.Unmarshal(text, &want)
	}
	if err != nil {
		t.Fatal(err)
	}
	simulate(t, func(r *rig) {
		r.must(os.CopyFS(r.folder, os.DirFS("testdata/format1")))
		r.members, r.edit = []*cachetest.Member{r.west}, func(spec *member.Spec) { spec.Cluster.UID, spec.ClusterUID = "west-object", "" }
		r.west.Stop()
		r.start()
		west, typ := r.Cache.Members().Get("west"), r.Cache.Find(pods)
		positions, entries := typ.Contents(west)
		if _, known := west.Link.State().APIs.Find(pods.GVR); !known || positions[""].Version == "" || len(entries) != len(want) {
			r.Fatalf("got %d of %d pods at %+v, and the APIs %v", len(entries), len(want), positions, west.Link.State().APIs)
		}
		for _, text := range want {
			var parser object.Parser
			var fresh, stored object.Unpacked
			draft, err := parser.Parse(&object.Origin{Type: object.NewPassingType(typ.Objects.GVK), Cluster: "west"}, text, nil)
			r.must(err)
			e := typ.Store.Named(draft.Namespace(), draft.Name(), "west")[0]
			if e.Digest().UID != draft.Digest().UID || e.Digest().Content != draft.Digest().Content || e.Labels() != draft.Labels() {
				r.Errorf("%s has other digests or labels than it would get now", e.Name())
			}
			fresh.Unpack(new(parser.Pack()))
			stored.Unpack(&e.Object)
			for naming := object.Qualified; naming <= object.Unchanged; naming++ {
				if got, want := stored.AppendObject(nil, object.Style{Naming: naming}), fresh.AppendObject(nil, object.Style{Naming: naming}); !bytes.Equal(got, want) {
					r.Fatalf("if the parser finds other splices now, raise splicesRevision in package object:\n got %s\nwant %s", got, want)
				}
			}
		}
	})
}
