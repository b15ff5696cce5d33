package diff

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/internal/object/refs"
)

// node is a JSON object. A nil one is empty, so a path can be followed without checks.
type node map[string]any

func (n node) at(path ...string) node {
	for _, key := range path {
		n, _ = n[key].(map[string]any)
	}
	return n
}

func (n node) each(key string) []node {
	var nodes []node
	elements, _ := n[key].([]any)
	for _, element := range elements {
		if object, ok := element.(map[string]any); ok {
			nodes = append(nodes, object)
		}
	}
	return nodes
}

func (n node) text(key string) string {
	text, _ := n[key].(string)
	return text
}

func (n node) drop(keys ...string) {
	for _, key := range keys {
		delete(n, key)
	}
}

// dropFrom removes keys from a map, and the map if that leaves it empty.
func (n node) dropFrom(name string, keys ...string) {
	if inner := n.at(name); inner != nil {
		inner.drop(keys...)
		if len(inner) == 0 {
			delete(n, name)
		}
	}
}

// Normalize takes off what the API server and its controllers chose, the stamps of restarts, and the records of who wrote what.
// resource is the plural name of the kind.
func Normalize(kind schema.GroupVersionKind, resource string, decoded map[string]any) {
	object := node(decoded)
	object["apiVersion"], object["kind"] = kind.ToAPIVersionAndKind()
	meta, spec := object.at("metadata"), object.at("spec")
	name := schema.GroupResource{Group: kind.Group, Resource: resource}
	if DropChosen(name, decoded); name.String() == "rollouts.argoproj.io" {
		spec.drop("restartAt")
	}
	meta.drop("uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink")
	meta.dropFrom("annotations", "kubectl.kubernetes.io/last-applied-configuration")
	if meta["deletionTimestamp"] != nil { // a server chose the time, but not the deletion
		meta["deletionTimestamp"] = "(being deleted)"
	}
	for _, owner := range meta.each("ownerReferences") {
		owner.drop("uid")
	}
	dropUnsetTimestamps(object)
	if template := spec.at("template"); template != nil {
		template.at("metadata").dropFrom("annotations", "kubectl.kubernetes.io/restartedAt")
		template.dropFrom("metadata")
	}
}

// DropChosen takes off what the API server and its controllers chose for one object. It goes by the object's managedFields.
func DropChosen(resource schema.GroupResource, decoded map[string]any) {
	object := node(decoded)
	meta, spec := object.at("metadata"), object.at("spec")
	by, uid := writersOf(meta), meta.text("uid")
	if refs.IsBuiltIn(resource.Group) || !by.sentStatus() {
		object.drop("status")
	}
	dropUnlessSentByUser := func(annotations ...string) {
		meta.dropFrom("annotations", slices.DeleteFunc(annotations, func(key string) bool { return by.sentByUser("metadata", "annotations", key) })...)
	}
	switch resource.String() {
	case "deployments.apps", "replicasets.apps": // the controllers overwrite what a client gives here
		meta.dropFrom("annotations", "deployment.kubernetes.io/revision", "deployment.kubernetes.io/revision-history")
	case "rollouts.argoproj.io":
		meta.dropFrom("annotations", "rollout.argoproj.io/revision")
	case "daemonsets.apps":
		meta.dropFrom("annotations", "deprecated.daemonset.template.generation")
	case "endpoints", "endpointslices.discovery.k8s.io":
		meta.dropFrom("annotations", "endpoints.kubernetes.io/last-change-trigger-time")
	case "secrets":
		if object.text("type") == "kubernetes.io/service-account-token" {
			meta.dropFrom("annotations", "kubernetes.io/service-account.uid")
			object.dropFrom("data", slices.DeleteFunc([]string{"token", "ca.crt", "namespace"}, func(key string) bool { return by.sentByUser("data", key) })...)
		}
	case "services":
		dropAllocated(spec, by)
	case "pods":
		if !by.sent("spec", "nodeName") {
			spec.drop("nodeName")
		}
		dropTokenVolume(spec, by)
	case "jobs.batch":
		dropUIDLabels(meta, "labels", uid)
		dropUIDLabels(spec.at("selector"), "matchLabels", uid)
		spec.dropFrom("selector")
		dropUIDLabels(spec.at("template", "metadata"), "labels", uid)
	case "persistentvolumeclaims":
		if spec.text("volumeName") == "pvc-"+uid || !by.sentByUser("spec", "volumeName") {
			spec.drop("volumeName")
		}
		dropUnlessSentByUser(bindingAnnotations()...)
	case "persistentvolumes":
		spec.at("claimRef").drop("uid", "resourceVersion")
		dropUnlessSentByUser("pv.kubernetes.io/bound-by-controller")
	}
}

// dropAllocated removes the addresses and ports that the API server picked for a Service.
func dropAllocated(spec node, by writers) {
	if spec.text("clusterIP") != "None" && !by.sent("spec", "clusterIPs") {
		spec.drop("clusterIPs")
		if !by.sent("spec", "clusterIP") {
			spec.drop("clusterIP")
		}
	}
	if !by.sent("spec", "healthCheckNodePort") {
		spec.drop("healthCheckNodePort")
	}
	for _, port := range spec.each("ports") {
		if !by.sent("spec", "ports", keyOf(port, "port", "protocol"), "nodePort") {
			port.drop("nodePort")
		}
	}
}

// bindingAnnotations tell how a claim has got its volume.
func bindingAnnotations() []string {
	return []string{"pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller", "volume.kubernetes.io/selected-node"}
}

// uidLabels are those in which the API server repeats a Job's UID.
func uidLabels() []string { return []string{"controller-uid", "batch.kubernetes.io/controller-uid"} }

func dropUIDLabels(n node, name, uid string) {
	for _, key := range uidLabels() {
		if n.at(name)[key] == uid {
			n.dropFrom(name, key)
		}
	}
}

// dropUnsetTimestamps removes the "creationTimestamp: null" that releases before 1.34 give every template.
func dropUnsetTimestamps(n node) {
	if meta := n.at("metadata"); meta["creationTimestamp"] == nil {
		n.dropFrom("metadata", "creationTimestamp")
	}
	for key := range n {
		for _, inner := range append(n.each(key), n.at(key)) {
			dropUnsetTimestamps(inner)
		}
	}
}

// dropTokenVolume removes the volume with a random name that admission adds to a pod.
func dropTokenVolume(spec node, by writers) {
	remove := func(n node, key string) {
		elements, _ := n[key].([]any)
		elements = slices.DeleteFunc(elements, func(element any) bool {
			object, _ := element.(map[string]any)
			return strings.HasPrefix(node(object).text("name"), "kube-api-access-") && !by.sent("spec", "volumes", keyOf(object, "name"))
		})
		n.drop(key)
		if len(elements) > 0 {
			n[key] = elements
		}
	}
	remove(spec, "volumes")
	for _, container := range slices.Concat(spec.each("initContainers"), spec.each("containers")) {
		remove(container, "volumeMounts")
	}
}
