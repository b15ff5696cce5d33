// Package viewclient is the HTTP client with which commands read one view of the fleet. Unlike
// client-go, it returns the gaps and failures that come with a reply. Find a type with Client.Types,
// and read its path with Get or Open.
package viewclient

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/clusterselector"
)

// The forms in which a reply can be asked for.
const (
	Objects  = "application/json"
	Table    = "application/json;as=Table;g=meta.k8s.io;v=v1"
	Metadata = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json"
)

const (
	clustersPath  = "/apis/cluster.karmada.io/v1alpha1/clusters"
	maxErrorBytes = 1 << 20
)

// Client reads one view. It is safe for concurrent use.
type Client struct {
	config  *rest.Config
	http    *http.Client
	base    *url.URL
	timeout time.Duration
}

// New returns a client of the view that config's host names. Its timeout does not apply to Open.
func New(config *rest.Config) (*Client, error) {
	c := &Client{config: rest.CopyConfig(config), timeout: config.Timeout}
	c.config.Timeout = 0
	c.config.WarningHandler = rest.NoWarnings{}
	var err error
	c.base, _, err = rest.DefaultServerUrlFor(c.config)
	if err == nil {
		c.http, err = rest.HTTPClientFor(c.config)
	}
	if err != nil {
		return nil, fmt.Errorf("load the kubeconfig: %w", err)
	}
	return c, nil
}

// LastKnown returns a client that gets a stale cluster's objects, with the gap, even if it asks for no others.
func (c *Client) LastKnown() *Client {
	const option = "last-known"
	other := *c
	if !slices.Contains(strings.Split(c.base.EscapedPath(), "/"), option) {
		other.base = c.base.JoinPath(option)
	}
	return &other
}

// At returns a client of the same view as it was at a time.
func (c *Client) At(at time.Time) *Client {
	other := *c
	other.base = c.base.JoinPath(fleet.AtOption, at.UTC().Format(time.RFC3339Nano))
	return &other
}

// OfOneCluster reports whether the view is that of one cluster by name, whatever else the fleet has.
func (c *Client) OfOneCluster() bool {
	return strings.Contains(c.base.Path, "/only/"+fleet.ClusterNameKey+"=")
}

// Request is one in the view.
type Request struct {
	// Method is empty for a GET. Body is JSON.
	Method string
	Body   []byte
	// Path is escaped.
	Path   string
	Params url.Values
	Accept string
}

// Notes are what a reply's headers say about how complete it is.
type Notes struct {
	Warnings []string
	Gaps     fleet.Gaps
	Failures fleet.Failures
}

// Coverage returns the notes as a report has them.
func (n Notes) Coverage() fleet.Coverage {
	var gaps []fleet.ReportGap
	if n.Gaps.Unnamed {
		gaps = append(gaps, fleet.ReportGap{Reason: fleet.GapUnavailable, Message: "any cluster may be missing or out of date"})
	} else if len(n.Gaps.Clusters) > 0 {
		gaps = append(gaps, fleet.ReportGap{Clusters: n.Gaps.Clusters, Reason: fleet.GapUnavailable, Message: "missing or out of date"})
	}
	if n.Failures.Count > 0 {
		gaps = append(gaps, fleet.ReportGap{Reason: fleet.GapUnavailable, Message: n.Failures.String()})
	}
	return fleet.Coverage{Complete: len(gaps) == 0, Gaps: gaps, Notes: n.Warnings}
}

func notesOf(header http.Header) Notes {
	notes := Notes{Gaps: fleet.ParseGaps(header), Failures: fleet.ParseFailures(header.Get(fleet.FailuresHeader))}
	warnings, _ := utilnet.ParseWarningHeaders(header.Values("Warning"))
	for _, warning := range warnings {
		if warning.Text != notes.Failures.String() {
			notes.Warnings = append(notes.Warnings, warning.Text)
		}
	}
	return notes
}

