package report

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/view"
)

// fleetProblems are those that concern the namespace of an explanation's object, in all clusters.
type fleetProblems struct {
	items []*problem
	// seen has the clusters that were checked without a gap, and gaps says why others were not.
	seen sets.Set[string]
	gaps []fleet.ReportGap
	// withheld says which the caller may not see.
	withheld []string
	// off is set if the gateway does not look for problems. It says so.
	off string
}

// of returns the problem of an object, or nil.
func (f *fleetProblems) of(cluster string, o fleet.ObjectName) *problem {
	if i := slices.IndexFunc(f.items, func(p *problem) bool { return p.Cluster == cluster && p.isAbout(o) }); i >= 0 {
		return f.items[i]
	}
	return nil
}

// noteGaps gives a part the gaps that concern some clusters.
func (f *fleetProblems) noteGaps(r *run, concerns func(cluster string) bool) {
	if f.off != "" {
		r.addNote("%s", f.off)
	}
	for _, gap := range f.gaps {
		for _, cluster := range orAny(gap.Clusters) {
			if cluster == "" || concerns(cluster) {
				r.addGap(cluster, orAny(gap.Types)[0], gap.Reason, gap.Message)
			}
		}
	}
}

func (w *inquiry) readProblems(ctx context.Context) error {
	r, namespace := w.aside(w.members...), w.subject.Namespace
	// A node or a cluster has pods of any namespace, and is compared with no other.
	whole := w.isCluster() || w.subject.typeName() == "nodes"
	if w.isNamespace() {
		namespace = w.subject.Name
	} else if namespace == "" && !whole {
		namespace = metav1.NamespaceDefault
	}
	if whole && w.member != nil {
		r.Clusters = []string{w.member.Name()}
		if err := r.keepNamed(); err != nil {
			return err
		}
	}
	found, err := r.listProblems(ctx, namespace)
	switch {
	case err == nil:
		w.fleetProblems.items, w.fleetProblems.seen = found.items, sets.New(found.seen(r)...)
	case apierrors.IsBadRequest(err):
		w.fleetProblems.off = err.Error()
	case apierrors.IsForbidden(err):
		r.addGap("", "problems", fleet.GapForbidden, forbiddenToYou)
	case apierrors.IsRequestEntityTooLargeError(err):
		return err
	default:
		r.addGap("", "problems", fleet.GapUnavailable, err.Error())
	}
	summary := r.summary()
	w.fleetProblems.gaps, w.fleetProblems.withheld = summary.Gaps, summary.Notes
	return nil
}

// chooseProblems keeps those of the object, and then those of its owners, its pods, what it uses, its nodes, its quotas and its cluster.
func (w *inquiry) chooseProblems(ctx context.Context) {
	cluster := w.member.Name()
	here := slices.DeleteFunc(slices.Clone(w.fleetProblems.items), func(p *problem) bool { return p.Cluster != cluster })
	slices.SortFunc(here, compareProblems)
	take := func(concerns func(*problem) bool) {
		here = slices.DeleteFunc(here, func(p *problem) bool {
			if concerns(p) {
				w.problems = append(w.problems, p)
				return true
			}
			return false
		})
	}
	for _, o := range append([]*memberObject{w.subject}, w.owners...) {
		take(func(p *problem) bool { return p.isAbout(o.ObjectName) })
	}
	take(w.isInside)
	take(func(p *problem) bool { return w.pods.names.Has(p.Namespace + "/" + p.Pod) })
	for _, o := range w.used {
		take(func(p *problem) bool { return p.isAbout(o.ObjectName) })
	}
	take(func(p *problem) bool { return p.kind == schema.GroupKind{Kind: "Node"} && w.pods.nodes.Has(p.Name) })
	if w.result.Shortfall = w.ownShortfall(); w.result.Shortfall != "" && len(w.problems) == 0 { // its pods may be refused
		take(func(p *problem) bool {
			return p.Reason == string(fleetv1.QuotaExhausted) && p.Namespace == w.subject.Namespace && (w.pods.owned || w.subject.typeName() == "services")
		})
	}
	take(func(p *problem) bool { return w.isCluster() || p.kind == clusterKind().GroupKind() })

	part := &w.result.Problems
	w.problems, part.More = firstOf(w.problems, maxProblemsShown)
	for _, p := range w.problems {
		part.Items = append(part.Items, p.ObjectProblem)
	}
	part.Unknown = w.part(ctx, func(ctx context.Context, m *memberReader) {
		w.fleetProblems.noteGaps(m.run, func(name string) bool { return name == cluster })
		if w.isCluster() || w.isNamespace() {
			for _, note := range w.fleetProblems.withheld {
				m.addNote("%s", note)
			}
		}
		if len(w.problems) > 0 || !m.complete() || w.fleetProblems.off != "" {
			return
		} else if !w.isChecked() {
			m.addNote("the gateway does not check %s for problems", w.workload().typeName())
			return
		} else if w.pods.owned && !w.mayListNodes(ctx, []string{cluster}) {
			m.addNote("you may not list nodes, and the trouble of a broken node's pods counts as that node's")
		}
		for _, resource := range w.hiddenSources(ctx, w.workload(), cluster)(cluster) {
			m.addGap(cluster, resource, fleet.GapForbidden, "forbidden to you, so a problem may be hidden")
		}
	})
}

func (w *inquiry) isNamespace() bool { return w.subject.typeName() == "namespaces" }

// isInside reports whether the subject is a problem's namespace.
func (w *inquiry) isInside(p *problem) bool { return w.isNamespace() && p.Namespace == w.subject.Name }

// isChecked reports whether the workload could have a problem.
func (w *inquiry) isChecked() bool {
	return w.isCluster() || w.pods.owned || w.view.ChecksForProblems(w.workload().resource.GVR.GroupResource())
}

// hiddenSources returns a function that gives the types which a problem of an object may be made from, and which the caller is
// not known to be allowed to list in a cluster. only is the one cluster that it will be asked about, or empty.
func (w *inquiry) hiddenSources(ctx context.Context, o *memberObject, only string) func(cluster string) []string {
	served, sources := w.servedTypes(), sets.New(o.typeName())
	if w.isCluster() {
		sources = sets.New("nodes", "pods")
	} else if w.pods.owned || o.typeName() == "services" {
		sources.Insert("pods")
	}
	if len(w.pods.first) > 0 && o == w.workload() && w.pods.first[0].Status.Phase == corev1.PodPending { // it may lack a volume
		sources.Insert("events")
	}
	if o.typeName() == "cronjobs.batch" {
		sources.Insert("jobs.batch")
	}
	for _, p := range w.fleetProblems.items {
		if p.isAbout(o.ObjectName) {
			sources.Insert(p.madeFrom...)
		}
	}
	grants := map[string]func(string) access.Grant{}
	for name := range sources {
		q := view.Query{Resource: served[name].GVR, Cluster: only}
		if served[name].Namespaced {
			q.Namespace = o.Namespace
		}
		grants[name], _ = w.view.MayList(ctx, w.Caller, w.scope, q) // without an answer, the type is hidden
	}
	return func(cluster string) []string {
		return slices.DeleteFunc(sets.List(sources), func(name string) bool { return grants[name] != nil && covers(grants[name](cluster), o.Namespace) })
	}
}

// workload returns the object that has the problems of the subject's pods, and whose name other clusters share.
func (w *inquiry) workload() *memberObject {
	o := w.subject
	for _, owner := range w.owners {
		if !slices.Contains([]string{"pods", "replicasets.apps", "jobs.batch"}, o.typeName()) || owner.Namespace == "" {
			break
		}
		o = owner
	}
	return o
}
