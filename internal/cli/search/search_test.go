package search

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
)

func coreType(kind string) viewclient.Type {
	return viewclient.Type{APIResource: metav1.APIResource{Name: strings.ToLower(kind) + "s", Kind: kind, Version: "v1", Namespaced: true}}
}

func sample(name, column string, cell any) []item {
	return []item{{
		meta:    identity{Name: name, Namespace: "shop"},
		object:  fmt.Appendf(nil, `{"metadata":{"name":%q},"note":"\u001b`+"\u009b"+`","big":9007199254740993}`, name),
		columns: []metav1.TableColumnDefinition{{Name: "Name", Format: "name"}, {Name: column}, {Name: "Extra", Priority: 1}},
		cells:   []any{name, cell, json.Number("-3")},
	}}
}

// printSamples prints two pages of pods and, if asked, one of services.
func printSamples(t *testing.T, o Options, services bool) string {
	t.Helper()
	var text strings.Builder
	out := bufio.NewWriter(&text)
	p := newPrinter(out, o, services)
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	check(p.print(coreType("Pod"), sample("web-0@east", "Ready", "1/1")))
	check(p.print(coreType("Pod"), sample("db@west", "Ready", "a,\x1b")))
	if services {
		check(p.print(coreType("Service"), sample("web@east", "Port", nil)))
	}
	check(p.listed(nil))
	check(out.Flush())
	return text.String()
}

func TestRowFormats(t *testing.T) {
	for _, tc := range []struct {
		Options
		services bool
		want     string
	}{
		{Options{Output: "table", Namespace: "shop"}, false, "NAME         READY\nweb-0@east   1/1\ndb@west      a,\\x1b\n"},
		{Options{Output: "table", Namespace: "shop"}, true,
			"NAME             READY\npod/web-0@east   1/1\npod/db@west      a,\\x1b\n\nNAME               PORT\nservice/web@east   <none>\n"},
		{Options{Output: "wide"}, false, "NAMESPACE   NAME         READY   EXTRA\nshop        web-0@east   1/1     -3\nshop        db@west      a,\\x1b   -3\n"},
		{Options{Output: "name"}, true, "pod/web-0@east\npod/db@west\nservice/web@east\n"},
		{Options{Output: "csv"}, false, "NAMESPACE,NAME,READY,EXTRA\nshop,web-0@east,'1/1,-3\nshop,db@west,\"a,\\x1b\",-3\n"},
		{Options{Output: "csv", Namespace: "shop"}, true,
			"TYPE,NAME,READY,EXTRA,PORT\npods,web-0@east,'1/1,-3,\npods,db@west,\"a,\\x1b\",-3,\nservices,web@east,,-3,\n"},
	} {
		if got := printSamples(t, tc.Options, tc.services); got != tc.want {
			t.Errorf("%s: got\n%s\nwant\n%s", tc.Output, got, tc.want)
		}
	}
}

func TestPagesMakeOneList(t *testing.T) {
	for _, format := range []string{"json", "yaml"} {
		text := printSamples(t, Options{Output: format}, true)
		var list struct {
			Kind  string
			Items []struct {
				Kind, Note string
				Big        int64
			}
		}
		if err := yaml.Unmarshal([]byte(text), &list); err != nil || list.Kind != "List" || len(list.Items) != 3 || format == "json" && !json.Valid([]byte(text)) {
			t.Fatalf("not a List of three (error: %v):\n%s", err, text)
		}
		if last := list.Items[2]; last.Kind != "Service" || last.Note != "\x1b\u009b" || last.Big != 9007199254740993 || strings.ContainsAny(text, last.Note) {
			t.Errorf("a value changed, or is raw:\n%q", text)
		}
	}
}

func TestColumns(t *testing.T) {
	for _, tc := range []struct {
		Options
		want string
	}{
		{Options{Output: "table", Columns: "{.a.b},Ports:c,d"}, "NAMESPACE   NAME         A.B   Ports       D\nshop        web-0@east   =x    80,<none>   <none>\n"},
		{Options{Output: "csv", Columns: "name,c"}, "NAME,C\nweb-0@east,\"'80,\"\n"},
		{Options{Output: "csv", Columns: "name,cluster"}, "NAME,CLUSTER\n'=x,\"'80,\"\n"},
		{Options{Output: "yaml", Columns: "a,c", Namespace: "shop"}, "apiVersion: v1\nitems:\n- a: =x\n  c:\n  - 80\n  - null\n  name: web-0@east\nkind: List\n"},
	} {
		var text strings.Builder
		out, rows := bufio.NewWriter(&text), sample("web-0@east", "", nil)
		rows[0].cells = []any{"=x", []any{json.Number("80"), nil}, nil}
		p := newPrinter(out, tc.Options, false)
		if err := errors.Join(p.print(coreType("Pod"), rows), p.listed(nil), out.Flush()); err != nil || text.String() != tc.want {
			t.Errorf("%s: got %v and\n%s\nwant\n%s", tc.Columns, err, &text, tc.want)
		}
	}
}

func TestAClustersLoginsAreNotPrinted(t *testing.T) {
	const proxy = `"proxyURL":"http://me:private@proxy.test","proxyHeader":{"X-Key":"private"}`
	const object = `{"metadata":{"name":"west"},"spec":{` + proxy + `,"clusterSpec":{` + proxy + `}}}` // where each kind has it
	for _, resource := range []metav1.APIResource{
		{Name: "clusters", Kind: "Cluster", Group: "cluster.karmada.io", Version: "v1alpha1"},
		{Name: "absentclusters", Kind: "AbsentCluster", Group: "fleetgate.dev", Version: "v1"},
	} {
		for _, o := range []Options{{Output: "yaml"}, {Output: "json", Watch: true}} {
			var text strings.Builder
			out := bufio.NewWriter(&text)
			err := newPrinter(out, o, false).print(viewclient.Type{APIResource: resource}, []item{{object: []byte(object)}})
			_ = out.Flush()
			if err != nil || strings.Contains(text.String(), "private") || !strings.Contains(text.String(), "REDACTED@proxy.test") {
				t.Errorf("%s as %s (error: %v):\n%s", resource.Name, o.Output, err, &text)
			}
		}
	}
}
