package fleet

import (
	"net/http"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache"
)

// What an open watch does about a gap that opens or closes.

// noticeAfter keeps a ready member's cut watch, which is replaced at once, from being mentioned.
const noticeAfter = 2 * time.Second

// checkGaps ends a watch that must be whole once a cluster has gone stale. A new cluster's first list
// does not: nothing of it was ever shown, so nothing can look deleted. The channel tells when to look again.
func (st *stream) checkGaps() (<-chan struct{}, error) {
	whole := st.needsWhole()
	if !whole && st.source.lease != nil && !st.takesNotices() {
		return nil, nil
	}
	gaps, changed := st.source.Gaps(st.concerns, st.cachedNamespace())
	if gaps = st.withUnreviewed(gaps); !whole {
		return changed, st.sendNotices(gaps)
	}
	if gaps = slices.DeleteFunc(gaps, isNew); len(gaps) > 0 {
		return nil, st.refuseGaps(gaps)
	}
	return changed, nil
}

// isNew reports whether a gap is that of a cluster whose first list or reviews are under way.
func isNew(gap cache.Gap) bool {
	return gap.State == fleet.Syncing || (gap.State == unreviewed || gap.State == unfinished) && time.Since(gap.Since) < transientFor
}

// takesNotices reports whether the client is "kubectl get --watch". It prints a Status in the
// stream and goes on, where other clients would end the watch.
func (c *call) takesNotices() bool { return c.kubectl() == "get" }

// sendNotices tells the client of the gaps that have opened and closed since it was last told.
func (st *stream) sendNotices(gaps []cache.Gap) error {
	if !st.takesNotices() {
		return nil
	}
	var opened []cache.Gap
	open := map[string]bool{}
	for _, gap := range gaps {
		name := gap.Cluster.Name
		_, down := st.down(name)
		if !st.told.Has(name) && !isNew(gap) && (down || time.Since(gap.Since) >= noticeAfter) {
			opened = append(opened, gap)
		}
		open[name] = true
	}
	var closed []string
	for name := range st.told {
		if !open[name] {
			if st.told.Delete(name); st.roster.Get(name) != nil {
				closed = append(closed, name)
			}
		}
	}
	if len(closed) > 0 {
		slices.Sort(closed)
		err := st.out.Notice(&metav1.Status{Status: metav1.StatusSuccess, Reason: "Current", Code: http.StatusOK,
			Message: "the watch is current again for " + strings.Join(closed, ", ")})
		if err != nil {
			return err
		}
	}
	if len(opened) == 0 {
		return nil
	}
	for _, gap := range opened {
		st.told.Insert(gap.Cluster.Name)
	}
	return st.out.Notice(&metav1.Status{Status: metav1.StatusFailure, Reason: "Stale", Code: http.StatusServiceUnavailable,
		Message: "the watch goes on without the changes of " + st.describeGaps(opened)})
}
