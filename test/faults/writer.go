package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/faults/history"
)

const (
	// writeTimeout keeps a writer from spending a whole fault on one request.
	writeTimeout = 8 * time.Second
	// namesPerWriter counts a writer's objects of one resource in each namespace.
	namesPerWriter = 2
)

// writer changes objects that no other client writes. They have the same names in every cluster.
type writer struct {
	*journal
	client *client
	// direct means that client reaches one member, and not the gateway. proxied means that it uses each cluster's own route.
	direct, proxied     bool
	name, user, replica string
	padding             string
}

// roamer writes all kinds of objects in some clusters.
type roamer struct {
	*writer
	sites []*site
	// writing is the run's.
	writing *sync.RWMutex
}

func (w roamer) work(ctx context.Context, random *rand.Rand) {
	for w.think(ctx, random, 20*time.Millisecond, 100*time.Millisecond) {
		k := history.Key{
			Resource: pick(random, []string{configMaps, widgets}), Cluster: pick(random, w.sites).name,
			Namespace: pick(random, []string{shop, depot, vault}), Name: fmt.Sprint(w.name, "-", random.IntN(namesPerWriter)),
		}
		w.writing.RLock()
		switch roll := random.IntN(20); {
		case roll < 3:
			w.send(ctx, http.MethodDelete, k, 0, nil)
		case roll < 6:
			w.replace(ctx, k)
		case roll < 7 && !w.direct:
			k.Cluster = ""
			w.put(ctx, k)
		default:
			w.put(ctx, k)
		}
		w.writing.RUnlock()
	}
}

// put patches an object, or creates it. A patch that is applied twice changes the object twice.
func (w *writer) put(ctx context.Context, k history.Key) {
	stamp := w.newStamp()
	missing := w.send(ctx, http.MethodPatch, k, stamp, fmt.Appendf(nil, `[
		{"op":"copy","from":"/metadata/annotations/stamp","path":"/metadata/annotations/previous"},
		{"op":"add","path":"/metadata/annotations/stamp","value":"%d"},{"op":"add","path":"/metadata/labels/even","value":"%t"}]`, stamp, stamp.Even()))
	if missing {
		stamp = w.newStamp()
		w.send(ctx, http.MethodPost, k, stamp, w.body(k, stamp, ""))
	}
}

// replace updates an object at the version that it has just read.
func (w *writer) replace(ctx context.Context, k history.Key) {
	reading, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	if current, err := w.client.call(reading, http.MethodGet, w.path(k), nil); err == nil {
		stamp := w.newStamp()
		w.send(ctx, http.MethodPut, k, stamp, w.body(k, stamp, current.Metadata.ResourceVersion))
	}
}

func (w *writer) body(k history.Key, stamp history.Stamp, version string) []byte {
	kind := `"apiVersion":"v1","kind":"ConfigMap"`
	if k.Resource == widgets {
		kind = `"apiVersion":"` + widgetGroup + `/v1","kind":"Widget"`
	}
	return fmt.Appendf(nil, `{%s,"metadata":{"name":%q,"resourceVersion":%q,"labels":{"writer":%q,"even":"%t"},"annotations":{"stamp":"%d","padding":%q}}}`,
		kind, w.nameOf(k), version, w.name, stamp.Even(), stamp, w.padding)
}

func (w *writer) nameOf(k history.Key) string {
	if w.direct || w.proxied || k.Cluster == "" {
		return k.Name
	}
	return k.Name + fleet.Separator + k.Cluster
}

func (w *writer) collection(k history.Key) string {
	if w.direct {
		return collection(k.Resource, k.Namespace)
	}
	if w.proxied {
		return "/clusters/" + k.Cluster + collection(k.Resource, k.Namespace)
	}
	return "/fleet/write" + collection(k.Resource, k.Namespace)
}

func (w *writer) path(k history.Key) string { return w.collection(k) + "/" + w.nameOf(k) }

// send makes and records one write, and reports whether the object was missing.
func (w *writer) send(ctx context.Context, method string, k history.Key, stamp history.Stamp, body []byte) (missing bool) {
	ctx, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	path, start := w.path(k), w.now()
	if method == http.MethodPost {
		path = w.collection(k)
	}
	_, err := w.client.call(ctx, method, path, body)
	write := history.Write{Span: w.since(start), Key: k, Stamp: stamp, User: w.user, Direct: w.direct, Replica: w.replica, Outcome: outcomeOf(err)}
	if err == nil && !w.direct && w.user == "" {
		write.Reads = w.readBack(ctx, k)
	}
	w.record(func(h *history.History) { h.Writes = append(h.Writes, write) })
	return apierrors.IsNotFound(err)
}

// readBack gets and lists an object that was just written.
func (w *writer) readBack(ctx context.Context, k history.Key) (reads []history.Read) {
	for _, request := range []struct{ verb, path string }{{"list", w.collection(k) + "?labelSelector=writer=" + w.name}, {"get", w.path(k)}} {
		read, start := history.Read{Verb: request.verb}, w.now()
		d, err := w.client.call(ctx, http.MethodGet, request.path, nil)
		switch {
		case apierrors.IsNotFound(err) && request.verb == "get":
		case err != nil || d.gaps[k.Cluster] != "":
			continue
		default:
			candidates := append(d.Items, *d)
			if i := slices.IndexFunc(candidates, func(d document) bool { return d.object(k.Resource).Key == k }); i >= 0 {
				read.Stamp = candidates[i].Metadata.Annotations.Stamp
			}
		}
		read.Span = w.since(start)
		reads = append(reads, read)
	}
	return reads
}
