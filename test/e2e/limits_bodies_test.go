package e2e

import (
	"net/http"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/fleetgate/fleetgate/test/fleettest"
)

// protobufBody is a core object with a message in one of its fields.
func protobufBody(t *testing.T, kind string, field protowire.Number, message string) string {
	t.Helper()
	raw := protowire.AppendString(protowire.AppendTag(nil, field, protowire.BytesType), message)
	envelope, err := (&runtime.Unknown{TypeMeta: runtime.TypeMeta{APIVersion: "v1", Kind: kind}, Raw: raw}).Marshal()
	noError(t, err)
	return "k8s\x00" + string(envelope)
}

// Decoded, each of the large bodies would take the gateway past its cap.
func TestLimitsOfDecoding(t *testing.T) {
	t.Parallel()
	const protobuf, yaml, memory = runtime.ContentTypeProtobuf, runtime.ContentTypeYAML, "--max-request-memory"
	ns, writer := newNamespace(t), lab.NewUser()
	rbac := west.Client.RbacV1()
	_, err := rbac.Roles(ns).Create(t.Context(), &rbacv1.Role{
		ObjectMeta: metav1.ObjectMeta{Name: "writer"},
		Rules:      []rbacv1.PolicyRule{{APIGroups: []string{""}, Resources: []string{"pods", "configmaps"}, Verbs: []string{"create", "patch"}}},
	}, metav1.CreateOptions{})
	noError(t, err)
	_, err = rbac.RoleBindings(ns).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: "writer"}, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: "writer"},
		Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: writer}},
	}, metav1.CreateOptions{})
	noError(t, err)
	g := cappedGateway(t, []fleettest.Context{east.Context(), west.Context()})
	allowed, nobody, own := g.Config("/fleet/write", writer), g.Config("/fleet/write", fleettest.Bob), g.Config("", fleettest.Admin)
	pods, tinyNodes := "/api/v1/namespaces/"+ns+"/pods", "x: ["+strings.Repeat("{a},", 750000)+"]"
	emptyObjects := "[" + strings.Repeat("{},", 1000000) + "{}]"

	t.Run("fleet view", func(t *testing.T) {
		// Only the body names the cluster, and only one of the two allows the write.
		file := "metadata: {name: file@west}\ndata:\n  a: |\n    " + strings.Repeat("{a},", 200000)
		fleettest.Eventually(t, func() error {
			return httpSend(t, allowed, http.MethodPost, configMapsPath(ns)+"?dryRun=All", file, "Content-Type", yaml).expect(201)
		})
		for _, c := range []struct{ method, path, mediaType, body string }{
			{http.MethodPost, pods, protobuf, protobufBody(t, "Pod", 2, strings.Repeat("\x12\x00", 700000))},
			{http.MethodPost, pods, yaml, tinyNodes},
			{http.MethodPatch, pods + "/a@west?fieldManager=test", "application/apply-patch+yaml", tinyNodes},
			{http.MethodPatch, pods + "/a@west", "application/merge-patch+json", ""},
		} {
			if c.body == "" { // JSON is not converted, but its depth costs
				c.body = `{"a":` + strings.Repeat("[", 9000) + `"` + strings.Repeat("x", 2<<20) + `"` + strings.Repeat("]", 9000) + "}"
			} else {
				httpSend(t, nobody, c.method, c.path, c.body, "Content-Type", c.mediaType).status(t, 403, "bob", "cannot")
			}
			httpSend(t, allowed, c.method, c.path, c.body, "Content-Type", c.mediaType).status(t, 413, memory)
		}
		httpSend(t, nobody, http.MethodPost, pods, "no protobuf", "Content-Type", protobuf).status(t, 403)
		httpSend(t, allowed, http.MethodPost, pods, "\xa0", "Content-Type", runtime.ContentTypeCBOR).status(t, 415)
	})
	t.Run("a reply that is converted", func(t *testing.T) {
		_, err := west.Client.CoreV1().Pods(ns).Create(t.Context(), &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Name: "long"},
			Spec:       corev1.PodSpec{AutomountServiceAccountToken: new(false), Containers: []corev1.Container{{Name: "a", Image: "a", Args: make([]string, 200000)}}},
		}, metav1.CreateOptions{})
		noError(t, err)
		httpGet(t, fleetView(g), pods+"/long@west", "Accept", yaml).status(t, 406, memory, "application/json")
		noError(t, httpGet(t, fleetView(g), pods+"/long@west").expect(200))
		const label = `{"metadata":{"labels":{"written":"yes"}}}`
		r := httpSend(t, allowed, http.MethodPatch, pods+"/long@west", label, "Content-Type", "application/merge-patch+json", "Accept", yaml)
		var written corev1.Pod
		noError(t, r.decode(&written))
		if written.Labels["written"] != "yes" {
			t.Errorf("the JSON reply to a write has the labels %v", written.Labels)
		}
	})
	t.Run("reviews", func(t *testing.T) {
		aliases := "a: &a " + strings.Repeat("x", 30<<10) + "\nb: [" + strings.Repeat("*a,", 10000) + "]"
		for _, prefix := range []string{"", "/fleet"} {
			cfg := g.Config(prefix, fleettest.Bob)
			for _, path := range []string{"/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", "/apis/authentication.k8s.io/v1/selfsubjectreviews"} {
				httpSend(t, cfg, http.MethodPost, path, aliases, "Content-Type", yaml).status(t, 413, memory)
				httpSend(t, cfg, http.MethodPost, path, `{"kind":"Pod","apiVersion":"v1","spec":{"overhead":{"a":"1e-999999999"}}}`).status(t, 400, "Pod")
			}
		}
	})
	t.Run("own API", func(t *testing.T) {
		const secrets = "/api/v1/namespaces/default/secrets"
		taints := `{"metadata":{"name":"new"},"spec":{"taints":` + emptyObjects + "}}"
		httpSend(t, g.Config("", fleettest.Bob), http.MethodPost, ownClustersPath, taints).status(t, 403)
		httpSend(t, own, http.MethodPost, ownClustersPath, taints).status(t, 413, memory)
		httpSend(t, own, http.MethodPatch, ownClustersPath+"/west", taints, "Content-Type", "application/merge-patch+json").status(t, 413, memory)
		httpSend(t, own, http.MethodPatch, ownClustersPath+"/west?fieldManager=test", tinyNodes, "Content-Type", "application/apply-patch+yaml").status(t, 413, memory)
		deep := `{"metadata":{"managedFields":[{"fieldsV1":` + strings.Repeat(`{"f:a":`, 3000) + "{}" + strings.Repeat("}", 3000) + "}]}}"
		httpSend(t, own, http.MethodPost, ownClustersPath, deep, "Accept", yaml).status(t, 413, memory)
		owners := protobufBody(t, "Secret", 1, strings.Repeat("\x6a\x00", 1400000))
		httpSend(t, own, http.MethodPost, secrets, owners, "Content-Type", protobuf).status(t, 413, memory)
		// Karmada's route hands it on to the same API.
		httpSend(t, own, http.MethodPost, "/apis/search.karmada.io/v1alpha1/proxying/karmada/proxy"+secrets, owners, "Content-Type", protobuf).status(t, 413, memory)
		doubling := `[{"op":"add","path":"/spec/taints","value":[{}]}` + strings.Repeat(`,{"op":"copy","from":"/spec/taints","path":"/spec/taints/-"}`, 17) + "]"
		httpSend(t, own, http.MethodPatch, ownClustersPath+"/west", doubling, "Content-Type", "application/json-patch+json").status(t, 422)
		small, err := (&corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "small"}}).ObjectMeta.Marshal()
		noError(t, err)
		noError(t, httpSend(t, own, http.MethodPost, secrets, protobufBody(t, "Secret", 1, string(small)), "Content-Type", protobuf).expect(201))
	})
	t.Run("BCS", func(t *testing.T) {
		const path, head = "/mesosdriver/v4/customresourcedefinitions", `{"apiVersion":"v4","kind":"CustomResourceDefinition","spec":{`
		for _, body := range []string{
			head + `"validation":{"openAPIV3Schema":{"allOf":` + emptyObjects + "}}}}",
			head + `"validation":{"openAPIV3Schema":{"allOf":[` + strings.Repeat("{},", 2000) + `{}]}},"versions":[` + strings.Repeat("{},", 2000) + "{}]}}",
		} {
			httpSend(t, g.Config("", fleettest.Bob), http.MethodPost, path, body, "BCS-ClusterID", "west").status(t, 403, "bob")
			httpSend(t, own, http.MethodPost, path, body, "BCS-ClusterID", "west").status(t, 413, memory)
		}
	})
}
