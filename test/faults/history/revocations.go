package history

import "net/http"

// checkRevocationHolds judges promise 11: after the bound, a revoked credential gets no success, no event
// and no change in a member, and has no open watch. A replica that has once refused it never takes it again.
func (c *orderChecker) checkRevocationHolds() Verdict {
	v := Verdict{Promise: "revocation holds"}
	for _, r := range c.Revocations {
		if !r.Failed {
			c.checkRevokedAttempts(&v, r)
			c.checkRevokedWatches(&v, r)
		}
	}
	return v
}

func (c *orderChecker) checkRevokedAttempts(v *Verdict, r Revocation) {
	type door struct{ replica, id string }
	firstRefusal := map[door]Attempt{}
	for _, a := range c.Attempts {
		if !r.covers(a.Credential) {
			continue
		}
		at := door{a.Replica, a.ID}
		refusal, wasRefused := firstRefusal[at]
		if !wasRefused && a.Code == http.StatusUnauthorized && a.End >= r.Start {
			firstRefusal[at] = a
		}
		late, again := a.Start > r.End+c.allowed, wasRefused && a.Start > refusal.End
		if !late && !again {
			continue
		}
		v.Judged++
		switch change, applied := c.applied[a.Stamp]; {
		case a.succeeded() && late:
			v.violate("%s, %s after its revocation", a, a.Start-r.End)
		case a.succeeded():
			v.violate("%s, though that replica had refused it at %s", a, refusal.End)
		case applied:
			v.violate("%s, and changed %s after its revocation", a, change.Key)
		}
	}
}

func (c *orderChecker) checkRevokedWatches(v *Verdict, r Revocation) {
	for _, w := range c.Watches {
		if !r.covers(w.Credential) || w.End < r.Start {
			continue
		}
		v.Judged++
		switch deadline := r.End + c.allowed; {
		case w.LastEvent > deadline:
			v.violate("a watch by %s got an event %s after its revocation at %s", w.Way, w.LastEvent-r.End, r.End)
		case w.End > deadline:
			v.violate("a watch by %s was still open %s after its revocation at %s", w.Way, w.End-r.End, r.End)
		}
	}
}

// checkOthersAreAdmitted judges the other half of promise 11: only a revoked credential gets a 401.
func (c *orderChecker) checkOthersAreAdmitted() Verdict {
	v := Verdict{Promise: "others are admitted"}
	for _, a := range c.Attempts {
		if a.Code == 0 || !c.unrevoked(a) {
			continue
		}
		v.Judged++
		if a.Code == http.StatusUnauthorized {
			v.violate("%s, and nobody had revoked it", a)
		}
	}
	return v
}
