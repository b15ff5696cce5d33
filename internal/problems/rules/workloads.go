package rules

import (
	"slices"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

func deploymentMayBeTroubled(u *object.Unpacked) bool {
	status := statusOf(u)
	return string(jsonscan.Find(status, "replicas")) != string(jsonscan.Find(status, "updatedReplicas")) || hasCondition(u, func(name, value []byte) bool {
		return string(name) == "Progressing" && string(value) == "False" || string(name) == "ReplicaFailure" && string(value) == "True"
	})
}

func noteDeployment(d *appsv1.Deployment, s *Suspect) {
	s.template, s.rolling = d.Spec.Template.Labels, len(s.findings) == 0 && !d.Spec.Paused && d.Status.UpdatedReplicas < d.Status.Replicas
}

func noteStatefulSet(d *appsv1.StatefulSet, s *Suspect) { s.template = d.Spec.Template.Labels }
func noteDaemonSet(d *appsv1.DaemonSet, s *Suspect)     { s.template = d.Spec.Template.Labels }

// cannotCreatePods belongs to the quota that refuses the pods, if that is exhausted.
func cannotCreatePods(d *appsv1.Deployment) []*Finding {
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentReplicaFailure && c.Status == corev1.ConditionTrue {
			f := finding(fleetv1.RolloutStuck, c.LastTransitionTime.Time, "its pods are refused: %s", c.Message)
			if _, rest, found := strings.Cut(c.Message, "exceeded quota: "); found {
				name, _, _ := strings.Cut(rest, ",")
				quota := inNamespace{d.Namespace, name}
				f.belongsElsewhere = func(j *judgement) bool { return j.exhausted.Has(quota) }
			}
			return one(f)
		}
	}
	return nil
}

// pastProgressDeadline trusts no condition that is about an earlier spec. It belongs to the node or the claim that holds its pods up.
func pastProgressDeadline(d *appsv1.Deployment) []*Finding {
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentProgressing && c.Status == corev1.ConditionFalse && cannotCreatePods(d) == nil {
			outdated := d.Status.ObservedGeneration != 0 && d.Status.ObservedGeneration < d.Generation
			f := finding(fleetv1.RolloutStuck, c.LastTransitionTime.Time, "the rollout makes no progress: %s", c.Message)
			if outdated {
				f.since, f.passing = time.Time{}, true
			}
			pods := inNamespace{d.Namespace, d.Name}
			f.belongsElsewhere = func(j *judgement) bool { return j.podsElsewhere.Has(pods) }
			return one(f)
		}
	}
	return nil
}

func statefulSetMayBeTroubled(u *object.Unpacked) bool {
	spec, found := u.Field("spec")
	return !found || !spec.Seek("replicas") || string(spec.Skip()) != string(jsonscan.Find(statusOf(u), "replicas"))
}

// statefulSetLacksPods is for one that makes no further pod, although it waits for none. It has no condition that says so.
func statefulSetLacksPods(s *appsv1.StatefulSet) []*Finding {
	if s.Spec.Replicas == nil || s.Status.Replicas >= *s.Spec.Replicas || s.Status.AvailableReplicas < s.Status.Replicas {
		return nil
	}
	return lacksPods(fleetv1.RolloutStuck, s.Namespace, s.Status.Replicas, *s.Spec.Replicas)
}

func daemonSetMayBeTroubled(u *object.Unpacked) bool {
	status := statusOf(u)
	return string(jsonscan.Find(status, "currentNumberScheduled")) != string(jsonscan.Find(status, "desiredNumberScheduled"))
}

func daemonSetLacksPods(d *appsv1.DaemonSet) []*Finding {
	if d.Status.CurrentNumberScheduled >= d.Status.DesiredNumberScheduled {
		return nil
	}
	return lacksPods(fleetv1.RolloutStuck, d.Namespace, d.Status.CurrentNumberScheduled, d.Status.DesiredNumberScheduled)
}

// lacksPods belongs to any exhausted quota of the namespace, since the workload does not say who refuses its pods.
func lacksPods(reason fleetv1.ProblemReason, namespace string, has, wants int32) []*Finding {
	f := finding(reason, time.Time{}, "it has %d of its %d pods, and makes no more", has, wants)
	f.belongsElsewhere = func(j *judgement) bool { return j.exhausted.Has(inNamespace{namespace: namespace}) }
	return one(f.ifLasting(true))
}

func jobMayBeTroubled(u *object.Unpacked) bool {
	status := statusOf(u)
	return jsonscan.Find(status, "active") == nil && jsonscan.Find(status, "succeeded") == nil || withCondition("Failed", "True")(u)
}

// jobLacksPods is for one that its controller has started, and that has never had a pod.
func jobLacksPods(job *batchv1.Job) []*Finding {
	status, wants := job.Status, ptr.Deref(job.Spec.Parallelism, 1)
	if status.StartTime == nil || status.Active+status.Succeeded+status.Failed > 0 || wants == 0 ||
		slices.ContainsFunc(status.Conditions, func(c batchv1.JobCondition) bool { return c.Status == corev1.ConditionTrue }) {
		return nil
	}
	found := lacksPods(fleetv1.CannotStart, job.Namespace, 0, wants)
	found[0].since, found[0].message = status.StartTime.Time, "job "+job.Name+" makes no pod"
	return found
}

// jobFailed is over for a CronJob's Job once a later one has succeeded.
func jobFailed(job *batchv1.Job) []*Finding {
	for _, c := range job.Status.Conditions {
		if c.Type != batchv1.JobFailed || c.Status != corev1.ConditionTrue {
			continue
		}
		f := finding(fleetv1.JobFailed, c.LastTransitionTime.Time, "job %s has failed: %s", job.Name, c.Message)
		f.final = true
		if owner, namespace, created := metav1.GetControllerOf(job), job.Namespace, job.CreationTimestamp.Time; owner != nil && owner.Kind == "CronJob" {
			f.confirmed = func(j *judgement) bool {
				cronJob, _ := j.Cached(batchv1.Resource("cronjobs"), namespace, owner.Name)
				succeeded, err := time.Parse(time.RFC3339, jsonscan.FindString(cronJob, "status", "lastSuccessfulTime"))
				return err != nil || !succeeded.After(created)
			}
		}
		return one(f)
	}
	return nil
}
