package history

import "time"

// checkNoSilentGaps judges promise 4: what a list shows of a cluster is recent unless a warning
// names the cluster, a stale cluster keeps its objects, and only deletion or removal ends one.
func (c *checker) checkNoSilentGaps() Verdict {
	v := Verdict{Promise: "no silent gaps"}
	for l := range c.listings() {
		if l.Strict && len(l.Gaps) > 0 {
			v.violate("%s got a strict list with the gaps %v at %s", l.Client, l.Gaps, l.Start)
		}
		if !l.Even && !l.Production {
			v.Judged++
			c.checkListing(&v, l)
		}
	}
	for i := range c.Sessions {
		if s := &c.Sessions[i]; !s.Even {
			c.checkDeletedEvents(&v, s)
		}
	}
	return v
}

func (c *checker) checkListing(v *Verdict, l *Listing) {
	shown := byKey(l.Objects)
	for k, o := range shown {
		if !c.timeline(k).held(o.Stamp, Span{0, l.End + c.Bounds.Slack}) {
			v.violate("%s was shown stamp %d of %s at %s, which the member never held", l.Client, o.Stamp, k, l.Start)
		}
	}
	for k, t := range c.timelines {
		stamp, recent := shown[k].Stamp, c.recent(l.Start, l.End)
		if k.Resource != l.Resource || !l.Selects(Object{Key: k}) || l.User != "" && c.rightOf(l.User, k).held(0, c.lately(k.Cluster, recent)) {
			continue
		}
		switch state, named := l.Gaps[k.Cluster]; {
		case !named && !t.held(stamp, recent) && (stamp != 0 || !c.suffered(k.Cluster, l.Span, Removes)):
			v.violate("%s was shown stamp %d of %s at %s, long after it had changed, and without a warning", l.Client, stamp, k, l.Start)
		case state == Stale && stamp == 0:
			if f, found := c.fault(k.Cluster, recent); found {
				recent = c.recent(min(f.Start, l.Start), l.End)
			}
			if !t.held(0, recent) && !c.suffered(k.Cluster, recent, Removes) {
				v.violate("%s was not shown the last known %s at %s", l.Client, k, l.Start)
			}
		}
	}
}

// recent returns the time from which an answer given between start and end may date.
func (c *checker) recent(start, end time.Duration) Span {
	return Span{start - c.Bounds.Notice - c.Bounds.Slack, end + c.Bounds.Slack}
}

func (c *checker) checkDeletedEvents(v *Verdict, s *Session) {
	p := c.follow(s)
	for _, e := range s.Events {
		if _, _, found := p.step(e); e.Type == Deleted && !found && !p.unsure[e.Key] {
			v.violate("%s got DELETED for %s at %s, which the member still held", s.Client, e.Key, e.At)
		}
	}
}
