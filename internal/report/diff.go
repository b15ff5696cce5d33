package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/query"
	"github.com/fleetgate/fleetgate/internal/view"
)

// maxIgnored bounds the paths to ignore, each of which takes a pass over every object.
const maxIgnored = 64

// DiffOptions say what to compare: a Namespace, or the object of one type that has a Name.
type DiffOptions struct {
	Namespace, Name string
	// Types are RESOURCE.GROUP. Empty means all that a namespace can hold.
	Types []string
	// Skip are types and objects to leave out, as RESOURCE.GROUP or RESOURCE.GROUP/NAME.
	Skip []string
	// Ignore are paths to leave out of every object.
	Ignore []string
}

// ignoredPath is one of DiffOptions.Ignore.
type ignoredPath struct {
	text  string
	path  query.Path
	found atomic.Bool
}

// comparison is a Diff while it is made.
type comparison struct {
	*run
	DiffOptions
	ignored []*ignoredPath
	types   []*comparedType
}

// Diff compares a namespace, or one object, between clusters. It reads the members themselves, since people act on the
// result, and a cache learns only after some seconds that a member has fallen silent.
func (s *Service) Diff(ctx context.Context, req Request, o DiffOptions) (_ *fleet.Comparison, err error) {
	c := &comparison{DiffOptions: o}
	if err := c.parse(); err != nil {
		return nil, err
	}
	if c.run, err = s.begin(ctx, req, "compare fewer types or clusters"); err != nil {
		return nil, err
	}
	if o.Name == "" { // a type may have been installed a moment ago
		c.clusters.RefreshTypes(ctx)
	}
	served := c.servedTypes()
	if !c.At.IsZero() {
		if err := c.keepRecorded(ctx, served); err != nil {
			return nil, err
		}
	}
	chosen, err := c.chooseTypes(served)
	if err != nil && len(served) > 0 { // without any, every cluster is a gap
		return nil, err
	}
	for _, t := range chosen {
		c.types = append(c.types, newComparedType(c, t))
	}
	scalers := served["horizontalpodautoscalers.autoscaling"]
	if err := c.read(ctx, "reading clusters", scalers, func(*comparedType, string) bool { return true }); err != nil {
		return nil, err
	}
	// What a controller has made is not kept. It counts after all if somebody has made the same name in another cluster.
	again := false
	for _, t := range c.types {
		again = t.beginSecondPass() || again
	}
	if again {
		if err := c.read(ctx, "reading generated objects", scalers, (*comparedType).needsSecondPass); err != nil {
			return nil, err
		}
	}
	return c.result(ctx)
}

func (c *comparison) parse() error {
	switch {
	case c.Name == "" && c.Namespace == "":
		return apistatus.BadRequest("give the parameter %s, or for one object %s and %s", fleet.NamespaceParameter, fleet.TypesParameter, fleet.NameParameter)
	case c.Name != "" && (len(c.Types) != 1 || len(c.Skip) > 0):
		return apistatus.BadRequest("%s needs exactly one of %s, and takes no %s", fleet.NameParameter, fleet.TypesParameter, fleet.SkipParameter)
	case len(content.IsPathSegmentName(c.Name)) > 0:
		return apistatus.BadRequest("no object is called %.300q", c.Name)
	case len(c.Ignore) > maxIgnored:
		return apistatus.BadRequest("%s has %d paths, and the limit is %d", fleet.IgnoreParameter, len(c.Ignore), maxIgnored)
	}
	for _, text := range c.Ignore {
		path, err := query.ParsePath(text)
		if err != nil {
			return apistatus.BadRequest("%s cannot use %.300q: %v", fleet.IgnoreParameter, text, err)
		}
		c.ignored = append(c.ignored, &ignoredPath{text: text, path: path})
	}
	return checkNamespace(c.Namespace)
}

// read reads those types from each cluster for which wanted is true.
func (c *comparison) read(ctx context.Context, step string, scalers member.Resource, wanted func(t *comparedType, cluster string) bool) error {
	return c.eachMember(ctx, step, func(ctx context.Context, m *memberReader) error {
		cluster := m.member.Name()
		targets := sync.OnceValue(func() map[scaleTarget]bool { return c.readScaleTargets(ctx, m, scalers) })
		return eachType(ctx, c.types, func(ctx context.Context, t *comparedType) error {
			if !wanted(t, cluster) {
				return nil
			}
			return c.readType(ctx, m, t, targets)
		})
	})
}

