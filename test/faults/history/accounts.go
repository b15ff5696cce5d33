package history

import (
	"fmt"
	"net/http"
	"slices"
)

// checkAccounts judges that the report of a time without gaps has exactly the changes that a watcher saw.
func (c *pastChecker) checkAccounts() Verdict {
	v := Verdict{Promise: "true changes"}
	for _, a := range c.Accounts {
		for i, e := range a.Entries {
			if e.At < a.Of.Start-grain || e.At > a.Of.End+grain || i > 0 && e.At < a.Entries[i-1].At {
				v.violate("%s has %s out of order", a, e)
			}
		}
		for _, cluster := range c.clusters {
			if a.Code != http.StatusOK || a.Gaps.Has(cluster) || c.suffered(cluster, a.Span, Removes) {
				continue
			}
			entries := slices.DeleteFunc(slices.Clone(a.Entries), func(e Entry) bool { return e.Cluster != cluster })
			confirmed, refutation := c.testify(a.Resource, cluster, a.Of, func(w *witness) string { return w.compare(entries, a.Of) })
			if confirmed {
				v.Judged++
				c.confirmedEntries += len(entries)
			} else if refutation != "" {
				v.Judged++
				v.violate("%s names no gap in %s, but %s", a, cluster, refutation)
			}
		}
	}
	return v
}

// compare says how some entries differ from the events of a span. Of the events with which the span may begin, it takes
// the one from which most entries agree.
func (w *witness) compare(entries []Entry, of Span) (difference string) {
	least, most := w.taken(of.Start)
	needed, _ := w.taken(of.End)
	for first, best := least, -1; first <= most; first++ {
		n := 0
		for n < len(entries) && first+n < len(w.events) && w.shows(first+n, entries[n]) {
			n++
		}
		if n == len(entries) && first+n >= needed {
			return ""
		}
		if n <= best {
			continue
		}
		got, want := "no more", "no more"
		if n < len(entries) {
			got = entries[n].String()
		}
		if first+n < len(w.events) {
			e := w.events[first+n]
			want = fmt.Sprintf("%s %s with stamp %d between %s and %s", e.Type, e.Key, e.Stamp, w.earliest[first+n], e.At)
		}
		best, difference = n, fmt.Sprintf("it has %s in place of %s", got, want)
	}
	return difference
}

// shows reports whether the event at a place is the change of an entry.
func (w *witness) shows(place int, entry Entry) bool {
	e := w.events[place]
	if e.Type == Deleted {
		e.Stamp = 0
	}
	return e.Key == entry.Key && e.Type == entry.Type && e.Stamp == entry.After &&
		w.earliest[place]-grain <= entry.At && entry.At <= e.At+grain &&
		entry.Before == w.state(place, func(o Object) bool { return o.Key == e.Key })[e.Key].Stamp
}

// checkAuthors judges that a change names no user but the one who made it through the gateway.
func (c *pastChecker) checkAuthors() Verdict {
	v := Verdict{Promise: "true authors"}
	for _, a := range c.Accounts {
		for _, e := range a.Entries {
			if !e.Named {
				continue
			}
			v.Judged++
			var causes []Write
			if w, found := c.writes[e.After]; e.Type == Deleted {
				causes = c.deletionsOf(e.Key, e.Before, e.At+grain)
			} else if found && e.Before != e.After { // with the same stamp, only the member's defaults have changed
				causes = []Write{w}
			}
			if !slices.ContainsFunc(causes, func(w Write) bool { return !w.Direct && w.User == e.User }) {
				v.violate("%s gives %s to the user %q, who did not make it; it may be due to %s", a, e, e.User, causes)
			}
		}
	}
	return v
}
