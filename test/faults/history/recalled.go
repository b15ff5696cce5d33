package history

import "slices"

// leastConfirmed is the share of the answers about sound times that a watcher has to bear out. It leaves room for a busy
// machine, on which the recorder has yet to reach a recent instant, and for a watcher that was listing again.
const leastConfirmed = 1.0 / 3

// tally notes whether a recall was confirmed in one cluster.
func (c *pastChecker) tally(r *Recall, cluster string, confirmed bool) {
	if confirmed {
		c.confirmed = append(c.confirmed, r)
	}
	troubles := func(s Span) bool { return s.overlaps(r.Span) || s.contains(Span{r.At, r.At}) }
	// Any other cluster can fail a strict list.
	if r.Strict || slices.ContainsFunc(c.Outages, func(o Outage) bool { return troubles(Span{o.Start, o.Recovered}) }) ||
		slices.ContainsFunc(c.Faults, func(f Fault) bool { return f.Cluster == cluster && troubles(f.Span) }) {
		return
	}
	if c.due++; confirmed {
		c.met++
	}
}

// checkEnoughRecalled fails a run whose verdicts on the past would mean little, as they would for a gateway that
// calls every instant a gap. After each outage, the record has to have kept earlier times and to have gone on.
func (c *pastChecker) checkEnoughRecalled() Verdict {
	v := Verdict{Promise: "enough recalled"}
	need := func(seen bool, format string, args ...any) {
		v.Judged++
		if !seen {
			v.violate("the run lacks "+format, args...)
		}
	}
	need(c.due > 0 && float64(c.met) >= leastConfirmed*float64(c.due), "answers about sound times: a watcher bears out %d of %d", c.met, c.due)
	need(c.confirmedEntries > 0, "a reported change that a watcher bears out")
	for _, replica := range c.replicas {
		need(slices.ContainsFunc(c.confirmed, func(r *Recall) bool { return r.Replica == replica }), "a confirmed answer from the replica %q", replica)
	}
	for _, o := range c.Outages {
		// Recording that had only gone on after the next outage would not count.
		later := Span{o.End, o.Recovered}
		confirmed := func(of Span) bool {
			return slices.ContainsFunc(c.confirmed, func(r *Recall) bool { return r.Start >= o.End && of.contains(Span{r.At, r.At}) })
		}
		need(o.Loss == StoreDeleted || confirmed(Span{0, o.Start}), "a confirmed instant before %s, read afterwards", o)
		need(confirmed(later), "a confirmed instant just after %s", o)
		need(slices.ContainsFunc(c.Recalls, func(r Recall) bool { return r.Start >= o.End && r.Code != 0 && o.contains(Span{r.At, r.At}) }),
			"an answer about an instant while %s", o)
	}
	return v
}
