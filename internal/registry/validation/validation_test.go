package validation

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"sigs.k8s.io/yaml"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	searchv1alpha1 "github.com/fleetgate/fleetgate/api/search/v1alpha1"
)

// password is a value that no error may repeat. passwordData is its base64 form.
const password, passwordData = "hunter2", "aHVudGVyMg=="

// check lays each case's YAML over base, and compares the fields that validate complains about.
func check[T any](t *testing.T, base string, validate func(*T) field.ErrorList, cases [][2]string) {
	t.Helper()
	for _, c := range cases {
		errs := validate(parse[T](t, base, c[0]))
		var fields []string
		for _, err := range errs {
			fields = append(fields, err.Field)
			if strings.Contains(err.Error(), password) {
				t.Errorf("%s: the error shows a credential: %v", c[0], err)
			}
		}
		if got := strings.Join(fields, " "); got != c[1] {
			t.Errorf("%s: got errors %v, want them at %q", c[0], errs, c[1])
		}
	}
}

func parse[T any](t *testing.T, layers ...string) *T {
	t.Helper()
	obj := new(T)
	for _, layer := range layers {
		if err := yaml.UnmarshalStrict([]byte(layer), obj); err != nil {
			t.Fatalf("%s: %v", layer, err)
		}
	}
	return obj
}

func TestCluster(t *testing.T) {
	const top = `"9223372036854775807"`
	grades := func(low, high string) string {
		return `spec: {resourceModels: [{grade: 0, ranges: [` + low + `]}, {` + high + `}]}`
	}
	const low = `{name: cpu, min: 0, max: 2}`
	check(t, `{metadata: {name: east}, spec: {syncMode: Push}}`, Cluster, [][2]string{
		{`metadata: {name: ` + strings.Repeat("a", 48) + `}`, ""},
		{`metadata: {name: ` + strings.Repeat("a", 49) + `}`, "metadata.name"},
		{`metadata: {name: a.b}`, "metadata.name"},
		{`metadata: {name: ""}`, "metadata.name"},
		{`spec: {syncMode: Pull}`, ""},
		{`spec: {syncMode: ""}`, "spec.syncMode"},
		{`spec: {syncMode: push}`, "spec.syncMode"},
		{`spec: {apiEndpoint: "http://[::1]:80/k8s/c-1"}`, ""},
		{`spec: {apiEndpoint: "host:6443"}`, "spec.apiEndpoint"},
		{`spec: {apiEndpoint: "https://:6443"}`, "spec.apiEndpoint"},
		{`spec: {apiEndpoint: "https://u:` + password + `@host"}`, "spec.apiEndpoint"},
		{`spec: {apiEndpoint: "https://host?token=` + password + `"}`, "spec.apiEndpoint"},
		{`spec: {apiEndpoint: "https://host#x"}`, "spec.apiEndpoint"},
		{`spec: {proxyURL: "socks5://u:p@host:1080"}`, ""},
		{`spec: {proxyURL: "ftp://u:` + password + `@host"}`, "spec.proxyURL"},
		{`spec: {secretRef: {namespace: a, name: b}}`, ""},
		{`spec: {secretRef: {name: b}}`, "spec.secretRef.namespace"},
		{`spec: {secretRef: {namespace: a, name: ../b}}`, "spec.secretRef.name"},
		{`spec: {impersonatorSecretRef: {namespace: a}}`, "spec.impersonatorSecretRef.name"},
		{`spec: {provider: a b, region: a b, zone: a b}`, "spec.provider spec.region spec.zone"},
		{`spec: {zones: [a, a b]}`, "spec.zones[1]"},
		{`spec: {zone: a, zones: [b]}`, "spec.zone"},
		{`spec: {taints: [{key: a, effect: NoSchedule}, {key: a, effect: NoExecute}]}`, ""},
		{`spec: {taints: [{key: a, effect: NoSchedule}, {key: a, value: b, effect: NoSchedule}]}`, "spec.taints[1]"},
		{`spec: {taints: [{key: a b, value: a b}]}`, "spec.taints[0].key spec.taints[0].value spec.taints[0].effect"},
		{`spec: {taints: [{key: a, effect: PreferNoSchedule}]}`, "spec.taints[0].effect"},
		{grades(low, `grade: 1, ranges: [{name: cpu, min: 2000m, max: `+top+`}]`), ""},
		{grades(low, `grade: 0, ranges: [{name: cpu, min: 2, max: `+top+`}]`), "spec.resourceModels[1].grade"},
		{grades(low, `grade: 1, ranges: []`), "spec.resourceModels[1].ranges"},
		{grades(low, `grade: 1, ranges: [{name: memory, min: 2, max: `+top+`}]`), "spec.resourceModels[1].ranges[0].name"},
		{grades(low, `grade: 1, ranges: [{name: cpu, min: 3, max: `+top+`}]`), "spec.resourceModels[1].ranges[0].min"},
		{grades(low, `grade: 1, ranges: [{name: cpu, min: 2, max: 9}]`), "spec.resourceModels[1].ranges[0].max"},
		{grades(`{name: cpu, min: 2, max: 2}`, `grade: 1, ranges: [{name: cpu, min: 2, max: `+top+`}]`),
			"spec.resourceModels[0].ranges[0].min spec.resourceModels[0].ranges[0].max"},
	})
}

