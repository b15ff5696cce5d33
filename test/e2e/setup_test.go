package e2e

import (
	"os"
	"path/filepath"
	"slices"
	"testing"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

func noError(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func uniqueName(prefix string) string { return prefix + "-" + rand.String(8) }

// tempFile returns the path of a new file with the given content.
func tempFile(t *testing.T, name, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	noError(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// ownGateway starts a gateway for one test, and waits until all its members are Ready.
func ownGateway(t *testing.T, members []fleettest.Context, args ...string) *fleettest.Gateway {
	t.Helper()
	return readyGateway(t, reaching(members, args...))
}

func readyGateway(t *testing.T, o fleettest.GatewayOptions) *fleettest.Gateway {
	t.Helper()
	g := lab.NewGateway(t, o)
	for _, m := range slices.Concat(o.Members, o.Tunnelled) {
		noError(t, g.AwaitClusters(t.Context(), m.Name))
	}
	return g
}

// eastAnd returns the contexts of east and one other member.
func eastAnd(other fleettest.Context) []fleettest.Context {
	return []fleettest.Context{east.Context(), other}
}

// newNamespace makes a namespace of one new name in east, west and any further members.
func newNamespace(t *testing.T, more ...*fleettest.Member) string {
	t.Helper()
	ns := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: uniqueName("ns")}}
	for _, m := range append(more, east, west) {
		_, err := m.Client.CoreV1().Namespaces().Create(t.Context(), ns, metav1.CreateOptions{})
		noError(t, err)
	}
	return ns.Name
}

// objectMeta takes labels as "app=web,tier=db".
func objectMeta(t *testing.T, ns, name, labelList string) metav1.ObjectMeta {
	t.Helper()
	set, err := labels.ConvertSelectorToLabelsMap(labelList)
	noError(t, err)
	return metav1.ObjectMeta{Namespace: ns, Name: name, Labels: set}
}

// addConfigMap creates a ConfigMap directly in a member. Its key "home" holds the member's name.
func addConfigMap(t *testing.T, m *fleettest.Member, ns, name, labelList string) *corev1.ConfigMap {
	t.Helper()
	cm := &corev1.ConfigMap{ObjectMeta: objectMeta(t, ns, name, labelList), Data: map[string]string{"home": m.Name}}
	cm, err := m.Client.CoreV1().ConfigMaps(ns).Create(t.Context(), cm, metav1.CreateOptions{})
	noError(t, err)
	return cm
}

// editConfigMap applies a merge patch directly in a member.
func editConfigMap(t *testing.T, m *fleettest.Member, ns, name, patch string) {
	t.Helper()
	_, err := m.Client.CoreV1().ConfigMaps(ns).Patch(t.Context(), name, "application/merge-patch+json", []byte(patch), metav1.PatchOptions{})
	noError(t, err)
}

func dropConfigMap(t *testing.T, m *fleettest.Member, ns, name string) {
	t.Helper()
	noError(t, m.Client.CoreV1().ConfigMaps(ns).Delete(t.Context(), name, metav1.DeleteOptions{}))
}

// addPod creates a pod directly in a member. The node may be empty.
func addPod(t *testing.T, m *fleettest.Member, meta metav1.ObjectMeta, node string) *corev1.Pod {
	t.Helper()
	pod := &corev1.Pod{ObjectMeta: meta, Spec: corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main", Image: "shop/web:1"}}}}
	pod, err := m.Client.CoreV1().Pods(meta.Namespace).Create(t.Context(), pod, metav1.CreateOptions{})
	noError(t, err)
	return pod
}

// grantConfigMaps lets a user read the ConfigMaps of one namespace in a member, and waits until that holds.
func grantConfigMaps(t *testing.T, m *fleettest.Member, ns, user string) {
	t.Helper()
	meta := metav1.ObjectMeta{Name: user}
	rules := []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: []string{"get", "list", "watch"}}}
	_, err := m.Client.RbacV1().Roles(ns).Create(t.Context(), &rbacv1.Role{ObjectMeta: meta, Rules: rules}, metav1.CreateOptions{})
	noError(t, err)
	_, err = m.Client.RbacV1().RoleBindings(ns).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta,
		RoleRef:    rbacv1.RoleRef{Kind: "Role", Name: user},
		Subjects:   []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: user}},
	}, metav1.CreateOptions{})
	noError(t, err)
	fleettest.Eventually(t, func() error { return httpGet(t, m.Config(user), configMapsPath(ns)).expect(200) })
}

// addWidgetType installs the namespaced kind Widget, in the given group and version, in a member.
func addWidgetType(t *testing.T, m *fleettest.Member, group, version string) {
	t.Helper()
	lab.Kubectl(t, m.Config(fleettest.Admin)).Input(`
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.`+group+`}
spec:
  group: `+group+`
  scope: Namespaced
  names: {plural: widgets, kind: Widget}
  versions:
  - name: `+version+`
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
    additionalPrinterColumns:
    - {name: Color, type: string, jsonPath: .spec.color}
    - {name: Painted, type: date, jsonPath: .spec.painted}
`).Run(t, "create", "--validate=false", "-f", "-")
	fleettest.Eventually(t, func() error {
		return httpGet(t, m.Config(fleettest.Admin), "/apis/"+group+"/"+version+"/widgets").expect(200)
	})
}

// addWidget creates a Widget, with a spec in JSON, directly in a member.
func addWidget(t *testing.T, m *fleettest.Member, apiVersion, ns, name, spec string) {
	t.Helper()
	body := `{"apiVersion":"` + apiVersion + `","kind":"Widget","metadata":{"name":"` + name + `"},"spec":` + spec + `}`
	noError(t, httpSend(t, m.Config(fleettest.Admin), "POST", "/apis/"+apiVersion+"/namespaces/"+ns+"/widgets", body).expect(201))
}
