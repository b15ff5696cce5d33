package sim

import (
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const (
	writeSize = 64 << 10
	// byName begins the only field selector that is understood.
	byName = "metadata.name="
)

// read is a get, a list or a watch.
type read struct {
	resource *resource
	cluster  *cluster
	target   target
	query    url.Values
	form     form
}

func (r read) serve(w http.ResponseWriter, req *http.Request) {
	isGet := r.target.name != ""
	labels, fields := r.query.Get("labelSelector"), r.query.Get("fieldSelector")
	if name, ok := strings.CutPrefix(fields, byName); ok && !strings.Contains(name, ",") {
		r.target.name, fields = name, ""
	}
	switch {
	case fields != "", labels != "":
		refuse(w, apierrors.NewBadRequest("this selector is not simulated"))
	case isGet:
		r.get(w)
	case isTrue(r.query, "watch"):
		r.watch(req.Context(), w)
	default:
		r.list(w)
	}
}

// selected leaves out the objects that have another namespace or name than the request asks for.
func (r read) selected(all objects) objects {
	if r.target.namespace == "" && r.target.name == "" {
		return all
	}
	var kept []int
	for i := range all.count {
		namespace, name := all.name(i)
		if (r.target.namespace == "" || r.target.namespace == namespace) && (r.target.name == "" || r.target.name == name) {
			kept = append(kept, i)
		}
	}
	return objects{
		count:  len(kept),
		object: func(b []byte, i int) []byte { return all.object(b, kept[i]) },
		cells:  func(b []byte, i int) []byte { return all.cells(b, kept[i]) },
	}
}

func (r read) get(w http.ResponseWriter) {
	found := r.selected(r.resource.objects(r.cluster, r.cluster.now().version))
	if found.count == 0 {
		refuse(w, notFound(r.resource.plural, r.target.name))
		return
	}
	_, _ = w.Write(r.form.appendOne(nil, r.resource, found, 0, r.resource.columns))
}

// list serves a page. All pages show the version of the first.
func (r read) list(w http.ResponseWriter) {
	current := r.cluster.now().version
	first, version := 0, current
	if token := r.query.Get("continue"); token != "" {
		if _, err := fmt.Sscanf(token, "%d.%d", &first, &version); err != nil || first < 0 || version > current {
			refuse(w, apierrors.NewBadRequest("the continue token is not one of this cluster's"))
			return
		}
	}
	all := r.selected(r.resource.objects(r.cluster, version))
	end, listMeta := all.count, fmt.Sprintf(`"resourceVersion":"%d"`, version)
	if limit, _ := strconv.Atoi(r.query.Get("limit")); limit > 0 && limit < end-first {
		end = first + limit
		listMeta += fmt.Sprintf(`,"continue":"%d.%d","remainingItemCount":%d`, end, version, all.count-end)
	}
	b := r.form.appendListHead(nil, r.resource, listMeta, r.resource.columns)
	for i := first; i < end; i++ {
		if i > first {
			b = append(b, ',')
		}
		if b = r.form.appendItem(b, all, i); len(b) >= writeSize {
			if _, err := w.Write(b); err != nil {
				return
			}
			b = b[:0]
		}
	}
	_, _ = w.Write(append(b, "]}\n"...))
}
