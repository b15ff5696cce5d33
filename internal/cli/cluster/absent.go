package cluster

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/fleetgate/fleetgate/api/fleet"
	fleetv1 "github.com/fleetgate/fleetgate/api/fleet/v1"
	"github.com/fleetgate/fleetgate/internal/cli/safetext"
	"github.com/fleetgate/fleetgate/internal/redact"
)

// ListAbsent prints the AbsentClusters that a label selector matches, as a table, name, json or yaml.
func (g *Gateway) ListAbsent(ctx context.Context, selector, format string) error {
	found, err := g.AbsentClusters.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("%s serves no absent clusters, as a hub does not; give --kubeconfig or --server the gateway's own address", g.config.Host)
	} else if err != nil {
		return g.explain(err)
	}
	switch format {
	case "table":
		return write(g.out, table(absentRows(found.Items)))
	case "name":
		var rows [][]string
		for _, a := range found.Items {
			rows = append(rows, []string{a.Name})
		}
		return write(g.out, table(rows))
	}
	kind := metav1.TypeMeta{APIVersion: fleetv1.SchemeGroupVersion.String(), Kind: fleetv1.ResourceKindAbsentCluster}
	list := fleetv1.AbsentClusterList{TypeMeta: kind, Items: []fleetv1.AbsentCluster{}}
	list.Kind += "List"
	for _, a := range found.Items {
		a.TypeMeta, a.ManagedFields = kind, nil
		list.Items = append(list.Items, a)
	}
	return safetext.Encode(g.out, format, redact.Object(&list))
}

// visibleAbsent returns the AbsentClusters that a selector matches. It finds none through a hub that does not serve or allow them.
func (g *Gateway) visibleAbsent(ctx context.Context, selector string) ([]fleetv1.AbsentCluster, error) {
	found, err := g.AbsentClusters.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return nil, nil
	} else if err != nil {
		return nil, g.explain(err)
	}
	return found.Items, nil
}

// absentNamed returns the AbsentCluster of that name, or else those of the clusters that had it.
func (g *Gateway) absentNamed(ctx context.Context, name string) ([]fleetv1.AbsentCluster, error) {
	all, err := g.visibleAbsent(ctx, "")
	if err != nil {
		return nil, err
	}
	if i := slices.IndexFunc(all, func(a fleetv1.AbsentCluster) bool { return a.Name == name }); i >= 0 {
		return all[i : i+1], nil
	}
	return slices.DeleteFunc(all, func(a fleetv1.AbsentCluster) bool { return a.Spec.ClusterName != name }), nil
}

// whyMissing returns the error for a name that no Cluster has.
func (g *Gateway) whyMissing(ctx context.Context, name string) error {
	absent, err := g.absentNamed(ctx, name)
	switch {
	case err != nil:
		return err
	case len(absent) == 0:
		return noCluster(name)
	case absent[0].Spec.DuplicateOf != "":
		return fmt.Errorf(`cluster %q was a duplicate of %q; use that name, and see what is kept with "fleetgate cluster list --absent"`, name, absent[0].Spec.DuplicateOf)
	}
	return fmt.Errorf(`cluster %q is absent; put its entry %s back, or see what is kept with "fleetgate cluster list --absent"`, name, absent[0].Annotations[fleet.EntryAnnotation])
}

func (g *Gateway) removeAbsent(ctx context.Context, name string) error {
	absent, err := g.absentNamed(ctx, name)
	switch {
	case err != nil:
		return err
	case len(absent) == 0:
		return noCluster(name)
	case len(absent) > 1:
		var commands []string
		for _, a := range absent {
			commands = append(commands, fmt.Sprintf(`"fleetgate cluster remove %s" for the one at %s`, a.Name, redact.Address(a.Spec.ClusterSpec.APIEndpoint)))
		}
		return fmt.Errorf("%d absent clusters had the name %q; run %s", len(absent), name, strings.Join(commands, ", or "))
	}
	a := &absent[0]
	if err := g.AbsentClusters.Delete(ctx, a.Name, metav1.DeleteOptions{Preconditions: metav1.NewUIDPreconditions(string(a.UID))}); err != nil {
		return fmt.Errorf("delete the absent cluster %q: %w", a.Name, err)
	}
	g.say("Forgot the absent cluster %s, with its labels and all else that was set on it.", a.Spec.ClusterName)
	return nil
}

func absentRows(absent []fleetv1.AbsentCluster) [][]string {
	rows := [][]string{{"ABSENT", "WAS", "ENTRY", "ENDPOINT", "SINCE", "LABELS"}}
	for _, a := range absent {
		s := redact.Cluster(a.Mirror()).Summary()
		was := s.DisplayName()
		if a.Spec.DuplicateOf != "" {
			was += ", a duplicate of " + a.Spec.DuplicateOf
		}
		rows = append(rows, []string{
			a.Name, was, a.Annotations[fleet.EntryAnnotation], s.Endpoint, a.CreationTimestamp.UTC().Format(time.RFC3339), labels.Set(s.Labels).String(),
		})
	}
	return rows
}
