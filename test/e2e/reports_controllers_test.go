package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// controlledFleet is two API servers with their controllers: new, and old, which runs the oldest supported release.
type controlledFleet struct {
	members []*fleettest.Member
	gateway *fleettest.Gateway
	// restricted may view the namespace shop and read its Secrets, in both.
	restricted string
}

// Each report must equal what reports_expected_test.go works out from the members' own answers to the same caller.
func TestReportsEqualTheMembersOwnLists(t *testing.T) {
	t.Parallel()
	f := newControlledFleet(t)
	for _, user := range []string{fleettest.Admin, f.restricted} {
		t.Run("images/"+user, func(t *testing.T) { f.testImages(t, user) })
		t.Run("sums/"+user, func(t *testing.T) { f.testSums(t, user) })
		t.Run("diff/"+user, func(t *testing.T) { f.testDiff(t, user) })
		t.Run("upgrade/"+user, func(t *testing.T) { f.testUpgrade(t, user) })
		t.Run("certs/"+user, func(t *testing.T) { f.testCerts(t, user) })
	}
}

func newControlledFleet(t *testing.T) *controlledFleet {
	f := &controlledFleet{restricted: lab.NewUser(), members: []*fleettest.Member{
		lab.NewMember(t, fleettest.MemberOptions{Name: "new", Version: fleettest.KubernetesVersion, Args: []string{"--runtime-config=storage.k8s.io/v1beta1=true"}}),
		lab.NewMember(t, fleettest.MemberOptions{Name: "old", Version: fleettest.OldestKubernetesVersion}),
	}}
	for _, m := range f.members {
		m.RunControllers(t)
		f.fill(t, m)
	}
	current, old := lab.Kubectl(t, f.members[0].Config(fleettest.Admin)).With("-n", "shop"), lab.Kubectl(t, f.members[1].Config(fleettest.Admin)).With("-n", "shop")
	current.Run(t, "rollout", "restart", "sts/db")
	current.Run(t, "set", "image", "deploy/idle", "main=nginx:1.29")
	current.Run(t, "create", "configmap", "extra")
	old.Run(t, "patch", "configmap", "settings", "-p", `{"data":{"pool":"2"}}`)
	noError(t, httpSend(t, f.members[0].Config(fleettest.Admin), "POST", "/apis/storage.k8s.io/v1beta1/volumeattributesclasses?fieldManager=old-chart",
		`{"metadata":{"name":"fast"},"driverName":"example.com","parameters":{"iops":"1"}}`).expect(201))
	// A writer of another object has moved on, which the times of its entries show a second later.
	classes := "/apis/storage.k8s.io/%s/volumeattributesclasses%s?fieldManager=new-chart"
	noError(t, httpSend(t, f.members[0].Config(fleettest.Admin), "POST", fmt.Sprintf(classes, "v1beta1", ""),
		`{"metadata":{"name":"moved"},"driverName":"example.com","parameters":{"iops":"1"}}`).expect(201))
	created := time.Now()
	for i, version := range []string{"v2", "v2beta2"} {
		noError(t, httpSend(t, f.members[i].Config(fleettest.Admin), "POST", "/apis/autoscaling/"+version+"/namespaces/shop/horizontalpodautoscalers?fieldManager=old-chart",
			`{"metadata":{"name":"web"},"spec":{"scaleTargetRef":{"apiVersion":"apps/v1","kind":"Deployment","name":"web"},"minReplicas":3,"maxReplicas":9}}`).expect(201))
		// The autoscaler has no metrics, but it keeps to its least number.
		fleettest.Eventually(t, func() error {
			return mentions(string(httpGet(t, f.members[i].Config(fleettest.Admin), "/apis/apps/v1/namespaces/shop/deployments/web/scale").body), `"spec":{"replicas":3}`)
		})
	}
	current.Run(t, "scale", "deploy/web", "--replicas=5")
	for i, m := range f.members {
		fleettest.Eventually(t, func() error { return runPods(t, m, []int{5, 3}[i]) })
	}
	time.Sleep(time.Until(created.Add(time.Second)))
	current.Run(t, "label", "volumeattributesclasses.v1.storage.k8s.io", "moved", "chart=2", "--field-manager=new-chart")
	f.gateway = ownGateway(t, []fleettest.Context{f.members[0].Context(), f.members[1].Context()})
	return f
}

