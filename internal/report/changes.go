package report

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget/decoding"
	"github.com/fleetgate/fleetgate/internal/diff"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/timespan"
	"github.com/fleetgate/fleetgate/internal/view"
)

const (
	defaultSince = "1h"
	// A page has at most so many changes, and ends once it has so many bytes.
	defaultChanges, maxChanges, pageBytes = 500, 5000, 2 << 20
	// changeBytes is what a change holds beside its values.
	changeBytes = 512
	// startSlack is how long before its history a new gateway may have had its first Clusters.
	startSlack = 10 * time.Second
	// namedTypes is how many a note names.
	namedTypes = 4
)

// ChangeOptions are the parameters of fleet.ChangesReport, as the caller wrote them.
type ChangeOptions struct {
	// Types are RESOURCE.GROUP.
	Types                        []string
	Namespace, Name              string
	LabelSelector, FieldSelector string
	Since, Until, By             string
	Limit, Continue              string
	Status, Objects              bool

	// settingsOnly leaves out what controllers chose.
	settingsOnly bool
}

func (o ChangeOptions) parse() (q view.ChangeQuery, limit int, err error) {
	q = view.ChangeQuery{Namespace: o.Namespace, Name: o.Name, LabelSelector: o.LabelSelector, FieldSelector: o.FieldSelector, Status: o.Status}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(o.Types))) {
		q.Resources = append(q.Resources, schema.ParseGroupResource(name))
	}
	now := time.Now()
	if q.Since, err = timespan.ParsePast(cmp.Or(o.Since, defaultSince), now); err != nil {
		return q, 0, apistatus.BadRequest("%s: %v", fleet.SinceParameter, err)
	}
	if q.Until, err = timespan.ParsePast(cmp.Or(o.Until, "0s"), now); err != nil {
		return q, 0, apistatus.BadRequest("%s: %v", fleet.UntilParameter, err)
	}
	if o.Since == "" {
		q.Since = q.Since.Add(q.Until.Sub(now))
	}
	after, notToken := strconv.ParseInt(cmp.Or(o.Continue, "0"), 10, 64)
	limit, notNumber := strconv.Atoi(cmp.Or(o.Limit, "0"))
	switch {
	case notToken != nil || after < 0 || time.Unix(0, after).After(now.Add(time.Hour)):
		err = apistatus.BadRequest("invalid continue token: it is not one that this report gave out; ask again without it")
	case notNumber != nil || limit < 0:
		err = apistatus.BadRequest("limit is %.100q; give a number of changes", o.Limit)
	case o.Name != "" && len(q.Resources) != 1:
		err = apistatus.BadRequest("%s needs exactly one of %s", fleet.NameParameter, fleet.TypesParameter)
	case after > 0:
		q.Since = time.Unix(0, after)
	case q.Since.After(q.Until):
		err = apistatus.BadRequest("%s is later than %s; swap them", fleet.SinceParameter, fleet.UntilParameter)
	}
	return q, min(cmp.Or(limit, defaultChanges), maxChanges), err
}

// Changes lists what has changed in some time, and who has changed it.
func (s *Service) Changes(ctx context.Context, req Request, o ChangeOptions) (*fleet.ChangeList, error) {
	q, limit, err := o.parse()
	if err != nil {
		return nil, err
	}
	r, err := s.begin(ctx, req, "ask for fewer changes at a time")
	if err != nil {
		return nil, err
	}
	q.MayReadClusters = func(ctx context.Context) error { return s.people.MayListClusters(ctx, req.Caller) }
	changes, err := s.view.Changes(ctx, req.Caller, view.Scope{Clusters: r.scope.Clusters}, q)
	if err != nil {
		return nil, err
	}
	list := &fleet.ChangeList{Since: changes.Begun, Until: changes.Until, Items: []fleet.Change{}}
	until, next, size := changes.Until, changes.Through(), 0
	for recorded, err := range changes.Items(ctx) {
		if err != nil {
			return nil, err
		}
		change, err := describeChange(ctx, recorded, o)
		if err != nil {
			return nil, err
		} else if change == nil {
			continue
		}
		bytes := changeBytes*(1+len(change.Fields)) + textCopies*len(change.Before+change.After)
		if err := r.hold(ctx, bytes); err != nil {
			return nil, err
		}
		if list.Items, size = append(list.Items, *change), size+bytes; len(list.Items) == limit || size > pageBytes {
			until, next, list.More = change.Time, change.Time, true
			break
		}
	}
	list.Continue = strconv.FormatInt(next.UnixNano(), 10)
	for cluster, causes := range changes.Gaps(ctx, until) {
		for resource, cause := range causes {
			r.addGap(cluster, resource, fleet.GapUnavailable, cause)
		}
	}
	for _, resource := range changes.Unrecorded {
		r.addGap("", resource.String(), fleet.GapUnavailable, `not recorded; see --record-types of "fleetgate serve"`)
	}
	if o.Continue == "" {
		r.explainChanges(ctx, changes, q, len(list.Items) == 0)
	}
	r.explainStart(changes.Window)
	list.ReportHead, err = r.finish(ctx, "ChangeList")
	return list, err
}

