package view

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
)

// A Change is one write to one object, or the deletion of a collection.
type Change struct {
	// Verb is create, update, patch, delete or deletecollection.
	Verb string
	// Body is the object, the patch or the DeleteOptions, in the scope's names. It must have passed
	// jsonscan.Clean. A deletion may have none.
	Body []byte
	// PatchType is empty unless Verb is patch. The Body of an apply is JSON too.
	PatchType types.PatchType
	MemberOptions
}

// CheckWrite refuses a change that no body could make right. It lets a caller find that out before
// it reads the body; Write does it too.
func (r *Request) CheckWrite(ctx context.Context, change Change) error {
	if err := cmp.Or(r.asked.checkInMembers(), r.clusters.Check(ctx)); err != nil {
		return err
	}
	if err := checkWritable(r.Scope); err != nil {
		return err
	}
	if err := r.checkOneObject(); err != nil {
		return err
	}
	nameless := change.Verb == "create" && change.Subresource == "" || change.Verb == "deletecollection"
	if r.resource.Kind == "" {
		return errNoSuchPath()
	}
	if !slices.Contains([]string{"create", "update", "patch", "delete", "deletecollection"}, change.Verb) ||
		nameless != (r.asked.Name == "") || r.resource.Namespaced && r.asked.Namespace == "" {
		return apistatus.NotAllowed("the server does not allow this method on the requested resource")
	}
	return nil
}

// Write takes the fleet's names off a change, and sends it once, as the caller, to the one cluster that
// the query or the body names. A change that names none, or two, is refused. After a success,
// reads through this View show the change.
func (r *Request) Write(ctx context.Context, change Change) (*Result, error) {
	if err := r.CheckWrite(ctx, change); err != nil {
		return nil, err
	}
	if change.Verb == "deletecollection" {
		return nil, errors.New("a collection is deleted by DeleteCollection")
	}
	x := newExchange(r, change)
	if err := x.address(ctx); err != nil {
		return nil, err
	}
	body, objects := x.change.Body, r.view.cache
	isCreate := x.name == ""
	before := objects.Before(r.resource, x.member, r.query.Namespace, x.name)
	if isCreate {
		r.target.Created = jsonscan.FindString(body, "metadata", "name")
	}
	if err := x.send(ctx); err != nil {
		return nil, err
	}
	if isCreate {
		x.name = jsonscan.FindString(x.reply, "metadata", "name")
		r.target.Created = x.name
	}
	if !x.isDryRun() && x.name != "" {
		// The write is done, so the cache must catch up even if the caller has gone.
		objects.CatchUp(context.WithoutCancel(ctx), r.resource, x.member, r.query.Namespace, x.name, x.outcome(before))
	}
	return x.result()
}

// outcome says what the cache must come to show. before is what it held ahead of the write.
func (x *exchange) outcome(before *store.Entry) cache.Outcome {
	find := func(path ...string) []byte { return jsonscan.Find(x.reply, path...) }
	isDelete := x.change.Verb == "delete"
	switch kind := x.replyKind(); {
	case kind.Kind == "Status" && isDelete:
		return cache.Removed(before, types.UID(jsonscan.Text(find("details", "uid"))))
	case kind != x.request.Kind() && kind.Kind != "Scale":
		return cache.Outcome{}
	}
	// The version in the reply to a removal may be the object's last, which the cache has already.
	deleting, grace := len(find("metadata", "deletionTimestamp")) > len("null"), string(find("metadata", "deletionGracePeriodSeconds"))
	held := len(find("metadata", "finalizers")) > len("null") || grace != "" && grace != "0" ||
		x.request.is("namespaces") && len(find("spec", "finalizers")) > len("null")
	if deleting && !held || isDelete && !deleting {
		return cache.Removed(before, types.UID(jsonscan.Text(find("metadata", "uid"))))
	}
	return cache.Outcome{Version: string(jsonscan.Text(find("metadata", "resourceVersion")))}
}
