package workload

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// deploymentStep is what one change does to a Deployment. The steps follow each other in this order, again and again.
type deploymentStep int

const (
	// A deployer sets a new image, and the controller reports four times on the rollout.
	imageSet deploymentStep = iota
	rolloutBegun
	rolloutSurged
	rolloutHalfDone
	rolloutDone
	// The deployer sets another number of replicas, and the controller reports twice.
	scaled
	scalingSeen
	scalingDone
	deploymentSteps
)

const revisionAnnotation = "deployment.kubernetes.io/revision"

// changingDeployment is a Deployment on its way through its changes.
type changingDeployment struct {
	*appsv1.Deployment
	seed     uint64
	revision int
	// deployed and reported are the times of the last writes by the deployer and by the controller.
	deployed, reported metav1.Time
}

// DeploymentOf returns the Deployment of a workload's first pod as an API server has it, after that many Changes.
func DeploymentOf(p Pod) *appsv1.Deployment {
	d := &changingDeployment{Deployment: Deployment(p.Workload), seed: p.ofReplicaSet(17)}
	d.Namespace, d.UID, d.ResourceVersion = p.Namespace(), types.UID(UID(p.Cluster+p.App())), strconv.Itoa(p.Version)
	d.CreationTimestamp = metav1.NewTime(time.Unix(p.moment(0), 0))
	d.setDefaults()
	// A first round of steps leaves it rolled out.
	for n := range int(deploymentSteps) + p.Changes {
		d.take(deploymentStep(n)%deploymentSteps, n)
	}
	d.Annotations = map[string]string{revisionAnnotation: strconv.Itoa(d.revision)}
	d.ManagedFields = []metav1.ManagedFieldsEntry{
		managedBy("deployer", "", d.deployed, d.specFields()), managedBy("kube-controller-manager", "status", d.reported, d.statusFields()),
	}
	slices.SortStableFunc(d.ManagedFields, func(a, b metav1.ManagedFieldsEntry) int { return a.Time.Compare(b.Time.Time) })
	return d.Deployment
}

func (d *changingDeployment) setDefaults() {
	quarter, pod := new(intstr.FromString("25%")), &d.Spec.Template.Spec
	d.Spec.Strategy = appsv1.DeploymentStrategy{Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &appsv1.RollingUpdateDeployment{MaxUnavailable: quarter, MaxSurge: quarter}}
	d.Spec.RevisionHistoryLimit, d.Spec.ProgressDeadlineSeconds = new(int32(10)), new(int32(600))
	pod.RestartPolicy, pod.DNSPolicy, pod.SchedulerName = corev1.RestartPolicyAlways, corev1.DNSClusterFirst, corev1.DefaultSchedulerName
	pod.TerminationGracePeriodSeconds, pod.SecurityContext = new(int64(corev1.DefaultTerminationGracePeriodSeconds)), &corev1.PodSecurityContext{}
	for i := range pod.Containers {
		c := &pod.Containers[i]
		c.ImagePullPolicy, c.Ports[0].Protocol = corev1.PullIfNotPresent, corev1.ProtocolTCP
		c.TerminationMessagePath, c.TerminationMessagePolicy = corev1.TerminationMessagePathDefault, corev1.TerminationMessageReadFile
	}
	d.Status.Conditions = []appsv1.DeploymentCondition{
		{Type: appsv1.DeploymentProgressing, Status: corev1.ConditionTrue, LastTransitionTime: d.CreationTimestamp}, {Type: appsv1.DeploymentAvailable},
	}
}

// take makes the nth change.
func (d *changingDeployment) take(step deploymentStep, n int) {
	now, random, want := metav1.NewTime(time.Unix(changeTime(d.seed, n), 0)), mix(d.seed^uint64(n)), *d.Spec.Replicas
	surge := (want + 3) / 4
	switch step {
	case imageSet:
		d.Spec.Template.Spec.Containers[0].Image = string(appendHex([]byte("registry.example.com/shop/"+d.Name+"@sha256:"), random, 64))
	case rolloutBegun:
		d.revision++
		d.count(want, 0, want)
		d.progress(now, "NewReplicaSetCreated", "Created new replica set %q")
	case rolloutSurged:
		d.count(want+surge, surge, want)
		d.progress(now, "ReplicaSetUpdated", "ReplicaSet %q is progressing.")
	case rolloutHalfDone:
		d.count(want+surge, (want+surge+1)/2, want-want/4)
		d.progress(now, "ReplicaSetUpdated", "ReplicaSet %q is progressing.")
	case rolloutDone:
		d.count(want, want, want)
		d.progress(now, "NewReplicaSetAvailable", "ReplicaSet %q has successfully progressed.")
	case scaled:
		d.Spec.Replicas = new(1 + (want+int32(random%49))%50)
	case scalingSeen:
		d.count(max(want, d.Status.Replicas), max(want, d.Status.Replicas), d.Status.ReadyReplicas)
	case scalingDone:
		d.count(want, want, want)
	}
	if step == imageSet || step == scaled {
		d.Generation, d.deployed = d.Generation+1, now
		return
	}
	d.Status.ObservedGeneration, d.reported = d.Generation, now
	status, reason, message := corev1.ConditionTrue, "MinimumReplicasAvailable", "Deployment has minimum availability."
	if d.Status.AvailableReplicas < want-want/4 {
		status, reason, message = corev1.ConditionFalse, "MinimumReplicasUnavailable", "Deployment does not have minimum availability."
	}
	if c := &d.Status.Conditions[1]; c.Status != status {
		c.Status, c.Reason, c.Message, c.LastUpdateTime, c.LastTransitionTime = status, reason, message, now, now
	}
}

