package fleet

import (
	"cmp"
	"iter"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/kubeapi/reply"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query"
)

// A scan takes objects in batches that grow from the first size to the second: a page then costs
// about what lies before its end, and a long scan keeps all cores busy.
const firstBatch, largestBatch = 512, 32768

// yamlCountBytes is what writing one value's count as YAML allocates.
const yamlCountBytes = 6 << 10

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

// filter returns the first entries that pass the part of the query which a store cannot judge, and
// notes those on which the expression fails. A limit of zero means all. Otherwise the last match
// only shows that a page follows, so the failures that lead up to it are left to that page.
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
	if err := c.prepareSearch(); err != nil {
		return nil, err
	}
	var batch rows
	var firstFailed query.Row
	size, failed := firstBatch, 0 // since the last match
	judge := func() {
		var verdicts []query.Verdict
		verdicts, err = c.query.Filter(c.ctx, batch)
		for i := 0; i < len(batch) && err == nil && !full(); i++ {
			switch verdicts[i] {
			case query.Failed:
				if failed++; failed == 1 {
					firstFailed = batch.Row(i)
				}
			case query.Matched:
				if matches = append(matches, batch[i]); !full() {
					c.query.NoteFailures(failed, firstFailed)
				}
				failed = 0
			}
		}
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
	c.query.NoteFailures(failed, firstFailed)
	return matches, err
}

// prepareSearch gives the query what only an authorized request can know. It does so once.
func (c *call) prepareSearch() error {
	if err := c.query.Reserve(c.ctx); err != nil || !c.query.AwaitsSchema() {
		return err
	}
	members := c.definers()
	source := c.resource.GVR.String()
	for _, m := range members {
		source += "\x00" + m.Name
	}
	return c.query.UseSchemas(source, func() ([]*apiextensionsv1.JSONSchemaProps, bool) {
		schemas := c.schemas(members)
		return schemas, len(schemas) == len(members)
	})
}

// takeFailures returns the objects on which the expression has failed since the last call.
// Under /strict any is an error.
func (c *call) takeFailures() (fleet.Failures, error) {
	failures := c.query.TakeFailures()
	if failures.Count > 0 && c.needsWhole() {
		return failures, badRequest("%s", failures)
	}
	return failures, nil
}

// reportFailures tells of the objects on which the expression failed, in a header and a Warning, and returns their number.
func (c *call) reportFailures() (int, error) {
	failures, err := c.takeFailures()
	// The first page of a sorted list has told of all, even if a later one has to sort again.
	if err == nil && failures.Count > 0 && (!c.query.Sorts() || c.params.Get("continue") == "") {
		c.w.Header().Set(fleet.FailuresHeader, failures.Value())
		c.warn(failures.String())
	}
	return failures.Count, err
}

// arrange filters entries that come in the order of their keys, and puts them in the query's order.
func (c *call) arrange(entries iter.Seq[*store.Entry]) (rows, error) {
	matches, err := c.filter(entries, 0)
	if err == nil {
		err = c.checkUnambiguous(matches)
	}
	if err == nil && c.route.Info.Verb == "watch" { // these are its first events, and it writes no list
		_, err = c.reportFailures()
	}
	if err != nil || !c.query.Sorts() {
		return matches, err
	}
	if err := c.prepareSearch(); err != nil {
		return nil, err
	}
	return c.sorted(matches)
}

// sorted puts entries that come in the order of their keys in the query's order, if it has one.
func (c *call) sorted(entries rows) (rows, error) {
	if !c.query.Sorts() {
		return entries, nil
	}
	indexes, err := c.query.Sort(c.ctx, entries)
	sorted := make(rows, len(indexes))
	for i, index := range indexes {
		sorted[i] = entries[index]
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
	if c.query.Counts() {
		counts, err := c.query.Count(c.ctx, rows(slices.Collect(entries)))
		if err != nil {
			return err
		}
		return c.writeCounts(format, meta, counts)
	}
	if _, err := c.reportFailures(); err != nil {
		return err
	}
	out := c.replies.New(c.w, format, c.kind(), layouts)
	defer out.Close()
	c.noteListed()
	return out.List(meta, func(yield func(reply.Item) bool) {
		for e := range entries {
			if !yield(c.item(e)) {
				return
			}
		}
	})
}

func (c *call) writeCounts(format reply.Format, meta metav1.ListMeta, counts *fleet.Counts) (err error) {
	if counts.Failed, err = c.reportFailures(); err != nil {
		return err
	}
	if format.IsYAML() {
		if err := budget.From(c.ctx).Reserve(c.ctx, yamlCountBytes*int64(len(counts.Items))); err != nil {
			return err
		}
	}
	counts.ResourceVersion = meta.ResourceVersion
	out := c.replies.New(c.w, format, c.kind(), nil)
	defer out.Close()
	c.noteListed()
	return out.Counts(counts)
}
