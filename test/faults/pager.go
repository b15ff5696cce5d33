package faults

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// unreviewed is the state of a cluster that has not answered about a user's rights.
const unreviewed = "not saying what you may see"

// namedGap finds a cluster and its state in a warning, as in "west (stale for 2m10s)". Of a state other than
// unreviewed it takes the first word.
var namedGap = regexp.MustCompile(`(?:[:,] )(\w+) \((` + unreviewed + `|\w+)`)

// gaps returns the state of each cluster that the answer's warnings name.
func (a answer) gaps() map[string]string {
	gaps := map[string]string{}
	for _, warning := range a.header.Values("Warning") {
		for _, match := range namedGap.FindAllStringSubmatch(warning, -1) {
			gaps[match[1]] = match[2]
		}
		if strings.Contains(warning, "has not read all its sources") {
			for _, s := range newSites() {
				gaps[s.name] = "unknown"
			}
		}
	}
	return gaps
}

// staleGap finds a stale or unreachable cluster and its age in a warning.
var staleGap = regexp.MustCompile(`(\w+) \((?:stale|unreachable) for (\w+)`)

// staleFor returns the age of each such gap that the answer's warnings name.
func (a answer) staleFor() map[string]time.Duration {
	ages := map[string]time.Duration{}
	for _, match := range staleGap.FindAllStringSubmatch(strings.Join(a.header.Values("Warning"), "\n"), -1) {
		ages[match[1]], _ = time.ParseDuration(match[2]) // zero claims nothing
	}
	return ages
}

// scopePrefix returns the path under which the gateway serves a scope.
func scopePrefix(v history.Scope) string {
	path := "/fleet"
	if v.Strict {
		path += "/strict"
	}
	if v.Production {
		path += "/only/production=true"
	}
	return path
}

func scopePath(v history.Scope, query url.Values) string {
	if v.Even {
		query.Set("labelSelector", "even=true")
	}
	return scopePrefix(v) + collection(v.Resource, v.Namespace) + "?" + query.Encode()
}

// paging is how a list is read. The zero value reads it in one piece.
type paging struct {
	limit int
	pause time.Duration
}

// list reads a scope to its last page, and records how long the first one took.
func (j *journal) list(ctx context.Context, c *client, name string, scope history.Scope, p paging) (history.Listing, error) {
	l, query := history.Listing{Client: name, Scope: scope}, url.Values{"limit": {strconv.Itoa(p.limit)}}
	for start := j.now(); ; pause(ctx, p.pause) {
		page, err := c.call(ctx, http.MethodGet, scopePath(scope, query), nil)
		if l.Versions == nil {
			l.Span = j.since(start)
			j.record(func(h *history.History) { h.Requests = append(h.Requests, history.Request{Client: name, Span: l.Span}) })
		}
		if err != nil {
			return l, err
		}
		if l.Versions == nil {
			l.Gaps, l.StaleFor = page.gaps, page.staleFor
		}
		l.Versions = append(l.Versions, page.version())
		l.Objects = append(l.Objects, page.stamped(scope.Resource)...)
		if page.Metadata.Continue == "" {
			return l, nil
		}
		query.Set("continue", page.Metadata.Continue)
	}
}

// pager lists one scope after another, in pages and with pauses between them.
type pager struct {
	*run
	client     *client
	name, user string
	// tries counts the lists that have ended, well or not.
	tries atomic.Int64
}

func (p *pager) work(ctx context.Context, random *rand.Rand) {
	for p.think(ctx, random, 50*time.Millisecond, 300*time.Millisecond) {
		scope := pick(random, []history.Scope{{}, {}, {}, {Strict: true}, {Even: true}, {Namespace: depot}})
		scope.Resource, scope.User = pick(random, []string{configMaps, widgets}), p.user
		p.writing.RLock()
		l, err := p.list(ctx, p.client, p.name, scope, paging{5 + random.IntN(40), between(random, 0, 60*time.Millisecond)})
		p.writing.RUnlock()
		if err == nil {
			p.record(func(h *history.History) { h.Listings = append(h.Listings, l) })
		}
		p.tries.Add(1)
	}
}

// awaitPagers waits until each pager has ended the list that it is reading.
func (r *run) awaitPagers(ctx context.Context) error {
	before := make([]int64, len(r.pagers))
	for i, p := range r.pagers {
		before[i] = p.tries.Load()
	}
	return fleettest.Await(ctx, recoveryTimeout, func() error {
		for i, p := range r.pagers {
			if p.tries.Load() == before[i] {
				return fmt.Errorf("%s gets no answer", p.name)
			}
		}
		return nil
	})
}
