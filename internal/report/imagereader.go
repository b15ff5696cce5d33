package report

import (
	"bytes"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/image"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/query"
)

func newImageReader(found *imageUses, resource schema.GroupResource) query.Reader {
	podSpec, _ := image.PodSpecPath(resource)
	containers := containerReader{found: found, podSpec: podSpec}
	if resource.String() == "pods" {
		return &podReader{containerReader: containers}
	}
	return &workloadReader{containerReader: containers, resource: resource.Resource}
}

// containerReader holds the selected containers, and the controller, of the object that was read last.
type containerReader struct {
	found   *imageUses
	podSpec []string

	body, metadata object.Memo
	containers     []container
	// controller is TYPE/NAME, or empty.
	controller    string
	controllerUID uint64
}

type container struct {
	name        string
	kind        fleet.ContainerType
	image       *image.Reference
	unversioned bool
}

func (r *containerReader) readSpec(c *jsonscan.Cursor) {
	image.ReadContainers(c, r.podSpec, func(kind fleet.ContainerType, name, text []byte) {
		ref := r.found.parser.Parse(text)
		if selected, unversioned := r.found.selects(ref); selected {
			r.containers = append(r.containers, container{string(name), kind, ref, unversioned})
		}
	})
}

func (r *containerReader) readController(u *object.Unpacked) (changed bool) {
	if r.metadata.Same(u, "metadata") {
		return false
	}
	r.controller, r.controllerUID = "", 0
	r.metadata.Read(u, func(_ string, c *jsonscan.Cursor) bool {
		if c.Seek("ownerReferences") {
			r.controller, r.controllerUID = controllerOf(c.Skip())
		}
		return false
	}, "metadata")
	return true
}

func controllerOf(ownerReferences []byte) (name string, uid uint64) {
	for owner := range jsonscan.Elements(ownerReferences) {
		kind := schema.FromAPIVersionAndKind(jsonscan.FindString(owner, "apiVersion"), jsonscan.FindString(owner, "kind")).GroupKind()
		// A Node is the controller of its static pods, which are workloads by themselves.
		if string(jsonscan.Find(owner, "controller")) == "true" && kind != (schema.GroupKind{Kind: "Node"}) {
			return objectName(kind, jsonscan.FindString(owner, "name")), object.HashUID(jsonscan.Text(jsonscan.Find(owner, "uid")))
		}
	}
	return "", 0
}

func (c container) useIn(o *object.Object, workload string) use {
	return use{cluster: o.Origin().Cluster, namespace: o.Namespace(), workload: workload, container: c.name, kind: c.kind, image: c.image.Full, unversioned: c.unversioned}
}

// podReader counts pods. It works out the uses of one, and only counts the pods after it that have the same.
type podReader struct {
	containerReader
	digests []runningDigest

	// uses are those of the last pod, and pods how many have yet to be added for them.
	uses []use
	pods int
}

type runningDigest struct{ container, digest string }

func (r *podReader) Read(row query.Row, u *object.Unpacked) error {
	pod := row.Object
	u.Unpack(pod)
	changed := r.readBody(u)
	if len(r.containers) == 0 {
		return r.Flush()
	}
	changed = r.readController(u) || changed
	if !changed && r.controller != "" && len(r.uses) > 0 && r.uses[0].cluster == pod.Origin().Cluster && r.uses[0].namespace == pod.Namespace() {
		r.pods++
		return nil
	}
	if err := r.Flush(); err != nil {
		return err
	}
	for _, c := range r.containers {
		next := c.useIn(pod, r.controller)
		if next.owner = r.controllerUID; r.controller == "" {
			next.workload = "pod/" + pod.Name()
		}
		if i, found := slices.BinarySearchFunc(r.digests, c.name, func(d runningDigest, name string) int { return strings.Compare(d.container, name) }); found {
			next.digest = r.digests[i].digest
		}
		if r.found.pattern.MatchesDigest(c.image, []byte(next.digest)) {
			r.uses = append(r.uses, next)
		}
	}
	r.pods = 1
	return nil
}

func (r *podReader) readBody(u *object.Unpacked) (changed bool) {
	if r.body.Same(u, "spec", "status") {
		return false
	}
	r.containers, r.digests = r.containers[:0], r.digests[:0]
	r.body.Read(u, func(field string, c *jsonscan.Cursor) bool {
		if field == "spec" {
			r.readSpec(c)
			return len(r.containers) > 0
		}
		image.ReadDigests(c, func(container, digest []byte) {
			r.digests = append(r.digests, runningDigest{string(container), string(digest)})
		})
		return true
	}, "spec", "status")
	slices.SortFunc(r.digests, func(a, b runningDigest) int { return strings.Compare(a.container, b.container) })
	return true
}

func (r *podReader) Flush() (err error) {
	if len(r.uses) > 0 {
		err = r.found.add(r.uses, r.pods)
	}
	r.uses, r.pods = r.uses[:0], 0
	return err
}

// workloadReader finds the containers of templates, and the workloads that ReplicaSets and Jobs belong to.
type workloadReader struct {
	containerReader
	resource string
}

func (r *workloadReader) Read(row query.Row, u *object.Unpacked) error {
	o := row.Object
	u.Unpack(o)
	if !r.body.Same(u, "spec") {
		r.containers = r.containers[:0]
		r.body.Read(u, func(_ string, c *jsonscan.Cursor) bool {
			r.readSpec(c)
			return false
		}, "spec")
	}
	// Other types are workloads by themselves, even if an operator has made them.
	mayBelong := r.resource == "replicasets" || r.resource == "replicationcontrollers" || r.resource == "jobs"
	id := ownerID{o.Origin().Cluster, o.Digest().UID}
	hasPods := mayBelong && r.found.controlsPods(id)
	if len(r.containers) == 0 && !hasPods {
		return nil
	}
	workload := objectName(o.Origin().Type.GVK.GroupKind(), o.Name())
	if mayBelong {
		r.readController(u)
	}
	if r.controller != "" {
		if workload = r.controller; hasPods {
			if err := r.found.setWorkload(id, workload); err != nil {
				return err
			}
		}
		if isOver(r.resource, u) {
			return nil
		}
	}
	var uses []use
	for _, c := range r.containers {
		if r.found.pattern.MatchesDigest(c.image, nil) {
			uses = append(uses, c.useIn(o, workload))
		}
	}
	return r.found.add(uses, 0)
}

func (*workloadReader) Flush() error { return nil }

// isOver reports whether a ReplicaSet or Job is only a record of its workload's past, and will start no pod.
func isOver(resource string, u *object.Unpacked) bool {
	if resource != "jobs" {
		return string(jsonscan.Find(u.Text(), "spec", "replicas")) == "0"
	}
	for condition := range jsonscan.Elements(jsonscan.Find(u.Text(), "status", "conditions")) {
		kind := jsonscan.FindString(condition, "type")
		if (kind == "Complete" || kind == "Failed") && bytes.Equal(jsonscan.Find(condition, "status"), []byte(`"True"`)) {
			return true
		}
	}
	return false
}
