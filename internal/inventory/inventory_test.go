package inventory

import (
	"context"
	"fmt"
	"net/netip"
	"reflect"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
)

func readyIs(reason, message string) func(*clusterv1alpha1.Cluster) bool {
	return func(c *clusterv1alpha1.Cluster) bool {
		ready := meta.FindStatusCondition(c.Status.Conditions, "Ready")
		return ready != nil && ready.Reason == reason && strings.Contains(ready.Message, message) &&
			(ready.Status == metav1.ConditionTrue) == (reason == "ClusterReady")
	}
}

func TestNamesStayWithTheirClusters(t *testing.T) {
	r, url, urlB := newRig(t, 0), newStub(t).URL, newStub(t).showing("b").URL
	a, b, c := entryAt("a", "default", url+"/a"), entryAt("b", "default", urlB+"/b"), entryAt("c", "default", url+"/c")
	nameB, nameC := derivedName("default", b.Endpoint), derivedName("default", c.Endpoint)

	f := r.serve(a)
	r.awaitNames("default") // if both came at once, neither would get the plain name
	f <- []source.Entry{b, a}
	r.awaitNames("default", nameB)
	if got := r.cluster(nameB); got.Spec.APIEndpoint != b.Endpoint || got.Annotations[fleet.AliasAnnotation] != "default" {
		t.Fatalf("got %+v", got.ObjectMeta)
	}
	uid := r.cluster(nameB).UID

	// The plain name falls free, and neither the entry that stays nor a newcomer takes it.
	r.serve(c, b)
	r.awaitNames(nameB, nameC)

	b.ID = "moved#default"
	r.serve(b)
	r.awaitNames(nameB)
	r.awaitCluster(nameB, func(c *clusterv1alpha1.Cluster) bool { return c.Annotations[fleet.EntryAnnotation] == b.ID })

	b = entryAt("moved", "default", urlB+"/new-address")
	r.serve(b)
	if got := r.awaitCluster(nameB, func(c *clusterv1alpha1.Cluster) bool { return c.Spec.APIEndpoint == b.Endpoint }); got.UID != uid {
		t.Fatal("the mirror was made again")
	}
	r.awaitNames(nameB)
}

func TestMirrorKeepsWhatUsersSetAndIgnoresTheirEndpoint(t *testing.T) {
	r, home, elsewhere := newRig(t, 0), newStub(t), newStub(t)
	entry := entryAt("a", "East", home.URL)
	entry.CredentialType = clusterv1alpha1.CredentialServiceAccountToken
	name := derivedName("East", home.URL)
	r.serve(entry)
	made := r.awaitCluster(name, readyIs("ClusterReady", ""))
	conn := r.state(name).Conn

	r.patch(name, fmt.Sprintf(`{
		"metadata": {"labels": {"env": "prod", %q: null}, "annotations": {%q: "mine", %q: null, %q: null, %q: null}},
		"spec": {"region": "north", "apiEndpoint": %[6]q, "proxyURL": %[6]q, "impersonatorSecretRef": {"namespace": "a", "name": "b"}}}`,
		fleet.SourceLabel, fleet.AliasAnnotation, fleet.MirrorAnnotation, fleet.EntryAnnotation, fleet.IdentityAnnotation, elsewhere.URL))
	made.Labels["env"], made.Annotations[fleet.AliasAnnotation], made.Spec.Region = "prod", "mine", "north"
	delete(made.Annotations, inheritedAnnotation)
	restored := func(c *clusterv1alpha1.Cluster) bool {
		return sameDeclaration(&c.ObjectMeta, &made.ObjectMeta, c.Spec, made.Spec)
	}
	r.awaitCluster(name, restored)
	r.await("the member's label", func() bool { return r.state(name).Cluster.Labels["env"] == "prod" })
	if r.state(name).Conn != conn {
		t.Error("editing the mirror rebuilt the connection")
	}

	r.stop()
	r.patch(name, fmt.Sprintf(`{"spec": {"apiEndpoint": %q}}`, elsewhere.URL))
	r.serve(entry)
	before := r.awaitCluster(name, restored)
	r.await("a health check", func() bool { return r.state(name).Health.Ready })
	if elsewhere.saw("from-source") || !home.saw("from-source") {
		t.Error("the credential went to the wrong place")
	}

	r.must(r.registry.Clusters.Delete(t.Context(), name, metav1.DeleteOptions{}))
	r.awaitCluster(name, func(c *clusterv1alpha1.Cluster) bool { return c.UID != before.UID })
	r.awaitNames(name)
}

