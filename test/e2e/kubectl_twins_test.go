package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/dynamic"
	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// Manifests for twins.add.
const (
	twinConfigMap = `
apiVersion: v1
kind: ConfigMap
metadata: {name: flags, labels: {app: web}}
data: {home: $CLUSTER}
`
	twinDeployment = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {app: web}}
spec:
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec: {containers: [{name: main, image: "$CLUSTER/web:2"}]}
`
	twinPod = `
apiVersion: v1
kind: Pod
metadata: {name: web-0, labels: {app: web}}
spec:
  nodeName: $NODE
  terminationGracePeriodSeconds: 0
  containers: [{name: main, image: "$CLUSTER/web:2", stdin: true}]
status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
`
	twinService = `
apiVersion: v1
kind: Service
metadata: {name: web}
spec: {selector: {app: web}, ports: [{port: 80, targetPort: 8080}]}
`
)

// twins is a namespace and a node that east and west both have, with objects of the same names.
type twins struct {
	ns, node string
	kubelets map[*fleettest.Member]*kubelet
	// read and write are kubectl in that namespace, with the contexts fleet and fleet-write.
	read, write fleettest.Command
}

func newTwins(t *testing.T, manifests ...string) twins {
	t.Helper()
	w := twins{ns: newNamespace(t), node: uniqueName("node"), kubelets: map[*fleettest.Member]*kubelet{}}
	w.read = gateway.Kubectl(t, fleet.ReadContext).With("-n", w.ns)
	w.write = gateway.Kubectl(t, fleet.WriteContext).With("-n", w.ns)
	for _, m := range lab.Members() {
		w.kubelets[m] = startNamedKubelet(t, m, w.node)
		w.add(t, m, manifests...)
	}
	awaitList(t, fleetView(gateway), "/api/v1/nodes?fieldSelector=metadata.name="+w.node+"@east", w.node+"@east")
	awaitList(t, fleetView(gateway), "/api/v1/nodes?fieldSelector=metadata.name="+w.node+"@west", w.node+"@west")
	return w
}

// add creates objects, with their status, directly in a member, and waits until the fleet view has
// them. It fills in $CLUSTER, $NAMESPACE and $NODE.
func (w twins) add(t *testing.T, m *fleettest.Member, manifests ...string) {
	t.Helper()
	view, err := dynamic.NewForConfig(fleetView(gateway))
	noError(t, err)
	for _, manifest := range manifests {
		object := &unstructured.Unstructured{}
		manifest = strings.NewReplacer("$CLUSTER", m.Name, "$NAMESPACE", w.ns, "$NODE", w.node).Replace(manifest)
		noError(t, yaml.Unmarshal([]byte(manifest), object))
		resource, _ := meta.UnsafeGuessKindToResource(object.GroupVersionKind())
		client := m.Dynamic.Resource(resource).Namespace(w.ns)
		stored, err := client.Create(t.Context(), object, metav1.CreateOptions{})
		noError(t, err)
		if status, ok := object.Object["status"]; ok {
			patch, err := json.Marshal(map[string]any{"status": status})
			noError(t, err)
			stored, err = client.Patch(t.Context(), object.GetName(), types.MergePatchType, patch, metav1.PatchOptions{}, "status")
			noError(t, err)
		}
		fleettest.Eventually(t, func() error {
			list, err := view.Resource(resource).Namespace(w.ns).List(t.Context(), metav1.ListOptions{})
			if err == nil && !slices.ContainsFunc(list.Items, func(item unstructured.Unstructured) bool {
				return item.GetUID() == stored.GetUID() && reflect.DeepEqual(item.Object["status"], stored.Object["status"])
			}) {
				err = fmt.Errorf("the fleet view lacks %s %s of %s", resource.Resource, stored.GetName(), m.Name)
			}
			return err
		})
	}
}

// uid returns the UID of an object such as "pods/web-0" in a member.
func (w twins) uid(t *testing.T, m *fleettest.Member, key string) string {
	t.Helper()
	var object metav1.PartialObjectMetadata
	noError(t, json.Unmarshal([]byte(w.stored(t, m)[key]), &object))
	return string(object.UID)
}

// stored returns what a member itself holds, as JSON by "RESOURCE/NAME".
func (w twins) stored(t *testing.T, m *fleettest.Member) map[string]string {
	t.Helper()
	objects := map[string]string{}
	keep := func(resource string, object *unstructured.Unstructured) {
		data, err := object.MarshalJSON()
		noError(t, err)
		objects[resource+"/"+object.GetName()] = string(data)
	}
	for group, resources := range map[string][]string{
		"": {"configmaps", "secrets", "pods", "services"}, "apps": {"deployments"}, "batch": {"jobs"}, "autoscaling": {"horizontalpodautoscalers"},
	} {
		for _, resource := range resources {
			list, err := m.Dynamic.Resource(schema.GroupVersionResource{Group: group, Version: "v1", Resource: resource}).
				Namespace(w.ns).List(t.Context(), metav1.ListOptions{})
			noError(t, err)
			for _, item := range list.Items {
				keep(resource, &item)
			}
		}
	}
	node, err := m.Dynamic.Resource(schema.GroupVersionResource{Version: "v1", Resource: "nodes"}).Get(t.Context(), w.node, metav1.GetOptions{})
	noError(t, err)
	keep("nodes", node)
	return objects
}

// changed runs act, and returns the objects that it changed by "CLUSTER/RESOURCE/NAME"; a deleted
// one is empty. None may hold any of the fleet's naming.
func (w twins) changed(t *testing.T, act func()) map[string]string {
	t.Helper()
	snapshot := func() map[string]string {
		all := map[string]string{}
		for _, m := range lab.Members() {
			for key, object := range w.stored(t, m) {
				all[m.Name+"/"+key] = object
			}
		}
		return all
	}
	before := snapshot()
	act()
	after := snapshot()
	for key, object := range before {
		if now := after[key]; now == object {
			delete(after, key)
		} else {
			after[key] = now
		}
	}
	for key, object := range after {
		for _, naming := range []string{"@east", "@west", fleet.ClusterLabel} {
			if strings.Contains(object, naming) {
				t.Errorf("%q reached %s: %s", naming, key, object)
			}
		}
	}
	return after
}

// changes runs a command that must change just the object whose "CLUSTER/RESOURCE/NAME" matches the
// pattern. It returns that object as the member holds it, and the command's output.
func (w twins) changes(t *testing.T, pattern string, c fleettest.Command, args ...string) (object, out string) {
	t.Helper()
	changed := w.changed(t, func() { out = c.Run(t, args...) })
	keys := slices.Sorted(maps.Keys(changed))
	if ok, _ := path.Match(pattern, strings.Join(keys, " ")); !ok || len(keys) != 1 {
		t.Fatalf("%s changed %q, want just %s; it printed %s", c.With(args...), keys, pattern, out)
	}
	return changed[keys[0]], out
}

// sets is changes for an object that must then hold the given JSON.
func (w twins) sets(t *testing.T, pattern, want string, c fleettest.Command, args ...string) {
	t.Helper()
	object, _ := w.changes(t, pattern, c, args...)
	noError(t, mentions(object, want))
}

// keeps runs a command that must change nothing, and returns how it ended.
func (w twins) keeps(t *testing.T, c fleettest.Command, args ...string) (r fleettest.Result) {
	t.Helper()
	if changed := w.changed(t, func() { r = c.Try(t.Context(), args...) }); len(changed) > 0 {
		t.Errorf("%s changed %v", c.With(args...), changed)
	}
	return r
}

// refuses runs a command that must fail and change nothing, and returns its complaint.
func (w twins) refuses(t *testing.T, c fleettest.Command, args ...string) string {
	t.Helper()
	r := w.keeps(t, c, args...)
	if r.Err == nil {
		t.Fatalf("%s succeeded, want a refusal; it printed %s", c.With(args...), r.Stdout)
	}
	return r.Stderr
}

// showsOnly requires output that has all the words, and nothing that only the other cluster has.
func showsOnly(t *testing.T, out, foreign string, words ...string) {
	t.Helper()
	noError(t, mentions(out, words...))
	if strings.Contains(out, foreign) {
		t.Errorf("%q is in:\n%s", foreign, out)
	}
}
