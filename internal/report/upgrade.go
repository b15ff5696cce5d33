package report

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/view"
)

// plannedReleases is how long after its introduction a beta API is removed.
const plannedReleases = 6

const removedUseBytes, nodeBytes = 1024, 64

// UpgradeCheck says for each cluster which APIs are in use that a release no longer serves, and which nodes it does not support.
func (s *Service) UpgradeCheck(ctx context.Context, req Request, to string) (*fleet.UpgradeCheck, error) {
	target, err := parseRelease(to)
	if err != nil {
		return nil, apistatus.BadRequest("%s: %v; write the release to upgrade to as %s", fleet.ToParameter, err, libraryRelease())
	}
	if target > libraryRelease()+plannedReleases {
		return nil, apistatus.BadRequest("%s is %s, and no removal is planned beyond %s; check the release", fleet.ToParameter, target, libraryRelease()+plannedReleases)
	}
	r, err := s.begin(ctx, req, "check fewer clusters")
	if err != nil {
		return nil, err
	}
	if target > libraryRelease() {
		r.addNote("this program knows the removals that were planned as of Kubernetes %s, and %s may have others", libraryRelease(), target)
	}
	check := &fleet.UpgradeCheck{To: target.String(), Items: make([]fleet.ClusterUpgrade, len(r.members))}
	items := map[*member.Member]*fleet.ClusterUpgrade{}
	for i, m := range r.members {
		items[m], check.Items[i].Cluster = &check.Items[i], m.Name()
		if v := m.State().Version; v != nil {
			check.Items[i].Version = fmt.Sprintf("%.100s", v.GitVersion)
		}
	}
	if !slices.ContainsFunc(check.Items, func(c fleet.ClusterUpgrade) bool { current, _ := parseRelease(c.Version); return current <= target }) {
		return nil, apistatus.BadRequest("%s is %s, and all these clusters are past that; give a later release", fleet.ToParameter, target)
	}
	err = r.eachMember(ctx, "reading clusters", func(ctx context.Context, m *memberReader) error {
		return (&upgrade{memberReader: m, target: target, found: items[m.member]}).check(ctx)
	})
	if err != nil {
		return nil, err
	}
	for i := range check.Items {
		switch item := &check.Items[i]; {
		case len(item.RemovedAPIs)+len(item.Nodes) > 0:
			item.Result = fleet.UpgradeBlocked
		case r.lacks(item.Cluster):
			item.Result = fleet.UpgradeUnknown
		default:
			item.Result = fleet.UpgradeReady
		}
	}
	check.ReportHead, err = r.finish(ctx, "UpgradeCheck")
	return check, err
}

// upgrade checks one cluster.
type upgrade struct {
	*memberReader
	current, target release
	apis            *member.APIs
	metrics         serverMetrics

	mu    sync.Mutex // guards found.RemovedAPIs
	found *fleet.ClusterUpgrade
}

func (u *upgrade) check(ctx context.Context) (err error) {
	cluster := u.member.Name()
	if u.current, err = parseRelease(u.found.Version); err != nil {
		u.addGap(cluster, "", fleet.GapUnavailable, "its version is not known: "+err.Error())
		return nil
	}
	switch {
	case u.current > libraryRelease():
		u.addGap(cluster, "", fleet.GapUnavailable, fmt.Sprintf("it is newer than Kubernetes %s, whose APIs this program knows; upgrade Fleetgate", libraryRelease()))
	case u.current > u.target:
		u.addNote("some clusters are already past %s, and are checked for the release that they have", u.target)
	case u.current+1 < u.target:
		u.addNote("some clusters are over one release from %s; a control plane must be upgraded one release at a time", u.target)
	}
	u.target, u.apis = max(u.target, u.current), u.member.State().APIs

	// The metrics come first, so that they cannot show this report's own requests.
	u.metrics, err = u.readMetrics(ctx)
	if err := u.noteFailure(metricsPath, err); err != nil {
		return err
	}
	for resource := range u.metrics.requested {
		if gone := u.removalOf(resource); u.isRemoved(gone) {
			if err := u.add(ctx, u.useOf(resource, gone, fleet.InRequests)); err != nil {
				return err
			}
		}
	}
	if err := eachType(ctx, u.affectedTypes(), u.findWriters); err != nil {
		return err
	}
	slices.SortFunc(u.found.RemovedAPIs, func(a, b fleet.RemovedAPIUse) int {
		return cmp.Or(strings.Compare(a.APIVersion, b.APIVersion), strings.Compare(a.Resource, b.Resource), cmp.Compare(a.Evidence, b.Evidence),
			strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name), strings.Compare(a.Manager, b.Manager))
	})
	return u.checkNodes(ctx)
}