func (f *controlledFleet) fill(t *testing.T, m *fleettest.Member) {
	ctx, kubectl := t.Context(), lab.Kubectl(t, m.Config(fleettest.Admin))
	for i, kubelet := range map[string][]string{"new": {"v1.34.3", "v1.33.1", "v1.33.1"}, "old": {"v1.25.3"}}[m.Name] {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("n", i)}}
		node.Status.NodeInfo.KubeletVersion = kubelet
		_, err := m.Client.CoreV1().Nodes().Create(ctx, node, metav1.CreateOptions{})
		noError(t, err)
	}
	issue := func(days int, name string) fleettest.KeyPair {
		pair, err := lab.CA.IssueUntil(time.Now().Add(time.Duration(days)*24*time.Hour), name)
		noError(t, err)
		return pair
	}
	for _, ns := range []string{"shop", "other"} {
		_, err := m.Client.CoreV1().Namespaces().Create(ctx, &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: ns}}, metav1.CreateOptions{})
		noError(t, err)
		kubectl.Run(t, "create", "--validate=false", "-n", ns, "-f", filepath.Join("testdata", "shop.yaml"))
		for name, days := range map[string]int{"gone": -1, "soon": 10, "late": 100} {
			pair := issue(days, name+"."+ns)
			data := map[string][]byte{"tls.crt": slices.Concat(pair.Cert, lab.CA.PEM), "tls.key": pair.Key}
			_, err = m.Client.CoreV1().Secrets(ns).Create(ctx, &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: name}, Type: corev1.SecretTypeTLS, Data: data}, metav1.CreateOptions{})
			noError(t, err)
		}
	}
	kubectl.Run(t, "create", "job", "-n", "shop", "by-hand", "--from=cronjob/nightly")
	kubectl.Input(`
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: secrets}, rules: [{apiGroups: [""], resources: [secrets], verbs: [list]}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: secrets}, roleRef: {kind: Role, name: secrets}, subjects: [{kind: User, name: `+f.restricted+`}]}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: view}, roleRef: {kind: ClusterRole, name: view}, subjects: [{kind: User, name: `+f.restricted+`}]}
`).Run(t, "create", "--validate=false", "-n", "shop", "-f", "-")
	_, err := m.Client.AdmissionregistrationV1().ValidatingWebhookConfigurations().Create(ctx, &admissionv1.ValidatingWebhookConfiguration{
		ObjectMeta: metav1.ObjectMeta{Name: "policy"},
		Webhooks: []admissionv1.ValidatingWebhook{{ // without rules, it is never called
			Name: "check.example.com", SideEffects: new(admissionv1.SideEffectClassNone), AdmissionReviewVersions: []string{"v1"},
			ClientConfig: admissionv1.WebhookClientConfig{URL: new("https://127.0.0.1:1"), CABundle: issue(20, "webhook").Cert},
		}},
	}, metav1.CreateOptions{})
	noError(t, err)
}

// runPods does a kubelet's part for the pods of web, which get two digests of one tag, and debugs the pod lone.
func runPods(t *testing.T, m *fleettest.Member, want int) error {
	pods := m.Client.CoreV1().Pods("shop")
	list, err := pods.List(t.Context(), metav1.ListOptions{LabelSelector: "app=web"})
	if err != nil || len(list.Items) != want {
		return errors.Join(err, fmt.Errorf("web has %d pods, want %d", len(list.Items), want))
	}
	for i, pod := range list.Items[1:] {
		status := fmt.Sprintf(`{"status":{"containerStatuses":[{"name":"web","image":"nginx","imageID":"docker-pullable://nginx@sha256:%064d"}]}}`, i%2)
		if _, err := pods.Patch(t.Context(), pod.Name, types.MergePatchType, []byte(status), metav1.PatchOptions{}, "status"); err != nil {
			return err
		}
	}
	_, err = pods.Patch(t.Context(), "lone", types.StrategicMergePatchType, []byte(`{"spec":{"ephemeralContainers":[{"name":"debug","image":"nginx:1.26"}]}}`),
		metav1.PatchOptions{}, "ephemeralcontainers")
	return err
}

