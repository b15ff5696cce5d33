package rules

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

func isDeleting(u *object.Unpacked) bool {
	c := jsonscan.At(u.Text())
	if !c.Seek("metadata") || !c.EnterObject() {
		return false
	}
	// The labels come later, in the order of the struct as in that of the alphabet. Most of the metadata follows them.
	for key, ok := c.Key(); ok && string(key) != "labels" && string(key) != "managedFields"; key, ok = c.Key() {
		if value := c.Skip(); string(key) == "deletionTimestamp" {
			return string(value) != "null"
		}
	}
	return false
}

// stuckDeleting counts from the deletion timestamp, which lies at the end of a pod's grace period.
func stuckDeleting(o metav1.Object) []*Finding {
	due := o.GetDeletionTimestamp()
	if due == nil {
		return nil
	}
	f := finding(fleetv1.StuckDeleting, due.Time, "it was deleted, and is still there")
	if len(o.GetFinalizers()) > 0 {
		f = finding(fleetv1.StuckDeleting, due.Time, "its deletion waits for the finalizers %s", strings.Join(o.GetFinalizers(), ", "))
	}
	if uid := o.GetUID(); slices.Equal(o.GetFinalizers(), []string{metav1.FinalizerDeleteDependents}) {
		f.belongsElsewhere = func(j *judgement) bool { return j.deletingFor.Has(uid) }
	}
	f.passing, f.due = true, true
	return one(f)
}

// noteClaim and noteVolume leave a deletion that only Kubernetes' protection holds up to the pod or the claim that is being deleted too.
func noteClaim(claim *corev1.PersistentVolumeClaim, s *Suspect) {
	if own := (inNamespace{claim.Namespace, claim.Name}); s.deleting && slices.Contains(claim.Finalizers, "kubernetes.io/pvc-protection") {
		s.findings[0].belongsElsewhere = func(j *judgement) bool { return j.releasedClaims.Has(own) }
	}
}

func noteVolume(volume *corev1.PersistentVolume, s *Suspect) {
	if ref := volume.Spec.ClaimRef; s.deleting && ref != nil {
		claim := inNamespace{ref.Namespace, ref.Name}
		s.findings[0].belongsElsewhere = func(j *judgement) bool { return j.deletingClaims.Has(claim) }
	}
}

// noteNamespace quotes what the namespace's controller waits for. The cause is an object in it that is being deleted, or an APIService that fails discovery.
func noteNamespace(namespace *corev1.Namespace, s *Suspect) {
	var waits []string
	name, undiscovered := namespace.Name, false
	for _, c := range namespace.Status.Conditions {
		if c.Status == corev1.ConditionTrue {
			waits, undiscovered = append(waits, c.Message), undiscovered || c.Type == corev1.NamespaceDeletionDiscoveryFailure
		}
	}
	for _, f := range s.findings {
		if len(waits) > 0 {
			f.message = finding(f.reason, f.since, "its deletion waits: %s", strings.Join(waits, "; ")).message
		}
		f.belongsElsewhere = func(j *judgement) bool { return j.deletingIn.Has(name) || undiscovered && len(j.unavailable) > 0 }
	}
}
