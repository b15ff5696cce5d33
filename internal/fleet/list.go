package fleet

import (
	"iter"
	"math"
	"net/http"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/cache/store"
	"github.com/fleetgate/fleetgate/internal/fleet/reply"
	"github.com/fleetgate/fleetgate/internal/object"
)

// A scan looks at its request's context once in this many objects.
const cancelCheck = 256

// listing is a list request's parameters.
type listing struct {
	*internalversion.ListOptions
	format reply.Format
	from   position
	token  token
}

func (c *call) list() (err error) {
	var l listing
	if l.ListOptions, err = c.listOptions(); err != nil {
		return err
	}
	if l.format, err = c.negotiate(reply.List); err != nil {
		return err
	}
	if l.token, err = parseToken(l.Continue); err != nil {
		return err
	}
	if l.Continue != "" && l.ResourceVersion != "" && l.ResourceVersion != "0" {
		return badRequest("specifying resource version is not allowed when using continue")
	}
	if l.from, err = c.parsePosition(l.ResourceVersion); err != nil {
		return err
	}
	if err := c.authorize(access.List); err != nil {
		return err
	}
	defer c.inquiry.Close()
	if c.sight.Nothing() {
		return c.listNothing(l)
	}
	if l.token.Member != "" || l.from.member != "" {
		return c.listLive(l)
	}
	s, err := c.openSource()
	if err != nil {
		return err
	}
	if s == nil {
		return c.listLive(l)
	}
	defer s.close()
	return c.listCached(s, l)
}

// exact reports whether the list must be the one at its version, and not merely as new.
func (l listing) exact() bool {
	return l.ResourceVersionMatch == metav1.ResourceVersionMatchExact || l.ResourceVersionMatch == "" && l.Limit > 0
}

func (c *call) listCached(s *source, l listing) error {
	limit := int(min(max(l.Limit, 0), math.MaxInt32))
	snap, err := c.snapshotFor(s, l, limit)
	if err != nil {
		return err
	}
	out := c.replies.New(c.w, l.format, c.kind(), c.layouts(s, l.format))
	defer out.Close()
	meta := metav1.ListMeta{ResourceVersion: formatVersion(l.token.Version)}
	if l.Continue == "" {
		meta.ResourceVersion = formatVersion(snap.Version)
	}
	if err := c.checkUnambiguous(snap, out.Unpacked()); err != nil {
		return err
	}
	entries := c.matching(snap.After(l.token.After), out.Unpacked())
	var next object.Key
	if limit > 0 {
		page := make([]*store.Entry, 0, min(limit, 1024))
		for e := range entries {
			if len(page) == limit {
				next = page[limit-1].Key()
				break
			}
			page = append(page, e)
		}
		entries = slices.Values(page)
	}
	if err := c.ctx.Err(); err != nil {
		return err
	}
	if meta.Continue, err = c.nextPage(s, l.token, snap, next); err != nil {
		return err
	}
	return out.List(meta, func(yield func(reply.Item) bool) {
		for e := range entries {
			if !yield(c.cached(e)) {
				return
			}
		}
		if c.ctx.Err() != nil {
			panic(http.ErrAbortHandler) // the scan stopped early, and a part must not pass for the whole
		}
	})
}

// snapshotFor returns the snapshot that a list reads, and reports its gaps.
func (c *call) snapshotFor(s *source, l listing, limit int) (*store.Snapshot, error) {
	version := l.token.Version
	switch {
	case l.Continue != "":
		// The first page was judged; a gap that opened since does not make this snapshot wrong.
		c.steadily(s, func() {})
		c.warn(c.gapMessage(c.gaps(s)))
		if clock := c.cache.Clock(); !clock.SameRun(version) || version > clock.Now() {
			return nil, expired("the continue token is from another replica or an earlier run of the gateway; list again")
		}
	case l.from.own == 0 || !l.exact():
		snap, gaps := c.snapshot(s, limit)
		return snap, c.reportGaps(gaps)
	default:
		version = l.from.own
		s.Await(c.ctx, c.concerns, c.query.Namespace)
		c.steadily(s, func() {})
		if err := c.reportGaps(c.gaps(s)); err != nil {
			return nil, err
		}
	}
	var snap *store.Snapshot
	if l.Continue != "" {
		snap = c.snapshots.find(c.pinKey(s, l.token.Head))
	}
	if snap == nil {
		var err error
		if snap, err = s.Store.SnapshotAt(c.selection(limit), version); err != nil {
			return nil, errTooOld(version)
		}
	}
	return snap, c.viewChanged(s, version)
}

func (c *call) pinKey(s *source, head int64) pinKey {
	request := []string{c.route.Prefix, c.route.Inner.Path, c.params.Get("labelSelector"), c.params.Get("fieldSelector")}
	return pinKey{
		store: s.Store, head: head, user: c.caller.GetName(), request: strings.Join(request, "\x00"),
		identity: access.IdentityOf(c.caller), rightsSince: c.rightsSince(),
	}
}

// nextPage returns the token that continues after a key, or "" after the last page, and keeps the
// snapshot for as long as it is needed.
func (c *call) nextPage(s *source, current token, snap *store.Snapshot, after object.Key) (string, error) {
	if after == "" {
		if current.Version != 0 {
			c.snapshots.finish(c.pinKey(s, current.Head))
		}
		return "", nil
	}
	if current.Version == 0 {
		current = token{Version: snap.Version, Head: snap.Head}
		if err := c.snapshots.open(c.pinKey(s, snap.Head), snap); err != nil {
			return "", err
		}
	}
	current.After = after
	return current.String(), nil
}

// matching applies the part of the query that the store cannot. It stops early if the request ends.
func (c *call) matching(entries iter.Seq[*store.Entry], u *object.Unpacked) iter.Seq[*store.Entry] {
	if !c.query.SelectsContent() {
		return entries
	}
	return func(yield func(*store.Entry) bool) {
		n := 0
		for e := range entries {
			if n++; n%cancelCheck == 0 && c.ctx.Err() != nil || c.query.MatchesContent(&e.Object, u) && !yield(e) {
				return
			}
		}
	}
}

func (c *call) layouts(s *source, format reply.Format) []*object.Columns {
	if !format.IsTable() {
		return nil
	}
	return s.Columns(c.concerns)
}

// checkUnambiguous refuses a list by bare name that would hold two objects under one key.
func (c *call) checkUnambiguous(snap *store.Snapshot, u *object.Unpacked) error {
	if c.query.Naming != object.Bare {
		return nil
	}
	var objects []*object.Object
	for e := range c.matching(snap.After(""), u) {
		objects = append(objects, &e.Object)
	}
	return c.ambiguous(objects)
}
