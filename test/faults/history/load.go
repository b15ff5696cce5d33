package history

import (
	"cmp"
	"net/http"
	"slices"
	"time"
)

const (
	// crossing is how long after a 429 a request may arrive that was sent before the gateway had read it.
	crossing = 250 * time.Millisecond
	// A throttle must last leastThrottle, and meet leastLoad calls in its first half, to show a trend.
	leastThrottle, leastLoad = 15 * time.Second, 10
	// followedFor is how long after its last watch a type still counts as cached.
	followedFor = time.Minute
	// editedWithin is how long after a list the end of a watch can mean that the list had an outdated CRD.
	editedWithin = 10 * time.Second
	// counted is the resource that the gateway lists from time to time for a cluster's capacity, apart from its cache.
	counted = "nodes"
)

// checkBoundedLoad judges promise 10: the gateway's own requests keep to the member's budget and to
// each Retry-After, and fall while it throttles. An interruption that changes nothing causes no full
// list and no storm of reviews, and breaks no caller's stream.
func (c *checker) checkBoundedLoad() Verdict {
	v := Verdict{Promise: "bounded load"}
	byCluster := map[string][]Call{}
	for _, call := range slices.SortedStableFunc(slices.Values(c.Calls), func(a, b Call) int { return cmp.Compare(a.Start, b.Start) }) {
		byCluster[call.Cluster] = append(byCluster[call.Cluster], call)
	}
	for _, calls := range byCluster {
		c.checkRate(&v, calls, Call.budgeted, c.Bounds.Budget)
		c.checkRate(&v, calls, func(call Call) bool { return !call.budgeted() }, c.Bounds.Checks)
		c.checkRetryAfter(&v, calls)
		c.checkLists(&v, calls)
	}
	for _, t := range c.Throttles {
		c.checkThrottle(&v, t, byCluster[t.Cluster])
	}
	for _, f := range c.Faults {
		c.checkReviews(&v, f, byCluster[f.Cluster])
	}
	c.checkStreams(&v)
	return v
}

func (call Call) budgeted() bool { return call.Purpose != Probe && call.Purpose != Check }

// throttled leaves out the probes, by which the gateway learns that a member is well again.
func (call Call) throttled() bool { return call.RetryAfter > 0 && call.Purpose != Probe }

// excusing returns the latest fault that gives an excuse in a cluster at a time. An empty cluster means any.
func (c *checker) excusing(excuse Excuse, cluster string, at time.Duration) (Fault, bool) {
	for _, f := range slices.Backward(c.Faults) {
		concerns := f.Cluster == cluster || f.Cluster == "" || cluster == ""
		if concerns && f.Excuses&excuse != 0 && f.Start <= at && at <= f.End+c.Bounds.Notice {
			return f, true
		}
	}
	return Fault{}, false
}

func (c *checker) excused(excuse Excuse, cluster string, at time.Duration) bool {
	_, found := c.excusing(excuse, cluster, at)
	return found
}

// restarted reports whether the gateway may have started afresh with a cluster during a span.
func (c *checker) restarted(cluster string, during Span) bool {
	return slices.ContainsFunc(c.Faults, func(f Fault) bool {
		return f.Excuses&FreshStart != 0 && (f.Cluster == cluster || f.Cluster == "") && f.overlaps(during)
	})
}

// count returns the number of matching calls that arrived in a span, less its last instant.
func count(calls []Call, during Span, match func(Call) bool) (n int) {
	for _, call := range calls {
		if during.Start <= call.Start && call.Start < during.End && match(call) {
			n++
		}
	}
	return n
}

// before returns the span of the same length that ends where s starts.
func (s Span) before() Span { return Span{2*s.Start - s.End, s.Start} }

// checkRate has each matching call leave the gateway as early as the rate allows, which must be before it
// arrived. Calls can arrive closer together than they left: each may have been on its way for the time
// of a first wait, or since the start of a fault that holds data back.
func (c *checker) checkRate(v *Verdict, calls []Call, match func(Call) bool, rate Rate) {
	interval := time.Second / time.Duration(rate.PerSecond)
	var refilled time.Duration // when the bucket is full again
	extra := map[Fault]int{}   // the calls that the new bucket of a fresh start has paid for
	for _, call := range calls {
		if !match(call) {
			continue
		}
		v.Judged++
		left := call.Start - c.Bounds.Wait
		for _, f := range c.Faults {
			if f.Effect == Disconnects && f.Cluster == call.Cluster && f.overlaps(Span{left, call.Start}) {
				left = min(left, f.Start)
			}
		}
		left = max(left, refilled-time.Duration(rate.Burst-1)*interval)
		if left <= call.Start {
			refilled = max(refilled, left) + interval
		} else if f, found := c.excusing(FreshStart, call.Cluster, call.Start); found && extra[f] < rate.Burst {
			extra[f]++
		} else {
			v.violate("the %s at %s was past %d a second, with a burst of %d", call.Question, call.Start, rate.PerSecond, rate.Burst)
		}
	}
}

