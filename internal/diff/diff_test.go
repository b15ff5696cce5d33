package diff

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/query"
)

// read decodes an object in which HERE stands for the cluster's name.
func read(t *testing.T, cluster, text string) map[string]any {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(strings.ReplaceAll(text, "HERE", cluster)))
	if err != nil {
		t.Fatal(err)
	}
	object, err := Decode(data)
	if err != nil {
		t.Fatal(err)
	}
	return object
}

// compare groups the objects of the clusters east, north, west and so on, in that order.
func compare(t *testing.T, resource schema.GroupResource, ignored []query.Path, objects ...string) []fleet.Variant {
	t.Helper()
	var copies []Copy
	for i, text := range objects {
		cluster := append([]string{"east", "north", "west"}, fmt.Sprint(i))[min(i, 3)]
		object := read(t, cluster, text)
		Normalize(schema.GroupVersionKind{Group: resource.Group}, resource.Resource, object)
		normal, _ := json.Marshal(object)
		copies = append(copies, Copy{Clusters: []string{cluster}, JSON: string(normal)})
	}
	variants, err := Group(resource, copies, ignored...)
	if err != nil {
		t.Fatal(err)
	}
	return variants
}

func sent(manager, fields string) string {
	return `managedFields: [{manager: ` + manager + `, fieldsV1: {` + fields + `}}]`
}

func TestWhatCounts(t *testing.T) {
	const nodePort, volumeName = `"f:spec": {"f:ports": {'k:{"port":80,"protocol":"TCP"}': {"f:nodePort": {}}}}`, `"f:spec": {"f:volumeName": {}}`
	for _, tc := range []struct {
		group, resource, object string
		variants                int
	}{
		{"", "pods", `{metadata: {ownerReferences: [{name: web, uid: HERE}], ` + sent("kubectl", ``) + `}, spec: {nodeName: HERE, volumes: [{name: kube-api-access-HERE}]}}`, 1},
		{"", "pods", `{metadata: {` + sent("kube-controller-manager", `"f:spec": {"f:nodeName": {}}`) + `}, spec: {nodeName: HERE}}`, 2},
		{"", "pods", `{metadata: {` + sent("kubectl", `"f:spec": {"f:volumes": {'k:{"name":"kube-api-access-HERE"}': {}}}`) + `}, spec: {volumes: [{name: kube-api-access-HERE}]}}`, 2},
		{"", "pods", `{spec: {volumes: [{name: HERE}]}}`, 2},
		{"apps", "statefulsets", `{spec: {template: {metadata: {annotations: {kubectl.kubernetes.io/restartedAt: HERE}}}}}`, 1},
		{"apps", "statefulsets", `{spec: {template: {metadata: {annotations: {checksum: HERE}}}}}`, 2},
		{"", "secrets", `{type: kubernetes.io/service-account-token, metadata: {` + sent("kube-controller-manager", `"f:data": {"f:token": {}}`) + `}, data: {token: HERE}}`, 1},
		{"batch", "jobs", `{metadata: {uid: HERE}, spec: {selector: {matchLabels: {controller-uid: HERE}}, template: {metadata: {labels: {controller-uid: HERE}}}}}`, 1},
		{"batch", "jobs", `{metadata: {uid: other-HERE}, spec: {selector: {matchLabels: {controller-uid: HERE}}}}`, 2},
		{"", "services", `{metadata: {` + sent("kubectl", ``) + `}, spec: {clusterIP: HERE, clusterIPs: [HERE], healthCheckNodePort: HERE, ports: [{nodePort: HERE}]}}`, 1},
		{"", "services", `{metadata: {` + sent("kubectl", `"f:spec": {"f:clusterIP": {}}`) + `}, spec: {clusterIP: HERE}}`, 2},
		{"", "services", `{metadata: {` + sent("kubectl", `"f:spec": {"f:clusterIPs": {}}`) + `}, spec: {clusterIPs: [HERE]}}`, 2},
		{"", "services", `{metadata: {` + sent("kubectl", `"f:spec": {"f:healthCheckNodePort": {}}`) + `}, spec: {healthCheckNodePort: HERE}}`, 2},
		{"", "services", `{metadata: {` + sent("kubectl", nodePort) + `}, spec: {ports: [{port: 80, protocol: TCP, nodePort: HERE}]}}`, 2},
		{"", "services", `{metadata: {` + sent("kubectl", nodePort) + `}, spec: {ports: [{port: 80, protocol: UDP, nodePort: HERE}]}}`, 1},
		{"", "services", `{spec: {ports: [{nodePort: HERE}]}}`, 2}, // nothing says who chose it
		{"", "persistentvolumeclaims", `{metadata: {` + sent("kube-controller-manager", volumeName) + `}, spec: {volumeName: HERE}}`, 1},
		{"", "persistentvolumeclaims", `{metadata: {` + sent("kubectl", volumeName) + `}, spec: {volumeName: pvc-HERE}}`, 2},
		{"", "persistentvolumeclaims", `{metadata: {uid: HERE}, spec: {volumeName: pvc-HERE}}`, 1},
		{"apps", "deployments", `{metadata: {annotations: {deployment.kubernetes.io/revision: HERE}}}`, 1},
		{"", "configmaps", `{metadata: {annotations: {deployment.kubernetes.io/revision: HERE}}}`, 2},
		{"example.com", "widgets", `{metadata: {` + sent("kubectl", `"f:status": {"f:at": {}}`) + `}, status: {at: HERE}}`, 2},
		{"example.com", "widgets", `{metadata: {` + sent("operator, subresource: status", `"f:status": {"f:at": {}}`) + `}, status: {at: HERE}}`, 1},
		{"example.com", "services", `{spec: {clusterIP: HERE}}`, 2},
		{"", "configmaps", `{data: {status: web@HERE}}`, 2},
		{"", "secrets", `{metadata: {annotations: {copy: HERE}}, data: {key: same}}`, 2},
	} {
		variants := compare(t, schema.GroupResource{Group: tc.group, Resource: tc.resource}, nil, tc.object, tc.object)
		if len(variants) != tc.variants {
			t.Fatalf("%s: got %v, want %d variants", tc.object, variants, tc.variants)
		}
		if text := variants[0].YAML; tc.resource == "secrets" && (strings.Contains(text, "east") || strings.Contains(text, "same")) {
			t.Errorf("a Secret's values show:\n%s", text)
		}
	}
}

