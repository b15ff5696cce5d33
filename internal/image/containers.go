package image

import (
	"bytes"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// The readers here move over what they do not need with Pass, so they can be used with an object.Memo.
// The texts that they give are valid while the cursor's is.

// Types returns the built-in types whose objects have containers. Pods come first.
func Types() []schema.GroupVersionResource {
	core, apps, batch := schema.GroupVersion{Version: "v1"}, schema.GroupVersion{Group: "apps", Version: "v1"}, schema.GroupVersion{Group: "batch", Version: "v1"}
	return []schema.GroupVersionResource{
		core.WithResource("pods"), core.WithResource("replicationcontrollers"),
		apps.WithResource("replicasets"), apps.WithResource("deployments"), apps.WithResource("statefulsets"), apps.WithResource("daemonsets"),
		batch.WithResource("jobs"), batch.WithResource("cronjobs"),
	}
}

// PodSpecPath returns the keys that lead from the spec of a type's objects to the spec of their pods.
func PodSpecPath(resource schema.GroupResource) (path []string, hasContainers bool) {
	switch resource.String() {
	case "pods":
		return nil, true
	case "cronjobs.batch":
		return []string{"jobTemplate", "spec", "template", "spec"}, true
	}
	for _, t := range Types() {
		if t.GroupResource() == resource {
			return []string{"template", "spec"}, true
		}
	}
	return nil, false
}

// ReadContainers calls visit for each container in the spec at a cursor. path is that of PodSpecPath.
func ReadContainers(c *jsonscan.Cursor, path []string, visit func(kind fleet.ContainerType, name, image []byte)) {
	if !c.Seek(path...) || !c.EnterObject() {
		return
	}
	for key, ok := c.Key(); ok; key, ok = c.Key() {
		var kind fleet.ContainerType
		switch string(key) {
		case "containers":
			kind = fleet.RegularContainer
		case "initContainers":
			kind = fleet.InitContainer
		case "ephemeralContainers":
			kind = fleet.EphemeralContainer
		default:
			c.Pass()
			continue
		}
		readNamed(c, "image", func(name, image []byte) { visit(kind, name, image) })
	}
}

// ReadDigests calls visit with the digest that each container runs, by the status of a pod at a cursor.
// A pod's containers have different names, whatever their types.
func ReadDigests(c *jsonscan.Cursor, visit func(container, digest []byte)) {
	if !c.EnterObject() {
		return
	}
	for key, ok := c.Key(); ok; key, ok = c.Key() {
		switch string(key) {
		case "containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses":
			// Runtimes write REPOSITORY@DIGEST or the digest alone, and some put a scheme before that.
			readNamed(c, "imageID", func(name, id []byte) { visit(name, id[bytes.LastIndexAny(id, "@/")+1:]) })
		default:
			c.Pass()
		}
	}
}

// readNamed calls visit with the name and one other field of each element of an array.
func readNamed(c *jsonscan.Cursor, field string, visit func(name, value []byte)) {
	for isArray := c.EnterArray(); isArray && c.Item(); {
		if !c.EnterObject() {
			continue
		}
		var name, value []byte
		for key, ok := c.Key(); ok; key, ok = c.Key() {
			switch string(key) {
			case "name":
				name = jsonscan.Text(c.Skip())
			case field:
				value = jsonscan.Text(c.Skip())
			default:
				c.Pass()
			}
		}
		visit(name, value)
	}
}
