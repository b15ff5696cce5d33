package rules

import (
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

func deploymentMayBeTroubled(u *object.Unpacked) bool {
	return hasCondition(u, func(name, value []byte) bool {
		return string(name) == "Progressing" && string(value) == "False" || string(name) == "ReplicaFailure" && string(value) == "True"
	})
}

func noteDeployment(d *appsv1.Deployment, s *Suspect)   { s.template = d.Spec.Template.Labels }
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

// pastProgressDeadline trusts no condition that is about an earlier spec.
func pastProgressDeadline(d *appsv1.Deployment) []*Finding {
	for _, c := range d.Status.Conditions {
		if c.Type == appsv1.DeploymentProgressing && c.Status == corev1.ConditionFalse && cannotCreatePods(d) == nil {
			outdated := d.Status.ObservedGeneration != 0 && d.Status.ObservedGeneration < d.Generation
			f := finding(fleetv1.RolloutStuck, c.LastTransitionTime.Time, "the rollout makes no progress: %s", c.Message)
			if outdated {
				f.since, f.passing = time.Time{}, true
			}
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
	return lacksPods(s.Status.Replicas, *s.Spec.Replicas)
}

func daemonSetMayBeTroubled(u *object.Unpacked) bool {
	status := statusOf(u)
	return string(jsonscan.Find(status, "currentNumberScheduled")) != string(jsonscan.Find(status, "desiredNumberScheduled"))
}

func daemonSetLacksPods(d *appsv1.DaemonSet) []*Finding {
	if d.Status.CurrentNumberScheduled >= d.Status.DesiredNumberScheduled {
		return nil
	}
	return lacksPods(d.Status.CurrentNumberScheduled, d.Status.DesiredNumberScheduled)
}

func lacksPods(has, wants int32) []*Finding {
	return one(finding(fleetv1.RolloutStuck, time.Time{}, "it has %d of its %d pods, and makes no more", has, wants).ifLasting(true))
}

// jobFailed is over for a CronJob's Job once a later one has succeeded.
func jobFailed(job *batchv1.Job) []*Finding {
	for _, c := range job.Status.Conditions {
		if c.Type != batchv1.JobFailed || c.Status != corev1.ConditionTrue {
			continue
		}
		f := finding(fleetv1.JobFailed, c.LastTransitionTime.Time, "job %s has failed: %s", job.Name, c.Message)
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