func (c *checker) checkRetryAfter(v *Verdict, calls []Call) {
	refused := map[Question]Call{}
	for _, call := range calls {
		if last, found := refused[call.Question]; found && !c.restarted(call.Cluster, Span{last.Start, call.Start}) {
			v.Judged++
			pause := call.Start - last.Start
			// A feed asks one thing at a time, while two callers can need the same review or check at once.
			if pause < crossing && (call.Purpose == Review || call.Purpose == Check) {
				continue
			}
			if pause < last.RetryAfter {
				v.violate("the %s was repeated at %s, %s after a Retry-After of %s", call.Question, call.Start, pause, last.RetryAfter)
			}
		}
		delete(refused, call.Question)
		if call.throttled() {
			refused[call.Question] = call
		}
	}
}

// checkLists wants a cause for each full list of a type that was being watched: a fault that excuses it,
// a 410, a page that failed, or the early end of a custom type's watch. A 429 is none, since the
// request can be repeated.
func (c *checker) checkLists(v *Verdict, calls []Call) {
	listed, watchedUntil, due := map[string]time.Duration{}, map[string]time.Duration{}, map[string]bool{}
	for _, call := range calls {
		until, watched := watchedUntil[call.Resource]
		followed := watched && call.Start < until+followedFor
		switch call.Purpose {
		case FullList:
			excused := !followed || call.Resource == counted || due[call.Resource] || c.excused(Lists, call.Cluster, call.Start)
			if !excused {
				v.violate("the %s at %s had no cause", call.Question, call.Start)
			}
			listed[call.Resource], due[call.Resource] = call.End, excused && call.Code != http.StatusOK
		case Page:
			listed[call.Resource] = call.End
			due[call.Resource] = due[call.Resource] || call.Code != http.StatusOK && call.Code != http.StatusTooManyRequests
		case Watch:
			if followed {
				v.Judged++
			}
			watchedUntil[call.Resource] = max(until, call.End)
			if call.Code == http.StatusOK || call.Code == http.StatusGone {
				due[call.Resource] = call.Code == http.StatusGone || call.Custom && call.End < listed[call.Resource]+editedWithin+c.Bounds.Wait
			}
		}
	}
}

// checkThrottle compares the load during a throttle with that before it. An open watch costs no
// requests, so each that has ended adds one try for each Retry-After.
func (c *checker) checkThrottle(v *Verdict, t Throttle, calls []Call) {
	if c.restarted(t.Cluster, t.Span) {
		return
	}
	v.Judged++
	length := t.End - t.Start
	ended := count(calls, Span{0, t.Start}, func(call Call) bool { return call.Purpose == Watch && t.overlaps(Span{call.End, call.End}) })
	allowed := count(calls, t.before(), Call.budgeted) + ended*(1+int(length/t.RetryAfter)) + c.renewals(t.Span)
	if n := count(calls, t.Span, Call.budgeted); n > allowed {
		v.violate("the load on %s rose to %d requests in the %s for which it throttled from %s; %d were allowed", t.Cluster, n, length, t.Start, allowed)
	}
	late := Span{t.Start + length/2, t.End}
	if first, second := count(calls, late.before(), Call.throttled), count(calls, late, Call.throttled); length >= leastThrottle && first >= leastLoad && second >= first {
		v.violate("the load on %s did not fall while it throttled from %s: it refused %d requests in the first half, and %d in the second", t.Cluster, t.Start, first, second)
	}
}

// renewals returns the reviews that promise 7 needs in a span in which RBAC cannot be watched: each
// answer at both ends, and twice in the time that a revocation may take.
func (c *checker) renewals(during Span) int {
	return c.Bounds.Renewal * (2 + int(2*(during.End-during.Start)/c.Bounds.Revocation))
}

// checkReviews lets a fault that changes no right double the reviews, and renew the answers in use.
func (c *checker) checkReviews(v *Verdict, f Fault, calls []Call) {
	if f.Cluster == "" || c.excused(Reviews, f.Cluster, f.End) {
		return
	}
	v.Judged++
	during := Span{f.Start, f.End + c.Bounds.Wait}
	answered := func(call Call) bool { return call.Purpose == Review && call.Code != 0 }
	usual := count(calls, during.before(), answered)
	n := count(calls, during, func(call Call) bool { return answered(call) && !c.excused(Reviews, f.Cluster, call.Start) })
	if n > 2*usual+c.renewals(during) {
		v.violate("the reviews in %s rose from %d to %d in %s, after %q at %s", f.Cluster, usual, n, during.End-during.Start, f.Name, f.Start)
	}
}

func (c *checker) checkStreams(v *Verdict) {
	for _, s := range c.Streams {
		if c.excused(Streams, s.Cluster, s.End) {
			continue
		}
		v.Judged++
		if s.Broken != "" {
			v.violate("the stream of %s broke at %s, although no right had changed: %s", s.Client, s.End, s.Broken)
		}
	}
}
