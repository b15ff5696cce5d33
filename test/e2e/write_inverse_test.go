package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	coreapply "k8s.io/client-go/applyconfigurations/core/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// lookalikes are the collections of the property test, with a body for each. Every ANY becomes a
// name that may look like one of the fleet view, and every LABELS a map that may have the fleet's label.
func lookalikes() map[string]string {
	const record = `"annotations":{"kubectl.kubernetes.io/last-applied-configuration":"{\"metadata\":{\"name\":\"ANY\"},\"roleRef\":{\"name\":\"ANY\"}}\n"}`
	const owner = `"ownerReferences":[{"apiVersion":"example.test/v1","kind":"Boss","uid":"1","name":"ANY"}]`
	return map[string]string{
		"/apis/rbac.authorization.k8s.io/v1/namespaces/NS/rolebindings": `{"metadata":{"name":"ANY","generateName":"ANY",` + record + `},"roleRef":{"kind":"Role","name":"ANY"},
			"subjects":[{"kind":"User","name":"ANY"},{"kind":"Group","name":"ANY"},{"kind":"ServiceAccount","name":"bot","namespace":"ANY"}]}`,
		"/apis/policy/v1/namespaces/NS/poddisruptionbudgets": `{"metadata":{"name":"ANY","labels":LABELS,` + owner + `},"spec":{"selector":{"matchLabels":LABELS}}}`,
		"/api/v1/namespaces/NS/events":                       `{"metadata":{"name":"ANY"},"involvedObject":{"kind":"Pod","namespace":"NS","name":"ANY"},"message":"ANY"}`,
		"/api/v1/namespaces/NS/configmaps":                   `{"metadata":{"generateName":"cm-","labels":LABELS,` + owner + `},"data":{"name":"ANY"}}`,
		"/api/v1/namespaces/NS/services":                     `{"metadata":{"generateName":"svc-"},"spec":{"clusterIP":"None","selector":LABELS}}`,
		"/api/v1/namespaces/NS/pods": `{"metadata":{"generateName":"pod-","labels":LABELS},"spec":{"serviceAccountName":"app","nodeSelector":LABELS,"imagePullSecrets":[{"name":"ANY"}],
			"containers":[{"name":"main","image":"ANY","env":[{"name":"A","value":"ANY"}]}],"volumes":[{"name":"data","persistentVolumeClaim":{"claimName":"ANY"}}]}}`,
		"/apis/networking.k8s.io/v1/namespaces/NS/networkpolicies": `{"metadata":{"generateName":"np-"},"spec":{"podSelector":{"matchLabels":LABELS},
			"ingress":[{"from":[{"podSelector":{"matchExpressions":[{"key":"fleetgate.dev/cluster","operator":"NotIn","values":["east"]}]}}]}]}}`,
	}
}

// rawItems returns a list's items by their UIDs.
func rawItems(t *testing.T, r httpReply) map[types.UID]string {
	t.Helper()
	var list struct{ Items []json.RawMessage }
	noError(t, r.decode(&list))
	items := map[types.UID]string{}
	for _, item := range list.Items {
		items[metadataOf(t, string(item)).UID] = string(item)
	}
	return items
}

func metadataOf(t *testing.T, item string) (object metav1.PartialObjectMetadata) {
	t.Helper()
	noError(t, json.Unmarshal([]byte(item), &object))
	return object
}

func TestWriteByAnyListedNameReachesThatObject(t *testing.T) {
	t.Parallel()
	clusters := map[string]*fleettest.Member{"east": east, "east-2": west}
	view := fleetView(ownGateway(t, []fleettest.Context{east.Context(), west.Context().Named("east-2")}), "/write/strict")
	for seed, suffixes := range [][]string{{""}, {"@east", "@east-2"}} {
		ns := newNamespace(t)
		for collection, template := range lookalikes() {
			random := rand.New(rand.NewPCG(uint64(seed), uint64(len(template))))
			path := func(suffix string) string { return strings.Replace(collection, "NS", ns+suffix, 1) }
			stored := func() map[types.UID]string {
				all := rawItems(t, httpGet(t, east.Config(fleettest.Admin), path("")))
				maps.Copy(all, rawItems(t, httpGet(t, west.Config(fleettest.Admin), path(""))))
				return all
			}
			for i := range sized(8, 16) {
				m := clusters[[]string{"east", "east-2"}[i%2]]
				if r := httpSend(t, m.Config(fleettest.Admin), "POST", path(""), fillLookalike(random, template, ns)); r.code != http.StatusConflict {
					noError(t, r.expect(http.StatusCreated))
				}
			}
			want, listed := stored(), map[string]map[types.UID]string{}
			fleettest.Eventually(t, func() error {
				count := 0
				for _, suffix := range suffixes {
					r := httpGet(t, view, path(suffix))
					if err := r.expect(http.StatusOK); err != nil {
						return err
					}
					listed[suffix] = rawItems(t, r)
					count += len(listed[suffix])
				}
				if count != len(want) {
					return fmt.Errorf("%s lists %d objects, want %d", path(""), count, len(want))
				}
				return nil
			})
			for suffix, items := range listed {
				for _, item := range items {
					noError(t, httpSend(t, view, "PUT", path(suffix)+"/"+metadataOf(t, item).Name, item).expect(http.StatusOK))
				}
			}
			if diff := cmp.Diff(want, stored()); diff != "" {
				t.Fatalf("writing back what %s lists changed the members (-before +after):\n%s", path(suffixes[0]), diff)
			}
			for suffix, items := range listed {
				for uid, item := range items {
					name := path(suffix) + "/" + metadataOf(t, item).Name
					noError(t, httpSend(t, view, "DELETE", name, "").expect(http.StatusOK))
					delete(want, uid)
					if diff := cmp.Diff(want, stored()); diff != "" {
						t.Fatalf("deleting %s left (-want +got):\n%s", name, diff)
					}
				}
			}
		}
	}
}

