package report

import (
	"context"
	"encoding/json"
	"net/url"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget/decoding"
	"github.com/fleetgate/fleetgate/internal/diff"
	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/history"
	"github.com/fleetgate/fleetgate/internal/member"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/timespan"
	"github.com/fleetgate/fleetgate/internal/view"
)

// maxDifferences bounds the notes on what a revert cannot bring back.
const maxDifferences = 5

// RevertOptions name one object, in the one cluster of the Request, and the time whose state it is to get.
type RevertOptions struct {
	// Types has one RESOURCE.GROUP.
	Types               []string
	Namespace, Name, To string
}

// reversal is a Revert while it is made.
type reversal struct {
	*run
	to       time.Time
	resource member.Resource
	query    view.Query
}

// Revert works out the write that brings an object back to an earlier state, and tries it as a dry run. It changes nothing.
func (s *Service) Revert(ctx context.Context, req Request, o RevertOptions) (_ *fleet.RevertPlan, err error) {
	if len(o.Types) != 1 || o.Name == "" || len(req.Clusters) != 1 || o.To == "" {
		return nil, apistatus.BadRequest("give %s, %s, and exactly one each of %s and %s", fleet.NameParameter, fleet.ToParameter, fleet.TypesParameter, fleet.ClustersParameter)
	}
	r := &reversal{}
	if r.to, err = timespan.ParsePast(o.To, time.Now()); err != nil {
		return nil, apistatus.BadRequest("%s: %v", fleet.ToParameter, err)
	}
	if r.run, err = s.begin(ctx, req, "revert the object by hand"); err != nil {
		return nil, err
	}
	if err := r.findType(ctx, schema.ParseGroupResource(o.Types[0])); err != nil {
		return nil, err
	}
	r.query = view.Query{Resource: r.resource.GVR, Name: o.Name, Cluster: req.Clusters[0]}
	if r.resource.Namespaced {
		r.query.Namespace = o.Namespace
	}
	if err := checkNamespace(r.query.Namespace); err != nil {
		return nil, err
	}
	past, err := r.get(ctx, view.Scope{At: r.to, Strict: true})
	if err == nil && past == nil {
		err = apistatus.NotFound("%s did not exist at %s, and a revert deletes nothing; \"fleetgate changes\" shows when it did", r.describe(), r.to.UTC().Format(time.RFC3339))
	}
	if err != nil {
		return nil, err
	}
	present, err := r.get(ctx, view.Scope{Source: view.Live, Intent: view.Decide})
	if err != nil {
		return nil, err
	} else if len(jsonscan.Find(present, "metadata", "deletionTimestamp")) > len("null") {
		return nil, apistatus.Errorf(409, metav1.StatusReasonConflict, "%s is being deleted, which nothing can undo; revert it once it is gone", r.describe())
	}
	return r.plan(ctx, past, present)
}

func (r *reversal) findType(ctx context.Context, resource schema.GroupResource) error {
	switch {
	case view.IsProblems(resource):
		return apistatus.BadRequest("a problem goes when its cause does; revert the object that \"fleetgate why\" shows a change to")
	case discovery.IsOwnGroup(resource.Group):
		return apistatus.BadRequest("%.300s are the gateway's own, and are not reverted; \"fleetgate changes -o diff\" shows what to change back", resource)
	case history.IsSecret(member.Resource{GVR: resource.WithVersion("")}):
		return apistatus.BadRequest("the content of a Secret is never recorded, so it cannot be reverted")
	}
	types, err := r.view.RecordedTypes(ctx, r.to)
	for _, t := range types {
		if t.GVR.GroupResource() == resource {
			r.resource = t
		}
	}
	if err == nil && r.resource.Kind == "" {
		err = apistatus.BadRequest("%.300s were not recorded then, so they have no past; \"fleetgate serve --record-types %.300[1]s\" records them from then on", resource)
	}
	return err
}

func (r *reversal) kind() schema.GroupVersionKind {
	return r.resource.GVR.GroupVersion().WithKind(r.resource.Kind)
}

func (r *reversal) describe() string {
	name := objectName(r.kind().GroupKind(), object.Join(r.query.Name, r.query.Cluster))
	if r.query.Namespace != "" {
		return name + " in the namespace " + r.query.Namespace
	}
	return name
}

