package history

// checkIsolation judges promise 5: whatever ails one member or client, lists are answered and the
// other members' changes are delivered within the first wait.
func (c *checker) checkIsolation() Verdict {
	v := Verdict{Promise: "isolation"}
	limit := c.Bounds.Wait + c.Bounds.Slack
	for _, r := range c.Requests {
		if c.suffered("", r.Span, Downs) {
			continue
		}
		v.Judged++
		if took := r.End - r.Start; took > limit {
			v.violate("%s waited %s for a list at %s", r.Client, took, r.Start)
		}
	}
	for i := range c.Sessions {
		s := &c.Sessions[i]
		if !s.Prompt || !s.whole() {
			continue
		}
		p := c.follow(s)
		for _, e := range s.Events {
			from, to, _ := p.step(e)
			if to == from {
				continue
			}
			v.Judged++
			changed := c.timeline(e.Key).changes[to].At
			if delay := e.At - max(changed, s.End); delay > limit && !c.suffered(e.Cluster, Span{changed, e.At}) {
				v.violate("%s got the change of %s at %s after %s, while nothing was wrong with that cluster", s.Client, e.Key, changed, delay)
			}
		}
	}
	return v
}
