package fleet

import (
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cache/store"
)

// judgeChange reports whether the watch held an object before a change, and holds it afterwards.
// If the expression fails on the new state, it says so in a bookmark, or under /strict as the error.
func (st *stream) judgeChange(event store.Event) (was, is bool, err error) {
	if was, err = st.matches(event.Prev); err != nil {
		return false, false, err
	}
	st.query.TakeFailures() // an earlier event or the list has told of that state
	if is, err = st.matches(event.Cur); err != nil {
		return false, false, err
	}
	failures, err := st.takeFailures()
	if err == nil && failures.Count > 0 && st.bookmarks {
		err = st.out.AnnotatedBookmark(formatVersion(event.Version-1), map[string]string{fleet.FailuresAnnotation: failures.Value()})
	}
	return was, is, err
}
