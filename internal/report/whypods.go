package report

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/image"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/object/refs"
	"github.com/fleetgate/fleetgate/internal/view"
)

const maxPodsShown = 6

// podSet is the pods of an explanation's object.
type podSet struct {
	// owned says that the object is the pod, or controls the pods.
	owned    bool
	anyReady bool
	// first has those that are most in trouble.
	first []*corev1.Pod
	// names are NAMESPACE/NAME. uids also has those of the controllers between the object and its pods.
	names, nodes sets.Set[string]
	uids         sets.Set[types.UID]
}

// add keeps a pod if it is among the first. shown is the one that the problem names.
func (s *podSet) add(pod *corev1.Pod, shown string) {
	s.names.Insert(pod.Namespace + "/" + pod.Name)
	s.nodes.Insert(pod.Spec.NodeName)
	s.uids.Insert(pod.UID)
	s.anyReady = s.anyReady || slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool { return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue })
	rank := func(p *corev1.Pod) int {
		if p.Name == shown {
			return -1
		}
		return podRank(p)
	}
	i, _ := slices.BinarySearchFunc(s.first, pod, func(a, b *corev1.Pod) int {
		return cmp.Or(rank(a)-rank(b), b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	pod.ManagedFields = nil
	s.first, _ = firstOf(slices.Insert(s.first, i, pod), maxPodsShown)
}

// podRank is lower for a pod that is more in trouble.
func podRank(pod *corev1.Pod) int {
	switch state := stateOfPod(pod); {
	case pod.Status.Phase == corev1.PodSucceeded:
		return 4
	case state.Ready < state.Containers && slices.ContainsFunc(containersOf(pod), func(c corev1.ContainerStatus) bool { return failedRun(c) != nil }):
		return 0
	case state.Ready < state.Containers || pod.DeletionTimestamp != nil:
		return 1
	case state.Restarts > 0:
		return 2
	}
	return 3
}

func containersOf(pod *corev1.Pod) []corev1.ContainerStatus {
	return slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses)
}

func stateOfPod(pod *corev1.Pod) fleet.PodState {
	state := fleet.PodState{Namespace: pod.Namespace, Name: pod.Name, Containers: len(pod.Spec.Containers), Node: pod.Spec.NodeName, Created: pod.CreationTimestamp.UTC()}
	for i, c := range containersOf(pod) {
		isInit, reason := i < len(pod.Status.InitContainerStatuses), ""
		if isInit && slices.ContainsFunc(pod.Spec.InitContainers, func(spec corev1.Container) bool { return spec.Name == c.Name && spec.RestartPolicy != nil }) {
			isInit, state.Containers = false, state.Containers+1 // a sidecar
		}
		if state.Restarts += int(c.RestartCount); c.Ready && !isInit {
			state.Ready++
		}
		if waiting := c.State.Waiting; waiting != nil && waiting.Reason != "PodInitializing" {
			reason = waiting.Reason
		} else if end := c.State.Terminated; end != nil && end.ExitCode != 0 {
			reason = cmp.Or(end.Reason, fmt.Sprint("ExitCode:", end.ExitCode))
		}
		if reason != "" && isInit {
			reason = "Init:" + reason
		}
		state.Status = cmp.Or(state.Status, reason)
	}
	if pod.DeletionTimestamp != nil {
		state.Status = "Terminating"
	}
	state.Status = clip(cmp.Or(state.Status, pod.Status.Reason, string(pod.Status.Phase)))
	return state
}

// readPods leaves the part out for an object that can have no pods.
func (w *inquiry) readPods(ctx context.Context) {
	o := w.subject
	w.pods = podSet{names: sets.New[string](), nodes: sets.New[string](), uids: sets.New(o.meta.UID)}
	_, isWorkload := image.PodSpecPath(o.resource.GVR.GroupResource())
	isCustom := !refs.IsBuiltIn(o.resource.GVR.Group) && o.Namespace != ""
	shown, applies := "", true
	if p := w.fleetProblems.of(w.member.Name(), o.ObjectName); p != nil {
		shown = p.Pod
	}
	unknown := w.part(ctx, func(ctx context.Context, m *memberReader) {
		q := view.Query{Resource: corev1.SchemeGroupVersion.WithResource("pods"), Namespace: o.Namespace}
		keep := func(*corev1.Pod) bool { return true }
		visit := func(text []byte) error {
			pod := new(corev1.Pod)
			err := decodeInto(ctx, text, pod)
			if err == nil && keep(pod) {
				w.pods.add(pod, shown)
			}
			return err
		}
		switch name := o.typeName(); {
		case name == "nodes":
			q.FieldSelector = fields.OneTermEqualSelector("spec.nodeName", o.Name).String()
		case name == "configmaps", name == "secrets", name == "persistentvolumeclaims":
			keep = func(pod *corev1.Pod) (uses bool) {
				eachUsed(&pod.Spec, func(u usedObject) { uses = uses || u.is(usedObject{resource: o.resource, name: o.Name}) })
				return uses
			}
		case name != "services" && !isWorkload && !isCustom:
			applies = false
			return
		case o.text == nil:
			w.pods.owned = isWorkload
			m.addNote("they cannot be found without %s", o.Object)
			return
		case name == "pods":
			if err := visit(o.text); err != nil {
				m.addGap(w.member.Name(), name, fleet.GapUnavailable, err.Error())
			}
			return
		case name == "services":
			if q.LabelSelector = selectorOf(ctx, o); q.LabelSelector == "" {
				applies = false
				return
			}
		default:
			if isWorkload {
				q.LabelSelector = selectorOf(ctx, o)
			}
			keep = w.readControllers(ctx, m, q)
		}
		w.scan(ctx, m, q, visit)
	})
	count := w.pods.names.Len()
	w.pods.owned = isWorkload || isCustom && count > 0
	if !applies || isCustom && count+len(unknown) == 0 {
		return
	}
	w.result.Pods = &fleet.Part[fleet.PodState]{More: count - len(w.pods.first), Unknown: unknown}
	for _, pod := range w.pods.first {
		w.result.Pods.Items = append(w.result.Pods.Items, stateOfPod(pod))
	}
}

// selectorOf returns that of a Service or a workload, or "" if it has none.
func selectorOf(ctx context.Context, o *memberObject) string {
	var selector metav1.LabelSelector
	var into any = &selector
	if o.resource.GVR.Group == "" {
		into = &selector.MatchLabels
	}
	if decodeInto(ctx, jsonscan.Find(o.text, "spec", "selector"), into) != nil {
		return ""
	}
	parsed, err := metav1.LabelSelectorAsSelector(&selector)
	if err != nil {
		parsed = labels.Everything()
	}
	return parsed.String()
}

// readControllers finds those between a workload and its pods, and returns a test for such a pod.
func (w *inquiry) readControllers(ctx context.Context, m *memberReader, q view.Query) func(*corev1.Pod) bool {
	apps, jobs := appsv1.SchemeGroupVersion.WithResource, batchv1.SchemeGroupVersion.WithResource("jobs")
	var between []schema.GroupVersionResource
	switch o := w.subject; {
	case o.typeName() == "deployments.apps":
		between = append(between, apps("replicasets"))
	case o.typeName() == "cronjobs.batch":
		between = append(between, jobs)
	case !refs.IsBuiltIn(o.resource.GVR.Group):
		between = append(between, apps("deployments"), apps("statefulsets"), apps("daemonsets"), apps("replicasets"), jobs)
	}
	controllers, complete := sets.New(w.subject.meta.UID), true
	isControlled := func(meta *metav1.ObjectMeta) bool {
		ref := metav1.GetControllerOfNoCopy(meta)
		return ref != nil && controllers.Has(ref.UID)
	}
	for _, q.Resource = range between {
		complete = w.scan(ctx, m, q, func(text []byte) error {
			var meta metav1.ObjectMeta
			err := decodeInto(ctx, jsonscan.Find(text, "metadata"), &meta)
			if err == nil && isControlled(&meta) {
				controllers.Insert(meta.UID)
			}
			return err
		}) && complete
	}
	w.pods.uids = w.pods.uids.Union(controllers)
	return func(pod *corev1.Pod) bool {
		// For a caller who may not list ReplicaSets, the selector and the name that a Deployment gives them must do.
		ref := metav1.GetControllerOfNoCopy(pod)
		return isControlled(&pod.ObjectMeta) || !complete && w.subject.typeName() == "deployments.apps" && ref != nil &&
			ref.Kind == "ReplicaSet" && ref.Name == w.subject.Name+"-"+pod.Labels[appsv1.DefaultDeploymentUniqueLabelKey]
	}
}
