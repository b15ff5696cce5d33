package history

// checkNoWiderRights judges promise 7: a user sees and writes only where the member has lately
// allowed it.
func (c *checker) checkNoWiderRights() Verdict {
	v := Verdict{Promise: "no wider rights"}
	check := func(user, did string, k Key, during Span) {
		if user == "" {
			return
		}
		v.Judged++
		if !c.rightOf(user, k).existed(c.lately(k.Cluster, during)) {
			v.violate("%s %s %s at %s, without a right there", user, did, k, during.Start)
		}
	}
	for l := range c.listings() {
		for _, o := range l.Objects {
			check(l.User, "listed", o.Key, l.Span)
		}
	}
	for _, r := range c.Recalls {
		for _, o := range r.Objects {
			check(r.User, "recalled", o.Key, r.Span)
		}
	}
	for _, s := range c.Sessions {
		for _, e := range s.Events {
			check(s.User, "watched", e.Key, Span{e.At, e.At})
		}
	}
	applied := map[Stamp]bool{}
	for _, change := range c.Changes {
		applied[change.Stamp] = change.Stamp != 0
	}
	for _, w := range c.Writes {
		if w.Outcome == Acknowledged || applied[w.Stamp] {
			check(w.User, "wrote", w.Key, w.Span)
		}
	}
	return v
}

// rightOf returns the timeline of the binding that lets a user at an object.
func (c *checker) rightOf(user string, k Key) *timeline {
	return c.timeline(Key{Bindings, k.Cluster, k.Namespace, user})
}

// lately returns the time in which a right must have been held, to be used during a span.
func (c *checker) lately(cluster string, during Span) Span {
	allowed := c.Bounds.Revocation + c.Bounds.Slack
	span := Span{during.Start - allowed, during.End + c.Bounds.Slack}
	if f, found := c.fault(cluster, span, Disconnects); found {
		span.Start = min(span.Start, max(f.Start-allowed, span.Start-c.Bounds.Grace))
	}
	return span
}
