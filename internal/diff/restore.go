package diff

import (
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// A Restoration turns a past state of an object into the body of the write that brings it back.
type Restoration struct {
	Resource schema.GroupResource
	// NewPorts leaves it to the API server to choose the node ports that it had chosen for a Service which has gone.
	NewPorts bool
}

// Restore changes past. present is the object now, or nil if it has been deleted. It reports whether the body lacks owners that
// the object had then.
//
// What ties the object to others stays as it is now. An owner of the past may be gone, and the garbage collector would then
// delete the object at once; a finalizer of the past may have nobody left to remove it.
func (r Restoration) Restore(past, present map[string]any) (orphaned bool) {
	object, now := node(past), node(present)
	meta, metaNow := object.at("metadata"), now.at("metadata")
	orphaned = len(meta.each("ownerReferences")) > 0 && len(metaNow.each("ownerReferences")) == 0
	if meta.text("uid") != metaNow.text("uid") { // what the server has chosen for the old object is not valid for another
		ports := runtime.DeepCopyJSONValue(object.at("spec")["ports"])
		DropChosen(r.Resource, past)
		if r.Resource.String() == "services" && !r.NewPorts { // load balancers outside the cluster may know them
			object.at("spec").set("ports", ports)
		}
		for _, path := range chosenForGood(r.Resource) {
			object.takeMissing(now, path)
		}
	}
	meta.drop("deletionTimestamp", "deletionGracePeriodSeconds", "selfLink", "generation", "managedFields")
	for _, key := range []string{"uid", "resourceVersion", "creationTimestamp", "ownerReferences", "finalizers"} {
		meta.set(key, metaNow[key])
	}
	if present != nil {
		for _, key := range []string{"deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation"} {
			meta.dropFrom("annotations", key)
			object.takeMissing(now, []string{"metadata", "annotations", key})
		}
		object.set("status", now["status"])
	}
	return orphaned
}

// chosenForGood returns the paths of what DropChosen takes off, and an update must leave as it is.
func chosenForGood(resource schema.GroupResource) (paths [][]string) {
	switch resource.String() {
	case "pods":
		return [][]string{{"spec", "nodeName"}}
	case "services":
		return [][]string{{"spec", "clusterIP"}, {"spec", "clusterIPs"}}
	case "jobs.batch":
		for _, key := range uidLabels() {
			paths = append(paths, []string{"metadata", "labels", key}, []string{"spec", "selector", "matchLabels", key}, []string{"spec", "template", "metadata", "labels", key})
		}
	case "persistentvolumeclaims":
		for _, key := range bindingAnnotations() {
			paths = append(paths, []string{"metadata", "annotations", key})
		}
		paths = append(paths, []string{"spec", "volumeName"})
	}
	return paths
}

// AsCreated takes off what the dry run of a creation has made up, and the real one will choose anew.
func AsCreated(resource schema.GroupResource, result map[string]any) {
	DropChosen(resource, result)
	node(result).at("metadata").drop("uid", "creationTimestamp")
}

// set removes the key for a value of nil.
func (n node) set(key string, value any) {
	if n.drop(key); value != nil {
		n[key] = value
	}
}

// takeMissing copies the value at a path from another object, unless there is one already.
func (n node) takeMissing(from node, path []string) {
	parents, key := path[:len(path)-1], path[len(path)-1]
	value := from.at(parents...)[key]
	if value == nil || n.at(parents...)[key] != nil {
		return
	}
	for _, parent := range parents {
		if n.at(parent) == nil {
			n[parent] = map[string]any{}
		}
		n = n.at(parent)
	}
	n[key] = value
}
