package faults

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"math/rand/v2"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// historian asks about the past, and records every answer.
type historian struct {
	*journal
	sources   []source
	resources []string
	// witnesses are prompt watchers of everything, one for each resource on each replica.
	witnesses []*watcher

	// first and last are instants that were seen to be recorded and watched without a gap. They are zero until begin.
	first, last atomic.Int64
}

// source is a way to one replica.
type source struct {
	replica string
	// restricted is Alice's, and may be nil.
	admin, restricted *client
}

// work asks about any instant of the run, and most often about recent ones.
func (h *historian) work(ctx context.Context, random *rand.Rand) {
	for h.think(ctx, random, 50*time.Millisecond, 200*time.Millisecond) {
		first, now := time.Duration(h.first.Load()), h.now()
		if first == 0 {
			continue
		}
		reach := pick(random, []time.Duration{time.Second, 5 * time.Second, 20 * time.Second, now})
		at, from, resource := between(random, max(first, now-reach), now+1), pick(random, h.sources), pick(random, h.resources)
		if random.IntN(4) == 0 {
			h.account(ctx, from, resource, history.Span{Start: max(first, at-between(random, 0, 3*time.Second)), End: at}, 5+random.IntN(100))
			continue
		}
		r := history.Recall{At: at, Scope: pick(random, []history.Scope{{}, {}, {}, {Strict: true}, {Even: true}, {Namespace: shop}})}
		r.Resource = resource
		if roll := random.IntN(8); roll == 0 && from.restricted != nil {
			r.User = fleettest.Alice
		} else if keys := h.keys(resource); roll == 1 && len(keys) > 0 {
			r.Scope, r.Only = history.Scope{Resource: resource}, pick(random, keys)
		}
		h.recall(ctx, from, r, pick(random, []int{0, 10 + random.IntN(40)}))
	}
}

// keys returns those of some objects that exist now.
func (h *historian) keys(resource string) []history.Key {
	w := h.witnesses[slices.IndexFunc(h.witnesses, func(w *watcher) bool { return w.scope.Resource == resource })]
	return slices.Collect(maps.Keys(w.state()))
}

// recall lists or gets what a Recall asks for, in pages of some size, and records and returns it with the answer.
func (h *historian) recall(ctx context.Context, from source, r history.Recall, limit int) history.Recall {
	c, start, query := from.admin, h.now(), url.Values{"limit": {strconv.Itoa(limit)}}
	if r.User != "" {
		c = from.restricted
	}
	prefix := "/fleet/" + fleet.AtOption + "/" + h.clock(r.At)
	var err error
	if k := r.Only; k != (history.Key{}) {
		var d *document
		if d, err = c.call(ctx, http.MethodGet, prefix+collection(k.Resource, k.Namespace)+"/"+k.Name+fleet.Separator+k.Cluster, nil); err == nil {
			r.Gaps, r.Objects = d.named, []history.Object{d.object(r.Resource)}
		} else if apierrors.IsNotFound(err) {
			err = nil
		}
	}
	for more := r.Only == (history.Key{}); more; {
		var page *document
		if page, err = c.call(ctx, http.MethodGet, prefix+strings.TrimPrefix(scopePath(r.Scope, query), "/fleet"), nil); err != nil {
			break
		}
		r.Gaps, r.Objects = joinGaps(r.Gaps, page.named), append(r.Objects, page.stamped(r.Resource)...)
		query.Set("continue", page.Metadata.Continue)
		more = page.Metadata.Continue != ""
	}
	r.Inquiry = h.conclude(from, start, r.Gaps, err)
	if ctx.Err() == nil {
		h.record(func(h *history.History) { h.Recalls = append(h.Recalls, r) })
	}
	return r
}

// account reads and records the report of a span's changes, in pages of some size.
func (h *historian) account(ctx context.Context, from source, resource string, of history.Span, limit int) {
	a, start := history.Account{Resource: resource, Of: of}, h.now()
	query := url.Values{
		fleet.TypesParameter: {qualified(resource)}, fleet.SinceParameter: {h.clock(of.Start)}, fleet.UntilParameter: {h.clock(of.End)},
		fleet.ObjectsParameter: {"true"}, "limit": {strconv.Itoa(limit)},
	}
	var err error
	for more := true; more && err == nil; {
		var page fleet.ChangeList
		err = from.admin.get(ctx, fleet.ReportsPath+"/"+fleet.ChangesReport+"?"+query.Encode(), &page)
		if since := page.Since.Sub(h.began); err == nil && !query.Has("continue") && since > of.Start+time.Millisecond {
			a.Of.Start, a.Clipped = since, since-of.Start
		}
		for _, gap := range page.Gaps {
			a.Gaps = joinGaps(a.Gaps, fleet.Gaps{Unnamed: len(gap.Clusters) == 0, Clusters: gap.Clusters})
		}
		for _, change := range page.Items {
			// Where the record begins, a report may have some changes from before the time that it covers.
			if e := h.entry(resource, change); (e.Before != 0 || e.After != 0) && (a.Clipped == 0 || e.At > a.Of.Start) {
				a.Entries = append(a.Entries, e)
			}
		}
		query.Set("continue", page.Continue)
		more = page.More
	}
	a.Inquiry = h.conclude(from, start, a.Gaps, err)
	if ctx.Err() == nil {
		h.record(func(h *history.History) { h.Accounts = append(h.Accounts, a) })
	}
}

func (h *historian) entry(resource string, c fleet.Change) history.Entry {
	stamp := func(object string) history.Stamp {
		var d document
		if text, err := yaml.YAMLToJSON([]byte(object)); err == nil {
			_ = json.Unmarshal(text, &d) // what cannot be read counts as no object
		}
		return d.Metadata.Annotations.Stamp
	}
	e := history.Entry{
		Key:    history.Key{Resource: resource, Cluster: c.Cluster, Namespace: c.Namespace, Name: c.Name},
		Type:   map[fleet.ChangeAction]history.EventType{fleet.Created: history.Added, fleet.Updated: history.Modified, fleet.Deleted: history.Deleted}[c.Action],
		Before: stamp(c.Before), After: stamp(c.After), At: c.Time.Sub(h.began), Named: c.User != "",
	}
	if c.User != fleettest.Admin {
		e.User = c.User
	}
	return e
}

// conclude describes a request that has just ended.
func (h *historian) conclude(from source, start time.Duration, gaps fleet.Gaps, err error) history.Inquiry {
	q := history.Inquiry{Span: h.since(start), Replica: from.replica, Gaps: gaps}
	var status *apierrors.StatusError
	switch {
	case err == nil:
		q.Code = http.StatusOK
	case errors.As(err, &status):
		q.Code, q.Message = int(status.ErrStatus.Code), err.Error()
	default:
		q.Message = err.Error()
	}
	return q
}

func joinGaps(a, b fleet.Gaps) fleet.Gaps {
	return fleet.Gaps{Unnamed: a.Unnamed || b.Unnamed, Clusters: append(a.Clusters, b.Clusters...)}
}
