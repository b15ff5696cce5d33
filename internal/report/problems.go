package report

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/image"
	"github.com/fleetgate/fleetgate/internal/view"
)

// The last change is looked up for so many problems of one report, and for so long.
const maxLookups, lookupTime = 500, 10 * time.Second

// ProblemOptions are the parameters of fleet.ProblemsReport, as the caller wrote them.
type ProblemOptions struct {
	Namespace string
	Reasons   []string
	After     string
}

// Problems lists what is wrong now, with the last change before each problem. It reads the cache and the history.
func (s *Service) Problems(ctx context.Context, req Request, o ProblemOptions) (*fleet.ProblemReport, error) {
	reasons, err := parseReasons(o.Reasons)
	if err != nil {
		return nil, err
	}
	earliest, _, _ := strings.Cut(o.After, ".")
	after, err := strconv.ParseInt(earliest, 10, 64)
	if o.After != "" && (err != nil || after < 0) {
		return nil, apistatus.BadRequest("%s is %.100q; give the version of the last report, or 0", fleet.AfterParameter, o.After)
	} else if err := checkNamespace(o.Namespace); err != nil {
		return nil, err
	}
	r, err := s.begin(ctx, req, "ask about one namespace, or fewer clusters")
	if err != nil {
		return nil, err
	}
	found, err := r.listProblems(ctx, o.Namespace)
	if err != nil {
		return nil, err
	}
	if o.Namespace != "" && after == 0 && !slices.ContainsFunc(found.items, func(p *problem) bool { return p.Namespace != "" }) {
		if err := r.confirmNamespace(ctx, o.Namespace); err != nil {
			return nil, err
		}
	}
	seen := found.seen(r)
	result := &fleet.ProblemReport{Seen: len(seen), Items: []fleet.Trouble{}}
	if o.After != "" {
		result.Version, result.SeenClusters, result.Continues = found.version(), seen, after > 0 && found.continues(ctx, r, o.After)
	}
	troubles := fold(slices.DeleteFunc(found.items, func(p *problem) bool { return len(reasons) > 0 && !slices.Contains(reasons, p.Reason) }))
	wanted := slices.DeleteFunc(inTurns(troubles), func(p *problem) bool { return result.Continues && p.version <= after })
	if err := s.addLastChanges(ctx, r, o.Namespace, wanted); err != nil {
		return nil, err
	}
	for _, problems := range troubles {
		t := fleet.Trouble{ObjectName: problems[0].ObjectName, Reason: problems[0].Reason}
		for _, p := range problems {
			t.Clusters = append(t.Clusters, p.ClusterTrouble)
		}
		result.Items = append(result.Items, t)
	}
	result.ReportHead, err = r.finish(ctx, "ProblemReport")
	return result, err
}

// parseReasons returns the reasons that some words name, in upper or lower case.
func parseReasons(words []string) (reasons []string, _ error) {
	var all []string
	for _, reason := range fleetv1.ProblemReasons() {
		all = append(all, string(reason))
	}
	for _, word := range words {
		i := slices.IndexFunc(all, func(reason string) bool { return strings.EqualFold(reason, word) })
		if i < 0 {
			return nil, apistatus.BadRequest("no problem has the reason %.100q; the reasons are %s", word, strings.Join(all, ", "))
		}
		reasons = append(reasons, all[i])
	}
	return reasons, nil
}

// confirmNamespace keeps a mistyped namespace from passing for a healthy one, also where not every cluster can be asked.
func (r *run) confirmNamespace(ctx context.Context, namespace string) error {
	if having, _, err := r.findCopies(ctx, view.Query{Resource: corev1.SchemeGroupVersion.WithResource("namespaces"), Name: namespace}); len(having) > 0 || apierrors.IsForbidden(err) {
		return nil
	}
	r.addNote("no cluster is known to have the namespace %q; check its name", namespace)
	return r.checkNamespaceExists(ctx, namespace)
}

// version joins those of the lists with dots. Each has its own, since the caller's rights for one may be learned after the other is read.
func (l *problemList) version() string {
	var versions []string
	for _, list := range l.lists {
		versions = append(versions, list.page.ResourceVersion)
	}
	return strings.Join(versions, ".")
}

// continues reports whether nothing but the problems themselves has changed since an earlier version. The view serves
// a list at that version only if the gateway has kept running, and the caller's rights and clusters are the same.
func (l *problemList) continues(ctx context.Context, r *run, earlier string) bool {
	return slices.EqualFunc(l.lists, strings.Split(earlier, "."), func(list problemsIn, version string) bool {
		request, err := r.view.Resolve(ctx, r.Caller, r.scope, view.Query{Resource: fleetv1.ProblemsResource(), Namespace: list.namespace})
		if err == nil {
			_, err = request.List(ctx, view.ListOptions{ResourceVersion: version, ResourceVersionMatch: metav1.ResourceVersionMatchExact})
		}
		return err == nil && version != ""
	})
}

