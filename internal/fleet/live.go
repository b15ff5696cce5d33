package fleet

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/fleet/reply"
	"github.com/fleetgate/fleetgate/internal/object"
)

// Lists and watches that go to the members: of uncached Secrets, of types without watch, and from
// a member's own version. Their objects show the member's versions.

// A live list is held whole, so one member's part may take the room of this many of the largest objects.
const (
	liveListObjects  = 16
	minLiveListBytes = 32 << 20
	liveEntryBytes   = 128 // beside an object's own
)

// livePage is one member's answer to a list.
type livePage struct {
	cluster string
	meta    metav1.ListMeta
	objects rows
	columns *object.Columns
	skipped bool
}

// soleMember returns the one member that a request with that member's version or token can be
// about, or nil. Where the gateway issues the versions, only naming the cluster makes it so.
func (c *call) soleMember() *cache.Member {
	members := c.members()
	if len(members) != 1 || c.query.Cluster == "" && c.alwaysCached() {
		return nil
	}
	return members[0]
}

func (c *call) listLive(l listing) error {
	sole := c.soleMember()
	if sole != nil && !c.sight.Grant(sole.Cluster).All {
		sole = nil // its namespaces are read one by one, so no one version or token covers them
	}
	switch {
	case l.from.member != "" && sole == nil:
		return errMemberVersion(l.from.member)
	case l.from.own != 0 && l.exact(), l.Continue != "" && (sole == nil || sole.Name != l.token.Cluster):
		return expired("the view no longer has the list that this version or token belongs to; list again")
	}
	pages, gaps, err := gather(c, c.readable(), func(ctx context.Context, r *reading) (livePage, error) {
		params := url.Values{}
		if sole != nil && !c.query.Sorts() && !c.query.Counts() && len(c.query.OpenPaths()) == 0 { // all others come whole
			params = url.Values{"continue": {l.token.Member}, "limit": {c.params.Get("limit")}, "resourceVersion": {l.from.member}}
			if l.from.member != "" {
				params.Set("resourceVersionMatch", string(l.ResourceVersionMatch))
			}
		}
		return r.listAllowed(ctx, params)
	})
	if err != nil {
		return err
	}
	if l.Continue != "" && len(pages) == 0 {
		return expired("cluster %q cannot continue the list; list again", sole.Name)
	}
	slices.SortFunc(pages, func(a, b livePage) int { return strings.Compare(a.cluster, b.cluster) })
	var meta metav1.ListMeta
	var objects rows
	var layouts []*object.Columns
	for _, page := range pages {
		if objects, layouts = append(objects, page.objects...), append(layouts, page.columns); page.skipped {
			gaps = append(gaps, cache.Gap{Cluster: c.roster.Get(page.cluster).Cluster, Status: cache.Status{State: fleet.Partial, Since: time.Now()}})
		}
		if sole != nil {
			if meta.ResourceVersion = page.meta.ResourceVersion; page.meta.Continue != "" {
				meta.Continue = token{Cluster: page.cluster, Member: page.meta.Continue}.String()
			}
		}
	}
	if err := c.reportGaps(c.withUnreviewed(gaps)); err != nil {
		return err
	}
	if err := c.checkPaths(slices.Values(objects)); err != nil {
		return err
	}
	objects.sortByKey()
	if objects, err = c.arrange(slices.Values(objects)); err != nil {
		return err
	}
	return c.writeList(l.format, layouts, meta, slices.Values(objects))
}

// listAllowed lists all that was asked for, or else each namespace that the caller may list.
func (r *reading) listAllowed(ctx context.Context, params url.Values) (livePage, error) {
	grant := r.sight.Grant(r.cluster)
	if grant.All {
		return r.list(ctx, r.query.Namespace, params)
	}
	all := livePage{cluster: r.cluster.Name}
	var refusal error
	for _, namespace := range grant.Namespaces {
		page, err := r.list(ctx, namespace, url.Values{})
		if apierrors.IsForbidden(err) {
			refusal = err
			continue
		} else if err != nil {
			return all, err
		}
		all.objects, all.columns, all.skipped = append(all.objects, page.objects...), page.columns, all.skipped || page.skipped
	}
	if all.columns == nil {
		return all, refusal
	}
	return all, nil
}

// list lets the member select by name and labels, which all can.
func (r *reading) list(ctx context.Context, namespace string, params url.Values) (page livePage, err error) {
	q := r.query
	if params.Set("labelSelector", q.MemberLabelSelector()); q.Name != "" {
		params.Set("fieldSelector", fields.OneTermEqualSelector("metadata.name", q.Name).String())
	}
	body, err := r.open(ctx, r.resource.Path(namespace), params)
	if err != nil {
		return page, err
	}
	defer func() { _ = body.Close() }()
	held, limit := 0, max(liveListObjects*r.decoder.MaxBytes, minLiveListBytes)
	page.meta, err = r.decoder.ReadList(body, func(_ *object.Object, err error) error {
		if held += liveEntryBytes; err != nil {
			page.skipped = true
		} else {
			e := r.entry()
			page.objects, held = append(page.objects, e), held+e.Size()
		}
		if held > limit {
			return fmt.Errorf("the list needs over %d bytes; ask for a part of it, or raise --max-object-bytes", limit)
		}
		return nil
	})
	if err != nil {
		return page, errBadReply(r.cluster.Name, err)
	}
	page.cluster, page.columns = r.decoder.Cluster, r.decoder.Origin().Columns
	return page, nil
}

