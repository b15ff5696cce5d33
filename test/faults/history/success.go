package history

// checkNoFalseSuccess judges promise 9: what a command's success says of an object was true while it
// ran, or recently for one that reads the cache. No warning excuses it.
func (c *checker) checkNoFalseSuccess() Verdict {
	v := Verdict{Promise: "no false success"}
	for _, s := range c.Successes {
		during := c.recent(s.Start, s.End)
		if s.Live {
			during.Start = s.Start // the changes are read a little late, and never early
		}
		v.Judged++
		for _, claim := range s.Claims {
			outOfFleet := claim.Stamp == 0 && len(s.Claims) > 1 && c.suffered(claim.Cluster, s.Span, Removes)
			if !outOfFleet && !c.timeline(claim.Key).held(claim.Stamp, during) {
				v.violate("%q succeeded at %s, as if %s were %s", s.Command, s.Start, claim.Key, claim.describe())
			}
		}
	}
	return v
}