func TestUsersClustersAreLeftAlone(t *testing.T) {
	r, theirs, mine := newRig(t, 0), newStub(t), newStub(t)
	spec := clusterv1alpha1.ClusterSpec{APIEndpoint: mine.URL}
	r.create(metav1.ObjectMeta{Name: "east", Labels: map[string]string{fleet.SourceLabel: "test"}}, spec)
	r.serve(entryAt("a", "east", theirs.URL))
	name := derivedName("east", theirs.URL)
	r.create(metav1.ObjectMeta{Name: "copy", Labels: r.cluster(name).Labels, Annotations: r.cluster(name).Annotations}, spec)
	r.awaitNames("east", "copy", name)

	// A source that is configured but unread removes nothing, and holds back the sync.
	r.restart(Options{Sources: []source.Source{make(feed)}})
	r.awaitCluster(name, readyIs("StatusCollectionFailed", `"test"`))
	r.awaitNames("east", "copy", name)
	if r.members.Synced() {
		t.Error("synced before the source was read")
	}

	r.restart(Options{})
	r.awaitNames("east", "copy")
	r.await("sync", r.members.Synced)
	if got := r.awaitCluster("copy", readyIs("ClusterReady", "")); got.Spec.APIEndpoint != mine.URL || mine.saw("from-source") {
		t.Errorf("a user's Cluster was taken over: %+v", got.Spec)
	}
}

func TestSecretsApplyLive(t *testing.T) {
	r, server := newRig(t, 0), newStub(t)
	r.restart(Options{})
	r.create(metav1.ObjectMeta{Name: "east"}, clusterv1alpha1.ClusterSpec{
		APIEndpoint: server.URL, SecretRef: &clusterv1alpha1.LocalSecretReference{Namespace: "ns", Name: "east"},
	})
	r.awaitCluster("east", readyIs("StatusCollectionFailed", "ns/east"))

	secrets := r.core.CoreV1().Secrets("ns")
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "east"}, StringData: map[string]string{"token": "one"}}
	_, err := secrets.Create(t.Context(), secret, metav1.CreateOptions{})
	r.must(err)
	r.awaitCluster("east", readyIs("ClusterReady", ""))

	conn := r.state("east").Conn
	r.patch("east", `{"metadata": {"labels": {"env": "prod"}}, "spec": {"region": "north"}}`)
	r.await("the member's label", func() bool { return r.state("east").Cluster.Labels["env"] == "prod" })
	if r.state("east").Conn != conn {
		t.Error("a label rebuilt the connection")
	}

	secret.StringData["token"] = "two"
	_, err = secrets.Update(t.Context(), secret, metav1.UpdateOptions{})
	r.must(err)
	r.await("the new token", func() bool { return server.saw("two") })

	r.must(secrets.Delete(t.Context(), "east", metav1.DeleteOptions{}))
	r.await("the connection to close", func() bool { return r.state("east").Conn == nil })
}

// noWrites fails the test on a status write.
type noWrites struct {
	ClusterWriter
	t *testing.T
}

func (w noWrites) UpdateStatus(_ context.Context, c *clusterv1alpha1.Cluster, _ metav1.UpdateOptions) (*clusterv1alpha1.Cluster, error) {
	w.t.Errorf("wrote %+v", c.Status)
	return c, nil
}

