package fleet

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/kubeapi/reply"
	"github.com/fleetgate/fleetgate/internal/object"
)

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
	if l.from, err = c.listPosition(l.ResourceVersion); err != nil {
		return err
	}
	if err := c.checkListNamesClusters(); err != nil {
		return err
	}
	if l.Continue == "" {
		if err := c.checkNamedIsUp(); err != nil {
			return err
		}
	}
	if err := c.authorize(access.List); err != nil {
		return err
	}
	defer c.inquiry.Close()
	if cluster := c.query.Cluster; cluster != "" && c.roster.Synced && c.roster.Get(cluster) == nil {
		c.warn(noSuchCluster(cluster))
	}
	if c.sight.Nothing() {
		return c.listNothing(l)
	}
	if l.token.Member != "" || l.from.member != "" || l.Continue == "" && l.from.own == 0 && c.bypassesCache() {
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
	if c.query.Counts() {
		limit = 0
	}
	// A scan or a sort looks at more objects than it returns.
	hint := limit
	if c.query.SelectsContent() || c.query.Sorts() {
		hint = 0
	}
	snap, err := c.snapshotFor(s, l, hint)
	if err != nil {
		return err
	}
	c.warnOfType(s.Type)
	if err := c.checkCachedPaths(s); err != nil {
		return err
	}
	meta := metav1.ListMeta{ResourceVersion: formatVersion(cmp.Or(l.token.Version, snap.Version))}
	entries, more := snap.After(l.token.After), false
	var page rows
	// A plain list without a limit streams from the snapshot, whatever its length.
	if limit > 0 || c.query.SelectsContent() || c.query.Sorts() || c.query.Naming == object.Bare {
		if page, err = c.page(snap, l.token, limit); err != nil {
			return err
		}
		if more = limit > 0 && len(page) > limit; more {
			page = page[:limit]
		}
		entries = slices.Values(page)
	}
	if more {
		meta.Continue = c.nextPage(s, l.token, snap, page)
	} else if l.Continue != "" {
		c.snapshots.finish(c.pinKey(s, l.token.Head))
	}
	return c.writeList(l.format, c.layouts(s, l.format), meta, entries)
}

// page returns the matches that follow a token. There are more than limit if another page follows.
func (c *call) page(snap *paged, from token, limit int) (page rows, err error) {
	switch {
	case c.query.Sorts():
		if snap.sorted == nil { // not yet pinned, so not yet shared
			snap.sorted, err = c.arrange(snap.After(""))
		}
		return snap.sorted[min(from.Sent, len(snap.sorted)):], err
	case limit == 0 || c.query.Naming == object.Bare:
		return c.arrange(snap.After(from.After))
	}
	return c.filter(snap.After(from.After), limit+1)
}

// snapshotFor returns the snapshot that a list reads, and reports its gaps.
func (c *call) snapshotFor(s *source, l listing, limit int) (*paged, error) {
	version := l.token.Version
	switch {
	case l.Continue != "":
		// The first page was judged; a gap that opened since does not make this snapshot wrong.
		c.steadily(s, func() {})
		c.warnOfGaps(c.gaps(s))
		if clock := c.cache.Clock(); !clock.SameRun(version) || version > clock.Now() {
			return nil, expired("the continue token is from another replica or an earlier run of the gateway; list again")
		}
	case l.from.own == 0 || !l.exact():
		snap, gaps := c.snapshot(s, limit)
		return &paged{Snapshot: snap}, c.reportGaps(gaps)
	default:
		version = l.from.own
		s.Await(c.ctx, c.concerns, c.cachedNamespace())
		c.steadily(s, func() {})
		if err := c.reportGaps(c.gaps(s)); err != nil {
			return nil, err
		}
	}
	var snap *paged
	if l.Continue != "" {
		snap = c.snapshots.find(c.pinKey(s, l.token.Head))
	}
	if snap == nil {
		rebuilt, err := s.Store.SnapshotAt(c.selection(limit), version)
		if err != nil {
			return nil, errTooOld(version)
		}
		snap = &paged{Snapshot: rebuilt}
	}
	return snap, c.viewChanged(s, version)
}

// listKey is equal for requests that ask for the same objects.
func (c *call) listKey() string {
	request := []string{c.route.Prefix, c.route.Inner.Path}
	for _, name := range []string{"labelSelector", "fieldSelector", fleet.WhereParameter, fleet.OrderByParameter} {
		request = append(request, c.params.Get(name))
	}
	return strings.Join(request, "\x00")
}

func (c *call) pinKey(s *source, head int64) pinKey {
	return pinKey{
		store: s.Store, head: head, user: c.caller.GetName(), request: c.listKey(),
		identity: access.IdentityOf(c.caller), rightsSince: c.rightsSince(),
	}
}

// nextPage returns the token that continues after a page. After the first, it keeps the snapshot.
func (c *call) nextPage(s *source, current token, snap *paged, page rows) string {
	if current.Version == 0 {
		current = token{Version: snap.Version, Head: snap.Head}
		c.snapshots.keep(c.pinKey(s, snap.Head), snap)
	}
	current.After, current.Sent = page[len(page)-1].Key(), current.Sent+len(page)
	return current.String()
}

func (c *call) layouts(s *source, format reply.Format) []*object.Columns {
	if !format.IsTable() {
		return nil
	}
	return s.Columns(c.concerns)
}