func TestTemplatesOfOldAndNewReleasesAreTheSame(t *testing.T) {
	const object = `{spec: {jobTemplate: {metadata: {UNSET}, spec: {template: {metadata: {labels: {a: b}, UNSET}}}}, claims: [{metadata: {UNSET}}]}}`
	old, current := strings.ReplaceAll(object, "UNSET", "creationTimestamp: null"), strings.ReplaceAll(object, "UNSET", "")
	if variants := compare(t, schema.GroupResource{Group: "batch", Resource: "cronjobs"}, nil, current, old); len(variants) != 1 {
		t.Errorf("got %v, want one variant", variants)
	}
}

func TestAnObjectThatIsBeingDeletedDiffers(t *testing.T) {
	const going = `{metadata: {name: a, deletionTimestamp: HERE}}`
	if variants := compare(t, schema.GroupResource{}, nil, going, going, `{metadata: {name: a}}`); len(variants) != 2 || !slices.Equal(variants[0].Clusters, []string{"east", "north"}) {
		t.Errorf("got %v, want west apart", variants)
	}
}

func TestValuesKeepTheirTypeAndEveryCharacter(t *testing.T) {
	values := []string{`1`, `"1"`, `1.5`, `9007199254740993`, `9007199254740992`, `true`, `"true"`, `null`, `"a b"`, `"a\u0085b"`, `"a\u007fb"`, `"a\uffffb"`}
	var copies []Copy
	for _, value := range values {
		copies = append(copies, Copy{Clusters: []string{"east"}, JSON: `{"metadata": {"name": "a"}, "spec": ` + value + `}`})
	}
	variants, err := Group(schema.GroupResource{}, copies)
	if err != nil || len(variants) != len(values) {
		t.Fatalf("got %q (error: %v), want %d variants", variants, err, len(values))
	}
	for _, v := range variants[1:] {
		if text, _ := Unified(variants[0], v); !strings.Contains(text, "\n+spec") || !slices.Equal(v.Paths, []string{"spec"}) {
			t.Errorf("no difference shows in %q", v)
		}
	}
	if got, _ := Unified(variants[0], variants[1]); !strings.HasSuffix(got, "-spec: 1\n+spec: \"1\"\n") {
		t.Errorf("got\n%s", got)
	}
}