// removalOf goes by the libraries, and by the member's own word where they have no exact release.
func (u *upgrade) removalOf(resource schema.GroupVersionResource) removal {
	served, _ := u.apis.Find(resource)
	found := removalOf(u.view.Scheme(), resource.GroupVersion().WithKind(served.Kind), u.current)
	if stated, ok := u.metrics.requested[resource]; ok && (!found.exact || found.in == never) {
		found.in, found.exact = stated, true
	}
	return found
}

// isRemoved counts a removal whose time is not known as one that the upgrade brings.
func (u *upgrade) isRemoved(gone removal) bool {
	return gone.in <= u.target || gone.in != never && !gone.exact && u.target > u.current
}

// longestServed returns the version of a type that the member serves and that will last longest.
func (u *upgrade) longestServed(resource schema.GroupResource) schema.GroupVersionResource {
	end := func(version string) release {
		if gone := u.removalOf(resource.WithVersion(version)); gone.exact || gone.in == never {
			return gone.in
		}
		return 0
	}
	versions := u.apis.Versions(resource)
	if len(versions) == 0 {
		return resource.WithVersion("")
	}
	return resource.WithVersion(slices.MaxFunc(versions, func(a, b string) int { return cmp.Compare(end(a), end(b)) }))
}

func (u *upgrade) useOf(resource schema.GroupVersionResource, gone removal, evidence fleet.Evidence) fleet.RemovedAPIUse {
	use := fleet.RemovedAPIUse{APIVersion: resource.GroupVersion().String(), Resource: resource.Resource, Replacement: gone.replacement, Evidence: evidence}
	if gone.exact {
		use.RemovedIn = gone.in.String()
	}
	if lasting := u.longestServed(resource.GroupResource()); lasting.Version != "" && !u.isRemoved(u.removalOf(lasting)) {
		use.Replacement = lasting.GroupVersion().String()
	}
	return use
}

// affectedTypes returns the types that the member serves in some version that is removed, and that have objects.
func (u *upgrade) affectedTypes() (types []schema.GroupResource) {
	for _, group := range u.apis.Groups {
		for _, version := range group.Versions {
			if gv := (schema.GroupVersion{Group: group.Name, Version: version.Version}); u.apis.Unknown(gv) && u.view.Scheme().IsGroupRegistered(gv.Group) {
				u.addGap(u.member.Name(), gv.String(), fleet.GapUnavailable, "its types are not known")
			}
			for _, r := range version.Resources {
				resource := schema.GroupResource{Group: group.Name, Resource: r.Resource}
				if slices.Contains(r.Verbs, "list") && !slices.Contains(types, resource) && u.isRemoved(u.removalOf(resource.WithVersion(version.Version))) {
					types = append(types, resource)
				}
			}
		}
	}
	return types
}

