package rules

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// selectedNode is set by the scheduler on a claim that has waited for its first pod.
const selectedNode = "volume.kubernetes.io/selected-node"

func claimMayBeTroubled(u *object.Unpacked) bool {
	return jsonscan.FindString(statusOf(u), "phase") != string(corev1.ClaimBound)
}

// claimUnbound counts at once where nothing will make a volume, and never while the claim's class waits for a first pod. Its
// messages tell nothing of the class, which few callers may read.
func claimUnbound(claim *corev1.PersistentVolumeClaim) []*Finding {
	class, created := ptr.Deref(claim.Spec.StorageClassName, claim.Annotations[corev1.BetaStorageClassAnnotation]), claim.CreationTimestamp.Time
	switch {
	case claim.Status.Phase == corev1.ClaimBound:
		return nil
	case claim.Status.Phase == corev1.ClaimLost:
		return one(finding(fleetv1.ClaimUnbound, time.Time{}, "it has lost its volume %s", claim.Spec.VolumeName))
	case claim.Spec.VolumeName != "":
		return one(finding(fleetv1.ClaimUnbound, created, "it is not bound to its volume %s", claim.Spec.VolumeName).ifLasting(true))
	case class == "":
		return one(finding(fleetv1.ClaimUnbound, created, "it has no storage class, and no volume fits it"))
	}
	classes, hasPod := storagev1.Resource("storageclasses"), claim.Annotations[selectedNode] != ""
	hopeless := finding(fleetv1.ClaimUnbound, created, "it has no volume of the storage class %s", class)
	slow := *hopeless
	hopeless.confirmed = func(j *judgement) bool {
		text, known := j.Cached(classes, "", class)
		return known && text == nil
	}
	slow.confirmed = func(j *judgement) bool {
		text, known := j.Cached(classes, "", class)
		return hasPod || known && jsonscan.FindString(text, "volumeBindingMode") != string(storagev1.VolumeBindingWaitForFirstConsumer)
	}
	if hasPod { // it may have waited long for that
		slow.since = time.Time{}
	}
	return []*Finding{hopeless, slow.ifLasting(true)}
}
