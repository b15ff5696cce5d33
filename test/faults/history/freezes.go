package history

import (
	"net/http"
	"strings"
)

// window returns when a freeze has to hold on a replica.
func (c *orderChecker) window(f Freeze, replica string) Span {
	if replica == f.Replica {
		return f.Span
	}
	return Span{f.Start + c.allowed, f.End}
}

// explains reports whether an attempt was refused with the reason of a freeze.
func (f Freeze) explains(a Attempt) bool {
	return a.Code == http.StatusForbidden && strings.Contains(a.Message, f.Reason)
}

// checkFreezeHolds judges promise 12: a write that is sent inside a freeze's window is not applied, and
// a refusal gives the reason. Once the freeze holds on every replica, the member does not change at all.
func (c *orderChecker) checkFreezeHolds() Verdict {
	v := Verdict{Promise: "freeze holds"}
	for _, f := range c.Freezes {
		reported := map[Stamp]bool{}
		for _, a := range c.Attempts {
			if a.Action != Writing || a.Cluster != f.Cluster || a.Start < c.window(f, a.Replica).Start {
				continue
			}
			// A change is read a little late, so one that was read by the end was made by then.
			change, applied := c.applied[a.Stamp]
			if a.End > f.End && (!applied || change.At > f.End) {
				continue
			}
			v.Judged++
			switch {
			case applied && (change.At <= f.End || a.Code != 0):
				reported[a.Stamp] = true
				v.violate("%s, and changed %s, %s into a freeze that %s took", a, change.Key, a.Start-f.Start, f.Replica)
			case a.succeeded():
				v.violate("%s, and so succeeded in a freeze", a)
			case a.refused() && c.unrevoked(a) && !f.explains(a):
				v.violate("%s, without the reason %q", a, f.Reason)
			}
		}
		for _, change := range c.Changes {
			if change.Cluster == f.Cluster && !reported[change.Stamp] && change.At > f.Start+c.allowed && change.At <= f.End {
				v.violate("%s changed to stamp %d at %s, when it was frozen on every replica", change.Key, change.Stamp, change.At)
			}
		}
	}
	return v
}

// checkRefusalChangesNothing judges that the answers to writes are true of the members.
func (c *orderChecker) checkRefusalChangesNothing() Verdict {
	v := Verdict{Promise: "refusal changes nothing"}
	for _, a := range c.Attempts {
		switch change, applied := c.applied[a.Stamp]; {
		case a.Action == DryRun, a.Action == Writing && (a.refused() || a.lacksEtcd()):
			v.Judged++
			if applied {
				v.violate("%s, and yet changed %s", a, change.Key)
			}
		// Without this, a record of the members that missed changes would pass every check.
		case a.Action == Writing && a.succeeded() && (!applied || change.Cluster != a.Cluster):
			v.violate("%s, and did not reach that member", a)
		}
	}
	return v
}

// checkReadsGoOn judges the other half of promise 12: a freeze stops no read, log, watch or dry run.
func (c *orderChecker) checkReadsGoOn() Verdict {
	v := Verdict{Promise: "reads go on"}
	for _, f := range c.Freezes {
		c.checkServed(&v, f.Span, func(a Attempt) bool { return a.Action != Writing && a.Cluster == f.Cluster })
	}
	return v
}
