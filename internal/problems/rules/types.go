package rules

import (
	"bytes"
	"encoding/json"
	"errors"
	"regexp"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// maxParts bounds the memory of decoding: two bytes of JSON can stand for a struct of hundreds.
const maxParts = 200_000

// hugeNumber matches a value that would take minutes to parse as a quantity. No API server sends one.
var hugeNumber = regexp.MustCompile(`(":"?)[-+]?(?:[0-9.]+[eE][-+]?[0-9]{3,}|[0-9.]{100,}[a-zA-Z]*)(["},])`)

// A Type is the rules for one resource.
type Type struct {
	Resource member.Resource
	// mayBeTroubled must be true for each object in which a rule can find something. Nil means that only deletions are looked at.
	mayBeTroubled func(*object.Unpacked) bool
	examine       func(text []byte, s *Suspect, pods Pods) error
}

// Builtin returns the types of Kubernetes that are checked. Pods come first.
func Builtin() []Type {
	core, apps, batch := corev1.SchemeGroupVersion.WithResource, appsv1.SchemeGroupVersion.WithResource, batchv1.SchemeGroupVersion.WithResource
	apiServices := schema.GroupVersionResource{Group: "apiregistration.k8s.io", Version: "v1", Resource: "apiservices"}
	deletions := rulesOf[metav1.PartialObjectMetadata](nil)
	return []Type{
		{namespaced(core("pods"), "Pod"), podMayBeTroubled,
			rulesOf(notePod, killedForMemory, crashLoop, imageNotPulled, cannotStart, volumeSourceMissing, unschedulable, neverReady)},
		{clusterScoped(core("nodes"), "Node"), nodeMayBeTroubled, rulesOf(nil, nodeNotReady, nodeUnderPressure)},
		{namespaced(apps("deployments"), "Deployment"), deploymentMayBeTroubled, rulesOf(noteDeployment, cannotCreatePods, pastProgressDeadline)},
		{namespaced(apps("statefulsets"), "StatefulSet"), statefulSetMayBeTroubled, rulesOf(noteStatefulSet, statefulSetLacksPods)},
		{namespaced(apps("daemonsets"), "DaemonSet"), daemonSetMayBeTroubled, rulesOf(noteDaemonSet, daemonSetLacksPods)},
		{namespaced(batch("jobs"), "Job"), jobMayBeTroubled, rulesOf(nil, jobFailed, jobLacksPods)},
		{namespaced(batch("cronjobs"), "CronJob"), nil, deletions},
		{namespaced(core("services"), "Service"), nil, examineService},
		{namespaced(core("persistentvolumeclaims"), "PersistentVolumeClaim"), claimMayBeTroubled, rulesOf(noteClaim, claimUnbound)},
		{clusterScoped(storagev1.SchemeGroupVersion.WithResource("storageclasses"), "StorageClass"), nil, deletions},
		{namespaced(core("resourcequotas"), "ResourceQuota"), always, rulesOf(nil, quotaExhausted)},
		{clusterScoped(apiServices, "APIService"), withCondition("Available", "False"), rulesOf(noteAPIService, apiServiceUnavailable)},
		{clusterScoped(core("namespaces"), "Namespace"), nil, rulesOf(noteNamespace)},
		{namespaced(core("configmaps"), "ConfigMap"), nil, deletions},
		{clusterScoped(core("persistentvolumes"), "PersistentVolume"), nil, rulesOf(noteVolume)},
		{namespaced(networkingv1.SchemeGroupVersion.WithResource("ingresses"), "Ingress"), nil, deletions},
	}
}

// Custom returns the rules for any other type.
func Custom(r member.Resource) Type {
	return Type{r, withCondition("Ready", "False"), rulesOf(nil, notReady)}
}

func namespaced(gvr schema.GroupVersionResource, kind string) member.Resource {
	return member.Resource{GVR: gvr, Kind: kind, Namespaced: true, Verbs: []string{"get", "list", "watch"}}
}

func clusterScoped(gvr schema.GroupVersionResource, kind string) member.Resource {
	r := namespaced(gvr, kind)
	r.Namespaced = false
	return r
}

// MayBeTroubled reports whether an object is worth examining. It decodes nothing. A Service also is if LacksEndpoints says so.
func (t *Type) MayBeTroubled(u *object.Unpacked) bool {
	return isDeleting(u) || t.mayBeTroubled != nil && t.mayBeTroubled(u)
}

// statusOf returns the text from the start of an object's status on, or an empty object.
func statusOf(u *object.Unpacked) []byte {
	if status, found := u.Field("status"); found {
		return status.Text[status.Pos:]
	}
	return []byte("{}")
}

// Examine runs the rules, and returns nil if they find nothing. It fails for an object that is not of its type.
func (t *Type) Examine(o *object.Object, u *object.Unpacked, pods Pods) (*Suspect, error) {
	u.Unpack(o)
	if bytes.Count(u.Text(), []byte(",")) > maxParts {
		return nil, errors.New("it has too many parts")
	}
	r := t.Resource
	s := &Suspect{
		object:   fleetv1.ProblemObject{APIVersion: r.GVR.GroupVersion().String(), Kind: r.Kind, Namespace: o.Namespace(), Name: o.Name()},
		resource: r.GVR.GroupResource().String(),
	}
	if err := t.examine(u.Text(), s, pods); err != nil || len(s.findings) == 0 && !s.rolling {
		return nil, err
	}
	return s, nil
}

// rulesOf returns a Type's examine. note, if set, adds what the rules of other objects need to know. An object that is being
// deleted is expected to fail in any way, so only its deletion is judged.
func rulesOf[T any, P interface {
	*T
	metav1.Object
}](note func(P, *Suspect), rules ...func(P) []*Finding) func([]byte, *Suspect, Pods) error {
	return func(text []byte, s *Suspect, _ Pods) error {
		o := P(new(T))
		if err := json.Unmarshal(hugeNumber.ReplaceAll(text, []byte("${1}0${2}")), o); err != nil {
			return err
		}
		s.uid, s.controller, s.deleting = o.GetUID(), metav1.GetControllerOf(o), o.GetDeletionTimestamp() != nil
		for _, entry := range o.GetManagedFields() {
			if entry.Time != nil && entry.Time.After(s.written) {
				s.written = entry.Time.Time
			}
		}
		s.findings = stuckDeleting(o)
		for _, rule := range rules {
			if !s.deleting {
				s.findings = append(s.findings, rule(o)...)
			}
		}
		if note != nil {
			note(o, s)
		}
		return nil
	}
}

func one(f *Finding) []*Finding { return []*Finding{f} }

func always(*object.Unpacked) bool { return true }

// withCondition returns a mayBeTroubled for the objects that have a condition.
func withCondition(name, value string) func(*object.Unpacked) bool {
	return func(u *object.Unpacked) bool {
		return hasCondition(u, func(n, v []byte) bool { return string(n) == name && string(v) == value })
	}
}

func hasCondition(u *object.Unpacked, matches func(name, value []byte) bool) bool {
	for c := range jsonscan.Elements(jsonscan.Find(statusOf(u), "conditions")) {
		if matches(jsonscan.Text(jsonscan.Find(c, "type")), jsonscan.Text(jsonscan.Find(c, "status"))) {
			return true
		}
	}
	return false
}
