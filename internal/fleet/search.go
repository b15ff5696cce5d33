package fleet

import (
	"cmp"
	"fmt"
	"iter"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/fleet/reply"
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

// filter returns the first entries that pass the part of the query which a store cannot judge.
// A limit of zero means all.
func (c *call) filter(entries iter.Seq[*store.Entry], limit int) (matches rows, err error) {
	full := func() bool { return limit > 0 && len(matches) >= limit }
	if !c.query.SelectsContent() {
		for e := range entries {
			if matches = append(matches, e); full() {
				break
			}
		}
		return matches, nil
	}
	var batch rows
	var failure error
	size, evaluated := firstBatch, false
	judge := func() {
		var v query.Verdicts
		v, err = c.query.Filter(c.ctx, batch)
		for i, e := range batch {
			if v.Matches[i] && !full() {
				matches = append(matches, e)
			}
		}
		failure, evaluated = cmp.Or(failure, v.Failure), evaluated || v.Evaluated
		batch, size = batch[:0], min(2*size, largestBatch)
	}
	for e := range entries {
		if batch = append(batch, e); len(batch) == size {
			if judge(); err != nil || full() {
				break
			}
		}
	}
	if len(batch) > 0 {
		judge()
	}
	if failure != nil && !evaluated {
		c.warn(fmt.Sprintf("where could be evaluated on no object: %.200v", failure))
	}
	return matches, err
}

// arrange filters entries that come in the order of their keys, and puts them in the query's order.
func (c *call) arrange(entries iter.Seq[*store.Entry]) (rows, error) {
	matches, err := c.filter(entries, 0)
	if err == nil {
		err = c.checkUnambiguous(matches)
	}
	if err != nil || !c.query.Sorts() {
		return matches, err
	}
	indexes, err := c.query.Sort(c.ctx, matches)
	sorted := make(rows, len(indexes))
	for i, index := range indexes {
		sorted[i] = matches[index]
	}
	return sorted, err
}

// checkUnambiguous refuses an answer by bare name that would hold two objects under one key.
// Counts hold no names.
func (c *call) checkUnambiguous(entries rows) error {
	if c.query.Naming != object.Bare || c.query.Counts() {
		return nil
	}
	return c.ambiguous(slices.Clone(entries))
}

// writeList answers a list request with entries, or with their counts.
func (c *call) writeList(format reply.Format, layouts []*object.Columns, meta metav1.ListMeta, entries iter.Seq[*store.Entry]) error {
	out := c.replies.New(c.w, format, c.kind(), layouts)
	defer out.Close()
	c.noteListed()
	if c.query.Counts() {
		counts, err := c.query.Count(c.ctx, rows(slices.Collect(entries)))
		if err != nil {
			return err
		}
		counts.ResourceVersion = meta.ResourceVersion
		return out.Counts(counts)
	}
	return out.List(meta, func(yield func(reply.Item) bool) {
		for e := range entries {
			if !yield(c.item(e)) {
				return
			}
		}
	})
}