func fillLookalike(random *rand.Rand, template, ns string) string {
	endings := []string{"", "", "@east", "@east", "@east-2", "-2", ".test", "@north"}
	labels := []string{`{}`, `{"app":"web"}`, `{"fleetgate.dev/cluster":"east"}`, `{"app":"web","fleetgate.dev/cluster":"east-2"}`, `{"member.fleetgate.dev/cluster":"east"}`}
	body := strings.ReplaceAll(template, "NS", ns)
	for strings.Contains(body, "ANY") {
		body = strings.Replace(body, "ANY", "kim"+endings[random.IntN(len(endings))]+endings[random.IntN(len(endings))], 1)
	}
	for strings.Contains(body, "LABELS") {
		body = strings.Replace(body, "LABELS", labels[random.IntN(len(labels))], 1)
	}
	return body
}

func TestKubectlTellsNamesakesApart(t *testing.T) {
	t.Parallel()
	w := newTwins(t, strings.Replace(twinConfigMap, "flags", "web", 1))
	direct := lab.Kubectl(t, east.Config(fleettest.Admin)).With("-n", w.ns)
	inEast := w.write.With("-n", w.ns+"@east")
	for _, name := range []string{"ops", "ops@east"} {
		direct.Run(t, "create", "rolebinding", name, "--role=auditor@east", "--user=kim@east")
	}
	for _, name := range []string{"kim@east.example.test", "kim.example.test", "kim@example.test"} {
		direct.Run(t, "create", "pdb", name, "--selector=app=web", "--min-available=1")
	}
	left := func(kind string, want ...string) {
		t.Helper()
		noError(t, sameNames(strings.Fields(direct.Run(t, "get", kind, "-o=jsonpath={.items[*].metadata.name}")), want...))
	}
	awaitList(t, fleetView(gateway), "/apis/rbac.authorization.k8s.io/v1/namespaces/"+w.ns+"/rolebindings", "ops@east", "ops@east@east")
	awaitList(t, fleetView(gateway), "/apis/policy/v1/namespaces/"+w.ns+"/poddisruptionbudgets", "kim@east.example.test@east", "kim.example.test@east", "kim@example.test@east")

	noError(t, sameNames(strings.Fields(w.read.Run(t, "get", "rolebindings", "-o=name", "--field-selector=subjects.name=kim@east,roleRef.name=auditor@east@east,metadata.name!=ops@east")),
		"rolebinding.rbac.authorization.k8s.io/ops@east@east"))
	inEast.Run(t, "delete", "rolebinding", "ops@east")
	left("rolebindings", "ops")
	w.write.Run(t, "delete", "pdb", "kim@east.example.test@east")
	w.write.Run(t, "label", "pdb", "kim@example.test@east", "a=b")
	left("pdb", "kim.example.test", "kim@example.test")

	noError(t, mentions(w.refuses(t, w.write, "delete", "cm", "web@east@east"), "not found"))
	noError(t, mentions(w.refuses(t, inEast, "delete", "cm", "web@east", "--ignore-not-found"), "leave @east off"))
	noError(t, mentions(w.refuses(t, inEast, "patch", "cm", "web", "-p", `{"metadata":{"ownerReferences":[{"apiVersion":"v1","kind":"Pod","uid":"1","name":"api@east"}]}}`), "leave @east off"))
	httpSend(t, fleetView(gateway, "/write"), "DELETE", configMapsPath(w.ns)+"/..@east", "").status(t, http.StatusBadRequest, "no object is called")

	policy := `{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: none@east},
		spec: {podSelector: {}, ingress: [{from: [{podSelector: {matchExpressions: [{key: ` + fleet.ClusterLabel + `, operator: In, values: []}]}}]}]}}`
	noError(t, mentions(w.write.Input("---\n"+policy).Fail(t, "create", "-f", "-"), "remove the requirement"))
	left("networkpolicies")
}

