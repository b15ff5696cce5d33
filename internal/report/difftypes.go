package report

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/diff"
	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/view"
)

// servedTypes returns the types of the report's members by RESOURCE.GROUP, each in the version that most of them serve.
func (r *run) servedTypes() map[string]member.Resource {
	sharing, order := map[*member.APIs]int{}, []*member.APIs{}
	for _, m := range r.members {
		if apis := m.State().APIs; apis != nil {
			if sharing[apis]++; sharing[apis] == 1 {
				order = append(order, apis)
			}
		}
	}
	var versions []member.Resource // the preferred ones first
	servers := map[schema.GroupVersionResource]int{}
	for _, apis := range order {
		for _, group := range apis.Groups {
			for _, version := range group.Versions {
				gv := schema.GroupVersion{Group: group.Name, Version: version.Version}
				for _, listed := range version.Resources {
					if served, ok := apis.Find(gv.WithResource(listed.Resource)); ok {
						versions, servers[served.GVR] = append(versions, served), servers[served.GVR]+sharing[apis]
					}
				}
			}
		}
	}
	types := map[string]member.Resource{}
	for _, served := range versions {
		if name := served.GVR.GroupResource().String(); servers[served.GVR] > servers[types[name].GVR] {
			types[name] = served
		}
	}
	return types
}

// keepRecorded leaves only the types that the history has at the comparison's time, in the versions that it has.
func (c *comparison) keepRecorded(ctx context.Context, served map[string]member.Resource) error {
	recorded, err := c.view.RecordedTypes(ctx, c.At)
	if err != nil {
		return err
	}
	clear(served)
	for _, t := range recorded {
		t.Verbs = []string{"list", "create"}
		served[t.GVR.GroupResource().String()] = t
	}
	for _, name := range c.Types {
		if served[name].Kind == "" {
			return apistatus.BadRequest("the history has no %.300s at that time; Secrets are never recorded, and \"fleetgate serve --record-types\" adds other types", name)
		}
	}
	if len(c.Types) == 0 {
		c.addNote(onlyRecorded)
	}
	return nil
}

// chooseTypes returns the types to compare, in order of name.
func (c *comparison) chooseTypes(served map[string]member.Resource) (types []member.Resource, _ error) {
	o := c.DiffOptions
	for _, name := range o.Types {
		if resource := schema.ParseGroupResource(name); discovery.IsOwnGroup(resource.Group) || view.IsProblems(resource) {
			return nil, apistatus.BadRequest("%.300s are the gateway's own, so no cluster has a copy to compare", name)
		} else if _, known := served[name]; !known {
			return nil, apistatus.BadRequest("none of these clusters is known to have the type %.300q; a type is RESOURCE.GROUP, as in deployments.apps", name)
		}
	}
	for _, skipped := range o.Skip {
		if name, _, _ := strings.Cut(skipped, "/"); served[name].Kind == "" {
			c.addNote("none of these clusters has the skipped type %.300s", name)
		}
	}
	if len(o.Types) == 0 && c.At.IsZero() {
		c.noteUnknownGroups(served)
	}
	for _, name := range slices.Sorted(maps.Keys(served)) {
		t, named := served[name], slices.Contains(o.Types, name)
		switch inNamespace := t.Namespaced || name == "namespaces"; {
		case slices.Contains(o.Skip, name), len(o.Types) > 0 && !named:
		case o.Name != "" && t.Namespaced && o.Namespace == "":
			return nil, apistatus.BadRequest("%s are in namespaces; give the parameter %s", name, fleet.NamespaceParameter)
		case o.Name != "":
			types = append(types, t)
		case named && (!inNamespace || !slices.Contains(t.Verbs, "list")):
			return nil, apistatus.BadRequest("%s cannot be listed in a namespace; compare one of them as TYPE/NAME", name)
		// What cannot be created, such as metrics, is nobody's setting.
		case named, inNamespace && slices.Contains(t.Verbs, "list") && slices.Contains(t.Verbs, "create") && !diff.IsRecord(t.GVR.GroupResource()):
			types = append(types, t)
		}
	}
	if len(types) == 0 && len(served) > 0 {
		return nil, apistatus.BadRequest("%s leaves no type to compare", fleet.SkipParameter)
	}
	slices.SortStableFunc(types, func(a, b member.Resource) int { return cmp.Compare(strings.ToLower(a.Kind), strings.ToLower(b.Kind)) })
	return types, nil
}

// noteUnknownGroups makes a gap of each group whose types no cluster has told. Metrics are never compared.
func (c *comparison) noteUnknownGroups(served map[string]member.Resource) {
	known := sets.New("metrics.k8s.io")
	for _, t := range served {
		known.Insert(t.GVR.Group)
	}
	for _, m := range c.members {
		apis := m.State().APIs
		if apis == nil {
			continue
		}
		for _, group := range apis.Groups {
			for _, version := range group.Versions {
				if gv := (schema.GroupVersion{Group: group.Name, Version: version.Version}); apis.Unknown(gv) && !known.Has(gv.Group) && !view.IsMetrics(gv.Group) {
					c.addGap(m.Name(), gv.String(), fleet.GapUnavailable, "its types are not known")
				}
			}
		}
	}
}
