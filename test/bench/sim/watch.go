package sim

import (
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"
)

const (
	bookmarkInterval = time.Minute
	// lastBookmark is how long before the end of its time a watch gets one more.
	lastBookmark   = 2 * time.Second
	defaultTimeout = 30 * time.Minute
)

// eventWriter writes the events of one watch.
type eventWriter struct {
	read
	out http.ResponseWriter
	// columns are sent with the first event only.
	columns string
	buffer  []byte
}

// watch serves the changes after a version. Without one, or on request, the present objects come first.
func (r read) watch(ctx context.Context, out http.ResponseWriter) {
	w, s := &eventWriter{read: r, out: out, columns: r.resource.columns}, r.cluster.now()
	version, _ := strconv.Atoi(r.query.Get("resourceVersion"))
	switch watchList := isTrue(r.query, "sendInitialEvents"); {
	case watchList, version == 0:
		version = s.version
		w.send(watch.Added, r.selected(r.resource.objects(r.cluster, version)))
		if watchList {
			w.bookmark(version, `,"annotations":{"`+metav1.InitialEventsAnnotationKey+`":"true"}`)
		}
	case version < firstVersion:
		expired := statusOf(apierrors.NewResourceExpired(fmt.Sprintf("too old resource version: %d (%d)", version, firstVersion)))
		_, _ = fmt.Fprintf(out, `{"type":"ERROR","object":%s}`+"\n", encode(expired))
		return
	}

	end := time.Now().Add(defaultTimeout)
	if seconds, _ := strconv.Atoi(r.query.Get("timeoutSeconds")); seconds > 0 {
		end = time.Now().Add(time.Duration(seconds) * time.Second)
	}
	timer := time.NewTimer(nextPause(end))
	for cut, due := s.cut, false; ; s = r.cluster.now() {
		var changed <-chan struct{}
		if r.resource.changes != nil {
			changed = s.changed[r.resource.changing]
			w.send(watch.Modified, r.selected(r.resource.changes(r.cluster, s, version)))
		}
		version = max(version, s.version)
		if due && isTrue(r.query, "allowWatchBookmarks") {
			w.bookmark(version, "")
		}
		if http.NewResponseController(out).Flush() != nil {
			return
		}
		select {
		case <-changed:
			due = false
		case <-timer.C:
			if due = time.Now().Before(end); !due {
				return
			}
			timer.Reset(nextPause(end))
		case <-cut:
			return
		case <-ctx.Done():
			return
		}
	}
}

// nextPause returns the time until a watch's next bookmark, or after the last one until its end.
func nextPause(end time.Time) time.Duration {
	left := time.Until(end)
	if left <= lastBookmark {
		return left
	}
	return min(bookmarkInterval, left-lastBookmark)
}

// send ignores a failed write, after which the request's context ends.
func (w *eventWriter) send(event watch.EventType, all objects) {
	for i := range all.count {
		w.buffer = fmt.Appendf(w.buffer[:0], `{"type":"%s","object":`, event)
		w.buffer = append(w.form.appendOne(w.buffer, w.resource, all, i, w.columns), "}\n"...)
		w.columns = "null"
		_, _ = w.out.Write(w.buffer)
	}
}

// bookmark sends an object that has only a version, and the further metadata given.
func (w *eventWriter) bookmark(version int, metadata string) {
	w.send(watch.Bookmark, objects{
		count: 1,
		object: func(b []byte, _ int) []byte {
			return fmt.Appendf(b, `{"kind":"%s","apiVersion":"%s","metadata":{"resourceVersion":"%d"%s}}`, w.resource.kind, w.resource.apiVersion(), version, metadata)
		},
		cells: func(b []byte, _ int) []byte { return append(b, `[""]`...) },
	})
}