func TestStatus(t *testing.T) {
	r := newRig(t, 0)
	r.serve(entryAt("a", "east", newStub(t).URL), source.Entry{ID: "a#bad", Name: "bad", Problem: "no server \xff"})
	r.awaitCluster("east", readyIs("ClusterReady", ""))
	r.patch("east", `{"status": {"kubernetesVersion": "wrong", "nodeSummary": {"totalNum": 3}}}`, "status")

	east := r.awaitCluster("east", func(c *clusterv1alpha1.Cluster) bool { return c.Status.KubernetesVersion == "v1.34.0" })
	want := []clusterv1alpha1.APIEnablement{{GroupVersion: "v1", Resources: []clusterv1alpha1.APIResource{{Name: "pods", Kind: "Pod"}}}}
	complete := meta.FindStatusCondition(east.Status.Conditions, "CompleteAPIEnablements")
	if !reflect.DeepEqual(east.Status.APIEnablements, want) || east.Status.NodeSummary == nil ||
		complete.Reason != "Partial" || !strings.Contains(complete.Message, "metrics.k8s.io/v1beta1") {
		t.Errorf("got %+v", east.Status)
	}

	quiet := &reporter{Inventory: &Inventory{opts: Options{Writer: noWrites{t: t}}}}
	for _, c := range []*clusterv1alpha1.Cluster{east, r.awaitCluster("bad", readyIs("StatusCollectionFailed", "no server"))} {
		r.must(quiet.report(t.Context(), observation{cluster: c, state: r.state(c.Name)}))
	}

	r.restart(Options{DisableStatus: true})
	r.create(metav1.ObjectMeta{Name: "theirs"}, clusterv1alpha1.ClusterSpec{APIEndpoint: newStub(t).URL})
	r.awaitNames("theirs")
	r.await("a health check", func() bool { return r.state("theirs").Health.Ready })
	r.stop()
	if got := r.cluster("theirs").Status; len(got.Conditions) > 0 {
		t.Errorf("status was written although it is turned off: %+v", got)
	}
}

func TestGatewayIsNeverItsOwnMember(t *testing.T) {
	r, own, f := newRig(t, 0), newStub(t), make(feed)
	r.restart(Options{Sources: []source.Source{f}, Self: Self{Address: netip.MustParseAddrPort(strings.TrimPrefix(own.URL, "https://"))}})
	r.create(metav1.ObjectMeta{Name: "loop"}, clusterv1alpha1.ClusterSpec{APIEndpoint: own.URL + "/fleet"})
	f <- []source.Entry{entryAt("a", "fleet", own.URL+"/fleet"), entryAt("a", "east", newStub(t).URL)}
	r.awaitCluster("loop", readyIs("StatusCollectionFailed", "this gateway"))
	r.awaitNames("east", "loop")
}

func TestFullRegistryStillSyncs(t *testing.T) {
	r, url := newRig(t, 1), newStub(t).URL
	r.create(metav1.ObjectMeta{Name: "first"}, clusterv1alpha1.ClusterSpec{APIEndpoint: url})
	r.serve(entryAt("a", "second", url+"/second"))
	r.awaitNames("first")
	r.must(r.registry.Clusters.Delete(t.Context(), "first", metav1.DeleteOptions{}))
	r.awaitNames("second")
}

func TestManyEntriesAreAllMembersWhenSynced(t *testing.T) {
	r, url := newRig(t, 0), newStub(t).URL
	entries := make([]source.Entry, 2*parallelWrites+1) // more than can be written at once
	for i := range entries {
		entries[i] = entryAt("a", fmt.Sprintf("Cluster_%d", i), fmt.Sprint(url, "/", i))
	}
	r.serve(entries...)
	if got := len(r.members.List()); got != len(entries) {
		t.Fatalf("synced with %d of %d members", got, len(entries))
	}
	for _, m := range r.members.List() {
		r.awaitCluster(m.Name(), readyIs("ClusterReady", ""))
	}
}
