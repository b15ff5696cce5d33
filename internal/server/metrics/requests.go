// Package metrics holds the gateway's Prometheus collectors. A server passes its Sources to
// Handler, and reports every finished request to Requests.Observe.
package metrics

import (
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
	"unicode/utf8"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/fleetgate/fleetgate/internal/route"
)

const (
	// maxResources bounds the distinct group, resource and subresource labels.
	maxResources = 500
	maxLabelSize = 253
	other        = "other"
)

type resource struct{ group, name, subresource string }

type seriesKey struct {
	route    string
	verb     string
	resource resource
	code     int
	stream   bool
}

type series struct {
	count   prometheus.Counter
	latency prometheus.Observer // nil for streams, whose length says nothing about speed
}

// Requests counts and times the requests of the lean chain, by their inner request.
//
// Paths come from callers, so a resource becomes a label only once a request for it has
// succeeded, and only up to a bound. All others count as "other".
type Requests struct {
	count   *prometheus.CounterVec
	latency *prometheus.HistogramVec

	mu        sync.RWMutex          // guards resources and series
	resources map[resource]resource // values own their strings; a key's could pin a whole URL
	series    map[seriesKey]series
}

// NewRequests returns a collector that has seen no request.
func NewRequests() *Requests {
	return &Requests{
		count: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "fleetgate_requests_total",
			Help: "Finished requests for a cluster, the fleet or a service.",
		}, []string{"route", "verb", "group", "resource", "subresource", "code"}),
		latency: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "fleetgate_request_duration_seconds",
			Help:    "Time to answer a request for a cluster, the fleet or a service, streams left out.",
			Buckets: []float64{.0005, .002, .01, .05, .25, 1, 5, 30},
		}, []string{"route", "verb", "group", "resource", "subresource"}),
		resources: map[resource]resource{{}: {}},
		series:    map[seriesKey]series{},
	}
}

// Observe records one finished request.
func (m *Requests) Observe(r *route.Request, code int, elapsed time.Duration) {
	key := seriesKey{
		route:    r.Route.Name,
		verb:     knownVerb(r.Info.Verb),
		resource: resource{r.Info.APIGroup, r.Info.Resource, r.Info.Subresource},
		code:     code,
		stream:   r.Stream(),
	}
	m.mu.RLock()
	s, ok := m.series[key]
	m.mu.RUnlock()
	if !ok {
		s = m.add(key)
	}
	s.count.Inc()
	if s.latency != nil {
		s.latency.Observe(elapsed.Seconds())
	}
}

func (m *Requests) add(key seriesKey) series {
	m.mu.Lock()
	defer m.mu.Unlock()
	key.resource = m.admitLocked(key.resource, key.code < http.StatusMultipleChoices)
	s, ok := m.series[key]
	if !ok {
		labels := []string{key.route, key.verb, key.resource.group, key.resource.name, key.resource.subresource}
		if !key.stream {
			s.latency = m.latency.WithLabelValues(labels...)
		}
		s.count = m.count.WithLabelValues(append(labels, strconv.Itoa(key.code))...)
		m.series[key] = s
	}
	return s
}

func (m *Requests) admitLocked(r resource, succeeded bool) resource {
	if known, ok := m.resources[r]; ok {
		return known
	}
	if !succeeded || len(m.resources) > maxResources {
		return resource{name: other}
	}
	for _, label := range []string{r.group, r.name, r.subresource} {
		if len(label) > maxLabelSize || !utf8.ValidString(label) {
			return resource{name: other}
		}
	}
	r = resource{strings.Clone(r.group), strings.Clone(r.name), strings.Clone(r.subresource)}
	m.resources[r] = r
	return r
}

func knownVerb(verb string) string {
	for _, known := range [...]string{"get", "list", "watch", "create", "update", "patch", "delete", "deletecollection", "proxy", "post", "put", "head"} {
		if verb == known {
			return known
		}
	}
	return other
}
