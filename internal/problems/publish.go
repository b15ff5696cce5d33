package problems

import (
	"encoding/json"
	"slices"

	"github.com/google/uuid"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/object"
)

// These bound the Problems. The objects that are in no namespace count as one.
const maxInNamespace, maxInCluster = 500, 5000

func columns() []metav1.TableColumnDefinition {
	return []metav1.TableColumnDefinition{
		{Name: "Name", Type: "string", Format: "name", Description: "The kind and the name of the object that has the problem."},
		{Name: "Reason", Type: "string", Description: "The kind of trouble."},
		{Name: "Pods", Type: "integer", Description: "How many of the object's pods are in trouble."},
		{Name: "Age", Type: "string", Description: metav1.ObjectMeta{}.SwaggerDoc()["creationTimestamp"]},
		{Name: "Message", Type: "string", Description: "The evidence."},
	}
}

// IsOfCluster reports whether a Problem is about its cluster as a whole. That one is current even when the others are not.
func IsOfCluster(problem *object.Object) bool {
	return problem.Labels().Get(fleetv1.ReasonLabel) == string(fleetv1.ClusterUnreachable)
}

// publish makes the cluster's Problems in the Store equal to some, and returns how many it has no room for.
func (c *cluster) publish(problems []*fleetv1.Problem) (leftOut int) {
	kept, inNamespace := make(map[object.Key]*fleetv1.Problem, len(c.open)), map[string]int{}
	for _, p := range problems {
		if inNamespace[p.Spec.Object.Namespace]++; inNamespace[p.Spec.Object.Namespace] > maxInNamespace || len(kept) == maxInCluster || !c.put(p) {
			leftOut++
		} else {
			kept[c.keyOf(p)] = c.open[c.keyOf(p)]
		}
	}
	var closed []object.Key
	for key, p := range c.open {
		if kept[key] != nil {
			continue
		}
		// The last state tells watchers and the history that it need not be over.
		if i := slices.IndexFunc(p.Spec.MadeFrom, c.isHidden); i >= 0 {
			p = p.DeepCopy()
			p.Spec.Message = "not known any more, since the gateway may no longer read " + p.Spec.MadeFrom[i]
			c.put(p)
		}
		closed = append(closed, key)
	}
	slices.Sort(closed)
	c.follower.Store.Delete(closed...)
	c.open = kept
	return leftOut
}

func (c *cluster) isHidden(resource string) bool {
	t := c.feed(schema.ParseGroupResource(resource))
	return t != nil && t.refused.Hides(c.member.Cluster)
}

// publishOwn changes only the Problem of the cluster itself, and closes it for nil.
func (c *cluster) publishOwn(p *fleetv1.Problem) {
	if p != nil {
		c.put(p)
		return
	}
	if len(c.open) > 0 {
		kind := schema.GroupKind{Group: clusterv1alpha1.GroupName, Kind: clusterv1alpha1.ResourceKindCluster}
		key := object.NewKey(metav1.NamespaceDefault, fleetv1.ProblemName(kind, c.member.Name), c.member.Name)
		c.follower.Store.Delete(key)
		delete(c.open, key)
	}
}

func (c *cluster) keyOf(p *fleetv1.Problem) object.Key {
	return object.NewKey(p.Namespace, p.Name, c.member.Name)
}

// put stores a Problem unless it is there already, and reports whether it is now. It keeps its beginning for as long as it keeps its reason.
func (c *cluster) put(p *fleetv1.Problem) bool {
	key, f := c.keyOf(p), c.follower
	p.Spec.Cluster = c.member.Name
	if open := c.open[key]; open != nil && open.Spec.Reason == p.Spec.Reason {
		p.CreationTimestamp, p.Status.MayBeOlder = open.CreationTimestamp, open.Status.MayBeOlder
		if open.Status == p.Status && open.Spec.Message == p.Spec.Message && open.Spec.Object == p.Spec.Object && slices.Equal(open.Spec.MadeFrom, p.Spec.MadeFrom) {
			return true
		}
	}
	// Every run and replica gives the same UID, so that the history takes a restart for no closing.
	p.UID, p.ResourceVersion = types.UID(uuid.NewSHA1(uuid.Nil, []byte(key)).String()), "1"
	text, _ := json.Marshal(p) // it has only strings, numbers and times
	cells, _ := json.Marshal([]any{p.Name, p.Spec.Reason, p.Status.Pods, "0s", p.Spec.Message})
	if _, err := f.parser.Parse(c.origin, text, cells); err != nil {
		return false
	}
	c.addSources(p.Spec.MadeFrom)
	if !f.Store.Put(c.member.Cluster, f.parser.Pack()) {
		return false
	}
	c.open[key] = p
	return true
}

func (c *cluster) addSources(names []string) {
	for _, name := range names {
		if sources := c.follower.Sources(); !hasResource(sources, name) {
			if r, served := c.resourceNamed(schema.ParseGroupResource(name)); served {
				c.follower.sources.Store(new(append(slices.Clip(sources), r)))
			}
		}
	}
}