func (f *controlledFleet) command(t *testing.T, user string) fleettest.Command {
	file := filepath.Join(t.TempDir(), "kubeconfig")
	noError(t, fleettest.WriteKubeconfig(file, fleettest.ContextOf("test", f.gateway.Config("/fleet", user))))
	return lab.Fleetgate(t).With("--kubeconfig", file)
}

// reportOf runs a command with -o json, and checks its exit status.
func reportOf[T any](t *testing.T, cmd fleettest.Command, status int, args ...string) (report T, _ error) {
	r := cmd.Try(t.Context(), append(args, "-o", "json")...)
	if err := json.Unmarshal([]byte(r.Stdout), &report); err != nil || exitStatusOf(r) != status {
		return report, fmt.Errorf("%v: exit status %d, want %d; stderr %q, stdout:\n%s", args, exitStatusOf(r), status, r.Stderr, r.Stdout)
	}
	return report, nil
}

// sameRows compares lists in any order. Two empty ones prove nothing, and so count as different.
func sameRows[T any](what string, want, got []T) error {
	if diff := cmp.Diff(want, got, cmpopts.SortSlices(func(a, b T) bool { return fmt.Sprint(a) < fmt.Sprint(b) })); diff != "" || len(want) == 0 {
		return fmt.Errorf("%s (-want +got, of %d):\n%s", what, len(want), diff)
	}
	return nil
}

func (f *controlledFleet) testImages(t *testing.T, user string) {
	cmd := f.command(t, user)
	fleettest.Eventually(t, func() error {
		want, pods, err := f.expectedImages(t, user)
		all, allErr := reportOf[fleet.ImageList](t, cmd, 0, "images")
		if err := errors.Join(err, allErr); err != nil {
			return err
		} else if err := sameRows("all images", want, all.Items); err != nil {
			return err
		}
		tagged := func(tags ...string) []fleet.ImageUse {
			return slices.DeleteFunc(slices.Clone(want), func(u fleet.ImageUse) bool {
				return !slices.Contains(tags, strings.TrimPrefix(u.Image, "docker.io/library/nginx:"))
			})
		}
		below, err := reportOf[fleet.ImageList](t, cmd, 0, "images", "nginx", "--below", "1.27.3")
		found := cmd.Try(t.Context(), "search", "-A", "--image", "nginx", "--columns", "cluster,namespace,name", "-o", "csv")
		return errors.Join(err, found.Err, mentions(fmt.Sprint(below.Notes), "mirror.example.com/nginx"),
			sameRows("below", tagged("1.25", "1.26", "1.27.2"), below.Items), sameRows("no versions", tagged("latest"), below.Unversioned),
			sameRows("search --image", append(pods, "CLUSTER,NAMESPACE,NAME"), strings.Fields(found.Stdout)))
	})
	// The rows that the comparison rests on are really there.
	out := cmd.Run(t, "images", "-n", "shop", "--clusters", "new")
	noError(t, errors.Join(
		hasLine(out, "cronjob/nightly", "nginx:latest", " 1"), hasLine(out, "deployment/idle", "nginx:1.29", " 0"), hasLine(out, "pod/lone", "debug(ephemeral)"),
		hasLine(out, "deployment/web", "render(init)", " 5"), hasLine(out, "deployment/web", "sha256:000000000000", " 2"), hasLine(out, "statefulset/db")))
	if strings.Contains(out, "1.28-alpine") || strings.Contains(out, "replicaset/") {
		t.Errorf("an old ReplicaSet is listed:\n%s", out)
	}
}

func (f *controlledFleet) testSums(t *testing.T, user string) {
	cmd := f.command(t, user)
	fleettest.Eventually(t, func() error {
		want, err := f.expectedRequests(t, user)
		got := cmd.Try(t.Context(), "search", "pods", "-A", "--count-by", "cluster,namespace", "-o", "csv",
			"--sum", "spec.containers.resources.requests.cpu", "--sum", ".spec.containers[*].resources.requests.memory")
		_, rows, _ := strings.Cut(got.Stdout, "\n")
		return errors.Join(err, got.Err, sameRows("requests", want, strings.Fields(rows)))
	})
}

