package diff

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// IsRecord reports whether all objects of a type are records of what a cluster is doing, and nobody's settings.
func IsRecord(resource schema.GroupResource) bool {
	return slices.Contains([]string{
		"events", "events.events.k8s.io", "leases.coordination.k8s.io", "leasecandidates.coordination.k8s.io", "controllerrevisions.apps",
		"csistoragecapacities.storage.k8s.io",
	}, resource.String())
}

// IsGenerated reports whether a controller has made an object, which Normalize has not yet changed.
func IsGenerated(resource schema.GroupResource, object map[string]any) bool {
	meta := node(object).at("metadata")
	// Agents on nodes tie what they make to a pod, without calling that its controller.
	if slices.ContainsFunc(meta.each("ownerReferences"), func(owner node) bool { return owner["controller"] == true || owner.text("kind") == "Pod" }) {
		return true
	}
	// Kubernetes' own controllers make some objects without an owner, such as Endpoints and the claims of a StatefulSet.
	byController, byUser := false, false
	for _, w := range writersOf(meta) {
		if w.subresource == "" {
			byController, byUser = byController || w.isController(), byUser || !w.isController()
		}
	}
	switch resource.String() {
	case "serviceaccounts": // an object without fields has no managedFields
		return !byUser && (byController || meta.text("name") == "default")
	case "secrets":
		if node(object).text("type") == "helm.sh/release.v1" {
			return true
		}
	case "namespaces":
		return false
	}
	return byController && !byUser
}

// IsScaledByController reports whether the autoscaler has last set an object's replicas, by its managedFields.
func IsScaledByController(object map[string]any) bool {
	meta := node(object).at("metadata")
	// Few objects have such an entry, and the others' fields need not be parsed.
	if !slices.ContainsFunc(meta.each("managedFields"), func(entry node) bool { return entry.text("subresource") == "scale" }) {
		return false
	}
	return slices.ContainsFunc(writersOf(meta), func(w writer) bool {
		return w.isController() && w.subresource == "scale" && w.has([]any{"spec", "replicas"})
	})
}
