// Package diff runs "fleetgate diff": it shows how one object differs between clusters.
package diff

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/cli/view"
	"github.com/fleetgate/fleetgate/internal/object"
	"github.com/fleetgate/fleetgate/internal/object/jsonscan"
	"github.com/fleetgate/fleetgate/internal/object/refs"
	"github.com/fleetgate/fleetgate/internal/object/strip"
	"github.com/fleetgate/fleetgate/internal/redact"
)

const (
	parallelReads = 16
	contextLines  = 3
)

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
func Run(ctx context.Context, client *view.Client, o Options, stdout, stderr io.Writer) (different bool, _ error) {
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
			r := reading{cluster: cluster}
			path := t.Path(o.Namespace) + "/" + url.PathEscape(o.Name+fleet.Separator+cluster)
			var shown json.RawMessage
			if _, err := strict.Get(ctx, view.Request{Path: path, Accept: view.Objects, Live: true}, &shown); err == nil {
				r.object, r.err = asInMember(t, shown, cluster)
			} else if !apierrors.IsNotFound(err) {
				r.err = err
			}
			readings[i] = r
			return nil
		})
	}
	_ = group.Wait() // each reading holds its own error
	if err := ctx.Err(); err != nil {
		return false, err
	}
	return report(t, o, readings, stdout, stderr)
}

// asInMember decodes an object of the view without the fleet's names. Numbers become json.Number.
func asInMember(t view.Type, shown []byte, cluster string) (decoded map[string]any, err error) {
	s := strip.Stripper{
		Names:  object.Names{IsCluster: func(name string) bool { return name == cluster }},
		Fields: refs.Of(schema.GroupVersionKind{Group: t.Group, Version: t.Version, Kind: t.Kind}), Cluster: cluster,
	}
	if shown, err = jsonscan.Clean(shown); err == nil {
		shown, err = s.Object(shown)
	}
	if err != nil {
		return nil, fmt.Errorf("read the gateway's answer: %w", err)
	}
	decoder := json.NewDecoder(bytes.NewReader(shown))
	decoder.UseNumber()
	err = decoder.Decode(&decoded)
	return decoded, err
}

func chooseClusters(ctx context.Context, client *view.Client, named []string) ([]string, error) {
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

// variant is one form of the object, and the clusters that have it.
type variant struct {
	yaml     string
	clusters []string
}

func (v variant) label() string { return strings.Join(v.clusters, ", ") }

func report(t view.Type, o Options, readings []reading, stdout, stderr io.Writer) (different bool, _ error) {
	var found []reading
	var lacking, unread []string
	for _, r := range readings {
		switch {
		case r.err != nil:
			unread = append(unread, r.cluster)
			_, _ = fmt.Fprintln(stderr, safetext.Line(fmt.Sprintf("Cannot read %s: %v", r.cluster, r.err)))
		case r.object == nil:
			lacking = append(lacking, r.cluster)
		default:
			found = append(found, r)
		}
	}
	variants, err := sortOut(t, found)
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

// sortOut groups the equal objects, the largest group first.
func sortOut(t view.Type, found []reading) ([]variant, error) {
	var variants []variant
	var secrets redact.Secrets
	for _, r := range found {
		normalize(t, r.object)
		if t.String() == "secrets" {
			secrets.Hide(r.object)
		}
		data, err := json.Marshal(r.object)
		if err == nil {
			data, err = yaml.JSONToYAML(safetext.JSON(data))
		}
		if err != nil {
			return nil, fmt.Errorf("write the object of cluster %q as YAML: %w", r.cluster, err)
		}
		text := string(data)
		i := slices.IndexFunc(variants, func(v variant) bool { return v.yaml == text })
		if i < 0 {
			i, variants = len(variants), append(variants, variant{yaml: text})
		}
		variants[i].clusters = append(variants[i].clusters, r.cluster)
	}
	slices.SortStableFunc(variants, func(a, b variant) int { return len(b.clusters) - len(a.clusters) })
	return variants, nil
}

func write(stdout io.Writer, variants []variant, lacking, unread []string) error {
	out := bufio.NewWriter(stdout)
	summary := func(what string, clusters []string) {
		if len(clusters) > 0 {
			_, _ = fmt.Fprintf(out, "%s: %s\n", what, safetext.Line(strings.Join(clusters, ", ")))
		}
	}
	for i, v := range variants {
		if len(variants) == 1 && len(lacking)+len(unread) == 0 {
			summary("Same in", v.clusters)
		} else {
			summary(fmt.Sprintf("Group %d", i+1), v.clusters)
		}
	}
	summary("Missing in", lacking)
	summary("Not read", unread)
	for i := 1; i < len(variants); i++ {
		_ = out.WriteByte('\n')
		err := difflib.WriteUnifiedDiff(out, difflib.UnifiedDiff{
			A: lines(variants[0].yaml), FromFile: safetext.Line(variants[0].label()),
			B: lines(variants[i].yaml), ToFile: safetext.Line(variants[i].label()), Context: contextLines,
		})
		if err != nil {
			return err
		}
	}
	return out.Flush()
}

func lines(text string) []string {
	var all []string
	for line := range strings.Lines(text) {
		all = append(all, safetext.Line(strings.TrimSuffix(line, "\n"))+"\n")
	}
	return all
}