func (f *controlledFleet) testDiff(t *testing.T, user string) {
	cmd, status := f.command(t, user), 1
	if user != fleettest.Admin { // the role view has no right to Roles
		status = 2
	}
	fleettest.Eventually(t, func() error {
		want, err := f.expectedMatrix(t, user)
		result, gotErr := reportOf[fleet.Comparison](t, cmd, status, "diff", "-n", "shop")
		var got []string
		for _, o := range result.Items {
			got = append(got, fmt.Sprint(o.Object, " ", o.States()["new"], " ", o.States()["old"]))
		}
		return errors.Join(err, gotErr, sameRows("the matrix", want, got))
	})
	// web differs in its replicas, and db in its restart stamp. The defaults of a StatefulSet differ between the releases.
	awaitPrinted(t, cmd, 0, "OBJECT           new    old\ndeployment/web   same   same\nstatefulset/db   same   same\n",
		"diff", "deploy,sts", "-n", "shop", "--skip", "deploy/idle", "--ignore", "spec.persistentVolumeClaimRetentionPolicy")
	out := cmd.Try(t.Context(), "diff", "-n", "shop").Stdout
	noError(t, mentions(out, "configmap/settings\n--- new\n+++ old\n", "-  pool: \"20\"\n+  pool: \"2\"\n", "tls.key: (hidden value 2)"))
	if user != fleettest.Admin {
		noError(t, hasLine(out, "INCOMPLETE", "roles.rbac.authorization.k8s.io", "new, old", "forbidden"))
	}
}

func (f *controlledFleet) testUpgrade(t *testing.T, user string) {
	cmd, status := f.command(t, user), 1
	if user != fleettest.Admin {
		status = 2
	}
	// A second report must not find the requests of the first.
	for range 2 {
		want, err := f.expectedBlockers(t, user)
		check, gotErr := reportOf[fleet.UpgradeCheck](t, cmd, status, "upgrade-check", "--to", "1.37")
		var got []string
		for _, c := range check.Items {
			for _, use := range c.RemovedAPIs {
				got = append(got, strings.TrimSpace(strings.Join([]string{c.Cluster, use.APIVersion, use.Resource, use.Name, use.Manager}, " ")))
			}
			for _, skew := range c.Nodes {
				got = append(got, fmt.Sprint(c.Cluster, " ", skew.KubeletVersion, " ", skew.Names))
			}
		}
		noError(t, errors.Join(err, gotErr, sameRows("what blocks", want, got)))
	}
	if user == fleettest.Admin {
		noError(t, hasLine(cmd.Run(t, "upgrade-check", "--to", "1.36", "--clusters", "new"), "new", "1.36", "ready"))
		noError(t, hasLine(cmd.Try(t.Context(), "upgrade-check", "--to", "1.26").Stdout, "old", "autoscaling/v2beta2", "1.26", "autoscaling/v2 ", "shop/web", "old-chart"))
	} else {
		out := cmd.Try(t.Context(), "upgrade-check", "--to", "1.36", "--clusters", "new").Stdout
		noError(t, errors.Join(hasLine(out, "new", "1.36", "unknown"), hasLine(out, "INCOMPLETE", "/metrics", "nodes", "forbidden")))
	}
}

func (f *controlledFleet) testCerts(t *testing.T, user string) {
	cmd, status := f.command(t, user), 0
	if user != fleettest.Admin {
		status = 1
	}
	want, err := f.expectedExpiries(t, user, 30*24*time.Hour)
	list, gotErr := reportOf[fleet.ExpiryList](t, cmd, status, "certs", "--expiring", "30d")
	var got []string
	for _, e := range list.Items {
		got = append(got, fmt.Sprint(e.Cluster, " ", e.Namespace, " ", e.Object, " ", e.Subject, " ", e.NotAfter.Unix()))
	}
	noError(t, errors.Join(err, gotErr, sameRows("what expires", want, got)))
	noError(t, hasLine(cmd.Run(t, "certs", "-n", "shop"), "expired", "secret/gone", "CN=gone.shop"))
	if ownCredentials := strings.Contains(cmd.Try(t.Context(), "certs").Stdout, "cluster/new"); ownCredentials != (user == fleettest.Admin) && gatewayHoldsCredentials() {
		t.Errorf("the gateway's own credentials are listed: %t", ownCredentials)
	}
}