// Open returns the body of a successful reply, which the caller closes, and the notes of any reply.
// A refusal is a *StatusError of apimachinery.
func (c *Client) Open(ctx context.Context, r Request) (_ io.ReadCloser, notes Notes, _ error) {
	address := strings.TrimSuffix(c.base.String(), "/") + r.Path
	if len(r.Params) > 0 {
		address += "?" + r.Params.Encode()
	}
	request, err := http.NewRequestWithContext(ctx, cmp.Or(r.Method, http.MethodGet), address, bytes.NewReader(r.Body))
	if err != nil {
		return nil, notes, err
	}
	if request.Header.Set("Accept", r.Accept); r.Body != nil {
		request.Header.Set("Content-Type", Objects)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, notes, unreachable(err)
	}
	notes = notesOf(response.Header)
	// A list that is not selected by its image would look like one that is.
	mustBeApplied := []string{fleet.ImageParameter, fleet.ColumnsParameter}
	ignored := slices.IndexFunc(mustBeApplied, func(name string) bool {
		return strings.HasPrefix(r.Path, "/api") && r.Params.Has(name) && !slices.Contains(response.Header.Values(fleet.SearchHeader), name)
	})
	if response.StatusCode/100 == 2 && ignored < 0 {
		return response.Body, notes, nil
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode == http.StatusOK {
		return nil, notes, apierrors.NewBadRequest(fmt.Sprintf("the gateway does not know the parameter %s; it may be older than this program", mustBeApplied[ignored]))
	}
	var status metav1.Status
	if err := json.NewDecoder(io.LimitReader(response.Body, maxErrorBytes)).Decode(&status); err != nil || status.Kind != "Status" {
		return nil, notes, fmt.Errorf("%s did not answer like a gateway: %s", c.base.Redacted(), response.Status)
	}
	return nil, notes, &apierrors.StatusError{ErrStatus: status}
}

func unreachable(err error) error {
	return fmt.Errorf("no answer from the gateway; is \"fleetgate serve\" running? %w", err)
}

// Get decodes a reply into reply, and returns its notes. Numbers of no fixed type become json.Number.
func (c *Client) Get(ctx context.Context, r Request, reply any) (Notes, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	body, notes, err := c.Open(ctx, r)
	if err != nil {
		return notes, err
	}
	defer func() { _ = body.Close() }()
	decoder := json.NewDecoder(body)
	decoder.UseNumber()
	if err := decoder.Decode(reply); err != nil {
		return notes, fmt.Errorf("read the gateway's answer: %w", err)
	}
	return notes, nil
}

// Clusters returns the names of the clusters in the view, sorted.
func (c *Client) Clusters(ctx context.Context) (names []string, _ error) {
	clusters, err := c.listClusters(ctx, Metadata)
	for _, cluster := range clusters {
		names = append(names, cluster.Name)
	}
	return names, err
}

// ClusterObjects returns the Clusters in the view, sorted. An administrator gets them with their credentials.
func (c *Client) ClusterObjects(ctx context.Context) ([]clusterv1alpha1.Cluster, error) {
	return c.listClusters(ctx, Objects)
}

func (c *Client) listClusters(ctx context.Context, accept string) ([]clusterv1alpha1.Cluster, error) {
	only, err := c.only()
	if err != nil {
		return nil, err
	}
	var list clusterv1alpha1.ClusterList
	if _, err := c.Get(ctx, Request{Path: clustersPath, Accept: accept}, &list); err != nil {
		return nil, err
	}
	slices.SortFunc(list.Items, func(a, b clusterv1alpha1.Cluster) int { return strings.Compare(a.Name, b.Name) })
	return slices.DeleteFunc(list.Items, func(cluster clusterv1alpha1.Cluster) bool {
		return !only.Matches(clusterselector.Cluster{Name: cluster.Name, Labels: cluster.Labels})
	}), nil
}

// only returns the view's selector of clusters, which the list of Clusters does not apply.
func (c *Client) only() (labels.Selector, error) {
	var terms []string
	segments := strings.Split(c.base.EscapedPath(), "/")
	for i := 0; i+1 < len(segments); i++ {
		if segments[i] == "only" {
			i++
			terms = append(terms, segments[i])
		}
	}
	text, err := url.PathUnescape(strings.Join(terms, ","))
	if err != nil {
		return nil, err
	}
	selector, err := labels.Parse(text)
	if err != nil {
		return nil, fmt.Errorf("read the cluster selector after /only/: %w", err)
	}
	return selector, nil
}
