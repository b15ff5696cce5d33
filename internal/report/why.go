package report

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/view"
)

const (
	// maxScanned bounds the objects of one type that an explanation reads from a member.
	maxScanned = 5000
	// partTime bounds each part, so that a member that hangs on one still leaves the others.
	partTime = 45 * time.Second
	// maxTextBytes bounds a message, a value or a line of a log.
	maxTextBytes = 500

	maxOwners, maxProblemsShown = 5, 8
)

// WhyOptions are the parameters of fleet.WhyReport, as the caller wrote them.
type WhyOptions struct {
	// Types has one RESOURCE.GROUP.
	Types                 []string
	Namespace, Name, Tail string
}

// memberObject is one object of the cluster that an explanation is about.
type memberObject struct {
	fleet.ObjectName
	resource member.Resource
	// text is its JSON, or nil if it could not be read. meta is then empty.
	text []byte
	meta metav1.ObjectMeta
}

func newMemberObject(resource member.Resource, namespace, name string) *memberObject {
	if !resource.Namespaced {
		namespace = ""
	}
	return &memberObject{ObjectName: nameOf(resource.GVR.GroupVersion().WithKind(resource.Kind), namespace, name), resource: resource}
}

// typeName returns RESOURCE.GROUP.
func (o *memberObject) typeName() string { return o.resource.GVR.GroupResource().String() }

func (o *memberObject) query() view.Query {
	return view.Query{Resource: o.resource.GVR, Namespace: o.Namespace, Name: o.Name}
}

// inquiry is a Why while it is made.
type inquiry struct {
	*run
	service *Service
	tail    int
	result  fleet.Explanation
	// failure ends the report.
	failure error

	member  *member.Member
	subject *memberObject
	// reader is that of the last part. A member that has kept it waiting in vain is asked nothing more.
	reader *memberReader

	// What the parts have found so far.
	fleetProblems fleetProblems
	problems      []*problem
	owners, used  []*memberObject
	pods          podSet
}

// Why gathers the evidence about one object. It reads that object's member itself, since it is asked when something is amiss there.
func (s *Service) Why(ctx context.Context, req Request, o WhyOptions) (_ *fleet.Explanation, err error) {
	w := &inquiry{service: s}
	w.tail, err = strconv.Atoi(cmp.Or(o.Tail, strconv.Itoa(fleet.DefaultTail)))
	switch {
	case err != nil || w.tail < 1 || w.tail > fleet.MaxTail:
		return nil, apistatus.BadRequest(`%s is %.100q; give a number of lines from 1 to %d, or use "fleetgate logs"`, fleet.TailParameter, o.Tail, fleet.MaxTail)
	case len(o.Types) != 1 || o.Name == "":
		return nil, apistatus.BadRequest("give %s as NAME@CLUSTER, and exactly one of %s", fleet.NameParameter, fleet.TypesParameter)
	case len(content.IsPathSegmentName(o.Name)) > 0 || len(o.Name) > maxTextBytes:
		return nil, apistatus.BadRequest("no object is called %.300q", o.Name)
	}
	if w.run, err = s.begin(ctx, req, "read the object with kubectl"); err != nil {
		return nil, err
	}
	if err := w.locate(ctx, o); err != nil {
		return nil, err
	}
	w.result.Cluster, w.result.Subject = w.member.Name(), w.subject.ObjectName
	steps := []func(context.Context){w.readOwners, w.readPods, w.readUsed, w.chooseProblems, w.readEvents, w.readLog, w.readChanges, w.compare}
	if w.isCluster() {
		steps = []func(context.Context){w.describeCluster, w.chooseProblems, w.readChanges}
	} else if err := w.readSubject(ctx); err != nil {
		return nil, err
	}
	done := w.counter("gathering evidence", len(steps))
	for _, step := range steps {
		if step(ctx); w.failure != nil {
			return nil, w.failure
		}
		done()
	}
	w.result.ReportHead, err = w.finish(ctx, "Explanation")
	return &w.result, err
}

func (w *inquiry) isCluster() bool { return w.subject.resource.GVR == history.Clusters().GVR }

