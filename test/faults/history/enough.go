package history

import (
	"fmt"
	"slices"
)

// checkEnoughSeen fails a run whose other verdicts would mean little. Each thing that must not happen has
// to have been tried where it matters, and to have worked while it was allowed.
func (c *orderChecker) checkEnoughSeen() Verdict {
	v := Verdict{Promise: "enough seen"}
	need := func(seen bool, format string, args ...any) {
		v.Judged++
		if !seen {
			v.violate("the run lacks %s", fmt.Sprintf(format, args...))
		}
	}
	need(len(c.Replicas) > 1, "a second replica")
	for _, replica := range c.Replicas {
		for _, route := range Routes() {
			tried := func(wanted func(Attempt) bool) bool {
				return slices.ContainsFunc(c.Attempts, func(a Attempt) bool { return a.Replica == replica && a.Route == route && wanted(a) })
			}
			where := fmt.Sprintf("through %s of %s", route, replica)
			need(tried(func(a Attempt) bool { return a.Action == Writing && a.succeeded() }), "a write that succeeded %s", where)
			need(tried(func(a Attempt) bool {
				return slices.ContainsFunc(c.Freezes, func(f Freeze) bool { return c.window(f, replica).contains(a.Span) && f.explains(a) })
			}), "a write that a freeze refused %s", where)
			for _, action := range []Action{Reading, Logging, DryRun} {
				need(tried(func(a Attempt) bool {
					return a.Action == action && a.succeeded() && slices.ContainsFunc(c.Freezes, func(f Freeze) bool { return f.Cluster == a.Cluster && f.contains(a.Span) })
				}), "a %s in a freeze %s", action, where)
			}
			for _, r := range c.Revocations {
				name := r.User + r.ID
				need(tried(func(a Attempt) bool { return r.covers(a.Credential) && a.succeeded() && a.End <= r.Start }), "a success of %s before its revocation %s", name, where)
				need(tried(func(a Attempt) bool {
					return r.covers(a.Credential) && !r.Failed && a.Code != 0 && a.Start > r.End+c.allowed
				}), "an answer to %s after the bound %s", name, where)
			}
			need(slices.ContainsFunc(c.Watches, func(w OpenWatch) bool {
				return w.Replica == replica && w.Route == route && w.LastEvent != 0 &&
					slices.ContainsFunc(c.Revocations, func(r Revocation) bool { return r.covers(w.Credential) && w.contains(Span{r.Start, r.Start}) })
			}), "a watch with events that was open at its revocation %s", where)
		}
	}
	for _, kind := range []Credential{{}, {Certificate: true}} {
		for _, by := range []string{"user", "ID"} {
			need(slices.ContainsFunc(c.Attempts, func(a Attempt) bool {
				return a.Certificate == kind.Certificate && slices.ContainsFunc(c.Revocations, func(r Revocation) bool { return r.covers(a.Credential) && (r.ID != "") == (by == "ID") })
			}), "a %s that was revoked by its %s", kind.kind(), by)
		}
	}
	for _, o := range c.Outages {
		if o.Loss == AllCutOff {
			need(slices.ContainsFunc(c.Attempts, func(a Attempt) bool {
				return a.Replica == o.Replica && a.succeeded() && (Span{o.Start + c.Bounds.Spread, o.End}).contains(a.Span)
			}), "a success on %s after %s in which no replica had etcd", o.Replica, c.Bounds.Spread)
		}
	}
	return v
}
