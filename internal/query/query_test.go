package query

import (
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/refs"
)

type cluster struct {
	name   string
	labels labels.Set
	pods   []string
}

func clusters() []cluster {
	return []cluster{
		{"east", labels.Set{"env": "prod", "x.io/zone": "a"}, []string{
			`{"metadata":{"name":"web","namespace":"shop","labels":{"app":"web","app.io/tier":"1"}},"spec":{"nodeName":"n1","hostNetwork":true,"priority":9,` +
				`"containers":[{"image":"nginx@east","args":["-v"],"resources":{"limits":{"memory":"1Gi"}}},{"image":"envoy","ports":[{"containerPort":80}]}]},"status":{"phase":"Running"}}`,
			`{"metadata":{"name":"db","namespace":"shop"},"spec":{"priority":10,"containers":[{"image":"postgres","resources":{"limits":{"memory":"900Mi"}}}]}}`,
		}},
		{"west", labels.Set{"env": "staging"}, []string{
			`{"metadata":{"name":"web","namespace":"shop","labels":{"app":"web"}},"spec":{"nodeName":"n1","priority":100,"schedulerName":"s@west"}}`,
		}},
	}
}

func podInput(labelSelector, fieldSelector string) Input {
	return Input{
		LabelSelector: labelSelector, FieldSelector: fieldSelector, Namespaced: true, GoType: reflect.TypeFor[corev1.Pod](), Limits: Limits{Bytes: 200, Terms: 3, Cost: 1000}, Compiler: NewCompiler(),
		Names:  object.Names{Resource: schema.GroupResource{Resource: "pods"}, IsCluster: func(name string) bool { return name == "east" || name == "west" }},
		Fields: refs.Of(schema.GroupVersionKind{Version: "v1", Kind: "Pod"}),
	}
}

// eachPod calls visit with the test's pods and their clusters.
func eachPod(t testing.TB, visit func(cluster, *object.Object)) {
	typ := object.NewPassingType(schema.GroupVersionKind{Version: "v1", Kind: "Pod"})
	for _, c := range clusters() {
		for _, text := range c.pods {
			var p object.Parser
			if _, err := p.Parse(&object.Origin{Type: typ, Cluster: c.name}, []byte(text), nil); err != nil {
				t.Fatal(err)
			}
			visit(c, new(p.Pack()))
		}
	}
}

func selected(t testing.TB, q *Query) string {
	var names []string
	eachPod(t, func(c cluster, o *object.Object) {
		content, err := q.MatchesContent(Row{Object: o, ClusterLabels: c.labels}, &object.Unpacked{})
		if err != nil {
			t.Fatal(err)
		}
		if q.MatchesCluster(c.name, c.labels) && (q.Name == "" || q.Name == o.Name()) && (q.Namespace == "" || q.Namespace == o.Namespace()) &&
			q.MatchesLabels(o.Labels()) && content {
			names = append(names, object.Join(o.Name(), c.name))
		}
	})
	return strings.Join(names, " ")
}

func TestSelectors(t *testing.T) {
	for _, c := range [][3]string{
		{"app=web", "", "web@east web@west"},
		{"app=web@west", "", "web@west"},
		{"app in (web@east, db@east)", "", "web@east"},
		{"!app", "", "db@east"},
		{"fleetgate.dev/cluster=west", "", "web@west"},
		{"fleetgate.dev/cluster notin (west)", "", "web@east db@east"},
		{"cluster.fleetgate.dev/env!=prod", "", "web@west"},
		{"app,cluster.fleetgate.dev/x.io_zone=a", "", "web@east"},
		{"", "metadata.name=web", "web@east web@west"},
		{"", "metadata.name!=web@west", "web@east db@east"},
		{"", "metadata.name=web,metadata.name=db", ""},
		{"", "metadata.namespace=shop@west", "web@west"},
		{"", "spec.nodeName=n1@east", "web@east"},
		{"", "spec.nodeName=n1", "web@east web@west"},
		{"", "spec.nodeName=n1@east@east", ""},
		{"", "metadata.name=web@east@east", ""},
		{"", "spec.schedulerName!=s@west", "web@east db@east"},
		{"", "spec.host=", "db@east"},
		{"", "spec.hostNetwork=false", "db@east web@west"},
		{"", "status.phase!=Running", "db@east web@west"},
		{"", "spec.containers.image=envoy", "web@east"},
		{"", "spec.containers.image!=envoy", "db@east web@west"},
		{"", "spec.containers.image=nginx@east", "web@east"},
		{"", "spec.containers.args=-v,spec.containers.ports.containerPort=80", "web@east"},
		{"", "spec.containers[0].image=envoy", ""},
		{"", "spec.containers[1].ports[*].containerPort=80", "web@east"},
		{"", "metadata.labels.app.io/tier=1", "web@east"},
		{"", "spec.containers.resources.limits.memory=1024Mi", "web@east"},
		{"", "kind=Pod,spec.priority=10", "db@east"},
	} {
		q, err := Parse(podInput(c[0], c[1]))
		if err != nil {
			t.Errorf("%q %q: %v", c[0], c[1], err)
		} else if got := selected(t, q); got != c[2] {
			t.Errorf("%q %q selects %q, want %q", c[0], c[1], got, c[2])
		}
	}
}

func TestBadSelectors(t *testing.T) {
	for _, c := range [][3]string{
		{"a==(", "", "unable to parse"},
		{"a@east=b", "", "unable to parse"},
		{"a=b@east,c=d@west", "", "two clusters"},
		{"fleetgate.dev/cluster=east", "metadata.name=web@west", "two clusters"},
		{"a,b,c,d", "", "--max-selector-terms"},
		{"", "a=" + strings.Repeat("b", 200), "--max-selector-bytes"},
		{"", "spec.nodename=a", `no field "nodename"`},
		{"", "spec.containers=a", "holds an object"},
		{"", "spec.nodeName.x=a", `no field "x"`},
		{"", "spec.hostNetwork!=True", `never "True"`},
		{"", "spec.priority!=one", `never "one"`},
		{"", "spec.containers[0].name[1]!=c", "only a list"},
		{"clusters.fleetgate.dev/env!=prod", "", "cluster.fleetgate.dev/KEY"},
		{"", "spec..x=a", "dots between"},
	} {
		if _, err := Parse(podInput(c[0], c[1])); !apierrors.IsBadRequest(err) || !strings.Contains(err.Error(), c[2]) {
			t.Errorf("%q %q: got %v, want a 400 with %q", c[0], c[1], err, c[2])
		}
	}
}

func FuzzSelectors(f *testing.F) {
	f.Add("app in (a@east,b),cluster.fleetgate.dev/env", "spec.containers.name!=a@west")
	f.Add("a=@", `metadata.name=a\,b@c`)
	f.Fuzz(func(t *testing.T, labelSelector, fieldSelector string) {
		q, err := Parse(podInput(labelSelector, fieldSelector))
		if err != nil {
			if !apierrors.IsBadRequest(err) {
				t.Fatalf("got %v, want a 400", err)
			}
			return
		}
		selected(t, q)
		if forMember := q.MemberLabelSelector(); strings.Contains(forMember, "@") {
			t.Fatalf("a member would get the selector %q", forMember)
		}
	})
}