// aside returns a run whose gaps can be told from those of the rest. See merge.
func (w *inquiry) aside(members ...*member.Member) *run {
	return &run{Request: w.Request, view: w.view, scope: w.scope, clusters: w.clusters, members: members, memory: w.memory, tooLarge: w.tooLarge}
}

// merge makes the gaps of a run from aside those of the report, and returns them with its notes as sentences.
func (w *inquiry) merge(r *run) (unknown []string) {
	summary := r.summary()
	for i, gap := range summary.Gaps {
		for _, cluster := range orAny(gap.Clusters) {
			for _, resource := range orAny(gap.Types) {
				w.addGap(cluster, resource, gap.Reason, gap.Message)
			}
		}
		if i < maxNotes {
			unknown = append(unknown, gap.String())
		}
	}
	return append(unknown, summary.Notes...)
}

func orAny(names []string) []string {
	if len(names) == 0 {
		return []string{""}
	}
	return names
}

// part runs one that reads the member, and returns what it lacks.
func (w *inquiry) part(ctx context.Context, read func(context.Context, *memberReader)) (unknown []string) {
	ctx, cancel := context.WithTimeout(ctx, partTime)
	defer cancel()
	m := &memberReader{run: w.aside(w.member), member: w.member}
	if w.reader != nil {
		m.gaveUp.Store(w.reader.gaveUp.Load())
	}
	w.reader = m
	read(ctx, m)
	return w.merge(m.run)
}

// errScanned ends a list that is too long.
var errScanned = errors.New("too many objects")

// scan calls visit with the JSON of the first objects that a query selects in the member, and reports whether those were all.
func (w *inquiry) scan(ctx context.Context, m *memberReader, q view.Query, visit func(text []byte) error) (complete bool) {
	cluster, resource, count := m.member.Name(), q.Resource.GroupResource().String(), 0
	if gap, down := w.clusters.Down(cluster); down {
		m.addGap(cluster, "", fleet.GapUnavailable, gap.Cause())
		return false
	}
	restricted, err := m.list(ctx, q, func(item view.Item) error {
		if count++; count > maxScanned {
			return errScanned
		}
		return visit(item.JSON())
	})
	switch fatal, isFatal := errors.AsType[reportError](err); {
	case errors.Is(err, errScanned):
		m.addGap(cluster, resource, fleet.GapUnavailable, fmt.Sprintf("only the first %d were read", maxScanned))
	case isFatal && !apierrors.IsTooManyRequests(err): // such as an object that is not of its type
		m.addGap(cluster, resource, fleet.GapUnavailable, fatal.Error())
	case restricted && q.Namespace == "":
		m.addGap(cluster, resource, fleet.GapForbidden, "forbidden to you in some namespaces")
	default:
		w.failure = cmp.Or(w.failure, m.noteFailure(resource, err))
		return err == nil
	}
	return false
}

// get reads an object, and reports whether it is known not to exist.
func (w *inquiry) get(ctx context.Context, m *memberReader, o *memberObject) (missing bool) {
	complete := w.scan(ctx, m, o.query(), func(text []byte) error { return w.fill(ctx, o, text) })
	return complete && o.text == nil
}

func (w *inquiry) fill(ctx context.Context, o *memberObject, text []byte) error {
	if err := cmp.Or(w.hold(ctx, textCopies*len(text)), decodeInto(ctx, jsonscan.Find(text, "metadata"), &o.meta)); err != nil {
		return err
	}
	o.text, o.meta.ManagedFields = text, nil
	return nil
}

// getOrRecall is get for an object whose last known state is worth showing if its cluster is down.
func (w *inquiry) getOrRecall(ctx context.Context, m *memberReader, o *memberObject) (missing bool) {
	missing = w.get(ctx, m, o)
	if _, down := w.clusters.Down(m.member.Name()); down {
		q := o.query()
		q.Cluster = m.member.Name()
		if text, err := w.lastKnown(ctx, q); err == nil && w.fill(ctx, o, text) == nil {
			m.addNote("this is the last known state")
		}
	}
	return missing
}

