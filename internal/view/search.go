package view

import (
	"cmp"
	"context"
	"iter"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query"
)

// A scan takes objects in batches that grow from the first size to the second: a page then costs
// about what lies before its end, and a long scan keeps all cores busy.
const firstBatch, largestBatch = 512, 32768

// rows shows entries to a query.
type rows []*store.Entry

func (r rows) Len() int { return len(r) }

func (r rows) Row(i int) query.Row { return rowOf(r[i]) }

func (r rows) sortByKey() {
	slices.SortFunc(r, func(a, b *store.Entry) int { return cmp.Compare(a.Key(), b.Key()) })
}

func rowOf(e *store.Entry) query.Row {
	return query.Row{Object: &e.Object, ClusterLabels: e.Cluster.Labels(), Version: e.Version}
}

func rowsOf(entries iter.Seq[*store.Entry]) iter.Seq[query.Row] {
	return func(yield func(query.Row) bool) {
		entries(func(e *store.Entry) bool { return yield(rowOf(e)) })
	}
}

// Scan gives the items of a page to readers, on all cores. It is for a service that looks into every object, and keeps little.
func (v *View) Scan(ctx context.Context, page *Page, newReader func() query.Reader) error {
	var broken error
	err := v.compiler.Scan(ctx, func(yield func(query.Row) bool) {
		for item, err := range page.Items {
			if broken = err; err != nil || !yield(item.Row()) {
				return
			}
		}
	}, newReader)
	return cmp.Or(broken, err)
}

// filter returns the first entries that pass the part of the query which a store cannot judge, and
// notes those on which the expression fails. A limit of zero means all. Otherwise the last match
// only shows that a page follows, so the failures that lead up to it are left to that page.
func filter(ctx context.Context, rd *read, entries iter.Seq[*store.Entry], limit int) (matches rows, err error) {
	full := func() bool { return limit > 0 && len(matches) >= limit }
	if !rd.query.SelectsContent() {
		for e := range entries {
			matches = append(matches, e)
			if full() {
				break
			}
		}
		return matches, nil
	}
	if err := prepareSearch(ctx, rd); err != nil {
		return nil, err
	}
	var batch rows
	var firstFailed query.Row
	size, failed := firstBatch, 0 // since the last match
	judge := func() {
		var verdicts []query.Verdict
		verdicts, err = rd.query.Filter(ctx, batch)
		for i := 0; i < len(batch) && err == nil && !full(); i++ {
			switch verdicts[i] {
			case query.Failed:
				if failed == 0 {
					firstFailed = batch.Row(i)
				}
				failed++
			case query.Matched:
				matches = append(matches, batch[i])
				if !full() {
					rd.query.NoteFailures(failed, firstFailed)
				}
				failed = 0
			}
		}
		batch, size = batch[:0], min(2*size, largestBatch)
	}
	for e := range entries {
		batch = append(batch, e)
		if len(batch) < size {
			continue
		}
		judge()
		if err != nil || full() {
			break
		}
	}
	if len(batch) > 0 {
		judge()
	}
	rd.query.NoteFailures(failed, firstFailed)
	return matches, err
}

// prepareSearch gives the query what only an authorized request can know. It does so once.
func prepareSearch(ctx context.Context, rd *read) error {
	if err := rd.query.Reserve(ctx); err != nil || !rd.query.AwaitsSchema() {
		return err
	}
	return rd.useSchemas(ctx, definers(rd))
}

// useSchemas gives the query what some members' CRDs say about its type.
func (r *Request) useSchemas(ctx context.Context, members []*cache.Member) error {
	source := r.resource.GVR.String()
	for _, m := range members {
		source += "\x00" + m.Name
	}
	return r.query.UseSchemas(source, func() ([]*apiextensionsv1.JSONSchemaProps, bool) {
		schemas := r.view.definitions.schemas(ctx, members, r.resource.GVR)
		return schemas, len(schemas) == len(members)
	})
}

// takeFailures returns the objects on which the expression has failed since the last call.
// Where the answer must be whole, any is an error.
func takeFailures(rd *read) (fleet.Failures, error) {
	failures := rd.query.TakeFailures()
	if failures.Count > 0 && rd.Scope.needsWhole() {
		return failures, apistatus.BadRequest("%s", failures)
	}
	return failures, nil
}

// arrange filters entries that come in the order of their keys, and puts them in the query's order.
func arrange(ctx context.Context, rd *read, entries iter.Seq[*store.Entry]) (rows, error) {
	matches, err := filter(ctx, rd, entries, 0)
	if err == nil {
		err = checkUnambiguous(rd, matches)
	}
	if err != nil || !rd.query.Sorts() {
		return matches, err
	}
	if err := prepareSearch(ctx, rd); err != nil {
		return nil, err
	}
	return sorted(ctx, rd.query, matches)
}

// sorted puts entries that come in the order of their keys in the query's order, if it has one.
func sorted(ctx context.Context, q *query.Query, entries rows) (rows, error) {
	if !q.Sorts() {
		return entries, nil
	}
	indexes, err := q.Sort(ctx, entries)
	sorted := make(rows, len(indexes))
	for i, index := range indexes {
		sorted[i] = entries[index]
	}
	return sorted, err
}

// checkUnambiguous refuses an answer by bare name that would hold two objects under one key.
// Counts hold no names.
func checkUnambiguous(rd *read, entries rows) error {
	if rd.query.Naming != object.Bare || rd.query.Counts() {
		return nil
	}
	return ambiguous(rd.Request, slices.Clone(entries))
}
