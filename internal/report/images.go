package report

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/image"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/query"
)

// ImageOptions say which images to list. The zero value means all.
type ImageOptions struct {
	// Pattern is that of image.ParsePattern, and Below a version.
	Pattern, Below string
	Namespace      string
	// Types are the types to read, as RESOURCE.GROUP. Empty means all that have containers.
	Types []string
}

// Images lists each container of each workload with its image, the digest that runs, and its number of pods.
//
// It scans the cache. Pods come first, and are counted under their direct controllers. The scan of the other types then
// finds the controllers of those, and the containers that are only in a template.
func (s *Service) Images(ctx context.Context, req Request, o ImageOptions) (*fleet.ImageList, error) {
	found := &imageUses{parser: &s.images, pods: map[use]int{}, owners: map[ownerID]string{}, resembling: sets.New[string]()}
	types, err := chooseTypes(image.Types(), o.Types)
	if err := cmp.Or(err, checkNamespace(o.Namespace), found.parse(o)); err != nil {
		return nil, err
	}
	r, err := s.begin(ctx, req, "give a pattern of images, a namespace or fewer clusters")
	if err != nil {
		return nil, err
	}
	if !r.At.IsZero() && len(o.Types) == 0 {
		recorded, err := r.view.RecordedTypes(ctx, r.At)
		if err != nil {
			return nil, err
		}
		types = slices.DeleteFunc(types, func(gvr schema.GroupVersionResource) bool {
			return !slices.ContainsFunc(recorded, func(t member.Resource) bool { return t.GVR == gvr })
		})
		r.addNote(onlyRecorded)
	}
	found.memory = r.memory
	lists, err := r.listFleet(ctx, types, o.Namespace)
	if err != nil {
		return nil, err
	}
	done := r.counter("reading types", len(lists))
	for _, l := range lists {
		if l.page != nil {
			if err := r.view.Scan(ctx, l.page, func() query.Reader { return newImageReader(found, l.resource.GroupResource()) }); err != nil {
				return nil, err
			}
		}
		done()
	}
	if found.resembling.Len() > 0 {
		r.addNote("other repositories have the same last name, and the pattern */%s matches them too: %.1000s",
			found.lastName(), fleet.NameSome(sets.List(found.resembling)))
	}
	if len(found.pods) == 0 {
		if err := r.checkNamespaceExists(ctx, o.Namespace); err != nil {
			return nil, err
		}
	}
	list := found.list()
	markUnknownPods(lists, list.Items, list.Unversioned)
	list.ReportHead, err = r.finish(ctx, "ImageList")
	return list, err
}

// markUnknownPods keeps a workload from seeming to have no pods because they, or the type that leads to them, were not read.
func markUnknownPods(lists []fleetList, all ...[]fleet.ImageUse) {
	read := func(resource string, u *fleet.ImageUse) bool {
		i := slices.IndexFunc(lists, func(l fleetList) bool { return l.resource.Resource == resource })
		return i >= 0 && covers(lists[i].grant(u.Cluster), u.Namespace) && !lists[i].hasGap(u.Cluster)
	}
	for _, uses := range all {
		for i := range uses {
			u := &uses[i]
			if u.Pods == 0 && (!read("pods", u) || strings.HasPrefix(u.Workload, "deployment/") && !read("replicasets", u) || strings.HasPrefix(u.Workload, "cronjob/") && !read("jobs", u)) {
				u.Pods = fleet.UnknownPods
			}
		}
	}
}
