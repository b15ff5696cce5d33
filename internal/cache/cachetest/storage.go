package cachetest

import (
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/fleetgate/fleetgate/internal/member"
)

// Restart breaks the open watches off, and gives the API server a new start time. The history of events stays.
func (m *Member) Restart() {
	m.update(func() { m.restarts++ })
	m.CutWatches()
}

// Snapshot returns a function that restarts the member with the objects and the version that it has now.
func (m *Member) Snapshot() (restore func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	objects, events := maps.Clone(m.objects), slices.Clone(m.events)
	return func() {
		m.Restart()
		m.update(func() {
			m.objects, m.events, m.compacted, m.oldestWatch = maps.Clone(objects), slices.Clone(events), 0, 0
		})
	}
}

// Compact lets the continue tokens of earlier versions expire. With watches set, a new watch cannot begin at those either.
func (m *Member) Compact(watches bool) {
	m.update(func() {
		if m.compacted = len(m.events); watches {
			m.oldestWatch = len(m.events)
		}
	})
}

// EditDefinition gives a type's CRD a new generation, and ends the type's watches.
func (m *Member) EditDefinition(r member.Resource) {
	m.update(func() {
		m.edits[r.GVR.GroupResource().String()]++
		for w := range m.watches {
			if w.resource.GVR.GroupResource() == r.GVR.GroupResource() {
				w.err = io.EOF
			}
		}
	})
}

// objectsAtLocked returns the objects as they were after a number of events.
func (m *Member) objectsAtLocked(events int) map[objectKey]stored {
	if events >= len(m.events) {
		return m.objects
	}
	objects := map[objectKey]stored{}
	for _, e := range m.events[:events] {
		if objects[e.object.key] = e.object; e.kind == watch.Deleted {
			delete(objects, e.object.key)
		}
	}
	return objects
}

// eventsUpTo returns how many events there are up to a version.
func eventsUpTo(version string) int {
	n, _ := strconv.Atoi(version)
	return max(0, n-firstVersion)
}

func (m *Member) healthMetrics() *http.Response {
	m.mu.Lock()
	defer m.mu.Unlock()
	text := fmt.Sprintf("# TYPE process_start_time_seconds gauge\nprocess_start_time_seconds %g\n", 1.7e9+float64(m.restarts)/100)
	return respond(http.StatusOK, io.NopCloser(strings.NewReader(text)))
}

func (m *Member) definition(r Request) *http.Response {
	m.mu.Lock()
	defer m.mu.Unlock()
	if !slices.ContainsFunc(m.served, func(served member.Resource) bool { return served.GVR.GroupResource().String() == r.Name }) {
		return failure(apierrors.NewNotFound(r.groupResource(), r.Name))
	}
	return Reply(http.StatusOK, metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: r.Name, UID: m.uid, Generation: 1 + m.edits[r.Name]}})
}