// get returns the object's JSON in a scope, or nil if there is none.
func (r *reversal) get(ctx context.Context, scope view.Scope) ([]byte, error) {
	scope.Naming = object.Unchanged
	request, err := r.view.Resolve(ctx, r.Caller, scope, r.query)
	if err != nil {
		return nil, err
	}
	item, err := request.Get(ctx, view.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return wholeText(item.Object), nil
}

func (r *reversal) plan(ctx context.Context, pastText, presentText []byte) (*fleet.RevertPlan, error) {
	release, err := borrow(ctx, 2*decoding.JSON(pastText, decodedWeights())+decoding.JSON(presentText, decodedWeights()))
	defer release()
	if err != nil {
		return nil, err
	}
	present, _ := diff.Decode(presentText) // the view has checked the syntax
	plan := &fleet.RevertPlan{To: r.to.UTC(), UID: jsonscan.FindString(presentText, "metadata", "uid")}
	restoration := diff.Restoration{Resource: r.resource.GVR.GroupResource()}
	var result map[string]any
	var orphaned bool
	try := func() {
		body, _ := diff.Decode(pastText)
		orphaned = restoration.Restore(body, present)
		plan.Object, _ = json.Marshal(body) // it came from JSON
		result, err = r.dryRun(ctx, plan.Object, present == nil)
	}
	if try(); apierrors.IsInvalid(err) && r.resource.Kind == "Service" { // another one may have taken a node port since
		restoration.NewPorts = true
		try()
	}
	if apierrors.IsNotFound(err) && present == nil && r.resource.Namespaced {
		return nil, apistatus.NotFound("%v; if it has been deleted, revert namespace/%s first", err, object.Join(r.query.Namespace, r.query.Cluster))
	} else if err != nil {
		return nil, err
	} else if orphaned {
		r.addNote("the object had an owner then, and gets none; that owner may have made another in its place")
	}
	decoder := object.Decoder{Type: object.NewPassingType(r.kind()), Cluster: r.query.Cluster, MaxBytes: len(plan.Object)}
	if _, err := decoder.ReadObject(plan.Object); err != nil {
		return nil, err
	}
	plan.FleetObject = view.Item{Object: new(decoder.Pack())}.JSON()

	if present == nil {
		diff.AsCreated(restoration.Resource, result)
	}
	past, _ := diff.Decode(pastText)
	for _, state := range []map[string]any{past, present, result} {
		diff.DropBookkeeping(state, false)
	}
	r.noteDifferences(past, result, present != nil)
	if plan.Before, plan.After, err = bothAsYAML(present, result); err == nil {
		plan.ReportHead, err = r.finish(ctx, "RevertPlan")
	}
	return plan, err
}

// noteDifferences says where the result of a revert is not the past. What the server keeps in the metadata need not be.
func (r *reversal) noteDifferences(past, result map[string]any, exists bool) {
	fields, _ := diff.Fields(past, result)
	if exists && slices.ContainsFunc(fields, func(f fleet.FieldChange) bool {
		return strings.HasPrefix(f.Path, "metadata.ownerReferences") || strings.HasPrefix(f.Path, "metadata.finalizers")
	}) {
		r.addNote("the object keeps its present owners and finalizers, which differ from those it had then")
	}
	fields = slices.DeleteFunc(fields, func(f fleet.FieldChange) bool {
		return strings.HasPrefix(f.Path, "metadata.") && !strings.HasPrefix(f.Path, "metadata.labels") || strings.HasSuffix(strings.TrimSuffix(f.Path, "']"), "controller-uid") ||
			strings.HasPrefix(f.Path, "spec.clusterIPs")
	})
	for _, f := range fields[:min(len(fields), maxDifferences)] {
		if f.From == nil {
			r.addNote("the cluster chooses %.300s, so that will not be as it was then", f.Path)
		} else {
			r.addNote("the cluster chooses %.300s, so that will not be %s as it was then", f.Path, f.From)
		}
	}
}

// dryRun returns what the member would make of a write by the caller.
func (r *reversal) dryRun(ctx context.Context, body []byte, creates bool) (map[string]any, error) {
	q, change := r.query, view.Change{Verb: "update", Body: body}
	if change.Parameters = (url.Values{"dryRun": {metav1.DryRunAll}, "fieldManager": {fleet.RevertManager}}); creates {
		q.Name, change.Verb = "", "create"
	}
	request, err := r.view.Resolve(ctx, r.Caller, view.Scope{Naming: object.Unchanged, Writable: true}, q)
	if err != nil {
		return nil, err
	}
	result, err := request.Write(ctx, change)
	if err != nil {
		return nil, err
	} else if result.Item.Object == nil {
		return nil, apistatus.Unavailable("cluster %q has answered a dry run without the object", q.Cluster)
	}
	return diff.Decode(wholeText(result.Item.Object))
}
