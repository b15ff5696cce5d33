package report

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/budget/decoding"
	"github.com/fleetgate/fleetgate/internal/diff"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/redact"
)

// An object is compared with so many healthy copies, and so many differences are shown.
const maxHealthy, maxDifferencesShown = 8, 10

// compare reads the workload and what it uses from its own cluster and from some healthy ones, as Diff does.
func (w *inquiry) compare(ctx context.Context) {
	if w.subject.typeName() == "nodes" { // a node of the same name elsewhere is no copy
		return
	}
	reading, cancel := context.WithTimeout(ctx, partTime)
	defer cancel()
	workload, r := w.workload(), w.aside()
	result := &fleet.HealthyComparison{Object: workload.Object}
	w.result.Comparison = result
	defer func() { result.Unknown = w.merge(r) }()

	if w.fleetProblems.off == "" && !w.isChecked() {
		r.addNote(`no copy is known to be healthy, since %s are not checked; "fleetgate diff" compares all copies`, workload.typeName())
		return
	}
	objects := append([]*memberObject{workload}, w.used...)
	var healthy []*member.Member
	healthy, result.Troubled = w.findHealthy(reading, r, objects)
	if healthy, result.MoreHealthy = firstOf(healthy, maxHealthy); len(healthy) == 0 {
		return
	}
	result.Healthy, r.members = slices.Sorted(slices.Values(memberNames(healthy))), append(healthy, w.member)
	var copies []*comparedType
	for _, o := range objects {
		copies = append(copies, newComparedType(&comparison{run: r, DiffOptions: DiffOptions{Namespace: o.Namespace, Name: o.Name}}, o.resource))
	}
	scalers := w.servedTypes()["horizontalpodautoscalers.autoscaling"]
	err := r.eachMember(reading, "reading healthy copies", func(ctx context.Context, m *memberReader) error {
		if m.member == w.member {
			m.gaveUp.Store(w.reader.gaveUp.Load())
		}
		targets := sync.OnceValue(func() map[scaleTarget]bool { return copies[0].comparison.readScaleTargets(ctx, m, scalers) })
		return eachType(ctx, copies, func(ctx context.Context, t *comparedType) error { return t.comparison.readType(ctx, m, t, targets) })
	})
	if err != nil {
		r.addGap("", "", fleet.GapUnavailable, fmt.Sprintf("not all copies could be read: %v", err))
	}
	var all []difference
	for _, t := range copies {
		found, more, err := differences(ctx, t, w.member.Name(), result.Healthy)
		if err != nil {
			r.addGap("", t.GVR.GroupResource().String(), fleet.GapUnavailable, err.Error())
		}
		all, result.More = append(all, found...), result.More+more
	}
	slices.SortStableFunc(all, func(a, b difference) int { return a.rank - b.rank })
	all, more := firstOf(all, maxDifferencesShown)
	for _, d := range all {
		result.Items = append(result.Items, d.Difference)
	}
	result.More += more
}

// findHealthy sorts the other clusters that have the first of some objects. One is healthy if that works there, it is known to have no problem with
// any of them, and the caller could have seen one. Those that share most labels with the object's own cluster come first.
func (w *inquiry) findHealthy(ctx context.Context, r *run, objects []*memberObject) (healthy []*member.Member, troubled []string) {
	own, resource := w.member.Name(), objects[0].typeName()
	copies, err := w.readCopies(ctx, objects[0].query())
	having, gaps := clustersOf(copies.Items), copies.Gaps
	switch {
	case apierrors.IsForbidden(err):
		r.addGap("", resource, fleet.GapForbidden, forbiddenToYou)
	case err != nil:
		r.addGap("", resource, fleet.GapUnavailable, err.Error())
	}
	for _, gap := range gaps.Items {
		if gap.Cluster != own {
			r.addGap(gap.Cluster, "", fleet.GapUnavailable, gap.Cause())
		}
	}
	if having = slices.DeleteFunc(having, func(cluster string) bool { return cluster == own }); len(having) == 0 {
		return nil, nil
	}
	w.fleetProblems.noteGaps(r, func(cluster string) bool { return slices.Contains(having, cluster) })
	hasProblem := map[string]bool{}
	for _, p := range w.fleetProblems.items {
		hasProblem[p.Cluster] = hasProblem[p.Cluster] || w.isInside(p) || slices.ContainsFunc(slices.Concat(objects, w.owners), func(o *memberObject) bool { return p.isAbout(o.ObjectName) })
	}
	hidden, working := w.hiddenSources(ctx, objects[0], ""), w.working(ctx, r, objects[0], copies.Items)
	for _, cluster := range having {
		switch {
		case hasProblem[cluster]:
			troubled = append(troubled, cluster)
		case w.fleetProblems.off != "" || r.lacks(cluster) || r.lacks(""):
		case len(hidden(cluster)) > 0 || !w.fleetProblems.seen.Has(cluster):
			for _, resource := range orAny(hidden(cluster)) {
				r.addGap(cluster, resource, fleet.GapForbidden, "forbidden to you, so that copy is not known to be healthy")
			}
		case !working.Has(cluster):
			troubled = append(troubled, cluster)
		default:
			healthy = append(healthy, w.memberNamed(cluster))
		}
	}
	shared := func(m *member.Member) (count int) {
		for key, value := range w.member.State().Cluster.Labels {
			if other, has := m.State().Cluster.Labels[key]; has && other == value {
				count++
			}
		}
		return count
	}
	slices.SortStableFunc(healthy, func(a, b *member.Member) int { return shared(b) - shared(a) })
	return healthy, troubled
}

