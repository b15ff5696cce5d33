package history

import "net/http"

// checkCutOffRefuses judges promise 13: a replica that alone has lost etcd answers 503.
func (c *orderChecker) checkCutOffRefuses() Verdict {
	v := Verdict{Promise: "cut-off replica refuses"}
	for _, o := range c.Outages {
		for _, a := range c.Attempts {
			if o.Loss != CutOff || a.Replica != o.Replica || a.Code == 0 || !(Span{o.Start + c.allowed, o.End}).contains(a.Span) {
				continue
			}
			v.Judged++
			// It may have learnt of a revocation before the cut.
			if a.Code != http.StatusServiceUnavailable && (a.Code != http.StatusUnauthorized || c.unrevoked(a)) {
				v.violate("%s, %s after that replica alone had lost etcd", a, a.Start-o.Start)
			}
		}
	}
	return v
}

// checkAllGoOn judges the other half of promise 13: replicas that have all lost etcd go on serving.
func (c *orderChecker) checkAllGoOn() Verdict {
	v := Verdict{Promise: "all go on without etcd"}
	for _, o := range c.Outages {
		if o.Loss != AllCutOff {
			continue
		}
		c.checkServed(&v, o.Span, func(a Attempt) bool {
			return a.Replica == o.Replica && (a.Action != Writing || a.Code != http.StatusForbidden) // a freeze goes on too
		})
		for _, a := range c.Attempts {
			if a.Replica == o.Replica && o.contains(a.Span) && a.lacksEtcd() {
				v.violate("%s, though all replicas had lost etcd", a)
			}
		}
	}
	return v
}