// watchLive passes one member's watch on. Its field selector goes to the member, since only the
// member knows an object's previous state.
func (c *call) watchLive(ctx context.Context, opts *internalversion.ListOptions, from position, format reply.Format) error {
	m := c.soleMember()
	switch {
	case !c.resource.Watchable():
		return statusError(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "%s cannot be watched; list them instead", c.resource.GVR.GroupResource())
	case m == nil && from.member != "":
		return c.refuseWatch(format, errMemberVersion(from.member))
	case m == nil:
		return badRequest("%s are not cached here, so they can be watched in one cluster only: add the label selector %s=CLUSTER, or name them in a ResourceRegistry",
			c.resource.GVR.GroupResource(), fleet.ClusterLabel)
	case c.query.HasExpression():
		return badRequest("this watch goes to the cluster, which cannot evaluate %s; name %s in a ResourceRegistry, and watch from a version of the gateway's", fleet.WhereParameter, c.resource.GVR.GroupResource())
	case from.own != 0 && !wantsInitialEvents(opts):
		return c.refuseWatch(format, errTooOld(from.own))
	}
	state := m.Link.State()
	if state.Conn == nil {
		return unavailable("cluster " + describeGaps([]cache.Gap{gapOf(m, state)}) + " cannot be asked now")
	}
	q := c.query
	params := url.Values{
		"watch": {"true"}, "resourceVersion": {from.member}, "allowWatchBookmarks": {strconv.FormatBool(opts.AllowWatchBookmarks)},
		"labelSelector": {q.MemberLabelSelector()}, "fieldSelector": {q.MemberFieldSelector(m.Name)},
	}
	if c.params.Has("sendInitialEvents") { // only if asked for: an old member refuses it
		params.Set("sendInitialEvents", strconv.FormatBool(wantsInitialEvents(opts)))
		params.Set("resourceVersionMatch", string(opts.ResourceVersionMatch))
	}
	ctx, stop := c.whileSole(ctx, m)
	defer stop()
	r := c.newReading(m, state.Conn, object.NewPassingType(c.kind()), new(atomic.Int64))
	body, err := r.open(ctx, c.resource.Path(q.Namespace), params)
	if err != nil {
		return err
	}
	defer func() { _ = body.Close() }()
	out := c.replies.New(c.w, format, c.kind(), nil)
	defer out.Close()
	out.BeginWatch()
	if err = r.relay(body, out); ctx.Err() != nil {
		if err = context.Cause(ctx); errors.Is(err, ctx.Err()) {
			err = nil
		}
	}
	out.EndWatch(c.noteExpiry(err))
	return nil
}

func (r *reading) relay(body io.Reader, out *reply.Writer) error {
	for events := r.decoder.Events(body); ; {
		event, err := r.decoder.ReadEvent(events)
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case errors.As(err, new(*apierrors.StatusError)):
		case err != nil:
			err = errBadReply(r.cluster.Name, err)
		case event.Type == watch.Bookmark:
			err = out.Bookmark(event.Version, event.InitialEventsEnd)
		default:
			err = out.Event(event.Type, r.item(r.entry()))
		}
		if err == nil && !events.Buffered() {
			err = out.Flush()
		}
		if err != nil {
			return err
		}
	}
}

// whileSole returns a context that ends, with the reason as its cause, when the member is no longer
// the view's only one, when the caller's rights change, or under /strict when the member is not
// ready. It also ends at shutdown.
func (c *call) whileSole(ctx context.Context, m *cache.Member) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for now := *c; ctx.Err() == nil; now.roster = c.cache.Roster() {
			state := m.Link.State()
			if now.renewSight(); now.soleMember() != m || state.Removed {
				cancel(expired("the clusters of this view have changed; list again"))
			} else if now.sight.Since != c.sight.Since {
				cancel(errRightsChanged())
			} else if c.route.View.Strict && !state.Health.Ready {
				cancel(unavailable(c.gapMessage([]cache.Gap{gapOf(m, state)})))
			}
			select {
			case <-ctx.Done():
			case <-c.stopping:
				cancel(nil)
			case <-now.roster.Changed():
			case <-now.sight.Changed():
			case <-state.Changed:
			}
		}
	}()
	return ctx, func() {
		cancel(nil)
		<-done
	}
}
