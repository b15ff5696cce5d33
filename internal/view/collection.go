package view

import (
	"context"
	"maps"
	"net/url"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/refs"
	"github.com/fleetgate/fleetgate/internal/object/strip"
)

// DeleteCollection has the one cluster that the request names delete, for the caller, what the query selects there.
// The change's Body, if any, is DeleteOptions. It returns the objects as they were, or nil if the member did not
// list them or they are too many to hold. After a success, reads through this View show the deletions.
func (r *Request) DeleteCollection(ctx context.Context, change Change) (*Page, error) {
	if err := r.CheckWrite(ctx, change); err != nil {
		return nil, err
	}
	x := newExchange(r, change)
	if err := x.addressCollection(ctx); err != nil {
		return nil, err
	}
	body, err := x.open(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = body.Close() }()

	// The member has finished before it answers, so nothing from here on is a failure.
	var items []Item
	var deleted []*object.Object
	account := budget.From(ctx)
	decoder := object.Decoder{Type: object.NewPassingType(r.Kind()), Cluster: x.member.Name, MaxBytes: r.view.cache.MaxObjectBytes()}
	meta, err := decoder.ReadList(body, func(_ *object.Object, skipped error) error {
		if skipped != nil {
			return skipped
		}
		o := new(decoder.Pack())
		if !account.TryReserve(liveEntryBytes + int64(o.Size())) {
			return errNoRoom
		}
		deleted, items = append(deleted, o), append(items, Item{Object: o, Style: object.Style{Naming: x.naming}, cluster: x.member.Cluster})
		return nil
	})
	if !x.isDryRun() {
		r.view.cache.CatchUpDeletions(r.resource, x.member, r.query.Namespace, deleted, err == nil)
	}
	if err != nil {
		return nil, nil //nolint:nilerr // the deletion is done
	}
	page := pageOfItems(items, Gaps{})
	page.ListMeta, page.Kind = meta, r.listKind(ctx, func() []*cache.Member { return []*cache.Member{x.member} })
	return page, nil
}

// addressCollection finds the member, and gives it selectors that mean to it what the query's mean in the view.
func (x *exchange) addressCollection(ctx context.Context) (err error) {
	r, q, c := x.request, x.request.query, &x.change
	given := c.Parameters
	for _, search := range fleet.SearchParameters() {
		if given.Has(search) {
			return apistatus.BadRequest("a cluster does not know %s, and would delete more than that selects; select by labels or fields, or delete the objects by name", search)
		}
	}
	from, err := parsePosition(r.view.cache.Clock(), given.Get("resourceVersion"))
	if err != nil || from.own != 0 {
		return apistatus.BadRequest("a cluster cannot delete a collection as it was at resource version %.60q; leave that out, or delete the objects by name", given.Get("resourceVersion"))
	}
	if q.UnknownExcluded != "" {
		return apistatus.BadRequest("%s", noSuchCluster(q.UnknownExcluded))
	}
	if x.member, err = collectionMember(ctx, r); err != nil {
		return err
	}
	if err := x.checkAmounts(ctx); err != nil {
		return err
	}
	c.Parameters = url.Values{}
	maps.Copy(c.Parameters, given)
	if from.member == "" { // any version will do, and at "0" the member would ignore the limit that a list keeps to
		c.Parameters.Del("resourceVersion")
		c.Parameters.Del("resourceVersionMatch")
	}
	c.Parameters["labelSelector"], c.Parameters["fieldSelector"] = []string{q.MemberLabelSelector()}, []string{q.MemberFieldSelector(x.member.Name)}
	x.name = ""
	if x.naming == object.Bare {
		x.naming = object.Qualified
	}
	if c.Body != nil {
		s := &strip.Stripper{Names: r.names(), Kind: r.Kind().GroupKind(), Fields: refs.Of(x.bodyKind()), Cluster: x.member.Name, Version: x.memberVersion}
		c.Body, err = s.Object(c.Body)
	}
	return err
}

// checkAmounts refuses a "!=" on a quantity. A list compares amounts, so size!=1Gi leaves out 1024Mi, which the member would delete.
func (x *exchange) checkAmounts(ctx context.Context) error {
	r := x.request
	if r.query.AwaitsSchema() {
		if err := r.useSchemas(ctx, []*cache.Member{x.member}); err != nil {
			return err
		}
	}
	if field := r.query.ExcludedAmount(); field != "" {
		return apistatus.BadRequest("a cluster compares %.300s as text and not as an amount, and would delete more than a list shows; select with =, or delete the objects by name", field)
	}
	return nil
}

// collectionMember returns the cluster that the query or the scope names. A selector on the clusters' labels names none,
// even while it matches just one.
func collectionMember(ctx context.Context, r *Request) (_ *cache.Member, err error) {
	cluster := r.query.Cluster
	if cluster == "" {
		if cluster, err = r.clusters.Sole(); err != nil {
			return nil, err
		}
	}
	if cluster == "" {
		namespace := ""
		if r.resource.Namespaced {
			namespace = "the namespace " + object.Join(r.query.Namespace, "CLUSTER") + ", "
		}
		return nil, apistatus.BadRequest("a collection is deleted in one cluster, and the request names none; use %.300sthe label selector %s=CLUSTER, or a view of one cluster (/fleet/write/only/%s=CLUSTER)",
			namespace, fleet.ClusterLabel, fleet.ClusterNameKey)
	}
	m, err := target(ctx, r, "delete", cluster)
	if err == nil && !r.clusters.selects(m.Cluster) {
		return nil, apistatus.BadRequest("the label selector leaves out the cluster %q, which the request names, so nothing was deleted", cluster)
	}
	return m, err
}
