package viewclient

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"

	"github.com/fleetgate/fleetgate/internal/cli/safetext"
)

// Type is one version of a resource. Its Group and Version are set.
type Type struct{ metav1.APIResource }

// String returns the plural name with its group: deployments.apps.
func (t Type) String() string { return schema.GroupResource{Group: t.Group, Resource: t.Name}.String() }

// Prefix returns what kubectl puts before an object's name: deployment.apps/.
func (t Type) Prefix() string {
	return strings.ToLower(schema.GroupKind{Group: t.Group, Kind: t.Kind}.String()) + "/"
}

// GroupVersionKind returns the kind of the objects.
func (t Type) GroupVersionKind() schema.GroupVersionKind {
	return schema.GroupVersionKind{Group: t.Group, Version: t.Version, Kind: t.Kind}
}

// APIVersion returns the group and version as objects spell them.
func (t Type) APIVersion() string { return t.GroupVersionKind().GroupVersion().String() }

// Own reports whether the objects are the gateway's own, and not those of members.
func (t Type) Own() bool {
	return t.String() == "clusters.cluster.karmada.io" || t.String() == "resourceregistries.search.karmada.io"
}

// Path returns the escaped path of the objects in a namespace, or in all if that is empty.
func (t Type) Path(namespace string) string {
	path := "/apis/" + t.APIVersion()
	if t.Group == "" {
		path = "/api/" + t.Version
	}
	if t.Namespaced && namespace != "" {
		path += "/namespaces/" + url.PathEscape(namespace)
	}
	return path + "/" + t.Name
}

// Types are a view's types, the preferred groups and versions first.
type Types []Type

// Types returns the types that the view's discovery lists.
func (c *Client) Types(ctx context.Context) (Types, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	client, err := discovery.NewDiscoveryClientForConfigAndClient(c.config, c.http)
	if err != nil {
		return nil, fmt.Errorf("load the kubeconfig: %w", err)
	}
	groups, lists, err := client.ServerGroupsAndResourcesWithContext(ctx)
	switch {
	case err == nil, discovery.IsGroupDiscoveryFailedError(err):
	case errors.As(err, new(apierrors.APIStatus)):
		// client-go drops the message of an error in discovery.
		if _, detailed := c.Get(ctx, Request{Path: "/api", Accept: Objects}, new(metav1.APIVersions)); apierrors.IsBadRequest(detailed) {
			return nil, detailed
		}
		return nil, fmt.Errorf("%s answered: %w", c.base.Redacted(), err)
	default:
		return nil, unreachable(err)
	}
	resources := map[string][]metav1.APIResource{}
	for _, list := range lists {
		resources[list.GroupVersion] = list.APIResources
	}
	var types Types
	for _, group := range groups {
		for _, version := range append([]metav1.GroupVersionForDiscovery{group.PreferredVersion}, group.Versions...) {
			for _, r := range resources[version.GroupVersion] {
				r.Group, r.Version = group.Name, version.Version
				if !strings.Contains(r.Name, "/") {
					types = append(types, Type{r})
				}
			}
			delete(resources, version.GroupVersion)
		}
	}
	if len(types) == 0 {
		return nil, fmt.Errorf("%s is not a gateway's fleet view; name a gateway with --data-dir or --kubeconfig", c.base.Redacted())
	}
	return types, nil
}

// WithDiscoveryWarnings adds to the error about an unknown type the clusters whose discovery is missing.
func (c *Client) WithDiscoveryWarnings(ctx context.Context, unknown error) error {
	notes, _ := c.Get(ctx, Request{Path: "/apis", Accept: Objects}, new(metav1.APIGroupList))
	for _, warning := range notes.Warnings {
		unknown = fmt.Errorf("%w; %s", unknown, safetext.Line(warning))
	}
	return unknown
}

// Find returns the type of a plural, singular, kind or short name, which may end in .GROUP or .VERSION.GROUP.
func (types Types) Find(word string) (Type, error) {
	name, suffix, _ := strings.Cut(strings.ToLower(word), ".")
	for _, short := range []bool{false, true} {
		for _, t := range types {
			names := []string{t.Name, t.SingularName, strings.ToLower(t.Kind)}
			if short {
				names = t.ShortNames
			}
			if name != "" && slices.Contains(names, name) && slices.Contains([]string{"", t.Group, t.Version + "." + t.Group}, suffix) {
				return t, nil
			}
		}
	}
	return Type{}, fmt.Errorf("no cluster in view is known to have the type %q; \"kubectl api-resources\" lists the types", word)
}

// Expand returns the types of a comma-separated list of names and categories, each once.
func (types Types) Expand(list string) (Types, error) {
	var found Types
	add := func(t Type) {
		if !slices.ContainsFunc(found, func(other Type) bool { return other.String() == t.String() }) {
			found = append(found, t)
		}
	}
	for word := range strings.SplitSeq(list, ",") {
		t, err := types.Find(word)
		if err == nil {
			add(t)
			continue
		}
		for _, t := range types {
			if slices.Contains(t.Categories, word) {
				add(t)
				err = nil
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return found, nil
}
