package object

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"time"
	"unicode/utf8"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/internal/object/refs"
)

// shown returns all that a client can get of the object that d has just read.
func shown(t *testing.T, d *Decoder) string {
	var u Unpacked
	u.Unpack(new(d.Pack()))
	table := NewTable([]*Columns{d.Origin().Columns})
	whole, cells := u.AppendObject(nil, Style{}), table.AppendCells(nil, &u, Qualified, false, time.Unix(0, 0))
	var row []json.RawMessage
	if !json.Valid(whole) || json.Unmarshal(cells, &row) != nil || len(row) != len(table.Definitions()) || !utf8.Valid(whole) || !utf8.Valid(cells) {
		t.Fatalf("an object came out as %q, with the cells %q under %d columns", whole, cells, len(table.Definitions()))
	}
	return string(whole) + string(cells)
}

func podDecoder() *Decoder {
	return &Decoder{Type: NewPassingType(kindOf("v1", "Pod")), Cluster: "east", MaxBytes: 400}
}

const (
	podText   = `{"metadata":{"name":"a","resourceVersion":"5","creationTimestamp":"2026-01-07T00:00:00Z"},"status":{"containerStatuses":[{"lastState":{"terminated":{"finishedAt":"2026-01-08T00:00:00Z"}}}]}}`
	tableText = `{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":"5"},"columnDefinitions":[{"name":"Name","format":"name"},{"name":"Restarts"},{"name":"Age"}],` +
		`"rows":[{"cells":["a","1 (2m ago)","3d"],"object":` + podText + `}]}`
)

