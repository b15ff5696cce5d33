package cache

import (
	"cmp"
	"slices"

	"github.com/fleetgate/fleetgate/api/fleet"
)

// Report describes every cluster and cached type.
func (c *Cache) Report() fleet.Report {
	members := c.Members().Items
	report := fleet.Report{Clusters: make([]fleet.ClusterReport, len(members)), Types: []fleet.TypeReport{}}
	for i, m := range members {
		state := m.Link.State()
		report.Clusters[i] = fleet.ClusterReport{Name: m.Name, Ready: state.Health.Ready, Message: state.Health.Message, Since: state.Health.Since}
		if state.Version != nil {
			report.Clusters[i].Version = state.Version.GitVersion
		}
	}
	for _, t := range *c.types.Load() {
		row := fleet.TypeReport{
			APIVersion: t.Resource.GVR.GroupVersion().String(), Kind: t.Resource.Kind, Resource: t.Resource.GVR.Resource,
			Warm: t.Coverage().Registered(), Recorded: t.kept[ForHistory].Load(), Checked: t.kept[ForProblems].Load(), Clusters: []fleet.SyncReport{},
		}
		row.HistoryBytes, row.Watchers = t.Store.Activity()
		for i, m := range members {
			status, wanted := t.worstStatus(m)
			// Problems are looked for in whichever version a cluster has.
			if !wanted || status.State == fleet.OtherVersion && row.Checked && !row.Recorded && !row.Warm {
				continue
			}
			usage := t.Store.Usage(m.Cluster)
			row.Clusters = append(row.Clusters, fleet.SyncReport{
				Cluster: m.Name, State: status.State, Message: status.Message, Since: status.Since, Objects: usage.Objects, Bytes: usage.Bytes,
			})
			row.Objects, row.Bytes = row.Objects+usage.Objects, row.Bytes+usage.Bytes
			report.Clusters[i].Objects += usage.Objects
			report.Clusters[i].Bytes += usage.Bytes
		}
		report.Types = append(report.Types, row)
	}
	slices.SortFunc(report.Types, func(a, b fleet.TypeReport) int {
		return cmp.Or(cmp.Compare(a.Resource, b.Resource), cmp.Compare(a.APIVersion, b.APIVersion))
	})
	for i := len(report.Types) - 1; i > 0; i-- {
		if a, b := &report.Types[i-1], report.Types[i]; a.Resource == b.Resource && a.APIVersion == b.APIVersion {
			mergeReports(a, b)
			report.Types = slices.Delete(report.Types, i, i+1)
		}
	}
	return report
}

// mergeReports makes one row of a resource that is cached twice, because clusters give it different kinds or scopes.
func mergeReports(into *fleet.TypeReport, other fleet.TypeReport) {
	into.Objects, into.Bytes, into.Warm = into.Objects+other.Objects, into.Bytes+other.Bytes, into.Warm || other.Warm
	into.HistoryBytes, into.Watchers = into.HistoryBytes+other.HistoryBytes, into.Watchers+other.Watchers
	into.Recorded, into.Checked = into.Recorded || other.Recorded, into.Checked || other.Checked
	foreign := func(r fleet.SyncReport) int {
		if r.State == fleet.OtherVersion {
			return 1
		}
		return 0
	}
	into.Clusters = append(into.Clusters, other.Clusters...)
	slices.SortStableFunc(into.Clusters, func(a, b fleet.SyncReport) int {
		return cmp.Or(cmp.Compare(a.Cluster, b.Cluster), foreign(a)-foreign(b))
	})
	into.Clusters = slices.CompactFunc(into.Clusters, func(a, b fleet.SyncReport) bool { return a.Cluster == b.Cluster })
}

// worstStatus returns a member's state over all that is wanted of it, if anything is.
func (t *Type) worstStatus(m *Member) (status Status, wanted bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.syncs[m]
	if s == nil {
		return status, false
	}
	want := s.wantedLocked()
	return s.statusLocked(want.list()), !want.empty()
}