// Each path of a difference, given back as one to ignore, makes it go away.
func TestDifferingPathsCanBeIgnored(t *testing.T) {
	const plain = `{metadata: {name: a}, spec: {containers: [{image: a, resources: {}}, {image: b}]}}`
	for other, want := range map[string]string{
		`{metadata: {name: a, annotations: {a.b/c: x}}, spec: {containers: [{image: a, resources: {}}, {image: b}]}}`: "metadata.annotations['a.b/c']",
		`{metadata: {name: a}, spec: {containers: [{image: a, resources: {}}, {image: c}]}}`:                          "spec.containers[1].image",
		`{metadata: {name: a}, spec: {containers: [{image: a, resources: {limits: {cpu: 1}}}, {image: b}]}}`:          "spec.containers[0].resources.limits.cpu",
		`{metadata: {name: a}, spec: {containers: [{image: a}]}}`:                                                     "spec.containers",
		`{metadata: {name: a}, data: {.env: x}, spec: {containers: [{image: a, resources: {}}, {image: b}]}}`:         "data['.env']",
	} {
		if variants := compare(t, schema.GroupResource{}, nil, plain, other); len(variants) != 2 || !slices.Equal(variants[1].Paths, []string{want}) {
			t.Errorf("got %q, want a difference at %s", variants, want)
		}
		path, err := query.ParsePath(want)
		if variants := compare(t, schema.GroupResource{}, []query.Path{path}, plain, other); err != nil || len(variants) != 1 {
			t.Errorf("without %s: got %q, %v; want one variant", want, variants, err)
		}
		if variants := compare(t, schema.GroupResource{}, []query.Path{"metadata.name", "spec.containers[2]"}, plain, other); len(variants) != 2 {
			t.Errorf("other paths have hidden %s", want)
		}
	}
}

func TestWhatControllersHaveMade(t *testing.T) {
	for _, tc := range []struct {
		resource, object string
		generated        bool
	}{
		{"pods", `{metadata: {ownerReferences: [{name: web, controller: true}]}}`, true},
		{"configmaps", `{metadata: {ownerReferences: [{name: web, kind: Deployment}]}}`, false},
		{"ciliumendpoints", `{metadata: {ownerReferences: [{name: web, kind: Pod}]}}`, true},
		{"pods", `{metadata: {` + sent("kubectl", ``) + `}}`, false},
		{"pods", `{metadata: {name: no-managed-fields}}`, false},
		{"configmaps", `{metadata: {` + sent("kube-controller-manager", ``) + `}}`, true},
		{"configmaps", `{metadata: {managedFields: [{manager: kube-controller-manager, fieldsV1: {}}, {manager: kubectl, fieldsV1: {}}]}}`, false},
		{"configmaps", `{metadata: {` + sent("kube-controller-manager, subresource: status", ``) + `}}`, false},
		{"serviceaccounts", `{metadata: {name: default}}`, true},
		{"serviceaccounts", `{metadata: {name: default, ` + sent("kubectl", ``) + `}}`, false},
		{"serviceaccounts", `{metadata: {name: web}}`, false},
		{"secrets", `{type: helm.sh/release.v1}`, true},
	} {
		if got := IsGenerated(schema.GroupResource{Resource: tc.resource}, read(t, "east", tc.object)); got != tc.generated {
			t.Errorf("%s %s: got %t", tc.resource, tc.object, got)
		}
	}
}

func TestLongTextsCostOnlyWhereTheyDiffer(t *testing.T) {
	long := strings.Repeat("1\n2\n", 100000)
	got, ok := Unified(fleet.Variant{Clusters: []string{"a"}, YAML: long + "x\n" + long}, fleet.Variant{Clusters: []string{"b"}, YAML: long + "y\n" + long})
	if want := "--- a\n+++ b\n@@ -199998,7 +199998,7 @@\n 2\n 1\n 2\n-x\n+y\n 1\n 2\n 1\n"; !ok || got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
	if _, ok := Unified(fleet.Variant{YAML: "x\n" + long + "x\n"}, fleet.Variant{YAML: "y\n" + long + "y\n"}); ok {
		t.Error("the lines between differences that far apart were matched")
	}
}
