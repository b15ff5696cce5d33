package history

import (
	"net/http"
	"slices"
	"time"
)

// checkRecalls judges that the past at any instant equals what a watcher had seen by then, or names a gap.
func (c *pastChecker) checkRecalls() Verdict {
	v := Verdict{Promise: "true past"}
	for i := range c.Recalls {
		r := &c.Recalls[i]
		c.checkRecalledObjects(&v, r)
		if r.Code == http.StatusBadRequest {
			continue // there is no record of that time, which checkAnswers judges
		}
		for _, cluster := range c.clusters {
			// What a restricted user is shown depends on the rights now, and nobody has any in a removed cluster.
			if r.User != "" || r.Only != (Key{}) && r.Only.Cluster != cluster || c.suffered(cluster, r.Span, Removes) {
				continue
			}
			confirmed := r.Code == http.StatusOK && !r.Gaps.Has(cluster) && c.checkRecalledCluster(&v, r, cluster)
			c.tally(r, cluster, confirmed)
		}
	}
	return v
}

// checkRecalledObjects judges what holds in a gap too: each object is one that its member had held by then.
func (c *pastChecker) checkRecalledObjects(v *Verdict, r *Recall) {
	if r.Strict && r.Code == http.StatusOK && !r.Gaps.Empty() {
		v.violate("%s is strict and has the gaps %s", r, r.Gaps)
	}
	if len(byKey(r.Objects)) != len(r.Objects) {
		v.violate("%s has an object twice", r)
	}
	for _, o := range r.Objects {
		t := c.timeline(o.Key)
		switch sent := c.writes[o.Stamp].Start; {
		case !r.asksFor(o):
			v.violate("%s has %s, which was not asked for", r, o.Key)
		case !slices.ContainsFunc(t.places[o.Stamp], func(place int) bool { return t.changes[place].Version == o.Version }):
			v.violate("%s has %s with %s, which the member never held", r, o.Key, o.describe())
		case sent > r.At+grain:
			v.violate("%s has stamp %d of %s, whose write was not sent until %s", r, o.Stamp, o.Key, sent)
		}
	}
}

// checkRecalledCluster judges a cluster that is not named as a gap, and reports whether a watcher bears it out.
func (c *pastChecker) checkRecalledCluster(v *Verdict, r *Recall, cluster string) bool {
	shown := map[Key]Object{}
	for _, o := range r.Objects {
		if o.Version = 0; o.Cluster == cluster {
			shown[o.Key] = o
		}
	}
	confirmed, refutation := c.testify(r.Resource, cluster, Span{r.At, r.At}, func(w *witness) string {
		least, most := w.taken(r.At)
		for events := most; events > least; events-- {
			if Difference(shown, w.state(events, r.asksFor)) == "" {
				return ""
			}
		}
		return Difference(shown, w.state(least, r.asksFor))
	})
	if confirmed || refutation != "" {
		v.Judged++
	}
	if refutation != "" {
		v.violate("%s names no gap in %s, but %s", r, cluster, refutation)
	}
	// A watcher of a cluster that the gateway has lost sees as little as the recorder.
	if c.wasStale(r, cluster) {
		v.violate("%s names no gap in %s, which the lists of that time gave as stale", r, cluster)
	}
	recent := c.recent(r.At, r.At)
	if r.Even || c.suffered(cluster, recent, Removes) {
		return confirmed
	}
	for k, t := range c.timelines {
		if k.Cluster == cluster && r.asksFor(Object{Key: k}) && !t.held(shown[k].Stamp, recent) {
			v.violate("%s names no gap and has %s as %s, long after the member had changed it", r, k, shown[k].describe())
		}
	}
	return confirmed
}

// wasStale reports whether a list had given a cluster as stale well before a recall's instant, and a list after the instant
// said that it had been so ever since.
func (c *pastChecker) wasStale(r *Recall, cluster string) bool {
	noticed, since := time.Duration(-1), r.At
	for l := range c.listings() {
		switch age, stale := l.StaleFor[cluster]; {
		case l.Resource != r.Resource || !stale:
		case l.End < r.At-c.Bounds.Wait/2:
			noticed = max(noticed, l.Start)
		case l.Start > r.At:
			since = min(since, l.End-age)
		}
	}
	return noticed >= 0 && since <= noticed
}

// checkAnswers judges how requests about the past fail: with a 503 for a gap or a store that cannot be read, and with a 400
// only for a time before the record.
func (c *pastChecker) checkAnswers() Verdict {
	v := Verdict{Promise: "the past answers"}
	check := func(subject any, q Inquiry, of Span) {
		v.Judged++
		var allowed bool
		switch q.Code {
		case http.StatusOK, http.StatusServiceUnavailable:
			allowed = true
		case http.StatusBadRequest:
			allowed = c.unrecorded(of.Start, q)
		case 0:
			allowed = c.suffered("", q.Span, Downs) || slices.ContainsFunc(c.Outages, func(o Outage) bool {
				return o.Replica == q.Replica && !o.Loss.OfStore() && q.overlaps(Span{o.Start - c.Bounds.Wait - c.Bounds.Slack, o.Recovered})
			})
		}
		if !allowed {
			v.violate("%s got %d %.200q", subject, q.Code, q.Message)
		}
	}
	for _, r := range c.Recalls {
		// A user may have no right, and a cluster that is out of the fleet has no objects to get.
		if r.User == "" && (r.Only == Key{} || !c.suffered(r.Only.Cluster, r.Span, Removes)) {
			check(r, r.Inquiry, Span{r.At, r.At})
		}
	}
	for _, a := range c.Accounts {
		check(a, a.Inquiry, a.Of)
		if a.Clipped > 0 && !c.unrecorded(a.Of.Start-a.Clipped, a.Inquiry) {
			v.violate("%s says that the record begins there", a)
		}
	}
	return v
}

// unrecorded reports whether the record may begin after an instant, at the time of a request.
func (c *pastChecker) unrecorded(at time.Duration, q Inquiry) bool {
	return at < c.RecordedFrom || slices.ContainsFunc(c.Outages, func(o Outage) bool {
		return o.Loss == StoreDeleted && o.Start <= q.End && at <= o.Recovered
	})
}
