package faults

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"strconv"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	fleetclient "github.com/fleetgate/fleetgate/client"
	"github.com/fleetgate/fleetgate/test/faults/history"
	"github.com/fleetgate/fleetgate/test/fleettest"
)

// The workload's resources and namespaces. No user ever has a right in vault.
const (
	configMaps, widgets = "configmaps", "widgets"
	budgets             = "poddisruptionbudgets"
	widgetGroup         = "faults.example.com"
	shop, depot, vault  = "shop", "depot", "vault"
)

// client sends each request once. client-go would repeat some, and hide what the gateway did.
type client struct {
	url, token string
	transport  *http.Transport
}

func newClient(config *rest.Config) (*client, error) {
	trust, err := rest.TLSConfigFor(config)
	return &client{config.Host, config.BearerToken, &http.Transport{TLSClientConfig: trust, ForceAttemptHTTP2: true, DisableCompression: true}}, err
}

func (c *client) close() { c.transport.CloseIdleConnections() }

// answer is a successful reply. Its body lasts until it is closed or the request's context ends.
type answer struct {
	header http.Header
	body   io.ReadCloser
}

// open sends a request. A patch is a JSON patch if it is an array, and otherwise a merge patch.
func (c *client) open(ctx context.Context, method, path string, body []byte) (answer, error) {
	req, err := http.NewRequestWithContext(ctx, method, c.url+path, bytes.NewReader(body))
	if err != nil {
		return answer{}, err
	}
	req.GetBody = nil
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	switch {
	case method != http.MethodPatch:
		req.Header.Set("Content-Type", "application/json")
	case body[0] == '[':
		req.Header.Set("Content-Type", "application/json-patch+json")
	default:
		req.Header.Set("Content-Type", "application/merge-patch+json")
	}
	resp, err := c.transport.RoundTrip(req)
	if err != nil {
		return answer{}, err
	}
	if resp.StatusCode < http.StatusMultipleChoices {
		return answer{resp.Header, resp.Body}, nil
	}
	defer func() { _ = resp.Body.Close() }()
	status := metav1.Status{Code: int32(resp.StatusCode), Message: resp.Status}
	_ = json.NewDecoder(resp.Body).Decode(&status) // an API server's 404 can be plain text
	return answer{}, &apierrors.StatusError{ErrStatus: status}
}

// call sends a request, and decodes the object or list that comes back.
func (c *client) call(ctx context.Context, method, path string, body []byte) (*document, error) {
	ctx, cancel := context.WithTimeout(ctx, fleettest.Timeout)
	defer cancel()
	a, err := c.open(ctx, method, path, body)
	if err != nil {
		return nil, err
	}
	defer func() { _ = a.body.Close() }()
	text, err := io.ReadAll(a.body)
	if err != nil {
		return nil, err
	}
	d := &document{gaps: a.gaps(), staleFor: a.staleFor(), named: fleet.ParseGaps(a.header)}
	return d, json.Unmarshal(text, d)
}

// post sends one of the gateway's own requests, and decodes its result.
func (c *client) post(ctx context.Context, path string, request, result any) error {
	body, err := json.Marshal(request)
	if err != nil {
		return err
	}
	return c.exchange(ctx, http.MethodPost, path, body, result)
}

// get decodes one of the gateway's own reports.
func (c *client) get(ctx context.Context, path string, result any) error {
	return c.exchange(ctx, http.MethodGet, path, nil, result)
}

func (c *client) exchange(ctx context.Context, method, path string, body []byte, result any) error {
	ctx, cancel := context.WithTimeout(ctx, fleettest.Timeout)
	defer cancel()
	a, err := c.open(ctx, method, path, body)
	if err != nil {
		return err
	}
	defer func() { _ = a.body.Close() }()
	return json.NewDecoder(a.body).Decode(result)
}

// ensure repeats a request until it succeeds, or finds its work done already.
func (c *client) ensure(ctx context.Context, method, path string, body []byte) error {
	return fleettest.Await(ctx, recoveryTimeout, func() error {
		_, err := c.call(ctx, method, path, body)
		if apierrors.IsAlreadyExists(err) || method == http.MethodDelete && apierrors.IsNotFound(err) {
			return nil
		}
		return err
	})
}

// remove deletes an object, and waits until it is gone.
func (c *client) remove(ctx context.Context, path string) error {
	if err := c.ensure(ctx, http.MethodDelete, path, nil); err != nil {
		return err
	}
	return c.awaitAbsence(ctx, path)
}

func (c *client) awaitAbsence(ctx context.Context, path string) error {
	return fleettest.Await(ctx, recoveryTimeout, func() error {
		if _, err := c.call(ctx, http.MethodGet, path, nil); !apierrors.IsNotFound(err) {
			return errors.Join(errors.New(path+" is not gone"), err)
		}
		return nil
	})
}

func outcomeOf(err error) history.Outcome {
	var status *apierrors.StatusError
	switch {
	case err == nil:
		return history.Acknowledged
	case errors.As(err, &status) && status.ErrStatus.Code < http.StatusInternalServerError:
		return history.Refused
	}
	return history.Unknown
}

// document is what the workload reads of an object, a list or a Status.
type document struct {
	Metadata struct {
		Name, Namespace, UID, ResourceVersion, Continue string
		Annotations                                     struct {
			Stamp history.Stamp `json:",string"`
		}
	}
	Spec    json.RawMessage
	Items   []document
	Code    int
	Message string

	// gaps and staleFor come from the warnings, and named from the header.
	staleFor map[string]time.Duration
	gaps     map[string]string
	named    fleet.Gaps
}

func (d *document) version() int64 {
	version, _ := strconv.ParseInt(d.Metadata.ResourceVersion, 10, 64) // zero breaks every promise of order
	return version
}

// stamped returns a list's objects, but for those that an API server makes for itself.
func (d *document) stamped(resource string) (objects []history.Object) {
	for _, item := range d.Items {
		if o := item.object(resource); o.Stamp != 0 {
			objects = append(objects, o)
		}
	}
	return objects
}

// object takes the cluster from the name, as a client of the fleet view does.
func (d *document) object(resource string) history.Object {
	name, cluster := fleetclient.SplitName(d.Metadata.Name)
	return history.Object{
		Key:   history.Key{Resource: resource, Cluster: cluster, Namespace: d.Metadata.Namespace, Name: name},
		Stamp: d.Metadata.Annotations.Stamp, Defaults: string(d.Spec), Version: d.version(),
	}
}

// collection returns the path of a resource in a namespace, or in all for "".
func collection(resource, namespace string) string {
	path := "/api/v1/"
	switch resource {
	case widgets:
		path = "/apis/" + widgetGroup + "/v1/"
	case budgets:
		path = "/apis/policy/v1/"
	case history.Bindings:
		path = "/apis/rbac.authorization.k8s.io/v1/"
	}
	if namespace != "" {
		path += "namespaces/" + namespace + "/"
	}
	return path + resource
}

// qualified returns ConfigMaps or widgets as RESOURCE.GROUP.
func qualified(resource string) string {
	if resource == widgets {
		return widgets + "." + widgetGroup
	}
	return resource
}

// retryPause is how long a client waits after a failure.
const retryPause = 200 * time.Millisecond
