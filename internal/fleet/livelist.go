package fleet

import (
	"iter"
	"math"
	"net/http"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/klog/v2"

	"github.com/fleetgate/fleetgate/internal/budget"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/query"
)

// Lists that go to the members: of types that are not cached, and from a member's own version.
// Their objects show the member's versions.

// pageTime is how long a page is filled. A selective list then goes on in a request of its own.
const pageTime = 10 * time.Second

// liveList is the answer to a list request that the members give.
type liveList struct {
	*liveScan
	limit int
	// sole is set if one member's version covers the list.
	sole bool
	// witnesses are objects that show the query's open paths to exist; unseen are the paths without one.
	witnesses rows
	unseen    []query.OpenPath
}

func (c *call) listLive(l listing) error {
	sole := c.soleMember()
	if sole != nil && !c.sight.Grant(sole.Cluster).All {
		sole = nil // its namespaces are read one by one, so no one version covers them
	}
	switch {
	case l.from.member != "" && sole == nil:
		return errMemberVersion(l.from.member)
	case l.from.own != 0 && l.exact(), l.Continue != "" && (l.token.Cluster == "" || c.query.Counts() || c.query.Sorts() != (l.token.After != "")):
		return expired("the view no longer has the list that this version or token belongs to; list again")
	}
	if err := c.prepareSearch(); err != nil {
		return err
	}
	list := &liveList{
		liveScan: c.newScan(l, newLiveMemory(budget.From(c.ctx)), c.readable()),
		limit:    int(min(max(l.Limit, 0), math.MaxInt32)), sole: sole != nil,
	}
	list.patient = list.patient || len(list.cursors) == 1
	if !c.resuming {
		list.unseen = slices.Clone(c.query.OpenPaths())
	}
	if l.Continue != "" && l.Limit <= 0 {
		list.limit = math.MaxInt32 // what is left may still be too much for one page
	}
	if c.query.Naming == object.Bare && !c.query.Counts() {
		return list.writeWhole() // whether the name is ambiguous shows only then
	}
	switch {
	case c.query.Counts():
		return list.writeLiveCounts()
	case c.query.Sorts() && list.limit > 0:
		return list.writeSortedPage()
	case list.limit > 0:
		return list.writePage()
	case c.query.Sorts(), c.query.HasExpression(), l.format.IsProtobuf(): // what these say of all objects comes first
		return list.writeWhole()
	}
	return list.writeStream()
}

// matches returns the objects of a chunk that the query selects.
func (l *liveList) matches(ch *chunk) (rows, error) {
	if err := l.witness(ch.objects); err != nil {
		return nil, err
	}
	return l.filter(slices.Values(ch.objects), 0)
}

// nextMatches takes a chunk, and returns what the query selects of it. Their memory stays counted.
func (l *liveList) nextMatches() (rows, error) {
	ch, err := l.next(0)
	if ch == nil {
		return nil, err
	}
	matches, err := l.matches(ch)
	l.take(ch, matches)
	return matches, err
}

// collect takes matches until they fill some bytes, or the scan is done.
func (l *liveList) collect(bytes int64) (all rows, err error) {
	for held := int64(0); held < bytes && !l.done(); {
		matches, err := l.nextMatches()
		if err != nil {
			return nil, err
		}
		all, held = append(all, matches...), held+matches.liveBytes()
	}
	all.sortByKey()
	return all, nil
}

// check reports the gaps, and judges the query's paths. It comes before anything is written.
func (l *liveList) check() error {
	if err := l.reportGaps(l.withUnreviewed(slices.Clone(l.gaps))); err != nil {
		return err
	}
	return l.checkLivePaths()
}

func (l *liveList) meta() (meta metav1.ListMeta) {
	if l.sole {
		meta.ResourceVersion = l.version
	}
	return meta
}

func (l *liveList) write(meta metav1.ListMeta, entries iter.Seq[*store.Entry]) error {
	if err := l.check(); err != nil {
		return err
	}
	if l.limit > 0 || l.done() { // nothing more is read, so the client is waited for with the reply alone
		l.memory.shrink()
	}
	return l.writeList(l.listing.format, l.layouts, meta, entries)
}

// writeWhole is for an answer that needs all matches at once. The budget bounds them.
func (l *liveList) writeWhole() error {
	all, err := l.collect(math.MaxInt64)
	if err != nil {
		return withPagingAdvice(err)
	}
	if err = l.checkUnambiguous(all); err == nil {
		all, err = l.sorted(all)
	}
	if err != nil {
		return err
	}
	return l.write(l.meta(), slices.Values(all))
}

// writePage ends each page where a member's own page ends, so that the member's token continues it.
func (l *liveList) writePage() error {
	if l.inOrder = true; l.listing.Continue != "" {
		if err := l.resume(l.listing.token); err != nil {
			return err
		}
	}
	var page rows
	held, start := int64(0), time.Now()
	for !l.done() {
		room := l.limit - len(page)
		full := room <= 0 || held >= l.memory.window || time.Since(start) > pageTime
		if ch := l.ready(); full && (ch == nil || len(ch.objects) > 0) {
			break
		}
		want := room
		if l.query.SelectsContent() {
			want = 0
		}
		ch, err := l.next(max(want, 0))
		if err != nil {
			return err
		} else if ch == nil {
			break
		}
		forget := l.query.MarkFailures()
		matches, err := l.matches(ch)
		if err != nil {
			return err
		}
		if room > 0 && len(matches) > room && ch.seen <= ch.limit {
			forget()
			l.shorten(ch, slices.Index(ch.objects, matches[room-1])+1)
			continue
		}
		l.take(ch, matches)
		page, held = append(page, matches...), held+matches.liveBytes()
	}
	meta := l.meta()
	if !l.done() {
		meta.Continue = l.token().String()
	}
	page.sortByKey()
	return l.write(meta, slices.Values(page))
}

// writeStream sends a list that fits in the window whole, and a longer one as it arrives.
func (l *liveList) writeStream() error {
	batch, err := l.collect(l.memory.window)
	if err != nil {
		return err
	}
	return l.write(l.meta(), func(yield func(*store.Entry) bool) {
		l.patient = true // from here on, a gap costs the whole reply
		for named := len(l.gaps); ; {
			for _, e := range batch {
				if !yield(e) {
					return
				}
			}
			if l.memory.free(batch.liveBytes()); l.done() {
				return
			}
			if batch, err = l.nextMatches(); err == nil && len(l.gaps) > named {
				err = l.refuseGaps(l.gaps)
			}
			if err != nil {
				l.abort(err)
			}
		}
	})
}

// abort breaks off a reply whose header is out, so that no client takes a part for the whole.
func (l *liveList) abort(cause error) {
	if l.req.Context().Err() == nil {
		klog.FromContext(l.ctx).Info("A list was broken off; with a limit, its gaps are named page by page", "path", l.req.URL.Path, "cause", cause.Error())
	}
	panic(http.ErrAbortHandler)
}
