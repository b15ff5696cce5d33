package inventory

import (
	"context"
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/inventory/inventorytest"
	"github.com/fleetgate/fleetgate/internal/inventory/source"
	"github.com/fleetgate/fleetgate/internal/member"
)

// uidBehind asks through the connection that callers get. It is empty if they get none.
func uidBehind(ctx context.Context, state *member.State) string {
	if state.Conn == nil {
		return ""
	}
	var namespace metav1.PartialObjectMetadata
	request := member.Request{AsGateway: true, Resource: corev1.SchemeGroupVersion.WithResource("namespaces"), Name: "default"}
	_ = state.Conn.ReadJSON(ctx, request, 1<<20, &namespace) // a closed connection has led nowhere
	return string(namespace.UID)
}

// requireOwnLabels fails the test if, after any change, a member leads elsewhere than its label "is" says.
func (r *rig) requireOwnLabels() (stop func()) {
	members := r.members
	return inventorytest.Run(r, func(ctx context.Context) error {
		for {
			changed := members.Changed()
			for _, m := range members.List() {
				state := m.State()
				if uid := uidBehind(ctx, state); uid != "" && uid != state.Cluster.Labels["is"] {
					return fmt.Errorf("cluster %s leads to %s, and has the labels %v", m.Name(), uid, state.Cluster.Labels)
				}
			}
			select {
			case <-changed:
			case <-ctx.Done():
				return nil
			}
		}
	})
}

func (r *rig) labelAs(name, uid string) {
	r.Helper()
	r.patch(name, fmt.Sprintf(`{"metadata": {"labels": {"is": %q}}}`, uid))
	r.await("the member's label", func() bool { return r.state(name).Cluster.Labels["is"] == uid })
}

func (r *rig) awaitLeadsTo(name, endpoint, uid string) {
	r.Helper()
	r.await(name+" to lead to "+uid, func() bool {
		m, ok := r.members.Get(name)
		return ok && m.State().Cluster.Spec.APIEndpoint == endpoint && uidBehind(r.Context(), m.State()) == uid
	})
}

func duplicatesAre(n int) func(*clusterv1alpha1.Cluster) bool {
	return func(c *clusterv1alpha1.Cluster) bool { return len(c.Status.Duplicates) == n }
}

func TestNoMemberEverServesUnderAnothersLabels(t *testing.T) {
	r, p, d := newRig(t, 0), newStub(t).showing("P").URL, newStub(t).showing("D").URL
	f := r.serve(entryAt("a", "prod", p), entryAt("a", "dev", d))
	r.labelAs("prod", "P")
	r.labelAs("dev", "D")
	defer r.requireOwnLabels()()

	f <- []source.Entry{entryAt("a", "prod", d), entryAt("a", "dev", p)}
	r.awaitCluster("prod", func(c *clusterv1alpha1.Cluster) bool { return c.Annotations[fleet.EntryAnnotation] == "a#dev" })
	r.awaitLeadsTo("prod", p, "P")
	r.awaitLeadsTo("dev", d, "D")

	f <- []source.Entry{entryAt("a", "prod", p+"/moved")}
	r.awaitNames("prod")
	r.awaitLeadsTo("prod", p+"/moved", "P")

	// The entry gets to the absent cluster, at an address that answers only once it has a mirror.
	late := newStub(t).showing("D")
	restore := late.failUID()
	f <- []source.Entry{entryAt("a", "prod", late.URL)}
	r.awaitCluster("prod", readyIs("StatusCollectionFailed", "which cluster it is"))
	restore()
	r.awaitLeadsTo("prod", late.URL, "D")
	if got := r.awaitAbsent(1)[0].Labels; got["is"] != "P" {
		t.Errorf("the labels kept are %v", got)
	}
}

func TestASlowDuplicateIsNamedButNeverServes(t *testing.T) {
	r, slow := newRig(t, 0), newStub(t).showing("P")
	release := slow.holdUID()
	r.serve(entryAt("a", "prod", newStub(t).showing("P").URL), entryAt("a", "copy", slow.URL))
	if state := r.state("copy"); state.Conn != nil || state.Health.Ready {
		t.Errorf("an entry that has not said which cluster it is has the state %+v", state)
	}
	r.awaitCluster("prod", readyIs("ClusterReady", ""))
	release()
	r.awaitCluster("prod", duplicatesAre(1))
	r.awaitNames("prod")
}

