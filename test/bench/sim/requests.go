package sim

import (
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// Kind sorts the requests that a member gets.
type Kind int

// The kinds of request.
const (
	Health Kind = iota
	// Discovery includes /version, OpenAPI and reads of APIServices.
	Discovery
	// Review is an access review or a rules review.
	Review
	// SelfReview asks who the caller is.
	SelfReview
	// FullList is the first page of a list of whole objects, and Page is a further page of any list.
	FullList
	Page
	// MetadataList is the first page of a list of only metadata.
	MetadataList
	// Probe is a list of one object.
	Probe
	// Metrics is a read of the API server's own.
	Metrics
	// Get includes a list by name.
	Get
	Watch
	Write
	kinds
)

// String returns the kind's name, in the plural.
func (k Kind) String() string {
	return [kinds]string{
		"health checks", "discovery", "reviews", "self reviews", "full lists", "further pages", "metadata lists", "lists of one",
		"metrics", "gets", "watches", "writes",
	}[k]
}

// KindOf sorts a request to any API server.
func KindOf(method, path string, query url.Values, header http.Header) Kind {
	target, isResource := parsePath(path)
	switch {
	case strings.HasPrefix(path, "/readyz"), strings.HasPrefix(path, "/healthz"), strings.HasPrefix(path, "/livez"):
		return Health
	case strings.HasPrefix(path, "/metrics"):
		return Metrics
	case !isResource, strings.HasPrefix(path, "/apis/"+registrationGroup+"/"):
		return Discovery
	case strings.HasPrefix(path, "/apis/authorization.k8s.io/"):
		return Review
	case strings.HasSuffix(path, "/selfsubjectreviews"):
		return SelfReview
	case method != http.MethodGet:
		return Write
	case isTrue(query, "watch"):
		return Watch
	case target.name != "", strings.HasPrefix(query.Get("fieldSelector"), byName):
		return Get
	case query.Get("continue") != "":
		return Page
	case query.Get("limit") == "1":
		return Probe
	case formOf(header, query) == asMetadata:
		return MetadataList
	}
	return FullList
}

func isTrue(query url.Values, name string) bool {
	value, _ := strconv.ParseBool(query.Get(name))
	return value
}

// Counts are numbers of requests, by Kind.
type Counts [kinds]int64

// Sum adds counts up.
func Sum(all ...Counts) (sum Counts) {
	for _, counts := range all {
		for kind, n := range counts {
			sum[kind] += n
		}
	}
	return sum
}

// Since returns what has been added to earlier counts.
func (c Counts) Since(earlier Counts) Counts {
	for kind, n := range earlier {
		c[kind] -= n
	}
	return c
}

// Total returns the number of all requests.
func (c Counts) Total() (total int64) {
	for _, n := range c {
		total += n
	}
	return total
}

// String lists the kinds that have occurred.
func (c Counts) String() string {
	var parts []string
	for kind, n := range c {
		if n > 0 {
			parts = append(parts, Kind(kind).String()+" "+strconv.FormatInt(n, 10))
		}
	}
	return strings.Join(parts, ", ")
}

// Throttling says which requests a cluster answers with 429.
type Throttling struct {
	// Watches refuses them, as a watch cache does while it starts. All refuses everything but the
	// health endpoints, as priority and fairness does under load.
	Watches, All bool
	// RetryAfter is the header's value, in seconds.
	RetryAfter int
}

func (t *Throttling) refuses(kind Kind) bool {
	return t != nil && (t.Watches && kind == Watch || t.All && kind != Health)
}
