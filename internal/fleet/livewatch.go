package fleet

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
	"github.com/fleetgate/fleetgate/internal/kubeapi/reply"
	"github.com/fleetgate/fleetgate/internal/object"
)

// Watches that go to the members: of uncached Secrets, of types without watch, and from
// a member's own version. Their objects show the member's versions.

// soleMember returns the one member that a request with that member's version or token can be
// about, or nil. Where the gateway issues the versions, only naming the cluster makes it so.
func (c *call) soleMember() *cache.Member {
	members := c.members()
	if len(members) != 1 || c.query.Cluster == "" && c.alwaysCached() {
		return nil
	}
	return members[0]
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
		return c.refuseGaps([]cache.Gap{gapOf(m, state)})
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
	if c.passOn(r.warnings); err != nil {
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
// the view's only one, when the caller's rights change, or when the member is down.
// It also ends at shutdown.
func (c *call) whileSole(ctx context.Context, m *cache.Member) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		for now := *c; ctx.Err() == nil; now.roster = c.cache.Members() {
			state := m.Link.State()
			if now.renewSight(); now.soleMember() != m || state.Removed {
				cancel(expired("the clusters of this view have changed; list again"))
			} else if now.sight.Since != c.sight.Since {
				cancel(errRightsChanged())
			} else if _, down := now.down(m.Name); down {
				cancel(now.refuseGaps([]cache.Gap{gapOf(m, state)}))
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