// findWriters looks through the managed fields of a type's objects.
func (u *upgrade) findWriters(ctx context.Context, resource schema.GroupResource) error {
	through := u.longestServed(resource)
	// Asking through a deprecated version is a use of it, which the next report would find. The count of objects can
	// be minutes old, but the write of a newer one would be among the requests.
	gone := u.removalOf(through)
	if _, requested := u.metrics.requested[through]; u.isRemoved(gone) && gone.deprecated != 0 && gone.deprecated <= u.current && !requested && u.metrics.empty[resource] {
		return nil
	}
	restricted, err := u.list(ctx, view.Query{Resource: through}, func(item view.Item) error { return u.add(ctx, u.writersOf(resource, item)...) })
	if restricted {
		u.addGap(u.member.Name(), resource.String(), fleet.GapForbidden, forbiddenToYou)
	}
	return u.noteFailure(resource.String(), err)
}

// writersOf returns the managers whose last write of an object went through a version that is removed.
func (u *upgrade) writersOf(resource schema.GroupResource, item view.Item) (uses []fleet.RemovedAPIUse) {
	removed, lasting := map[string]fleet.RemovedAPIUse{}, map[string]time.Time{}
	for entry := range jsonscan.Elements(jsonscan.Find(item.JSON(), "metadata", "managedFields")) {
		manager := jsonscan.FindString(entry, "manager")
		written := resource.WithVersion(strings.TrimPrefix(jsonscan.FindString(entry, "apiVersion"), resource.Group+"/"))
		at, _ := time.Parse(time.RFC3339, jsonscan.FindString(entry, "time"))
		// Nobody can still be using a version that the member does not serve.
		if _, served := u.apis.Find(written); !served || isControlPlane(manager) {
			continue
		}
		if gone := u.removalOf(written); !u.isRemoved(gone) {
			if at.After(lasting[manager]) {
				lasting[manager] = at
			}
		} else if !at.Before(removed[manager].Time) {
			use := u.useOf(written, gone, fleet.InManagedFields)
			use.Namespace, use.Name, use.Manager, use.Time = strings.Clone(item.Object.Namespace()), strings.Clone(item.Object.Name()), fmt.Sprintf("%.200s", manager), at
			removed[manager] = use
		}
	}
	// A manager that has moved on keeps its old entry for the fields that it has not changed since.
	for manager, use := range removed {
		if !lasting[manager].After(use.Time) {
			uses = append(uses, use)
		}
	}
	return uses
}

// isControlPlane reports whether a field manager is a part of what is upgraded.
func isControlPlane(manager string) bool {
	return manager == "kube-apiserver" || manager == "kube-controller-manager" || manager == "kube-scheduler" || strings.HasPrefix(manager, "api-priority-and-fairness-")
}

func (u *upgrade) add(ctx context.Context, uses ...fleet.RemovedAPIUse) error {
	if err := u.hold(ctx, removedUseBytes*len(uses)); err != nil {
		return err
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.found.RemovedAPIs = append(u.found.RemovedAPIs, uses...)
	return nil
}

func (u *upgrade) checkNodes(ctx context.Context) error {
	unsupported := map[string]fleet.NodeSkew{}
	_, err := u.list(ctx, view.Query{Resource: schema.GroupVersionResource{Version: "v1", Resource: "nodes"}}, func(item view.Item) error {
		name, version := strings.Clone(item.Object.Name()), fmt.Sprintf("%.100s", jsonscan.FindString(item.JSON(), "status", "nodeInfo", "kubeletVersion"))
		kubelet, err := parseRelease(version)
		if err != nil {
			u.addGap(u.member.Name(), "nodes", fleet.GapUnavailable, fmt.Sprintf("the kubelet of %s states no version that can be read", name))
		} else if problem := skewProblem(u.target, kubelet); problem != "" {
			unsupported[version] = fleet.NodeSkew{KubeletVersion: version, Names: append(unsupported[version].Names, name), Problem: problem}
			return u.hold(ctx, nodeBytes+textCopies*len(name+version+problem))
		}
		return nil
	})
	for _, version := range slices.Sorted(maps.Keys(unsupported)) {
		u.found.Nodes = append(u.found.Nodes, unsupported[version])
	}
	return u.noteFailure("nodes", err)
}
