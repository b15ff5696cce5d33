package diff

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"
)

// read decodes an object in which HERE stands for the cluster's name.
func read(t *testing.T, cluster, text string) Copy {
	t.Helper()
	data, err := yaml.YAMLToJSON([]byte(strings.ReplaceAll(text, "HERE", cluster)))
	if err != nil {
		t.Fatal(err)
	}
	c, err := Decode(schema.GroupVersionKind{Version: "v1", Kind: "Pod"}, cluster, data)
	if err != nil {
		t.Fatal(err)
	}
	return c
}

func TestWhatCounts(t *testing.T) {
	const nodePort, volumeName = `"f:spec": {"f:ports": {'k:{"port":80,"protocol":"TCP"}': {"f:nodePort": {}}}}`, `"f:spec": {"f:volumeName": {}}`
	sent := func(manager, fields string) string {
		return `managedFields: [{manager: ` + manager + `, fieldsV1: {` + fields + `}}]`
	}
	for _, tc := range []struct {
		group, resource, object string
		variants                int
	}{
		{"", "pods", `{metadata: {ownerReferences: [{name: web@HERE, uid: HERE}], ` + sent("kubectl", ``) + `}, spec: {nodeName: HERE, volumes: [{name: kube-api-access-HERE}]}}`, 1},
		{"", "pods", `{metadata: {` + sent("kube-controller-manager", `"f:spec": {"f:nodeName": {}}`) + `}, spec: {nodeName: HERE}}`, 2},
		{"", "pods", `{metadata: {` + sent("kubectl", `"f:spec": {"f:volumes": {'k:{"name":"kube-api-access-HERE"}': {}}}`) + `}, spec: {volumes: [{name: kube-api-access-HERE}]}}`, 2},
		{"", "pods", `{spec: {volumes: [{name: HERE}]}}`, 2},
		{"", "pods", `{spec: {serviceAccountName: app@HERE, volumes: [{secret: {secretName: key@HERE}}]}}`, 1},
		{"", "pods", `{spec: {imagePullSecrets: [{name: key@HERE@HERE}]}}`, 2},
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
		variants, err := Group(schema.GroupVersionKind{Group: tc.group}, tc.resource, []Copy{read(t, "east", tc.object), read(t, "west", tc.object)})
		if err != nil || len(variants) != tc.variants {
			t.Fatalf("%s: got %v (error: %v), want %d variants", tc.object, variants, err, tc.variants)
		}
		if text := variants[0].YAML; tc.resource == "secrets" && (strings.Contains(text, "east") || strings.Contains(text, "same")) {
			t.Errorf("a Secret's values show:\n%s", text)
		}
	}
}

func TestTemplatesOfOldAndNewReleasesAreTheSame(t *testing.T) {
	const object = `{spec: {jobTemplate: {metadata: {UNSET}, spec: {template: {metadata: {labels: {a: b}, UNSET}}}}, claims: [{metadata: {UNSET}}]}}`
	old, current := strings.ReplaceAll(object, "UNSET", "creationTimestamp: null"), strings.ReplaceAll(object, "UNSET", "")
	if variants, err := Group(schema.GroupVersionKind{Group: "batch"}, "cronjobs", []Copy{read(t, "east", current), read(t, "west", old)}); err != nil || len(variants) != 1 {
		t.Errorf("got %v (error: %v), want one variant", variants, err)
	}
}

func TestAnObjectThatIsBeingDeletedDiffers(t *testing.T) {
	const going = `{metadata: {name: a, deletionTimestamp: HERE}}`
	variants, err := Group(schema.GroupVersionKind{}, "", []Copy{read(t, "east", going), read(t, "north", going), read(t, "west", `{metadata: {name: a}}`)})
	if err != nil || len(variants) != 2 || !slices.Equal(variants[0].Sources, []string{"east", "north"}) {
		t.Errorf("got %v (error: %v), want west apart", variants, err)
	}
}

func TestValuesKeepTheirTypeAndEveryCharacter(t *testing.T) {
	values := []string{`1`, `"1"`, `1.5`, `9007199254740993`, `9007199254740992`, `true`, `"true"`, `null`, `"a b"`, `"a\u0085b"`, `"a\u007fb"`, `"a\uffffb"`}
	var copies []Copy
	for _, value := range values {
		c, err := Decode(schema.GroupVersionKind{}, "east", []byte(`{"metadata": {"name": "a@east"}, "spec": `+value+`}`))
		if err != nil {
			t.Fatal(err)
		}
		copies = append(copies, c)
	}
	variants, err := Group(schema.GroupVersionKind{}, "", copies)
	if err != nil || len(variants) != len(values) {
		t.Fatalf("got %q (error: %v), want %d variants", variants, err, len(values))
	}
	if got := Unified(variants[0], variants[1]); !strings.HasSuffix(got, "-spec: 1\n+spec: \"1\"\n") {
		t.Errorf("got\n%s", got)
	}
}
