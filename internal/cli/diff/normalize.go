package diff

import (
	"fmt"
	"slices"
	"strings"

	"github.com/fleetgate/fleetgate/internal/cli/view"
)

// node is a JSON object. A nil one is empty, so a path can be followed without checks.
type node map[string]any

func (n node) at(path ...string) node {
	for _, key := range path {
		n, _ = n[key].(map[string]any)
	}
	return n
}

// each returns the objects of an array.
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
		if inner.drop(keys...); len(inner) == 0 {
			delete(n, name)
		}
	}
}

// normalize takes off what the API server and its controllers put on an object.
func normalize(t view.Type, object node) {
	object["apiVersion"], object["kind"] = t.APIVersion(), t.Kind
	object.drop("status")
	dropUnsetTimestamps(object)
	meta, spec := object.at("metadata"), object.at("spec")
	meta.drop("uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "managedFields", "selfLink")
	for _, owner := range meta.each("ownerReferences") {
		owner.drop("uid")
	}
	meta.dropFrom("annotations",
		"kubectl.kubernetes.io/last-applied-configuration",
		"deployment.kubernetes.io/revision", "deployment.kubernetes.io/revision-history", "deprecated.daemonset.template.generation",
		"endpoints.kubernetes.io/last-change-trigger-time", "kubernetes.io/service-account.uid",
		"pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller", "volume.kubernetes.io/selected-node")

	switch t.String() {
	case "services":
		if spec.text("clusterIP") != "None" { // headless is a choice
			spec.drop("clusterIP", "clusterIPs")
		}
		spec.drop("healthCheckNodePort")
		for _, port := range spec.each("ports") {
			port.drop("nodePort")
		}
	case "pods":
		spec.drop("nodeName")
		dropTokenVolume(spec)
	case "jobs.batch":
		uids := []string{"controller-uid", "batch.kubernetes.io/controller-uid"}
		meta.dropFrom("labels", uids...)
		spec.at("selector").dropFrom("matchLabels", uids...)
		spec.at("template", "metadata").dropFrom("labels", uids...)
	case "persistentvolumeclaims":
		if strings.HasPrefix(spec.text("volumeName"), "pvc-") { // a provisioner's name, made of the claim's UID
			spec.drop("volumeName")
		}
	case "persistentvolumes":
		spec.at("claimRef").drop("uid", "resourceVersion")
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
func dropTokenVolume(spec node) {
	remove := func(n node, key string) {
		elements, _ := n[key].([]any)
		elements = slices.DeleteFunc(elements, func(element any) bool {
			object, _ := element.(map[string]any)
			return strings.HasPrefix(node(object).text("name"), "kube-api-access-")
		})
		if n.drop(key); len(elements) > 0 {
			n[key] = elements
		}
	}
	remove(spec, "volumes")
	for _, container := range slices.Concat(spec.each("initContainers"), spec.each("containers")) {
		remove(container, "volumeMounts")
	}
}

// masks holds the distinct values of each key of a Secret. A value shows as its place among them:
// unlike a hash, that gives nothing to test guesses against.
type masks map[[2]string][]string

// hide covers annotations too, since deployment tools keep copies of the whole Secret there.
func (m masks) hide(secret node) {
	for section, values := range map[string]node{"data": secret.at("data"), "annotations": secret.at("metadata", "annotations")} {
		for key := range values {
			id, value := [2]string{section, key}, values.text(key)
			if !slices.Contains(m[id], value) {
				m[id] = append(m[id], value)
			}
			values[key] = fmt.Sprintf("(hidden value %d)", slices.Index(m[id], value)+1)
		}
	}
}
