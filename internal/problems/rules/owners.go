package rules

import (
	"encoding/json"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// subject is an object that a problem can be about.
type subject struct {
	fleetv1.ProblemObject
	resource string
	// gone means that it has been deleted. Its pods still have one problem, which is shown for one of them.
	gone bool
}

func kindOf(owner *metav1.OwnerReference) schema.GroupKind {
	return schema.FromAPIVersionAndKind(owner.APIVersion, owner.Kind).GroupKind()
}

// subjectOf returns the object that a suspect's finding is shown for: the workload of a pod, the CronJob of a Job, or else the
// suspect itself. It returns false while the member has yet to say.
func (j *judgement) subjectOf(s *Suspect) (_ subject, known bool) {
	own, isJob := s.subject(), s.resource == "jobs.batch" && !s.deleting
	if !s.isPod() && !isJob {
		return own, true
	}
	owner, found := j.owner(s.object.Namespace, s.controller)
	if !found || isJob && (owner.Kind != "CronJob" || owner.gone) {
		return own, true
	}
	var between metav1.ObjectMeta
	switch owner.resource {
	case "replicasets.apps":
		answer := j.ask(Question{appsv1.SchemeGroupVersion.WithResource("replicasets"), owner.Namespace, owner.Name, s.controller.UID})
		if answer.Pending {
			return own, false
		}
		between, owner.gone = answer.Metadata, answer.Missing
	case "jobs.batch":
		job, _ := j.Cached(batchv1.Resource("jobs"), owner.Namespace, owner.Name)
		_ = json.Unmarshal(jsonscan.Find(job, "metadata"), &between) // without it, the Job is the workload
	}
	if between.UID != "" && between.UID != s.controller.UID {
		owner.gone = true
	} else if top, found := j.owner(owner.Namespace, metav1.GetControllerOf(&between)); found && (owner.Kind != "Job" || top.Kind == "CronJob" && !top.gone) {
		return top, true
	}
	return owner, true
}

// owner accepts a reference only if it can mean an object in the namespace. An API server checks next to nothing of one.
func (j *judgement) owner(namespace string, reference *metav1.OwnerReference) (subject, bool) {
	if reference == nil {
		return subject{}, false
	}
	key := ownerKey{namespace, reference.APIVersion, reference.Kind, reference.Name, string(reference.UID)}
	owner, seen := j.owners[key]
	if !seen {
		if r, served := j.Resource(kindOf(reference)); served && r.Namespaced && len(validation.IsDNS1123Subdomain(reference.Name)) == 0 {
			text, known := j.Cached(r.GVR.GroupResource(), namespace, reference.Name)
			o := fleetv1.ProblemObject{APIVersion: r.GVR.GroupVersion().String(), Kind: r.Kind, Namespace: namespace, Name: reference.Name}
			owner = subject{ProblemObject: o, resource: r.GVR.GroupResource().String(), gone: known && text == nil}
			if uid := jsonscan.FindString(text, "metadata", "uid"); uid != "" && uid != string(reference.UID) { // a name can be used again
				owner.gone = true
			}
		}
		j.owners[key] = owner
	}
	return owner, owner.resource != ""
}

type ownerKey struct{ namespace, apiVersion, kind, name, uid string }

// hasUnreadyOwner reports whether an owner is not ready, and does not belong to a further one. Owners in a circle so hide nothing.
func (j *judgement) hasUnreadyOwner(namespace string, owner *metav1.OwnerReference) bool {
	const maxDepth = 8
	for depth := 0; owner != nil && depth < maxDepth; depth++ {
		s := j.unready[owner.UID]
		if s == nil || s.object.Namespace != namespace {
			return depth > 0
		}
		owner = s.controller
	}
	return owner == nil
}