// difference has a lower rank the more it sets the object apart.
type difference struct {
	fleet.Difference
	rank int
}

// differences returns those between one cluster's copy of an object and the healthy ones that could be read, and the number of further ones.
func differences(ctx context.Context, t *comparedType, own string, healthy []string) (found []difference, more int, _ error) {
	name, isSecret := t.comparison.Name, t.GVR.GroupResource().String() == "secrets"
	formIn := map[string]form{}
	for f, clusters := range t.objects[name] {
		for _, cluster := range clusters {
			formIn[cluster] = f
		}
	}
	if healthy = slices.DeleteFunc(slices.Clone(healthy), func(cluster string) bool { return !t.read.Has(cluster) }); !t.read.Has(own) {
		return nil, 0, nil
	}
	byValue, differing := map[string]*difference{}, map[string]int{}
	for _, cluster := range healthy {
		fields, others, err := fieldsBetween(ctx, formIn[cluster], formIn[own], isSecret)
		if err != nil {
			return nil, 0, err
		}
		more = max(more, others)
		for _, f := range fields {
			key := fmt.Sprintf("%q %d %s %s", f.Path, f.Line, f.From, f.To)
			if byValue[key] == nil {
				byValue[key] = &difference{Difference: fleet.Difference{Object: objectName(t.kind().GroupKind(), name), FieldChange: f, MissingHere: formIn[own].text == ""}}
			}
			byValue[key].Clusters = append(byValue[key].Clusters, cluster)
			differing[f.Path]++
		}
	}
	for _, key := range slices.Sorted(maps.Keys(byValue)) {
		d := byValue[key]
		d.FromAll, d.Path = differing[d.Path] == len(healthy), clip(d.Path)
		switch {
		case !d.FromAll:
			d.rank = 2
		// A value that each cluster has of its own tells less, and a Secret's is meant to be such.
		case len(d.Clusters) < len(healthy), isSecret && d.From != nil && d.To != nil:
			d.rank = 1
		}
		found = append(found, *d)
	}
	return found, more, nil
}

// fieldsBetween takes an empty form for a missing object, which differs from any other in one field without a path.
func fieldsBetween(ctx context.Context, healthy, here form, isSecret bool) (fields []fleet.FieldChange, more int, _ error) {
	if healthy.text == here.text {
		return nil, 0, nil
	} else if healthy.text == "" || here.text == "" {
		return []fleet.FieldChange{{}}, 0, nil
	}
	release, err := borrow(ctx, decoding.JSON([]byte(healthy.text), decodedWeights())+decoding.JSON([]byte(here.text), decodedWeights()))
	defer release()
	if err != nil {
		return nil, 0, err
	}
	var secrets redact.Secrets
	decode := func(f form) map[string]any {
		object, _ := diff.Decode([]byte(f.text)) // it has been decoded before
		if isSecret {
			secrets.Hide(object)
		}
		if (healthy.scaled || here.scaled) && cmp.Or(healthy.replicas, here.replicas) != "0" {
			diff.Ignore(object, "spec.replicas")
		}
		return object
	}
	fields, more = diff.Fields(decode(healthy), decode(here))
	for i := 0; i < len(fields) && isSecret; i++ {
		for _, value := range []*json.RawMessage{&fields[i].From, &fields[i].To} {
			if *value != nil {
				*value = json.RawMessage(strconv.Quote(fleet.HiddenValue))
			}
		}
	}
	return fields, more, nil
}
