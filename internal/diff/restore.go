package diff

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Restore turns a past state of an object into the body of the write that brings it back. present is the object now, or nil if it
// has been deleted. It reports whether the body lacks owners that the object had then.
//
// What ties the object to others stays as it is now. An owner of the past may be gone, and the garbage collector would then
// delete the object at once; a finalizer of the past may have nobody left to remove it.
func Restore(kind schema.GroupVersionKind, resource string, past, present map[string]any) (orphaned bool) {
	object, now := node(past), node(present)
	meta, metaNow := object.at("metadata"), now.at("metadata")
	orphaned = len(meta.each("ownerReferences")) > 0 && len(metaNow.each("ownerReferences")) == 0
	meta.drop("deletionTimestamp", "deletionGracePeriodSeconds", "selfLink", "generation")
	if meta.text("uid") != metaNow.text("uid") { // what the server has chosen for the old object is not valid for another
		manifest := meta.at("annotations")[corev1.LastAppliedConfigAnnotation]
		Normalize(kind, resource, past)
		meta.setIn("annotations", corev1.LastAppliedConfigAnnotation, manifest)
	}
	meta.drop("managedFields")
	for _, key := range []string{"uid", "resourceVersion", "creationTimestamp", "ownerReferences", "finalizers"} {
		meta.set(key, metaNow[key])
	}
	if present != nil {
		for _, key := range []string{"deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation"} {
			meta.setIn("annotations", key, metaNow.at("annotations")[key])
		}
		object.set("status", now["status"])
	}
	return orphaned
}

// set removes the key for a value of nil.
func (n node) set(key string, value any) {
	if n.drop(key); value != nil {
		n[key] = value
	}
}

// setIn is set in a map that is there only while it holds something.
func (n node) setIn(name, key string, value any) {
	if n.dropFrom(name, key); value == nil {
		return
	}
	if n.at(name) == nil {
		n[name] = map[string]any{}
	}
	n.at(name)[key] = value
}