// fold groups the problems that have one reason and one object's name, in the order of the report.
func fold(problems []*problem) (troubles [][]*problem) {
	slices.SortFunc(problems, compareProblems)
	places := map[[3]string]int{}
	for _, p := range problems {
		key := [3]string{p.Reason, p.Namespace, p.Object}
		i, known := places[key]
		if !known {
			i, troubles = len(troubles), append(troubles, nil)
			places[key] = i
		}
		troubles[i] = append(troubles[i], p)
	}
	for _, t := range troubles {
		slices.SortStableFunc(t, func(a, b *problem) int { return a.Since.Compare(b.Since) })
	}
	return troubles
}

// inTurns returns the first problem of each trouble and then the others, so that a trouble in many clusters takes no lookups from another.
func inTurns(troubles [][]*problem) (problems []*problem) {
	var others []*problem
	for _, t := range troubles {
		problems, others = append(problems, t[0]), append(others, t[1:]...)
	}
	return append(problems, others...)
}

// addLastChanges gives the first of some problems their LastChange. A history that fails leaves a note, since the problems are all there.
func (s *Service) addLastChanges(ctx context.Context, r *run, namespace string, problems []*problem) error {
	if len(problems) == 0 {
		return nil
	}
	var through time.Time
	for _, p := range problems {
		if p.ChangesUnknown = true; onset(p).After(through) {
			through = onset(p)
		}
	}
	ctx, cancel := context.WithTimeout(ctx, lookupTime)
	defer cancel()
	changes, err := s.findChanges(ctx, r, view.FindOptions{Through: through, Namespace: namespace})
	if err != nil {
		r.addNote("the last changes are left out: %.300v", err)
		return nil
	}
	done := 0
	for some := range slices.Chunk(problems[:min(len(problems), maxLookups)], parallelClusters*parallelTypes) {
		for i, objects := range r.objectsBehind(ctx, some) {
			if ctx.Err() != nil {
				break
			}
			p := some[i]
			p.LastChange, err = changes.last(ctx, objects.ids, onset(p))
			if p.ChangesUnknown = err != nil || objects.unknown; err != nil && ctx.Err() == nil {
				r.addNote("some last changes are not known: %.300v", err)
			}
			if done++; p.LastChange != nil {
				if err := r.hold(ctx, changeBytes*(1+len(p.LastChange.Fields))); err != nil {
					return err
				}
			}
		}
	}
	if done < len(problems) {
		r.addNote(`the last change was looked up for only %d of the %d problems; ask about a namespace, a reason or fewer clusters, or use "fleetgate why"`, done, len(problems))
	}
	return nil
}

// behind is a problem's object and the configuration that it uses. unknown says that some of that may be lacking.
type behind struct {
	ids     []view.ObjectID
	unknown bool
}

// objectsBehind reads several problems' objects at once, since a member may have to be asked about the caller.
func (r *run) objectsBehind(ctx context.Context, problems []*problem) []behind {
	all := make([]behind, len(problems))
	var reading errgroup.Group
	for i, p := range problems {
		if ctx.Err() == nil {
			reading.Go(func() error {
				all[i] = r.objectsBehindOne(ctx, p)
				return nil
			})
		}
	}
	_ = reading.Wait()
	return all
}

func (r *run) objectsBehindOne(ctx context.Context, p *problem) (b behind) {
	kind := schema.FromAPIVersionAndKind(p.APIVersion, p.Kind)
	resource, served := history.Clusters(), true
	if m := r.memberNamed(p.Cluster); m == nil {
		served = false
	} else if p.kind != clusterKind().GroupKind() {
		resource, served = m.State().APIs.FindKind(kind)
	}
	if !served {
		return behind{unknown: true}
	}
	b.ids = []view.ObjectID{{Resource: resource.GVR.GroupResource(), Cluster: p.Cluster, Namespace: p.Namespace, Name: p.Name}}
	// A pod also tells what a custom workload uses, and a StatefulSet's claims.
	q := view.Query{Resource: resource.GVR, Cluster: p.Cluster, Namespace: p.Namespace, Name: p.Name}
	if p.Pod != "" && p.Namespace != "" {
		q.Resource, q.Name = corev1.SchemeGroupVersion.WithResource("pods"), p.Pod
	} else if _, hasPods := image.PodSpecPath(resource.GVR.GroupResource()); !hasPods {
		return b
	}
	var used usedObjects
	text, err := r.lastKnown(ctx, q)
	if err == nil {
		err = used.addTemplate(ctx, q.Resource.GroupResource(), text)
	}
	b.unknown = err != nil || used.more > 0
	if b.unknown {
		r.addNote(`some last changes may lack those to ConfigMaps, Secrets and claims; "fleetgate why" tells more`)
	}
	for _, u := range used.items {
		b.ids = append(b.ids, view.ObjectID{Resource: u.resource.GVR.GroupResource(), Cluster: p.Cluster, Namespace: p.Namespace, Name: u.name})
	}
	return b
}