// readSubject fails if there is no such object, or if the caller may learn nothing about it.
func (w *inquiry) readSubject(ctx context.Context) error {
	var missing, forbidden bool
	w.result.State.Unknown = w.part(ctx, func(ctx context.Context, m *memberReader) {
		missing = w.getOrRecall(ctx, m, w.subject)
		forbidden = slices.ContainsFunc(m.summary().Gaps, func(g fleet.ReportGap) bool { return g.Reason == fleet.GapForbidden })
	})
	switch {
	case missing:
		return w.errNotFound(ctx)
	case forbidden && w.fleetProblems.of(w.member.Name(), w.subject.ObjectName) == nil:
		return apistatus.Errorf(403, metav1.StatusReasonForbidden, "you may not get %s; check the namespace, or ask for that right", w.describe(w.member.Name()))
	case w.subject.text != nil:
		facts := factsOf(w.subject, time.Now())
		w.result.State.Items, w.result.State.More = firstOf(facts, maxFacts)
	}
	return w.failure
}

func firstOf[T any](all []T, most int) (first []T, more int) {
	return all[:min(len(all), most)], max(len(all)-most, 0)
}

func lastOf[T any](all []T, most int) (last []T, more int) {
	more = max(len(all)-most, 0)
	return all[more:], more
}

// clip bounds a text that a member has chosen.
func clip(text string) string {
	if short := fmt.Sprintf("%.*s", maxTextBytes, text); len(short) < len(text) {
		return short + "..."
	}
	return text
}

// readOwners follows the controllers. One that cannot be read is still named.
func (w *inquiry) readOwners(ctx context.Context) {
	owners := &w.result.Owners
	owners.Unknown = w.part(ctx, func(ctx context.Context, m *memberReader) {
		for o := w.subject; ; {
			ref := metav1.GetControllerOfNoCopy(&o.meta)
			if ref == nil {
				return
			} else if len(owners.Items) == maxOwners {
				owners.More = 1
				return
			}
			kind := schema.FromAPIVersionAndKind(clip(ref.APIVersion), clip(ref.Kind))
			resource, served := w.resourceOf(kind)
			if !served || resource.Namespaced && o.Namespace == "" || len(content.IsPathSegmentName(ref.Name)) > 0 || len(ref.Name) > maxTextBytes {
				owners.Items = append(owners.Items, nameOf(kind, o.Namespace, clip(ref.Name)))
				m.addNote("the cluster can have no such object as %s", objectName(kind.GroupKind(), clip(ref.Name)))
				return
			}
			o = newMemberObject(resource, o.Namespace, ref.Name)
			owners.Items = append(owners.Items, o.ObjectName)
			if w.getOrRecall(ctx, m, o) || o.text != nil && o.meta.UID != ref.UID { // a name can be used again
				m.addNote("%s has been deleted", o.Object)
				return
			}
			w.owners = append(w.owners, o)
		}
	})
}

// resourceOf returns the member's type for a kind, in any version.
func (w *inquiry) resourceOf(kind schema.GroupVersionKind) (member.Resource, bool) {
	apis := w.member.State().APIs
	resource, _ := apis.ResourceOf(kind.GroupKind())
	return apis.Preferred(resource)
}

// readUsed finds the configuration in the object's template, and in the pod that is most in trouble.
func (w *inquiry) readUsed(ctx context.Context) {
	var used usedObjects
	uses := &fleet.Part[fleet.UsedObject]{}
	uses.Unknown = w.part(ctx, func(ctx context.Context, m *memberReader) {
		if w.pods.owned && len(w.pods.first) > 0 {
			used.addPod(&w.pods.first[0].Spec)
		}
		if err := used.addTemplate(ctx, w.subject.resource.GVR.GroupResource(), w.subject.text); err != nil {
			m.addNote("its template cannot be read: %.200v", err)
		}
		for _, u := range used.items {
			o := newMemberObject(u.resource, w.subject.Namespace, u.name)
			uses.Items = append(uses.Items, fleet.UsedObject{ObjectName: o.ObjectName, Missing: w.get(ctx, m, o), Optional: u.optional})
			o.text, o.meta, w.used = nil, metav1.ObjectMeta{UID: o.meta.UID}, append(w.used, o)
		}
	})
	if uses.More = used.more; len(uses.Items)+len(uses.Unknown) > 0 {
		w.result.Uses = uses
	}
}