func FuzzLists(f *testing.F) {
	for _, seed := range []string{
		tableText, `{"kind":"PodList","items":[` + podText + `, 7,{"metadata":nope}]}`, `{"kind":"PodList","items":null}`, tableText[:200],
		`{"kind":"Table","rows":[{"object":{"metadata":{}},"cells":{}},{"cells":[]},[]],"columnDefinitions":[{}]}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		read := func(r io.Reader) (items []string, whole bool) {
			d := podDecoder()
			_, err := d.ReadList(r, func(_ *Object, err error) error {
				if items = append(items, ""); err == nil {
					items[len(items)-1] = shown(t, d)
				}
				return nil
			})
			return items, err == nil
		}
		items, whole := read(bytes.NewReader(text))
		if again, wholeAgain := read(iotest.OneByteReader(bytes.NewReader(text))); whole != wholeAgain || !slices.Equal(items, again) {
			t.Fatalf("read in one piece: %q, %t; byte by byte: %q, %t", items, whole, again, wholeAgain)
		}
		// A list that is taken for whole deletes what it leaves out, so nothing may go missing unreported.
		if whole && !slices.Contains(items, "") {
			var list map[string]json.RawMessage
			if err := json.NewDecoder(bytes.NewReader(text)).Decode(&list); err != nil {
				t.Fatalf("%q passed for a whole list: %v", text, err)
			}
			for _, key := range []string{"items", "rows"} {
				var want []json.RawMessage
				if list[key] != nil && (json.Unmarshal(list[key], &want) != nil || len(want) > len(items)) {
					t.Fatalf("got %d objects from the %s %s", len(items), key, list[key])
				}
			}
		}
	})
}

func FuzzEvents(f *testing.F) {
	added := `{"type":"ADDED","object":` + podText + "}\n"
	for _, seed := range []string{
		added + `{"type":"DELETED","object":` + tableText + `}`, added[:60] + "\n" + added, `<html> ] ` + added, `{"type":"ADDED"}{"object":1,"type":"MODIFIED"}`,
		`{"type":"BOOKMARK","object":{"metadata":{"resourceVersion":"6"}}}{"type":"ERROR","object":{"code":410}}`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		// read also reports whether the watch ended well, with nothing skipped.
		read := func(r io.Reader) (events []string, clean bool) {
			d, clean := podDecoder(), true
			for s := d.Events(r); ; {
				event, err := d.ReadEvent(s)
				switch {
				case err != nil && !Skipped(err):
					return events, clean && errors.Is(err, io.EOF)
				case err != nil:
					clean = false
				case event.Type == watch.Bookmark:
					events = append(events, event.Version)
				default:
					events = append(events, string(event.Type)+shown(t, d))
				}
			}
		}
		events, clean := read(bytes.NewReader(text))
		if again, cleanAgain := read(iotest.OneByteReader(bytes.NewReader(text))); clean != cleanAgain || !slices.Equal(events, again) {
			t.Fatalf("read in one piece: %q, %t; byte by byte: %q, %t", events, clean, again, cleanAgain)
		}
		standard, count := json.NewDecoder(bytes.NewReader(text)), 0
		for standard.Decode(new(json.RawMessage)) == nil {
			count++
		}
		if clean && count != len(events) {
			t.Fatalf("got %d events and no complaint, but encoding/json finds %d", len(events), count)
		}
	})
}

// A member chooses the path of a date column, and the object that it is applied to.
func FuzzDatePaths(f *testing.F) {
	const moment = "2026-01-09T23:00:00Z"
	for _, path := range []string{".a[0].at", `.a[?(@.b=="c")].at`, "..at", ".a[*].n", ".a[1]", ".a[-3:9]", ".a[?(@.n)].at", "range .a[*]}{.at}{end", ".a[*] end", ".n range }{", ".n range }{[0]"} {
		f.Add(path)
	}
	object := []byte(`{"a":[{"b":"c","at":"` + moment + `","n":null},null,[1,{}]],"n":null}`)
	f.Fuzz(func(t *testing.T, path string) {
		if got, found := atJSONPath(path)(object); found && got.Format(time.RFC3339) != moment {
			t.Fatalf("%q finds %v, which the object does not hold", path, got)
		}
	})
}

// The spliced text is compared with the same change made on the decoded object.
func FuzzSplicesAgreeWithADecodedEdit(f *testing.F) {
	f.Add("web", "shop", "app", "web", "boss")
	f.Add(`a"\`, "", "fleetgate.dev/cluster", "west", "é@x\u2028")
	f.Fuzz(func(t *testing.T, name, namespace, key, value, owner string) {
		if all := name + " " + namespace + " " + key + " " + value + " " + owner; name == "" || owner == "" || !utf8.ValidString(all) || strings.Contains(all, "\x00") || len(all) > 1000 {
			return
		}
		want := metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
			Name: name, Namespace: namespace, ResourceVersion: "7", Labels: map[string]string{key: value},
			Annotations: map[string]string{key: value}, OwnerReferences: []metav1.OwnerReference{{Name: owner}},
		}}
		text, err := json.Marshal(want)
		if err != nil {
			t.Fatal(err)
		}
		u := unpack(t, &Origin{Type: NewPassingType(kindOf("v1", "Pod")), Cluster: "east"}, string(text), "")
		if o := u.object; o.Key() != NewKey(namespace, name, "east") || o.Labels().Get(key) != value {
			t.Fatalf("%s has the key %q and the label %q", text, o.Key(), o.Labels().Get(key))
		}
		if strings.Contains(value, "@") {
			want.Labels[key] += "@east"
		}
		if refs.IsClusterLabel(key) {
			want.Labels = map[string]string{"member." + key: want.Labels[key]}
		}
		want.Name, want.ResourceVersion, want.OwnerReferences[0].Name, want.Labels["fleetgate.dev/cluster"] = name+"@east", "99", owner+"@east", "east"
		var got metav1.PartialObjectMetadata
		if err := json.Unmarshal(u.AppendItem(nil, Style{Version: 99}), &got); err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("error %v\n got %+v\nwant %+v", err, got, want)
		}
	})
}

func FuzzNames(f *testing.F) {
	for _, seed := range []string{"", "@", "a", "a@", "@east", "a@east", "bo@example.com", "a@west@east"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		for _, group := range []string{"", "rbac.authorization.k8s.io"} {
			names := Names{Resource: schema.GroupResource{Group: group}, IsCluster: func(name string) bool { return name == "east" }}
			bare, cluster := names.Split(name)
			if cluster == "" && bare != name || cluster != "" && (Join(bare, cluster) != name || bare == "" || strings.Contains(cluster, "@")) {
				t.Fatalf("%q splits into %q and %q", name, bare, cluster)
			}
			if bare, cluster := names.Split(Join(name, "east")); name != "" && (bare != name || cluster != "east") {
				t.Fatalf("%q of east comes back as %q of %q", name, bare, cluster)
			}
		}
	})
}