func (d *changingDeployment) count(all, updated, ready int32) {
	s := &d.Status
	s.Replicas, s.UpdatedReplicas, s.ReadyReplicas, s.AvailableReplicas, s.UnavailableReplicas = all, updated, ready, ready, all-ready
}

// progress takes a message with a place for the name of the newest ReplicaSet.
func (d *changingDeployment) progress(now metav1.Time, reason, message string) {
	c := &d.Status.Conditions[0]
	c.Reason, c.Message, c.LastUpdateTime = reason, fmt.Sprintf(message, appendHex([]byte(d.Name+"-"), d.seed+uint64(d.revision), 10)), now
}

func managedBy(manager, subresource string, at metav1.Time, fields string) metav1.ManagedFieldsEntry {
	return metav1.ManagedFieldsEntry{
		Manager: manager, Operation: metav1.ManagedFieldsOperationUpdate, APIVersion: "apps/v1", Time: &at, Subresource: subresource,
		FieldsType: "FieldsV1", FieldsV1: &metav1.FieldsV1{Raw: []byte(fields)},
	}
}

// leaves returns the members that stand for some fields without parts, in managedFields.
func leaves(names ...string) string { return `"f:` + strings.Join(names, `":{},"f:`) + `":{}` }

// keyed returns the member that stands for one element of a list.
func keyed(key, value, members string) string {
	return fmt.Sprintf(`"k:{\"%s\":\"%s\"}":{".":{},%s}`, key, value, members)
}

func sorted(members []string) string {
	slices.Sort(members)
	return strings.Join(members, ",")
}

func (d *changingDeployment) specFields() string {
	var containers []string
	for _, c := range d.Spec.Template.Spec.Containers {
		var env []string
		for _, e := range c.Env {
			env = append(env, keyed("name", e.Name, leaves("name", "value")))
		}
		containers = append(containers, keyed("name", c.Name, fmt.Sprintf(
			`"f:env":{".":{},%s},%s,"f:ports":{".":{},"k:{\"containerPort\":%d,\"protocol\":\"TCP\"}":{".":{},%s}},"f:resources":{".":{},"f:requests":{".":{},%s}},%s`,
			sorted(env), leaves("image", "imagePullPolicy", "name"), c.Ports[0].ContainerPort, leaves("containerPort", "protocol"),
			leaves("cpu", "memory"), leaves("terminationMessagePath", "terminationMessagePolicy"))))
	}
	return fmt.Sprintf(`{"f:metadata":{"f:labels":{".":{},%s}},"f:spec":{%s,"f:strategy":{"f:rollingUpdate":{".":{},%s},"f:type":{}},`+
		`"f:template":{"f:metadata":{"f:annotations":{".":{},"f:checksum/config":{}},"f:labels":{".":{},"f:app":{}}},"f:spec":{"f:containers":{%s},%s}}}}`,
		leaves("app", "team"), leaves("progressDeadlineSeconds", "replicas", "revisionHistoryLimit", "selector"), leaves("maxSurge", "maxUnavailable"),
		sorted(containers), leaves("dnsPolicy", "restartPolicy", "schedulerName", "securityContext", "terminationGracePeriodSeconds"))
}

func (d *changingDeployment) statusFields() string {
	condition, counts := leaves("lastTransitionTime", "lastUpdateTime", "message", "reason", "status", "type"), []string{"observedGeneration", "readyReplicas", "replicas"}
	if d.Status.UnavailableReplicas > 0 {
		counts = append(counts, "unavailableReplicas")
	}
	if d.Status.UpdatedReplicas > 0 {
		counts = append(counts, "updatedReplicas")
	}
	return fmt.Sprintf(`{"f:metadata":{"f:annotations":{".":{},%s}},"f:status":{"f:availableReplicas":{},"f:conditions":{".":{},%s,%s},%s}}`,
		leaves(revisionAnnotation), keyed("type", "Available", condition), keyed("type", "Progressing", condition), leaves(counts...))
}
