package logs

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// maxCoveredValues bounds the values of one key in a covering selector, which must pass the limits on selectors.
const maxCoveredValues = 100

// A target is the object, in each cluster, whose pods are read. The zero value is none.
type target struct {
	resource      schema.GroupVersionResource
	name, cluster string
}

func pods() schema.GroupVersionResource { return corev1.SchemeGroupVersion.WithResource("pods") }

func jobs() schema.GroupVersionResource { return batchv1.SchemeGroupVersion.WithResource("jobs") }

// targetTypes returns the types of targets by their short names.
func targetTypes() map[string]schema.GroupVersionResource {
	apps := appsv1.SchemeGroupVersion.WithResource
	return map[string]schema.GroupVersionResource{
		"po": pods(), "svc": corev1.SchemeGroupVersion.WithResource("services"),
		"deploy": apps("deployments"), "sts": apps("statefulsets"), "ds": apps("daemonsets"), "rs": apps("replicasets"),
		"job": jobs(), "cj": batchv1.SchemeGroupVersion.WithResource("cronjobs"),
	}
}

func parseTarget(text string) (t target, _ error) {
	if text == "" {
		return t, nil
	}
	typ, name, typed := strings.Cut(text, "/")
	if !typed {
		typ, name = "pod", text
	}
	word, group, grouped := strings.Cut(strings.ToLower(typ), ".")
	for short, resource := range targetTypes() {
		if (word == short || word == resource.Resource || word+"s" == resource.Resource) && (!grouped || strings.TrimPrefix(group, "v1.") == resource.Group) {
			t.resource = resource
		}
	}
	name, cluster, placed := strings.Cut(name, fleet.Separator)
	switch {
	case t.resource.Empty():
		return t, apistatus.BadRequest("the pods of the type %.100q are not known; name a pod, deploy, sts, ds, rs, job, cronjob or svc, or give a label selector; a container is named apart, as with -c", typ)
	case len(validation.IsDNS1123Subdomain(name)) > 0 || placed && strings.TrimSpace(cluster) == "":
		return t, apistatus.BadRequest("%.300q is no object's name; write it as deploy/web or deploy/web@CLUSTER, or give a label selector", text)
	case cluster != fleet.AllClusters:
		t.cluster = cluster
	}
	t.name = name
	return t, nil
}

// selects reports whether the target's pods are found by selectors.
func (t target) selects() bool { return t.name != "" && t.resource != pods() }

func (t target) isCronJob() bool { return t.resource.Resource == "cronjobs" }

func (t target) String() string { return strings.TrimSuffix(t.resource.Resource, "s") + "/" + t.name }

// selectorOf returns the selector of a workload or a Service, or nil if it selects no pod.
func selectorOf(resource schema.GroupVersionResource, object []byte) labels.Selector {
	var given metav1.LabelSelector
	var into any = &given
	if resource.Resource == "services" {
		into = &given.MatchLabels
	}
	if json.Unmarshal(jsonscan.Find(object, "spec", "selector"), into) != nil {
		return nil
	}
	selector, err := metav1.LabelSelectorAsSelector(&given)
	if err != nil || selector.Empty() {
		return nil
	}
	return selector
}

// controllerOf returns the kind and the name of an object's controller.
func controllerOf(object []byte) (kind, name string) {
	var meta metav1.ObjectMeta
	_ = json.Unmarshal(jsonscan.Find(object, "metadata", "ownerReferences"), &meta.OwnerReferences) // it may have none
	if owner := metav1.GetControllerOfNoCopy(&meta); owner != nil {
		return owner.Kind, owner.Name
	}
	return "", ""
}

// covering returns a selector that matches all that any of some selectors does, so that one list serves all clusters.
func covering(selectors []labels.Selector) labels.Selector {
	values, having := map[string]sets.Set[string]{}, map[string]int{}
	for _, selector := range selectors {
		terms, _ := selector.Requirements()
		seen := sets.New[string]()
		for _, term := range terms {
			// To the view, the gateway's own keys would mean something else.
			key, op := term.Key(), term.Operator()
			if (op == selection.Equals || op == selection.In) && !seen.Has(key) && !strings.Contains(key, "fleetgate.dev/") {
				if values[key] == nil {
					values[key] = sets.New[string]()
				}
				values[key].Insert(term.ValuesUnsorted()...)
				seen.Insert(key)
				having[key]++
			}
		}
	}
	all := labels.NewSelector()
	for _, key := range slices.Sorted(maps.Keys(values)) {
		if having[key] == len(selectors) && len(values[key]) <= maxCoveredValues {
			if term, err := labels.NewRequirement(key, selection.In, sets.List(values[key])); err == nil {
				all = all.Add(*term)
			}
		}
	}
	return all
}
