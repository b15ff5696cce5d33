package mcp

import (
	"context"
	"fmt"
	"net/url"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/apistatus"
	"github.com/fleetgate/fleetgate/internal/cli/reports"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/discovery"
	"github.com/fleetgate/fleetgate/internal/timespan"
)

// A narrower is a tool's input, which can choose some of the clusters in view.
type narrower interface {
	narrow(*viewclient.Client) *viewclient.Client
}

// someClusters is part of each tool's input.
type someClusters struct {
	Clusters string `json:"clusters,omitempty" jsonschema:"Names with commas, or a selector on the clusters' labels such as env=prod. Default: all."`
}

func (s someClusters) narrow(client *viewclient.Client) *viewclient.Client {
	switch {
	case s.Clusters == "" || s.Clusters == fleet.AllClusters:
		return client
	case strings.ContainsAny(s.Clusters, "=!("):
		return client.Only(s.Clusters)
	}
	return client.Only(fleet.ClusterNameKey + " in (" + strings.Join(list(s.Clusters), ",") + ")")
}

// someTime is part of the input of a tool that can read the past.
type someTime struct {
	At string `json:"at,omitempty" jsonschema:"Read the recorded past: an age such as 2h, or a time in RFC 3339. Default: now."`
}

func (s someTime) view(client *viewclient.Client) (*viewclient.Client, error) {
	if s.At == "" {
		return client, nil
	}
	at, err := timespan.ParsePast(s.At, time.Now().UTC())
	if err != nil {
		return nil, fmt.Errorf("at: %w", err)
	}
	return client.At(at), nil
}

// bounded returns a number that the caller may have left out.
func bounded(argument string, value, usual, most int) (int, error) {
	if value < 0 || value > most {
		return 0, fmt.Errorf("%s is %d; give a number from 1 to %d, or leave it out for %d", argument, value, most, usual)
	} else if value == 0 {
		return usual, nil
	}
	return value, nil
}

// splitObject takes TYPE/NAME apart. The name keeps its @CLUSTER.
func splitObject(object string) (word, name string, _ error) {
	word, name, _ = strings.Cut(object, "/")
	if word == "" || name == "" || len(rest.IsValidPathSegmentName(name)) > 0 {
		return "", "", fmt.Errorf("object is %.300q; write TYPE/NAME or TYPE/NAME@CLUSTER, as in deploy/web@east, and give the namespace apart", object)
	}
	return word, name, nil
}

// findType returns a type of the members' whose objects are to be read in a namespace, which may be empty. It refuses
// the gateway's own kinds, which can hold credentials, and a namespace that would lead to another path than the type's.
func findType(ctx context.Context, client *viewclient.Client, word, namespace string) (viewclient.Type, error) {
	if err := checkNamespace(namespace); err != nil {
		return viewclient.Type{}, err
	}
	types, err := client.Types(ctx)
	if err != nil {
		return viewclient.Type{}, err
	}
	t, err := types.Find(word)
	if err != nil {
		unknown := apistatus.NotFound(`no cluster in view is known to have the type %.100q; give one type as kubectl takes it, and search for "crd" to see the custom ones`, word)
		return t, client.WithDiscoveryWarnings(ctx, unknown)
	} else if discovery.IsOwnGroup(t.Group) {
		return t, fmt.Errorf(`%s are the gateway's own, and can hold credentials; use the tool "clusters", or give a cluster's type with its group`, t)
	}
	return t, nil
}

func checkNamespace(namespace string) error {
	if namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0 {
		return fmt.Errorf("namespace is %.300q; give the name of one namespace, or leave it out for all", namespace)
	}
	return nil
}

// doubtNamespace keeps a mistyped namespace from passing for an empty one. It is no error, since the caller may not see them all.
func doubtNamespace(ctx context.Context, client *viewclient.Client, namespace string, a *answer) {
	if namespace == "" {
		return
	}
	var found struct{ Items []struct{} }
	request := viewclient.Request{Path: "/api/v1/namespaces", Params: url.Values{"fieldSelector": {"metadata.name=" + namespace}}, Accept: viewclient.Objects}
	if _, err := client.LastKnown().Get(ctx, request, &found); err == nil && len(found.Items) == 0 {
		a.cover(fleet.Coverage{Notes: []string{fmt.Sprintf("no cluster is known to have the namespace %q; check its name, or leave it out for all", namespace)}})
	}
}

// needNamespace refuses to guess the namespace of one object.
func needNamespace(t viewclient.Type, namespace string) error {
	if t.Namespaced && namespace == "" {
		return fmt.Errorf(`%s are in namespaces; give "namespace", which the tool "search" finds by "name"`, t.Name)
	}
	return nil
}

// command returns the commands of the reports, set to print into an answer.
func command(client *viewclient.Client, a *answer) reports.Command {
	return reports.Command{Client: client, Output: "table", Stdout: a, Stderr: a, Coverage: a.cover}
}

// list takes a text with commas apart.
func list(text string) []string {
	return strings.FieldsFunc(text, func(r rune) bool { return r == ',' || r == ' ' })
}
