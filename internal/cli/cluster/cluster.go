// Package cluster lists, adds, changes and removes the Clusters of a gateway.
//
// Each subcommand of "fleetgate cluster" is a method of Gateway.
package cluster

import (
	"bufio"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/reports"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/registry"
)

// Gateway works on the Clusters of one gateway, and prints what it has done.
type Gateway struct {
	*registry.Client
	config *rest.Config
	out    io.Writer
}

// New returns a client of the gateway's own API that prints to out.
func New(config *rest.Config, out io.Writer) (*Gateway, error) {
	config = rest.CopyConfig(config)
	config.QPS = -1
	client, err := registry.NewClient(config)
	return &Gateway{Client: client, config: config, out: out}, err
}

// say prints one line of progress. A failure to print does not stop the command.
func (g *Gateway) say(format string, args ...any) {
	safetext.Say(g.out, format, args...)
}

// Find returns the Clusters that a label selector matches, in order of name.
func (g *Gateway) Find(ctx context.Context, selector string) ([]clusterv1alpha1.Cluster, error) {
	list, err := g.Clusters.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return nil, g.explain(err)
	}
	return list.Items, nil
}

// Get returns one Cluster.
func (g *Gateway) Get(ctx context.Context, name string) (*clusterv1alpha1.Cluster, error) {
	c, err := g.lookUp(ctx, name)
	if err == nil && c == nil {
		err = g.whyMissing(ctx, name)
	}
	return c, err
}

func noCluster(name string) error {
	return fmt.Errorf(`there is no cluster %q; see "fleetgate cluster list"`, name)
}

// lookUp returns the Cluster of a name, or nil if there is none.
func (g *Gateway) lookUp(ctx context.Context, name string) (*clusterv1alpha1.Cluster, error) {
	if name == "" || len(rest.IsValidPathSegmentName(name)) > 0 {
		return nil, fmt.Errorf("%q is not a cluster's name, which is a DNS label", name)
	}
	c, err := g.Clusters.Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) { // a list tells a missing Cluster from a missing API
		c = nil
		_, err = g.Clusters.List(ctx, metav1.ListOptions{Limit: 1})
	}
	if err != nil {
		return nil, g.explain(err)
	}
	return c, nil
}

// Call gets a path of the gateway's own API, or posts a body that is not nil, and decodes the answer into reply.
// A cluster that is not empty is sent as the parameter of that name.
func (g *Gateway) Call(ctx context.Context, path, cluster string, body, reply any) error {
	request := g.Clusters.GetClient().Get()
	if body != nil {
		text, _ := json.Marshal(body) // the API's requests always encode
		request = g.Clusters.GetClient().Post().SetHeader("Content-Type", "application/json").Body(text)
	}
	if cluster != "" {
		request.Param("cluster", cluster)
	}
	result := request.AbsPath(path).Do(ctx)
	if err := result.Error(); err != nil {
		return g.explain(err)
	}
	data, _ := result.Raw()
	if err := json.Unmarshal(data, reply); err != nil {
		return fmt.Errorf("%s did not answer like a gateway: %w", g.config.Host, err)
	}
	return nil
}

// ErrNoGateway means that the server lacks a path that every gateway serves.
var ErrNoGateway = errors.New("is not a gateway; name one with --data-dir or --kubeconfig")

// explain turns the failure of a request that every gateway serves into a message for the user.
func (g *Gateway) explain(err error) error {
	switch host := g.config.Host; {
	case apierrors.IsNotFound(err):
		return fmt.Errorf("%s %w", host, ErrNoGateway)
	case apierrors.ReasonForError(err) != "":
		return fmt.Errorf("%s answered: %w", host, err)
	}
	return fmt.Errorf(`no answer from the gateway; is "fleetgate serve" running? %w`, err)
}

// mirrorSource returns the source that c mirrors, if any.
func mirrorSource(c *clusterv1alpha1.Cluster) (string, bool) {
	return strings.CutSuffix(c.Annotations[fleet.MirrorAnnotation], "/"+c.Name)
}

// Alias sets a cluster's display name. An empty one removes it.
func (g *Gateway) Alias(ctx context.Context, name, alias string) error {
	if safetext.Line(alias) != alias {
		return fmt.Errorf("the alias %q has a control character; use plain text", alias)
	}
	value := &alias
	if alias == "" {
		value = nil
	}
	return g.patch(ctx, name, "annotations", map[string]*string{fleet.AliasAnnotation: value})
}

// Label applies changes of the forms KEY=VALUE and KEY-, all or none.
func (g *Gateway) Label(ctx context.Context, name string, changes []string) error {
	values := map[string]*string{}
	for _, change := range changes {
		key, value, sets := strings.Cut(change, "=")
		set := &value
		if !sets {
			var removes bool
			key, removes = strings.CutSuffix(change, "-")
			if !removes {
				return fmt.Errorf("%q is no change to a label; write KEY=VALUE to set one, or KEY- to remove it", change)
			}
			set = nil
		}
		if _, twice := values[key]; twice {
			return fmt.Errorf("the label %q is named twice; name it once", key)
		}
		if key == fleet.SourceLabel {
			return errSourceLabel
		}
		values[key] = set
	}
	return g.patch(ctx, name, "labels", values)
}

var errSourceLabel = fmt.Errorf("the label %s is the gateway's own; choose another key", fleet.SourceLabel)

func (g *Gateway) patch(ctx context.Context, name, field string, values map[string]*string) error {
	if _, err := g.Get(ctx, name); err != nil {
		return err
	}
	patch, _ := json.Marshal(map[string]map[string]map[string]*string{"metadata": {field: values}}) // strings always encode
	if _, err := g.Clusters.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{}); err != nil {
		return fmt.Errorf("change cluster %q: %w", name, err)
	}
	g.say("Changed cluster %s.", name)
	return nil
}

// Check has the gateway test its connection to a cluster, and prints a line for each test, or another format.
// It returns an error if a test failed.
func (g *Gateway) Check(ctx context.Context, name, format string) error {
	if _, err := g.Get(ctx, name); err != nil {
		return err
	}
	var check fleet.Check
	switch err := g.Call(ctx, fleet.CheckPath, name, nil, &check); {
	case errors.Is(err, ErrNoGateway):
		return fmt.Errorf("%s has Clusters but runs no checks, as a hub does; give --kubeconfig or --server the gateway's own address", g.config.Host)
	case err != nil:
		return err
	case len(check.Tests) == 0:
		return fmt.Errorf("%s did not answer like a gateway", g.config.Host)
	}
	var rows [][]string
	var failure error
	for _, test := range check.Tests {
		if test.Outcome == fleet.Failed {
			failure = fmt.Errorf("cluster %q failed its check", name)
		}
		rows = append(rows, []string{string(test.Outcome), test.Test, test.Advice()})
	}
	if format == "csv" {
		out := bufio.NewWriter(g.out)
		return cmp.Or(reports.CheckSheet(check).WriteCSV(out, nil), out.Flush(), failure)
	} else if format != "table" {
		return cmp.Or(safetext.Encode(g.out, format, check), failure)
	}
	return cmp.Or(write(g.out, table(rows)), failure)
}
