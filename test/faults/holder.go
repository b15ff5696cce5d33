package faults

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/faults/history"
)

// sharedObject is the ConfigMap that all holders write. Its stamps tell their writes apart.
const sharedObject = "flags"

// holder uses one credential on one replica, and records every answer. It does not give up when it is refused.
type holder struct {
	*journal
	history.Credential
	replica  string
	client   *client
	clusters []string
	// watching counts its open watches that have had an event.
	watching atomic.Int32
}

// errand is a kind of request.
type errand struct {
	action  history.Action
	route   history.Route
	cluster string
}

// errands returns those with some actions, on each route and to each cluster.
func errands(clusters []string, actions ...history.Action) (all []errand) {
	for _, action := range actions {
		for _, route := range history.Routes() {
			for _, cluster := range clusters {
				all = append(all, errand{action, route, cluster})
			}
		}
	}
	return all
}

func everyAction() []history.Action {
	return []history.Action{history.Writing, history.DryRun, history.Reading, history.Logging}
}

// locate returns the path of a collection, and the name that an object has in it.
func (e errand) locate(resource, namespace, name string) (path, fullName string) {
	if e.route == history.OwnRoute {
		return "/clusters/" + e.cluster + collection(resource, namespace), name
	}
	return "/fleet/write" + collection(resource, namespace), name + fleet.Separator + e.cluster
}

// request spells the errand out. Writes are patches, updates and creations, as their stamps fall.
func (e errand) request(stamp history.Stamp) (method, path string, body []byte) {
	switch e.action {
	case history.Reading:
		path, name := e.locate(configMaps, shop, sharedObject)
		return http.MethodGet, path + "/" + name, nil
	case history.Logging:
		path, name := e.locate("pods", stage, pulse)
		return http.MethodGet, path + "/" + name + "/log", nil
	case history.Watching:
		path, _ := e.locate(configMaps, stage, "")
		return http.MethodGet, path + "?watch=true", nil
	}
	method, name := http.MethodPatch, sharedObject
	switch stamp % 8 {
	case 0:
		method, name = http.MethodPost, fmt.Sprint("made-", stamp)
	case 1, 2:
		method = http.MethodPut
	}
	path, name = e.locate(configMaps, shop, name)
	if method != http.MethodPost {
		path += "/" + name
	}
	if e.action == history.DryRun {
		path += "?dryRun=All"
	}
	if method == http.MethodPatch {
		return method, path, fmt.Appendf(nil, `{"metadata":{"annotations":{"stamp":"%d"}}}`, stamp)
	}
	return method, path, fmt.Appendf(nil, `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":%q,"annotations":{"stamp":"%d"}}}`, name, stamp)
}

func (h *holder) way(e errand) history.Way {
	return history.Way{Credential: h.Credential, Replica: h.replica, Cluster: e.cluster, Route: e.route}
}

// open sends and records one request.
func (h *holder) open(ctx context.Context, e errand) (answer, error) {
	attempt := history.Attempt{Way: h.way(e), Action: e.action, Code: http.StatusOK}
	if e.action == history.Writing || e.action == history.DryRun {
		attempt.Stamp = h.newStamp()
	}
	method, path, body := e.request(attempt.Stamp)
	start := h.now()
	a, err := h.client.open(ctx, method, path, body)
	attempt.Span = h.since(start)
	if err != nil {
		attempt.Code, attempt.Message = 0, err.Error()
		if status := new(apierrors.StatusError); errors.As(err, &status) {
			attempt.Code = int(status.ErrStatus.Code)
		}
	}
	h.record(func(all *history.History) { all.Attempts = append(all.Attempts, attempt) })
	return a, err
}

// try makes a request for each errand, and returns their errors.
func (h *holder) try(ctx context.Context, all ...errand) (errs error) {
	for _, e := range all {
		ctx, cancel := context.WithTimeout(ctx, writeTimeout)
		a, err := h.open(ctx, e)
		if err == nil {
			_, err = io.Copy(io.Discard, a.body)
			_ = a.body.Close()
		}
		cancel()
		errs = errors.Join(errs, err)
	}
	return errs
}

// work makes requests until ctx ends, with pauses of about gap.
func (h *holder) work(ctx context.Context, random *rand.Rand, gap time.Duration) {
	all := errands(h.clusters, append(everyAction(), history.Writing, history.Writing)...)
	for h.think(ctx, random, gap/2, gap*3/2) {
		_ = h.try(ctx, pick(random, all)) // the history has it
	}
}

// watch keeps one watch open until ctx ends.
func (h *holder) watch(ctx context.Context, random *rand.Rand, route history.Route) {
	for again := true; again; again = h.think(ctx, random, retryPause, 3*retryPause) {
		e := errand{history.Watching, route, pick(random, h.clusters)}
		if a, err := h.open(ctx, e); err == nil {
			h.follow(e, a.body)
		}
	}
}

func (h *holder) follow(e errand, body io.ReadCloser) {
	defer func() { _ = body.Close() }()
	w, start := history.OpenWatch{Way: h.way(e)}, h.now()
	for events := json.NewDecoder(body); ; {
		var event struct{ Type history.EventType }
		if events.Decode(&event) != nil {
			break
		}
		if event.Type == "ERROR" {
			continue
		}
		if w.LastEvent == 0 {
			h.watching.Add(1)
			defer h.watching.Add(-1)
		}
		w.LastEvent = h.now()
	}
	w.Span = h.since(start)
	h.record(func(all *history.History) { all.Watches = append(all.Watches, w) })
}
