package view

import (
	"cmp"
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/internal/access"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/object"
)

func (s *cachedSource) list(ctx context.Context, l listing) (*Page, error) {
	rd, q := s.read, s.read.query
	if q.Counts() {
		l.limit = 0
	}
	// A scan or a sort looks at more objects than it returns.
	hint := l.limit
	if q.SelectsContent() || q.Sorts() {
		hint = 0
	}
	snap, err := s.snapshotFor(ctx, l, hint)
	if err != nil && l.token.Version != 0 && !q.Sorts() && !q.Counts() {
		return nil, withToken(err, token{After: l.token.After})
	} else if err != nil {
		return nil, err
	}
	rd.warn(s.typ.Warnings(s.concerns)...)
	if err := s.checkPaths(ctx); err != nil {
		return nil, err
	}
	meta := metav1.ListMeta{ResourceVersion: formatVersion(cmp.Or(l.token.Version, snap.Version))}
	entries := snap.After(l.token.After)
	// A plain list without a limit streams from the snapshot, whatever its length.
	if l.limit > 0 || q.SelectsContent() || q.Sorts() || q.Naming == object.Bare {
		matches, err := s.matchesAfter(ctx, snap, l)
		if err != nil {
			return nil, err
		}
		if l.limit > 0 && len(matches) > l.limit {
			matches = matches[:l.limit]
			next := s.nextPage(l.token, snap, matches)
			meta.Continue, meta.RemainingItemCount = next.String(), next.remaining()
		}
		entries = slices.Values(matches)
	}
	if l.token.Version != 0 && meta.Continue == "" {
		rd.view.snapshots.finish(s.pinKey(l.token.Head, l.token.Version))
	}
	page, err := pageOf(ctx, rd, meta, entries)
	if err == nil && l.Columns {
		page.Columns = s.typ.Columns(s.concerns)
	}
	return page, err
}

// matchesAfter returns the matches that follow a list's token. There are more than its limit if another page follows.
func (s *cachedSource) matchesAfter(ctx context.Context, snap *paged, l listing) (_ rows, err error) {
	switch q := s.read.query; {
	case q.Sorts():
		if snap.sorted == nil { // not yet pinned, so not yet shared
			snap.sorted, err = arrange(ctx, s.read, snap.After(""))
		}
		return snap.sorted[min(l.token.Sent, len(snap.sorted)):], err
	case l.limit == 0 || q.Naming == object.Bare:
		return arrange(ctx, s.read, snap.After(l.token.After))
	}
	return filter(ctx, s.read, snap.After(l.token.After), l.limit+1)
}

// snapshotFor returns the snapshot that a list reads, and has its gaps judged.
func (s *cachedSource) snapshotFor(ctx context.Context, l listing, limit int) (*paged, error) {
	rd := s.read
	if l.token.Version == 0 && l.Continue != "" && (l.token.Cluster != "" || rd.query.Sorts() || rd.query.Counts()) {
		return nil, errListGone()
	}
	if l.token.Version == 0 && (rd.from.own == 0 || !l.exact()) {
		snap, gaps := s.snapshot(ctx, limit)
		return &paged{Snapshot: snap}, rd.admit(gaps)
	}
	if l.Continue == "" {
		s.awaitSync(ctx)
	}
	var gaps []Gap
	s.consistently(func() { gaps, _ = s.gaps() })
	var snap *paged
	version := rd.from.own
	if l.Continue != "" {
		// The first page was judged; a gap that opened since does not make this snapshot wrong.
		rd.note(gaps)
		version = l.token.Version
		if clock := rd.view.cache.Clock(); !clock.SameRun(version) || version > clock.Now() {
			return nil, apistatus.Expired("the continue token is from another replica or an earlier run of the gateway; list again")
		}
		snap = rd.view.snapshots.find(s.pinKey(l.token.Head, l.token.Version))
	} else if len(rd.permissions.Additions(version)) > 0 {
		return nil, errRightsChanged() // the list would lack a cluster that is no gap now
	} else if err := rd.admit(gaps); err != nil {
		return nil, err
	}
	if snap == nil {
		rebuilt, err := s.store.SnapshotAt(s.selection(limit, version), version)
		if err != nil {
			return nil, errTooOld(version)
		}
		snap = &paged{Snapshot: rebuilt}
	}
	return snap, s.validSince(version)
}

func (s *cachedSource) pinKey(head, version int64) pinKey {
	caller := s.read.caller
	return pinKey{
		store: s.store, head: head, user: caller.GetName(), request: listKey(s.read.Request),
		identity: access.IdentityOf(caller), rightsSince: max(s.rightsSince(), s.read.permissions.LastChange(version)),
	}
}

// nextPage returns the token that continues after a page. After the first, it keeps the snapshot.
func (s *cachedSource) nextPage(current token, snap *paged, page rows) token {
	if after := current.After; current.Version == 0 {
		current = token{Version: snap.Version, Head: snap.Head}
		if countsRemaining(s.read.query) {
			current.Left = int64(snap.CountAfter(after))
		}
		s.read.view.snapshots.keep(s.pinKey(snap.Head, snap.Version), snap)
	}
	current.After, current.Sent, current.Left = page[len(page)-1].Key(), current.Sent+len(page), max(current.Left-int64(len(page)), 0)
	return current
}