func (c *comparison) readType(ctx context.Context, m *memberReader, t *comparedType, targets func() map[scaleTarget]bool) error {
	q := view.Query{Resource: t.GVR, Name: c.Name}
	if t.Namespaced {
		q.Namespace = c.Namespace
	} else {
		q.Name = cmp.Or(c.Name, c.Namespace)
	}
	cluster, apis, resource := m.member.Name(), m.member.State().APIs, t.GVR.GroupResource()
	// Objects of another version cannot be compared, but that matters only if there are any.
	versions, incomparable := apis.Versions(resource), false
	if len(versions) > 0 && !slices.Contains(versions, t.GVR.Version) && c.At.IsZero() {
		q.Resource.Version = versions[0]
	}
	_, err := m.list(ctx, q, func(item view.Item) error {
		if incomparable = q.Resource != t.GVR; incomparable {
			return nil
		}
		return t.add(ctx, item, targets)
	})
	switch {
	case incomparable && err == nil:
		err = fmt.Errorf("served as %s, and not as %s", fleet.NameSome(versions), t.GVR.Version)
	case m.refusesCaller(err) && len(versions) == 0 && !apis.Unknown(t.GVR.GroupVersion()):
		err = nil // a cluster that lacks a type has given nobody a right to it
	}
	t.setRead(cluster, err == nil)
	return m.noteFailure(resource.String(), err)
}

// scaleTarget is what a HorizontalPodAutoscaler scales.
type scaleTarget struct {
	kind schema.GroupKind
	name string
}

// readScaleTargets tells for each target whether it may be scaled to zero. It returns nil if the member's autoscalers cannot be read.
func (c *comparison) readScaleTargets(ctx context.Context, m *memberReader, scalers member.Resource) map[scaleTarget]bool {
	targets := map[scaleTarget]bool{}
	if scalers.Kind == "" || c.Namespace == "" {
		return targets
	}
	_, err := m.list(ctx, view.Query{Resource: scalers.GVR, Namespace: c.Namespace}, func(item view.Item) error {
		text := item.JSON()
		ref := jsonscan.Find(text, "spec", "scaleTargetRef")
		// The owner of an autoscaler, such as KEDA, may itself take the last step.
		reachesZero := string(jsonscan.Find(text, "spec", "minReplicas")) == "0" || jsonscan.Find(text, "metadata", "ownerReferences") != nil
		kind := schema.FromAPIVersionAndKind(jsonscan.FindString(ref, "apiVersion"), jsonscan.FindString(ref, "kind"))
		targets[scaleTarget{kind.GroupKind(), jsonscan.FindString(ref, "name")}] = reachesZero
		return c.hold(ctx, len(ref))
	})
	if err != nil {
		return nil
	}
	return targets
}

func (c *comparison) result(ctx context.Context) (_ *fleet.Comparison, err error) {
	result := &fleet.Comparison{Namespace: c.Namespace, Items: []fleet.ComparedObject{}}
	for _, m := range c.members {
		result.Clusters = append(result.Clusters, m.Name())
	}
	for _, t := range c.types {
		items, err := t.compare(ctx, result.Clusters)
		if err != nil {
			return nil, err
		}
		result.Items = append(result.Items, items...)
		if c.Name != "" && !t.Namespaced {
			result.Namespace = ""
		}
		if c.Name != "" && t.GVR.GroupResource().String() == "namespaces" {
			c.addNote(`this compares only the Namespace object; "fleetgate diff -n %s" compares what is in it`, c.Name)
		}
	}
	found := slices.ContainsFunc(result.Items, func(o fleet.ComparedObject) bool { return len(o.Variants) > 0 })
	if complete := c.complete(); complete && !found && ctx.Err() == nil {
		return nil, c.errNothing(result.Namespace)
	} else if complete {
		err = c.checkIgnored()
	}
	head, finishErr := c.finish(ctx, "Comparison")
	result.ReportHead = head
	return result, errors.Join(finishErr, err)
}

// errNothing keeps a mistyped name from passing for an agreement.
func (c *comparison) errNothing(namespace string) error {
	if slices.ContainsFunc(c.types, func(t *comparedType) bool { return t.generated.Len() > 0 }) {
		return apistatus.NotFound("controllers have made all these objects in the namespace %q, so none is compared; compare their workloads, or one of them as TYPE/NAME", namespace)
	} else if c.Name == "" {
		return apistatus.NotFound("no cluster has anything to compare in the namespace %q; check its name", namespace)
	}
	where := ""
	if namespace != "" {
		where = fmt.Sprintf(" in the namespace %q", namespace)
	}
	return apistatus.NotFound("no cluster has %.300s%s; give the object's own name, without @CLUSTER", objectName(c.types[0].kind().GroupKind(), c.Name), where)
}

// checkIgnored refuses a path that no object has, and that none of the built-in types can have.
func (c *comparison) checkIgnored() error {
	goTypes := c.view.Scheme().AllKnownTypes()
	isCustom := func(t *comparedType) bool { return goTypes[t.kind()] == nil && len(t.objects) > 0 }
	for _, p := range c.ignored {
		fits := func(t *comparedType) bool { return goTypes[t.kind()] != nil && p.path.FitsType(goTypes[t.kind()]) }
		switch {
		case p.found.Load() || slices.ContainsFunc(c.types, fits):
		case slices.ContainsFunc(c.types, isCustom):
			c.addNote("no object has the ignored path %.300s", p.text)
		default:
			return apistatus.BadRequest("%s cannot use %.300q: none of the compared types has that path; check its spelling", fleet.IgnoreParameter, p.text)
		}
	}
	return nil
}
