package history

import "slices"

// checkReadYourWrites judges promise 3: a read after an acknowledged write shows the state that
// the write left, or a later one.
func (c *checker) checkReadYourWrites() Verdict {
	v := Verdict{Promise: "read your writes"}
	for _, w := range c.Writes {
		t, from := c.timeline(w.Key), 0
		if w.Stamp == 0 {
			// The changes are read a little late, so this place is never past the deletion.
			from = t.place(w.Start)
		}
		written, found := t.find(w.Stamp, from)
		for _, r := range w.Reads {
			if !found || c.suffered(w.Cluster, Span{w.Start, r.End}, Removes) {
				continue
			}
			v.Judged++
			if shown, ok := t.find(r.Stamp, written); !ok || t.changes[shown].At > r.End+c.Bounds.Slack || c.early(w, r, shown, written) {
				v.violate("stamp %d of %s was acknowledged at %s, and a %s at %s showed stamp %d", w.Stamp, w.Key, w.End, r.Verb, r.Start, r.Stamp)
			}
		}
	}
	return v
}

// early reports whether a read shows an absence that only the writer's own later deletion explains.
func (c *checker) early(w Write, r Read, shown, written int) bool {
	if shown == written || r.Stamp != 0 {
		return false
	}
	// Without a fault, no deletion comes from a replaced storage, or from a request that timed out.
	return !c.suffered(w.Cluster, Span{w.Start - c.Bounds.Notice, r.End})
}

// checkRightObject judges promise 6: a write reaches the object meant or none, at most once.
func (c *checker) checkRightObject() Verdict {
	v := Verdict{Promise: "right object"}
	writes, deletions := map[Stamp]Write{}, map[Key][]Write{}
	for _, w := range c.Writes {
		if w.Stamp != 0 {
			writes[w.Stamp] = w
		} else if w.Outcome != Refused {
			deletions[w.Key] = append(deletions[w.Key], w)
		}
	}
	applied, exists := map[Stamp]bool{}, map[string]bool{}
	for _, change := range c.Changes {
		exists[change.UID] = change.Stamp != 0
		if change.Imposed || change.Resource == Bindings {
			continue
		}
		// Only once the object meant has gone can its name pass to another.
		misses := func(w Write) bool { return w.UID != "" && w.UID != change.UID && exists[w.UID] }
		if change.Stamp == 0 {
			c.checkDeletion(&v, change, deletions, misses)
			continue
		}
		switch w := writes[change.Stamp]; {
		case misses(w):
			v.violate("stamp %d was meant for the UID %s, and reached %s, which is %s, at %s", change.Stamp, w.UID, change.UID, change.Key, change.At)
		case w.Key != change.Key:
			v.violate("stamp %d was meant for %s, and reached %s at %s", change.Stamp, w.Key, change.Key, change.At)
		case applied[change.Stamp]:
			v.violate("stamp %d reached %s a second time at %s", change.Stamp, change.Key, change.At)
		case w.Outcome == Refused:
			v.violate("stamp %d was refused, and reached %s at %s", change.Stamp, change.Key, change.At)
		}
		applied[change.Stamp] = true
	}
	for _, w := range c.Writes {
		if !w.Direct {
			v.Judged++
		}
		if w.Outcome == Acknowledged && w.Stamp != 0 && !applied[w.Stamp] {
			v.violate("stamp %d of %s was acknowledged at %s, and reached no member", w.Stamp, w.Key, w.End)
		}
	}
	return v
}

// checkDeletion uses up the request that explains a deletion. An acknowledged one explains it
// before one of unknown outcome, which may take effect at any later time.
func (c *checker) checkDeletion(v *Verdict, change Change, deletions map[Key][]Write, misses func(Write) bool) {
	requests := deletions[change.Key]
	for _, outcome := range []Outcome{Acknowledged, Unknown} {
		i := slices.IndexFunc(requests, func(w Write) bool {
			return !misses(w) && w.Outcome == outcome && w.Start <= change.At && (outcome == Unknown || change.At <= w.End+c.Bounds.Slack)
		})
		if i >= 0 {
			deletions[change.Key] = slices.Delete(requests, i, i+1)
			return
		}
	}
	if !c.suffered(change.Cluster, Span{change.At, change.At}, Wipes) {
		v.violate("%s, with the UID %s, was deleted at %s, and nobody had asked for that", change.Key, change.UID, change.At)
	}
}
