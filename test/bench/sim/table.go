package sim

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/fleetgate/fleetgate/test/bench/workload"
)

const (
	writeSize  = 64 << 10
	nameColumn = `{"name":"Name","type":"string","format":"name"}`
	podColumns = `[` + nameColumn + `,{"name":"Ready","type":"string"},{"name":"Status","type":"string"},{"name":"Restarts","type":"string"},` +
		`{"name":"Age","type":"string"},{"name":"IP","type":"string","priority":1},{"name":"Node","type":"string","priority":1},` +
		`{"name":"Nominated Node","type":"string","priority":1},{"name":"Readiness Gates","type":"string","priority":1}]`
)

// appendTable begins a table, up to its first row.
func appendTable(b []byte, version int, next, columns string) []byte {
	b = fmt.Appendf(b, `{"kind":"Table","apiVersion":"meta.k8s.io/v1","metadata":{"resourceVersion":"%d"`, version)
	if next != "" {
		b = fmt.Appendf(b, `,"continue":%q`, next)
	}
	return fmt.Appendf(b, `},"columnDefinitions":%s,"rows":[`, columns)
}

func isWatch(req *http.Request) bool {
	watch, _ := strconv.ParseBool(req.URL.Query().Get("watch"))
	return watch
}

// listPods serves a page. All pages show the version of the first.
func (f *Fleet) listPods(w http.ResponseWriter, req *http.Request, c *cluster) {
	changes, _ := c.history()
	query, first, seen := req.URL.Query(), 0, len(changes)
	if token := query.Get("continue"); token != "" {
		if _, err := fmt.Sscanf(token, "%d.%d", &first, &seen); err != nil || first < 0 || seen < 0 || seen > len(changes) {
			refuse(w, http.StatusBadRequest, "the continue token is not one of this cluster's")
			return
		}
	}
	end, next := f.layout.Pods, ""
	if limit, _ := strconv.Atoi(query.Get("limit")); limit > 0 && limit < end-first {
		end, next = first+limit, fmt.Sprintf("%d.%d", first+limit, seen)
	}
	changed := map[int]workload.Pod{}
	for _, pod := range changes[:seen] {
		changed[pod.Index] = pod
	}
	b := appendTable(make([]byte, 0, 2*writeSize), firstVersion+seen, next, podColumns)
	for i := first; i < end; i++ {
		pod, ok := changed[i]
		if !ok {
			pod = f.layout.Pod(c.number, i)
		}
		if i > first {
			b = append(b, ',')
		}
		b = f.row.Append(b, pod)
		if len(b) >= writeSize {
			if _, err := w.Write(b); err != nil {
				return
			}
			b = b[:0]
		}
	}
	_, _ = w.Write(append(b, "]}\n"...))
}

func (f *Fleet) watchPods(w http.ResponseWriter, req *http.Request, c *cluster) {
	version, _ := strconv.Atoi(req.URL.Query().Get("resourceVersion"))
	sent := version - firstVersion
	if changes, _ := c.history(); sent < 0 || sent > len(changes) {
		refuse(w, http.StatusGone, "a watch must start at the resource version of a list or an event")
		return
	}
	var b []byte
	// As with a real server, only the first event has the columns.
	for columns, timeout := podColumns, watchTimeout(req); ; {
		changes, changed := c.history()
		for _, pod := range changes[sent:] {
			b = appendTable(append(b[:0], `{"type":"MODIFIED","object":`...), pod.Version, "", columns)
			b, columns = append(f.row.Append(b, pod), "]}}\n"...), "null"
			if _, err := w.Write(b); err != nil {
				return
			}
		}
		sent = len(changes)
		if http.NewResponseController(w).Flush() != nil {
			return
		}
		select {
		case <-changed:
		case <-timeout:
			return
		case <-req.Context().Done():
			return
		}
	}
}

func watchTimeout(req *http.Request) <-chan time.Time {
	if seconds, _ := strconv.Atoi(req.URL.Query().Get("timeoutSeconds")); seconds > 0 {
		return time.After(time.Duration(seconds) * time.Second)
	}
	return nil
}

// serveFixed lists objects that never change in one page, or holds a watch of them open.
func serveFixed(w http.ResponseWriter, req *http.Request, objects func() []metav1.Object) {
	if isWatch(req) {
		_ = http.NewResponseController(w).Flush()
		select {
		case <-watchTimeout(req):
		case <-req.Context().Done():
		}
		return
	}
	b := appendTable(nil, firstVersion, "", "["+nameColumn+"]")
	for i, object := range objects() {
		text, err := json.Marshal(object)
		if err != nil {
			refuse(w, http.StatusInternalServerError, err.Error())
			return
		}
		if i > 0 {
			b = append(b, ',')
		}
		b = fmt.Appendf(b, `{"cells":[%q],"object":%s}`, object.GetName(), text)
	}
	_, _ = w.Write(append(b, "]}\n"...))
}
