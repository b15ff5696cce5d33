package report

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/view"
)

// problemBytes is what a problem holds beside its text.
const problemBytes = 1024

// problem is a Problem as a report has read it.
type problem struct {
	fleet.ObjectProblem
	kind     schema.GroupKind
	madeFrom []string
	// version is the gateway's.
	version int64
}

// problemList is the problems that concern a namespace, or all.
type problemList struct {
	items []*problem
	// lists are those that were read, that of the namespace first.
	lists []problemsIn
}

type problemsIn struct {
	fleetList
	namespace string
}

// listProblems reads those of a namespace, and those of the objects that are in none. What it lacks becomes the report's gaps and notes.
func (r *run) listProblems(ctx context.Context, namespace string) (*problemList, error) {
	found := &problemList{}
	if err := found.read(ctx, r, namespace, func(*problem) bool { return true }); err != nil {
		return nil, err
	}
	for _, warning := range found.lists[0].warnings {
		r.addNote("%s", warning)
	}
	if namespace == "" || namespace == metav1.NamespaceDefault {
		return found, nil
	}
	inNone := func(p *problem) bool { return p.Namespace == "" }
	err := found.read(ctx, r, metav1.NamespaceDefault, inNone)
	if apierrors.IsForbidden(err) { // a right in any namespace still shows that a cluster is unreachable
		err = found.read(ctx, r, "", inNone)
	}
	if err == nil && !r.mayListNodes(ctx, found.seen(r)) {
		r.addNote("you may not list all nodes, so their problems are left out")
	}
	return found, err
}

func (r *run) mayListNodes(ctx context.Context, clusters []string) bool {
	grant, err := r.view.MayList(ctx, r.Caller, r.scope, view.Query{Resource: corev1.SchemeGroupVersion.WithResource("nodes")})
	return !slices.ContainsFunc(clusters, func(cluster string) bool { return err != nil || !grant(cluster).All })
}

func (l *problemList) read(ctx context.Context, r *run, namespace string, keep func(*problem) bool) error {
	lists, err := r.listFleet(ctx, []schema.GroupVersionResource{fleetv1.ProblemsResource()}, namespace)
	if err != nil {
		return err
	} else if lists[0].page == nil {
		return errStarting()
	}
	l.lists = append(l.lists, problemsIn{lists[0], namespace})
	for item, err := range lists[0].page.Items {
		if err != nil {
			return err
		}
		text := item.JSON()
		p, err := readProblem(item, text)
		if err == nil && keep(p) {
			l.items, err = append(l.items, p), r.hold(ctx, problemBytes+textCopies*len(text))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func readProblem(item view.Item, text []byte) (*problem, error) {
	var p fleetv1.Problem
	if err := json.Unmarshal(text, &p); err != nil {
		return nil, err
	}
	o, status := p.Spec.Object, p.Status
	return &problem{kind: o.GroupKind(), madeFrom: p.Spec.MadeFrom, version: item.Style.Version, ObjectProblem: fleet.ObjectProblem{
		ObjectName: nameOf(schema.FromAPIVersionAndKind(o.APIVersion, o.Kind), o.Namespace, o.Name), Reason: string(p.Spec.Reason),
		ClusterTrouble: fleet.ClusterTrouble{
			Cluster: item.Cluster(), Message: p.Spec.Message, Since: p.CreationTimestamp.UTC(), Stale: item.Stale,
			MayBeOlder: status.MayBeOlder, Pods: status.Pods, Pod: status.Pod, Container: status.Container,
		},
	}}, nil
}

func nameOf(kind schema.GroupVersionKind, namespace, name string) fleet.ObjectName {
	o := fleet.ObjectName{Object: objectName(kind.GroupKind(), name), APIVersion: kind.GroupVersion().String(), Kind: kind.Kind, Namespace: namespace, Name: name}
	if kind.GroupKind() == clusterKind().GroupKind() {
		o.Object = "cluster/" + name
	}
	return o
}

// clusterKind is that of the gateway's own Clusters.
func clusterKind() schema.GroupVersionKind {
	return history.Clusters().GVR.GroupVersion().WithKind(history.Clusters().Kind)
}

func (p *problem) isAbout(o fleet.ObjectName) bool {
	return p.Object == o.Object && p.Namespace == o.Namespace
}

// compareProblems puts the most telling reasons first, and among those the newest.
func compareProblems(a, b *problem) int {
	reasons := fleetv1.ProblemReasons()
	rank := func(p *problem) int { return slices.Index(reasons, fleetv1.ProblemReason(p.Reason)) }
	return cmp.Or(rank(a)-rank(b), b.Since.Compare(a.Since), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Object, b.Object), cmp.Compare(a.Cluster, b.Cluster))
}

// seen returns the clusters that have no gap, and in which the caller may see some problems.
func (l *problemList) seen(r *run) (clusters []string) {
	lacking := sets.New[string]()
	for _, list := range l.lists {
		if list.gaps.Unnamed {
			return nil
		}
		for _, gap := range list.gaps.Items {
			lacking.Insert(gap.Cluster)
		}
	}
	for _, m := range r.members {
		if grant := l.lists[0].grant(m.Name()); !lacking.Has(m.Name()) && (grant.All || len(grant.Namespaces) > 0) {
			clusters = append(clusters, m.Name())
		}
	}
	return clusters
}
