// Package compare runs "fleetgate diff". Run fetches one object from each cluster, has package diff
// compare the copies, and prints the result.
package compare

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/cli/viewclient"
	"github.com/fleetgate/fleetgate/internal/diff"
)

const parallelReads = 16

// Options name the object.
type Options struct {
	Type, Namespace, Name string
	// Clusters are those to compare. Empty means all in the view.
	Clusters []string
}

// reading is one cluster's answer. With neither an object nor an error, the cluster lacks the object.
type reading struct {
	cluster string
	object  map[string]any
	err     error
}

// Run prints the comparison and reports whether it found a difference. If some cluster could not
// be read, it compares the others and returns an error.
func Run(ctx context.Context, client *viewclient.Client, o Options, stdout, stderr io.Writer) (different bool, _ error) {
	if strings.Contains(o.Namespace, fleet.Separator) {
		return false, fmt.Errorf("the namespace %q is in one cluster only; give it without @CLUSTER", o.Namespace)
	}
	types, err := client.Types(ctx)
	if err != nil {
		return false, err
	}
	t, err := types.Find(o.Type)
	if err != nil {
		return false, client.WithDiscoveryWarnings(ctx, err)
	}
	if t.Own() {
		return false, fmt.Errorf("%s are the gateway's own, so no cluster has a copy to compare", t)
	}
	clusters, err := chooseClusters(ctx, client, o.Clusters)
	if err != nil {
		return false, err
	}
	readings := make([]reading, len(clusters))
	strict := client.Strict() // a stale copy must not pass for the cluster's own
	var group errgroup.Group
	group.SetLimit(parallelReads)
	for i, cluster := range clusters {
		group.Go(func() error {
			readings[i] = fetch(ctx, strict, t, o, cluster)
			return nil
		})
	}
	_ = group.Wait() // each reading holds its own error
	if err := ctx.Err(); err != nil {
		return false, err
	}
	return report(t, o, readings, stdout, stderr)
}

// fetch reads the object from one cluster, and not from the cache.
func fetch(ctx context.Context, client *viewclient.Client, t viewclient.Type, o Options, cluster string) reading {
	path := t.Path(o.Namespace) + "/" + url.PathEscape(o.Name+fleet.Separator+cluster)
	var data json.RawMessage
	switch _, err := client.Get(ctx, viewclient.Request{Path: path, Accept: viewclient.Objects, Live: true}, &data); {
	case apierrors.IsNotFound(err):
		return reading{cluster: cluster}
	case err != nil:
		return reading{cluster: cluster, err: err}
	}
	found, err := diff.Decode(t.GroupVersionKind(), cluster, data)
	if err != nil {
		return reading{cluster: cluster, err: fmt.Errorf("read the gateway's answer: %w", err)}
	}
	return reading{cluster: cluster, object: found.Object}
}

func chooseClusters(ctx context.Context, client *viewclient.Client, named []string) ([]string, error) {
	named = slices.Compact(slices.Sorted(slices.Values(named)))
	all, err := client.Clusters(ctx)
	switch {
	case apierrors.IsForbidden(err) && len(named) > 0:
		return named, nil
	case apierrors.IsForbidden(err):
		return nil, fmt.Errorf("%w; name the clusters with --clusters", err)
	case err != nil:
		return nil, fmt.Errorf("list the clusters: %w", err)
	case len(all) == 0:
		return nil, errors.New("this view has no clusters")
	case len(named) == 0 && client.OfOneCluster():
		return nil, fmt.Errorf("this context means the cluster %q alone, so there is nothing to compare; use --context %s", all[0], fleet.ReadContext)
	case len(named) == 0:
		return all, nil
	}
	for _, name := range named {
		if !slices.Contains(all, name) {
			return nil, fmt.Errorf("this view has no cluster %q; \"fleetgate cluster list\" lists them all, and --context %s has them", name, fleet.ReadContext)
		}
	}
	return named, nil
}

func report(t viewclient.Type, o Options, readings []reading, stdout, stderr io.Writer) (different bool, _ error) {
	var found []diff.Copy
	var lacking, unread []string
	for _, r := range readings {
		switch {
		case r.err != nil:
			unread = append(unread, r.cluster)
			_, _ = fmt.Fprintln(stderr, safetext.Line(fmt.Sprintf("Cannot read %s: %v", r.cluster, r.err)))
		case r.object == nil:
			lacking = append(lacking, r.cluster)
		default:
			found = append(found, diff.Copy{Source: r.cluster, Object: r.object})
		}
	}
	variants, err := diff.Group(t.GroupVersionKind(), t.Name, found)
	if err != nil {
		return false, err
	}
	if len(variants) == 0 && len(unread) == 0 {
		where := ""
		if t.Namespaced {
			where = fmt.Sprintf(" in the namespace %q", o.Namespace)
		}
		return false, fmt.Errorf("no cluster has %s%s%s; give the object's own name, without @CLUSTER", t.Prefix(), o.Name, where)
	}
	if err := write(stdout, variants, lacking, unread); err != nil {
		return false, fmt.Errorf("write the result: %w", err)
	}
	if len(unread) > 0 {
		err = fmt.Errorf("the comparison is incomplete: %d of %d clusters could not be read; --clusters leaves clusters out", len(unread), len(readings))
	}
	return len(variants) > 1 || len(lacking) > 0, err
}

func write(stdout io.Writer, variants []diff.Variant, lacking, unread []string) error {
	out := bufio.NewWriter(stdout)
	summary := func(what string, clusters []string) {
		if len(clusters) > 0 {
			_, _ = fmt.Fprintf(out, "%s: %s\n", what, safetext.Line(strings.Join(clusters, ", ")))
		}
	}
	for i, v := range variants {
		if len(variants) == 1 && len(lacking)+len(unread) == 0 {
			summary("Same in", v.Sources)
		} else {
			summary(fmt.Sprintf("Group %d", i+1), v.Sources)
		}
	}
	summary("Missing in", lacking)
	summary("Not read", unread)
	for i := 1; i < len(variants); i++ {
		_ = out.WriteByte('\n')
		for line := range strings.Lines(diff.Unified(variants[0], variants[i])) {
			_, _ = fmt.Fprintln(out, safetext.Line(strings.TrimSuffix(line, "\n")))
		}
	}
	return out.Flush()
}