// explainStart tells of the time that is asked about, but lies before the history. That is a gap, unless the fleet began with the history.
func (r *run) explainStart(w *history.Window) {
	isOlder := func(m *member.Member) bool {
		return m.State().Cluster.CreationTimestamp.Add(startSlack).Before(w.Since)
	}
	if begins := "the history begins at " + w.Begun.Format(time.RFC3339); w.Pruned || w.Clipped && slices.ContainsFunc(r.members, isOlder) {
		r.addGap("", "", fleet.GapUnavailable, begins)
	} else if w.Clipped {
		r.addNote("%s", begins)
	}
}

// explainChanges notes what could make a short list, or an empty one, pass for all that has happened.
func (r *run) explainChanges(ctx context.Context, changes *view.Changes, q view.ChangeQuery, empty bool) {
	if n := len(changes.Forbidden); n > 0 {
		more := ""
		if n > namedTypes {
			more = fmt.Sprintf(" and %d more types", n-namedTypes)
		}
		r.addNote("you may not list %s%s, so their changes are left out", strings.Join(changes.Forbidden[:min(n, namedTypes)], ", "), more)
	}
	switch {
	case !empty || !r.complete():
	case changes.NamesNothing():
		r.addNote("no object called %.300q was recorded in that time; check its name and its namespace", q.Name)
	case q.Name == "" && r.checkNamespaceExists(ctx, q.Namespace) != nil:
		r.addNote("none of these clusters has the namespace %q now; check its name", q.Namespace)
	}
}

// describeChange returns nil for a change that was made by somebody else than is asked for, or that has nothing to show.
func describeChange(ctx context.Context, c history.Change, o ChangeOptions) (*fleet.Change, error) {
	beforeText, afterText := wholeText(c.Before), wholeText(c.After)
	isBy := func(w history.Write) bool { return fleet.Change{User: w.User, Impersonator: w.Impersonator}.IsBy(o.By) }
	manager := jsonscan.AppendString([]byte(`"manager":`), strings.TrimPrefix(o.By, fleet.ManagerPrefix))
	if o.By != "" && o.By != fleet.UnknownAuthor && !slices.ContainsFunc(c.Writes, isBy) && !bytes.Contains(afterText, manager) {
		return nil, nil // without the cost of decoding
	}
	release, err := borrow(ctx, decoding.JSON(beforeText, decodedWeights())+decoding.JSON(afterText, decodedWeights()))
	defer release()
	if err != nil {
		return nil, err
	}
	before, _ := diff.Decode(beforeText) // nil without an object; the cache has checked the syntax
	after, _ := diff.Decode(afterText)

	kind, last := c.Stream.Type.GVK(), c.Object()
	change := &fleet.Change{
		Time: c.Time, Cluster: c.Stream.Cluster.Name, Object: objectName(kind.GroupKind(), last.Name()), APIVersion: kind.GroupVersion().String(), Kind: kind.Kind,
		Namespace: last.Namespace(), Name: last.Name(), Action: c.Action, ResourceVersion: c.Version, AfterGap: c.AfterGap, Manager: diff.Manager(before, after),
	}
	if change.Cluster == "" {
		change.Cluster, change.Object = last.Name(), "cluster/"+last.Name()
	}
	if author, known := c.Author(change.Manager); known {
		change.User, change.Impersonator = author.User, author.Impersonator
	}
	if o.By != "" && !change.IsBy(o.By) {
		return nil, nil
	} else if history.IsSecret(c.Stream.Type.Resource) {
		return change, nil
	}
	if o.settingsOnly {
		diff.DropChosen(c.Stream.Type.GVR.GroupResource(), before)
		diff.DropChosen(c.Stream.Type.GVR.GroupResource(), after)
	}
	diff.DropBookkeeping(before, o.Status)
	diff.DropBookkeeping(after, o.Status)
	if view.IsProblems(c.Stream.Type.GVR.GroupResource()) {
		spec := jsonscan.Find(afterText, "spec")
		if c.After == nil {
			spec = jsonscan.Find(beforeText, "spec")
		}
		change.Problem = jsonscan.FindString(spec, "reason") + ": " + jsonscan.FindString(spec, "message")
		if c.Action == fleet.Updated { // a restarted gateway may estimate the beginning anew
			before["metadata"] = after["metadata"]
			diff.Ignore(before, "spec.madeFrom")
			diff.Ignore(after, "spec.madeFrom")
		}
	}
	if c.Action == fleet.Updated {
		if change.Fields, change.MoreFields = diff.Fields(before, after); len(change.Fields) == 0 {
			return nil, nil
		}
	}
	if o.Objects {
		change.Before, change.After, err = bothAsYAML(before, after)
	}
	return change, err
}

// wholeText returns the JSON of an object in its member's names, or nil for nil.
func wholeText(o *object.Object) []byte {
	if o == nil {
		return nil
	}
	return view.Item{Object: o, Style: object.Style{Naming: object.Unchanged}}.JSON()
}

func bothAsYAML(before, after map[string]any) (from, to string, err error) {
	if from, err = diff.YAML(before); err == nil {
		to, err = diff.YAML(after)
	}
	return from, to, err
}
