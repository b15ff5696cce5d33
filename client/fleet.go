package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
)

// Fleet lists the clusters of a fleet and connects to them.
type Fleet struct {
	getters Getters
	options Options
	// front is nil if clusters are reached directly.
	front *front
}

// front is a server that passes requests on to the clusters.
type front struct {
	config *rest.Config
	url    *url.URL
	// before and after surround a cluster's name in the path.
	before, after string
}

// base is the server's own path, with no "/" at its end.
func (f *front) base() string { return strings.TrimRight(f.url.Path, "/") }

func (f *front) prefix(cluster string) (string, error) {
	return f.base() + f.before + cluster + f.after, checkName(cluster)
}

// ThroughGateway returns the fleet of the gateway that config points to, as the context "gateway"
// of an issued kubeconfig does. Each cluster sees config's user. It sends no request.
func ThroughGateway(config *rest.Config, o Options) (*Fleet, error) {
	f, err := through(config, o, "/clusters/", "")
	if err != nil {
		return nil, err
	}
	if base := f.front.base() + "/"; strings.HasPrefix(base, "/fleet/") || strings.HasPrefix(base, "/clusters/") {
		return nil, fmt.Errorf("the server's path %q is a view of the gateway; leave it out, or use the context %q", f.front.base(), fleet.GatewayContext)
	}
	return f, nil
}

// ThroughHub is ThroughGateway for a gateway behind the aggregator of the API server that config
// points to. The user needs rights there on clusters and clusters/proxy.
func ThroughHub(config *rest.Config, o Options) (*Fleet, error) {
	return through(config, o, "/apis/"+clusterv1alpha1.SchemeGroupVersion.String()+"/clusters/", "/proxy")
}

func through(config *rest.Config, o Options, before, after string) (*Fleet, error) {
	if err := cmp.Or(checkConfig(config), o.check()); err != nil {
		return nil, err
	}
	config = o.applied(config)
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, errors.New("the rest.Config's Host is neither a URL nor host:port")
	}
	getters, err := GettersFor(config)
	if err != nil {
		return nil, err
	}
	return &Fleet{getters: getters, options: o, front: &front{config: config, url: server, before: before, after: after}}, nil
}

// Direct returns a fleet whose clusters are reached with no gateway on the way, each as the
// credential in its Secret.
func Direct(getters Getters, o Options) (*Fleet, error) {
	if getters.Cluster == nil || getters.Secret == nil {
		return nil, errors.New("both Getters.Cluster and Getters.Secret are required; GettersFor makes them")
	}
	if err := o.check(); err != nil {
		return nil, err
	}
	return &Fleet{getters: getters, options: o}, nil
}

func (f *Fleet) check(ctx context.Context) error {
	switch {
	case f == nil || f.getters.Cluster == nil:
		return errors.New("the Fleet is not set up; get one from ThroughGateway, ThroughHub or Direct")
	case ctx == nil:
		return errNilContext
	}
	return nil
}

// Connect returns the clients of one cluster, from Config. Keep them for further calls.
func (f *Fleet) Connect(ctx context.Context, name string) (*Cluster, error) {
	config, err := f.Config(ctx, name)
	if err != nil {
		return nil, err
	}
	return ForConfig(name, config, Options{})
}

// Config returns a new configuration for one cluster. A Direct fleet reads the Cluster and its
// Secret now, so call it again after a rotation. Other fleets send no request: an unknown cluster
// shows as NotFound on first use.
func (f *Fleet) Config(ctx context.Context, name string) (*rest.Config, error) {
	if err := f.check(ctx); err != nil {
		return nil, err
	}
	if f.front == nil {
		return f.directConfig(ctx, name)
	}
	prefix, err := f.front.prefix(name)
	if err != nil {
		return nil, err
	}
	config, server := copyConfig(f.front.config), *f.front.url
	server.Path, server.RawPath = prefix, ""
	config.Host = server.String()
	return config, nil
}

func (f *Fleet) directConfig(ctx context.Context, name string) (*rest.Config, error) {
	cluster, err := f.Get(ctx, name)
	if err != nil {
		return nil, err
	}
	var secret *corev1.Secret
	if ref := cluster.Spec.SecretRef; ref != nil {
		if secret, err = f.getters.Secret(ctx, ref.Namespace, ref.Name); err != nil {
			return nil, fmt.Errorf("get the Secret %s/%s of cluster %q: %w", ref.Namespace, ref.Name, name, err)
		}
	} else if source := cluster.Labels[fleet.SourceLabel]; source != "" {
		return nil, fmt.Errorf("the credential of cluster %q stays in its source, %s; reach it through the gateway", name, source)
	}
	config, err := RESTConfig(cluster, secret.DeepCopy())
	if err != nil {
		return nil, fmt.Errorf("cluster %q: %w", name, err)
	}
	return f.options.applied(config), nil
}

// Get returns one Cluster object.
func (f *Fleet) Get(ctx context.Context, name string) (*clusterv1alpha1.Cluster, error) {
	if err := cmp.Or(f.check(ctx), checkName(name)); err != nil {
		return nil, err
	}
	cluster, err := f.getters.Cluster(ctx, name)
	switch {
	case err != nil:
		return nil, fmt.Errorf("get cluster %q: %w", name, err)
	case cluster == nil:
		return nil, apierrors.NewNotFound(clusterv1alpha1.Resource(clusterv1alpha1.ResourcePluralCluster), name)
	}
	return cluster.DeepCopy(), nil
}

// List returns the Cluster objects that match a label selector such as "env=prod", sorted by name.
// The empty selector matches all.
func (f *Fleet) List(ctx context.Context, selector string) ([]clusterv1alpha1.Cluster, error) {
	if err := f.check(ctx); err != nil {
		return nil, err
	}
	parsed, err := labels.Parse(selector)
	if err != nil {
		return nil, fmt.Errorf("%.200q is not a label selector: %w", selector, err)
	}
	if f.getters.Clusters == nil {
		return nil, errors.New("listing clusters needs Getters.Clusters, which is nil")
	}
	all, err := f.getters.Clusters(ctx, parsed)
	if err != nil {
		return nil, fmt.Errorf("list clusters: %w", err)
	}
	var matches []clusterv1alpha1.Cluster
	for i := range all {
		if parsed.Matches(labels.Set(all[i].Labels)) {
			matches = append(matches, *all[i].DeepCopy())
		}
	}
	slices.SortFunc(matches, func(a, b clusterv1alpha1.Cluster) int { return strings.Compare(a.Name, b.Name) })
	return matches, nil
}

// Find returns the one Cluster object that matches a label selector. No match is a NotFound error,
// and several are an error too.
func (f *Fleet) Find(ctx context.Context, selector string) (*clusterv1alpha1.Cluster, error) {
	matches, err := f.List(ctx, selector)
	switch {
	case err != nil:
		return nil, err
	case len(matches) == 0:
		return nil, apierrors.NewNotFound(clusterv1alpha1.Resource(clusterv1alpha1.ResourcePluralCluster), selector)
	case len(matches) > 1:
		return nil, fmt.Errorf("%d clusters match %q, among them %s and %s; narrow the selector, or use List",
			len(matches), selector, matches[0].Name, matches[1].Name)
	}
	return &matches[0], nil
}
