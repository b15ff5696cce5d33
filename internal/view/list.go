package view

import (
	"context"
	"fmt"
	"iter"
	"math"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
)

// ListOptions configure a List. The zero value asks for all current objects in one Page.
type ListOptions struct {
	// These four are as in Kubernetes.
	ResourceVersion      string
	ResourceVersionMatch metav1.ResourceVersionMatch
	Limit                int64
	Continue             string

	// Columns asks for the members' table columns.
	Columns bool
	// Kind asks for the kind of the list.
	Kind bool
	// Repeatable asks for Items that can be read twice. A list from the members must then fit in memory.
	Repeatable bool
}

// A Page is a list, or a part of one.
type Page struct {
	metav1.ListMeta
	// Items yields the objects. A long list from the members is read while it is yielded, so an
	// error can follow some objects. These are then not the whole list.
	Items iter.Seq2[Item, error]
	// Counts takes the place of Items if the query has a CountBy or a Sum.
	Counts *fleet.Counts
	// Columns are the members' table layouts, each once.
	Columns []*object.Columns
	// Kind is the list's own, if it was asked for and the type's CRD gives one.
	Kind string

	// Grant returns the namespaces of a cluster that the list covers, by the caller's rights and the cluster's entry.
	Grant func(cluster string) access.Grant

	Gaps Gaps
	// Failures are the objects on which the query's expression has failed.
	Failures fleet.Failures
}

// listing is ListOptions, parsed.
type listing struct {
	ListOptions
	token token
	limit int
}

// exact reports whether the list must be the one at its version, and not merely as new.
func (l listing) exact() bool {
	return l.ResourceVersionMatch == metav1.ResourceVersionMatchExact || l.ResourceVersionMatch == "" && l.Limit > 0
}

// List returns the objects that the query selects and the caller may list, in the order of their
// namespaces, names and clusters, or in the query's.
func (r *Request) List(ctx context.Context, opts ListOptions) (*Page, error) {
	if err := r.nameCopies(); err != nil {
		return nil, err
	}
	rd := &read{Request: r, verb: access.List, resuming: r.view.relists.resumes(r, opts.ResourceVersion, opts.Continue)}
	page, err := readList(ctx, rd, listing{ListOptions: opts, limit: int(min(max(opts.Limit, 0), math.MaxInt32))})
	if err != nil {
		return nil, r.view.relists.noteEnd(r, err)
	}
	if opts.Continue == "" {
		r.view.relists.noteListed(rd)
	}
	page.Grant = rd.grantOf
	if opts.Kind {
		page.Kind = r.listKind(ctx, func() []*cache.Member { return definers(rd) })
	}
	return page, nil
}

func readList(ctx context.Context, rd *read, l listing) (_ *Page, err error) {
	if err := checkSelection(ctx, rd); err != nil {
		return nil, err
	}
	if l.token, err = parseToken(l.Continue); err != nil {
		return nil, err
	}
	if l.Continue != "" && rd.Scope.isPast() != (l.token.At != 0) {
		return nil, errListGone()
	}
	if l.Continue != "" && l.ResourceVersion != "" && l.ResourceVersion != "0" {
		return nil, apistatus.BadRequest("specifying resource version is not allowed when using continue")
	}
	if rd.from, err = listPosition(rd, l.ResourceVersion); err != nil {
		return nil, err
	}
	rd.from.continued, rd.from.memberPages = l.Continue != "", l.token.Member != ""
	if l.Continue == "" {
		if err := rd.checkNamedIsUp(ctx); err != nil {
			return nil, err
		}
	}
	if err := rd.authorize(ctx); err != nil {
		return nil, err
	}
	defer rd.check.Close()
	if cluster, all := rd.query.Cluster, rd.clusters.all; cluster != "" && all.Synced && all.Get(cluster) == nil {
		rd.warn(noSuchCluster(cluster))
	}
	if rd.permissions.Nothing() {
		return listNothing(ctx, rd, l)
	}
	s, err := openSource(rd)
	if err != nil {
		return nil, err
	}
	defer s.close()
	return s.list(ctx, l)
}