func TestResourceRegistry(t *testing.T) {
	const expression = "spec.targetCluster.fieldSelector.matchExpressions[0]"
	check(t, `metadata: {name: all.pods}`, ResourceRegistry, [][2]string{
		{`spec: {}`, ""},
		{`metadata: {name: Pods}`, "metadata.name"},
		{`spec: {resourceSelectors: [{}, {apiVersion: apps/v1, kind: Deployment, namespace: shop}]}`, ""},
		{`spec: {resourceSelectors: [{apiVersion: a/b/c, namespace: A}]}`, "spec.resourceSelectors[0].apiVersion spec.resourceSelectors[0].namespace"},
		{`spec: {backendStore: {openSearch: {addresses: ["https://a", "a:9200"]}}}`, "spec.backendStore.openSearch.addresses[1]"},
		{`spec: {targetCluster: {labelSelector: {matchExpressions: [{key: a, operator: Like}]}}}`, "spec.targetCluster.labelSelector.matchExpressions[0].operator"},
		{`spec: {targetCluster: {fieldSelector: {matchExpressions: [{key: zone, operator: NotIn, values: [a]}]}}}`, ""},
		{`spec: {targetCluster: {fieldSelector: {matchExpressions: [{key: rack, operator: Exists}]}}}`, expression + ".key " + expression + ".operator"},
		{`spec: {targetCluster: {fieldSelector: {matchExpressions: [{key: zone, operator: In}]}}}`, expression + ".values"},
	})
}

func TestUpdateOfAnInvalidStoredRegistry(t *testing.T) {
	const stored = `{metadata: {name: old}, spec: {resourceSelectors: [{apiVersion: a/b/c}]}}`
	old := parse[searchv1alpha1.ResourceRegistry](t, stored)
	check(t, stored, func(r *searchv1alpha1.ResourceRegistry) field.ErrorList { return ResourceRegistryUpdate(r, old) }, [][2]string{
		{`metadata: {labels: {a: b}}`, ""},
		{`spec: {targetCluster: {exclude: [a]}}`, "spec.resourceSelectors[0].apiVersion"},
	})
}

func TestClusterUpdate(t *testing.T) {
	const stored = `{metadata: {name: east}, spec: {syncMode: Push}}`
	old := parse[clusterv1alpha1.Cluster](t, stored)
	check(t, stored, func(c *clusterv1alpha1.Cluster) field.ErrorList { return ClusterUpdate(c, old) }, [][2]string{
		{`spec: {syncMode: Pull}`, ""},
		{`spec: {apiEndpoint: host}`, "spec.apiEndpoint"},
	})
}

func TestSecret(t *testing.T) {
	const base = `metadata: {namespace: ns, name: s}`
	check(t, base, Secret, [][2]string{
		{`data: {tls.crt: ""}`, ""},
		{`metadata: {namespace: "", name: S}`, "metadata.name metadata.namespace"},
		{`data: {a/b: ` + passwordData + `}`, "data[a/b]"},
		{`{type: kubernetes.io/tls, data: {tls.crt: ""}}`, "data[tls.key]"},
		{`{type: kubernetes.io/dockerconfigjson, data: {.dockerconfigjson: ` + passwordData + `}}`, "data[.dockerconfigjson]"},
		{`{type: kubernetes.io/dockercfg, data: {.dockercfg: e30=}}`, ""},
		{`{type: kubernetes.io/basic-auth, data: {username: ""}}`, ""},
		{`type: kubernetes.io/basic-auth`, "data[username] data[password]"},
		{`type: kubernetes.io/ssh-auth`, "data[ssh-privatekey]"},
		{`type: kubernetes.io/service-account-token`, "metadata.annotations[kubernetes.io/service-account.name]"},
	})

	large := parse[corev1.Secret](t, base)
	large.Data = map[string][]byte{"a": make([]byte, corev1.MaxSecretSize), "b": {0}}
	if errs := Secret(large); len(errs) != 1 || errs[0].Type != field.ErrorTypeTooLong {
		t.Errorf("a Secret one byte too large: got %v", errs)
	}

	const stored = `{metadata: {namespace: ns, name: s}, type: Opaque, immutable: true, data: {a: ""}}`
	old := parse[corev1.Secret](t, stored)
	check(t, stored, func(s *corev1.Secret) field.ErrorList { return SecretUpdate(s, old) }, [][2]string{
		{`metadata: {labels: {a: b}}`, ""},
		{`type: other`, "type"},
		{`immutable: false`, "immutable"},
		{`data: {a: ` + passwordData + `}`, "data"},
	})
}
