package history

import "slices"

// OfStore reports whether a loss is one of the store alone, which leaves every replica running.
func (l Loss) OfStore() bool {
	return l == StoreDown || l == StoreStalled || l == StoreDeleted || l == DiskFull
}

// JudgePresent returns the verdict on whether writes, reads and watches went on while the store of changes failed.
// It is for a run without faults in the members.
func JudgePresent(h *History) Verdict {
	v := Verdict{Promise: "the present goes on"}
	for _, o := range h.Outages {
		if !o.Loss.OfStore() {
			continue
		}
		// An event of a write from before the outage could have been on its way already.
		written := map[Stamp]bool{}
		for _, w := range h.Writes {
			written[w.Stamp] = w.Stamp != 0 && w.Start >= o.Start
		}
		for _, replica := range h.Replicas {
			checkPresentWrites(&v, h, o, replica)
			v.Judged++
			if !slices.ContainsFunc(h.Sessions, func(s Session) bool {
				return s.Replica == replica && s.End <= o.Start &&
					slices.ContainsFunc(s.Events, func(e Event) bool { return written[e.Stamp] && e.At <= o.End }) &&
					slices.ContainsFunc(s.Events, func(e Event) bool { return e.At > o.End })
			}) {
				v.violate("no watch on %s went on delivering while %s", replica, o)
			}
		}
	}
	return v
}

func checkPresentWrites(v *Verdict, h *History, o Outage, replica string) {
	limit, served := h.Bounds.Wait+h.Bounds.Slack, false
	for _, w := range h.Writes {
		if w.Direct || w.Replica != replica || !o.overlaps(w.Span) {
			continue
		}
		v.Judged++
		// Only an administrator's writes are read back, with a list and a get.
		readBack := w.Outcome == Acknowledged && w.User == ""
		switch {
		case w.Outcome == Unknown || w.End-w.Start > limit:
			v.violate("the write of %s through %s at %s failed or was held up, while %s", w.Key, replica, w.Start, o)
		case readBack && (len(w.Reads) < 2 || slices.ContainsFunc(w.Reads, func(r Read) bool { return r.Stamp != w.Stamp || r.End-r.Start > limit })):
			v.violate("a read of %s through %s at %s failed, was held up or missed the write, while %s", w.Key, replica, w.End, o)
		case readBack:
			served = served || o.contains(Span{w.Start, w.Reads[len(w.Reads)-1].End})
		}
	}
	if !served {
		v.violate("nothing was written and read through %s while %s", replica, o)
	}
}