func TestWriteRepairsADerivedNameOnlyWhereItCannotBeReal(t *testing.T) {
	t.Parallel()
	ns, cfg, group := newNamespace(t), fleetView(gateway, "/write"), uniqueName("derived")+".example.test"
	addWidgetType(t, east, group, "v1")
	const metadata = `"metadata":{"name":"api@east-5d4f","ownerReferences":[{"apiVersion":"v1","kind":"Pod","uid":"1","name":"api@east"}]}`
	for _, c := range []struct{ path, rest, want string }{
		{"/apis/" + group + "/v1/namespaces/" + ns + "/widgets", `"apiVersion":"` + group + `/v1","kind":"Widget"`, "api-5d4f"},
		{"/apis/events.k8s.io/v1/namespaces/" + ns + "/events", `"eventTime":"2026-01-01T00:00:00.000000Z","reportingController":"a","reportingInstance":"a",
			"action":"a","reason":"a","type":"Normal","regarding":{"kind":"Pod","namespace":"` + ns + `","name":"api@east"}`, "api-5d4f"},
		{"/apis/policy/v1/namespaces/" + ns + "/poddisruptionbudgets", `"spec":{}`, "api@east-5d4f"},
	} {
		awaitList(t, cfg, c.path)
		noError(t, httpSend(t, cfg, "POST", c.path, "{"+metadata+","+c.rest+"}").expect(http.StatusCreated))
		noError(t, httpGet(t, east.Config(fleettest.Admin), c.path).lists(c.want))
	}
}

// Clients match the elements of some lists by a reference, which a manifest may give with or without its cluster.
func TestWriteKeepsAReferenceUnderEitherSpelling(t *testing.T) {
	t.Parallel()
	w, ctx := newTwins(t), t.Context()
	direct, headerless := lab.Kubectl(t, west.Config(fleettest.Admin)).With("-n", w.ns), w.write
	headerless.Env = append([]string{"KUBECTL_COMMAND_HEADERS=false"}, headerless.Env...)
	for _, secret := range []string{"key", "key@west"} {
		manifest := "apiVersion: v1\nkind: ServiceAccount\nmetadata: {name: app@west}\nsecrets: [{name: " + secret + "}]"
		for _, kubectl := range []fleettest.Command{w.write, headerless} {
			kubectl.Input(manifest).Run(t, "apply", "-f", "-")
			noError(t, sameNames(strings.Fields(direct.Run(t, "get", "serviceaccount/app", "-o=jsonpath={.secrets[*].name}")), "key"))
		}
		// If another test had the type cached between the two reads of a diff, they would show different versions.
		awaitList(t, fleetView(gateway), "/api/v1/namespaces/"+w.ns+"/serviceaccounts", "app@west")
		w.write.Input(manifest).Run(t, "diff", "-f", "-")
	}

	accounts := typedClient(t, fleetView(gateway, "/write")).CoreV1().ServiceAccounts(w.ns)
	applied, err := accounts.Apply(ctx, coreapply.ServiceAccount("bot@west", w.ns).WithSecrets(coreapply.ObjectReference().WithName("key")), metav1.ApplyOptions{FieldManager: "test"})
	noError(t, err)
	if owned, err := coreapply.ExtractServiceAccount(applied, "test"); err != nil || len(owned.Secrets) != 1 {
		t.Errorf("the manager's fields are %+v, %v", owned, err)
	}

	direct.Run(t, "create", "rolebinding", "readers", "--clusterrole=view", "--serviceaccount="+w.ns+":app")
	before := direct.Run(t, "get", "rolebinding/readers", "-o=jsonpath={.metadata.uid} {.subjects}")
	awaitList(t, fleetView(gateway), "/apis/rbac.authorization.k8s.io/v1/namespaces/"+w.ns+"/rolebindings", "readers@west")
	noError(t, hasLine(w.read.Run(t, "get", "rolebinding/readers@west", "-o=wide"), "ClusterRole/view@west", w.ns+"/app@west"))
	w.write.Run(t, "set", "subject", "rolebinding/readers@west", "--serviceaccount="+w.ns+":app")
	staging := lab.Kubectl(t, fleetView(gateway, "/write/only/env=staging"))
	noError(t, mentions(staging.Input(w.read.Run(t, "get", "rolebinding/readers@west", "-o=yaml")).Fail(t, "auth", "reconcile", "-f", "-"), "--context west"))
	if after := direct.Run(t, "get", "rolebinding/readers", "-o=jsonpath={.metadata.uid} {.subjects}"); after != before {
		t.Errorf("the binding went from %s to %s", before, after)
	}
}