func TestARebuildIsSeenThroughEveryEntry(t *testing.T) {
	r, server := newRig(t, 0), newStub(t).showing("OLD")
	entries := []source.Entry{entryAt("a", "prod", server.URL), entryAt("a", "spare", server.URL+"/proxy")}
	f := r.serve(entries[0])
	r.patch("prod", `{"metadata": {"labels": {"env": "prod"}}}`)
	f <- entries
	before := r.awaitCluster("prod", duplicatesAre(1))

	// Only a new entry for the same address gives the gateway cause to look.
	server.showing("NEW")
	f <- append(entries, entryAt("a", "third", server.URL))
	after := r.awaitCluster("prod", func(c *clusterv1alpha1.Cluster) bool { return c.Status.KubeSystemUID == "NEW" && duplicatesAre(2)(c) })
	r.awaitNames("prod")
	if after.UID != before.UID || after.Labels["env"] != "prod" || after.Annotations[fleet.EntryAnnotation] != "a#prod" {
		t.Errorf("the mirror is now %+v", after.ObjectMeta)
	}
}

func TestAUsersClusterServesNothingOfAnotherCluster(t *testing.T) {
	r, mine := newRig(t, 0), newStub(t).showing("M")
	r.serve(entryAt("a", "prod", newStub(t).showing("P").URL))
	r.create(metav1.ObjectMeta{Name: "mine"}, clusterv1alpha1.ClusterSpec{APIEndpoint: mine.URL})
	r.awaitCluster("mine", func(c *clusterv1alpha1.Cluster) bool { return c.Status.KubeSystemUID == "M" })

	mine.showing("P").server.CloseClientConnections()
	if uid := uidBehind(r.Context(), r.state("mine")); uid != "" {
		t.Errorf("the Cluster leads to %s", uid)
	}
	r.awaitCluster("mine", readyIs("ClusterNotReachable", "leads to another cluster"))
	mine.showing("REBUILT")
	r.awaitLeadsTo("mine", mine.URL, "REBUILT")
}

func TestTheStatusListsABoundedNumberOfDuplicates(t *testing.T) {
	r, url := newRig(t, 0), newStub(t).showing("P").URL
	entries := []source.Entry{entryAt("a", "prod", url), entryAt("z", "Z", url+"/proxy")}
	for i := range maxListedDuplicates {
		entries = append(entries, entryAt("a", fmt.Sprintf("project-%d/api", i), url))
	}
	f := r.serve(entries[0])
	r.cluster("prod")
	f <- entries
	c := r.awaitCluster("prod", func(c *clusterv1alpha1.Cluster) bool { return c.Status.DuplicateCount == maxListedDuplicates+1 })
	if listed := c.Status.Duplicates; len(listed) != maxListedDuplicates || listed[0].Entry != "z#Z" {
		t.Errorf("%d duplicates are listed, beginning with %+v", len(listed), listed[0])
	}
	r.awaitNames("prod")
}

// In a rollout, a replica of this build follows a leader that writes no identities.
func TestAMirrorOfFormat1ServesWithoutALeader(t *testing.T) {
	r, url := newRig(t, 0), newStub(t).showing("P").URL
	for _, name := range []string{"prod", "twin"} {
		meta := metav1.ObjectMeta{Name: name}
		marks{key: entryKey{"test", "a#" + name}, unmarked: true}.writeTo(&meta)
		r.create(meta, clusterv1alpha1.ClusterSpec{APIEndpoint: url + "/" + name})
	}
	r.patch("prod", `{"metadata": {"labels": {"is": "P"}}}`)
	r.standby = true
	r.serve(entryAt("a", "prod", url+"/prod"), entryAt("a", "twin", url+"/twin"))
	r.awaitLeadsTo("prod", url+"/prod", "P")
	r.await("the twin to leave", func() bool { return len(r.members.List()) == 1 })
}