// checkSelection refuses a list or watch whose words about clusters make no sense in the fleet as it is.
// One that may be acted on or waited for must also select some cluster, and leave out only real ones.
func checkSelection(ctx context.Context, rd *read) error {
	q, intent := rd.query, rd.Scope.Intent
	if c := &rd.clusters; len(c.restriction.Clusters) > 0 && c.all.Synced && !rd.resuming && !slices.ContainsFunc(c.all.Items, c.reaches) {
		return c.restriction.Refuse("use any cluster that there is")
	}
	if err := rd.clusters.check(ctx, rd.resuming); err != nil || rd.resuming || !rd.Scope.hasFleetNames() {
		return err
	}
	for _, key := range q.ClusterLabelKeys() {
		if all := rd.clusters.all; all.Synced && !slices.ContainsFunc(all.Items, func(m *cache.Member) bool { return clusterOf(m).Has(key) }) {
			return apistatus.BadRequest("no cluster has the label %.300q; \"kubectl get clusters --show-labels\" lists their labels", key)
		}
	}
	var message string
	switch {
	case q.UnknownExcluded != "" && rd.Scope.Writable:
		message = noSuchCluster(q.UnknownExcluded)
	case !q.SelectsClusters() || !intent.Acts() && intent != Await || rd.clusters.Len() > 0:
		return nil
	case q.Cluster != "":
		message = noSuchCluster(q.Cluster)
	default:
		message = fmt.Sprintf("no cluster matches all of %.400s, so there is nothing to act on", labels.NewSelector().Add(q.Selector...))
	}
	if !rd.clusters.all.Synced {
		return errStarting()
	}
	return apistatus.BadRequest("%s", message)
}

// listNothing answers a caller whom no cluster has allowed anything so far, and caches nothing for it.
func listNothing(ctx context.Context, rd *read, l listing) (*Page, error) {
	if l.Continue != "" || rd.from != (position{}) && l.exact() {
		return nil, errRightsChanged()
	}
	if err := rd.admit(rd.withUnreviewed(nil)); err != nil {
		return nil, err
	}
	// The version is before any later answer, so that a watch from it cannot skip what that allows.
	meta := metav1.ListMeta{ResourceVersion: formatVersion(max(rd.permissions.Since, rd.from.own))}
	return pageOf(ctx, rd, meta, slices.Values(rows{}))
}

// pageOf returns a Page of entries that have been judged, or of their counts.
func pageOf(ctx context.Context, rd *read, meta metav1.ListMeta, entries iter.Seq[*store.Entry]) (*Page, error) {
	if rd.query.Counts() {
		counter := rd.query.NewCounter(ctx)
		if err := counter.Add(ctx, rowsOf(entries)); err != nil {
			return nil, err
		}
		return countsPage(rd, meta, counter.Counts())
	}
	page, err := emptyPage(rd, meta)
	page.Items = func(yield func(Item, error) bool) {
		for e := range entries {
			if !yield(rd.item(e), nil) {
				return
			}
		}
	}
	return page, err
}

func countsPage(rd *read, meta metav1.ListMeta, counts *fleet.Counts) (*Page, error) {
	page, err := emptyPage(rd, meta)
	page.Counts, counts.Failed, counts.ResourceVersion = counts, page.Failures.Count, meta.ResourceVersion
	return page, err
}

func emptyPage(rd *read, meta metav1.ListMeta) (*Page, error) {
	failures, err := takeFailures(rd)
	if rd.query.Sorts() && rd.from.continued { // the first page has told of all, even if a later one has to sort again
		failures = fleet.Failures{}
	}
	return &Page{ListMeta: meta, Gaps: rd.gaps, Failures: failures, Items: func(func(Item, error) bool) {}}, err
}
