package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	clusterv1alpha1 "github.com/fleetgate/fleetgate/api/cluster/v1alpha1"
	"github.com/fleetgate/fleetgate/api/fleet"
	"github.com/fleetgate/fleetgate/internal/clusterselector"
)

// GuardTargets name the clusters of a change to a guard, by either field.
type GuardTargets struct {
	Names    []string
	Selector string
}

// SetGuard gives some clusters the guard under an annotation, or takes that off if guard is nil. It changes nothing
// unless it finds all of them. After a failure it goes on with the others, and names those that it has left as they were.
func (g *Gateway) SetGuard(ctx context.Context, targets GuardTargets, annotation string, guard *fleet.Guard) error {
	clusters, err := g.findTargets(ctx, targets)
	if err != nil {
		return err
	}
	var failed []string
	var first error
	for i := range clusters {
		err := g.setGuard(ctx, &clusters[i], annotation, guard)
		switch {
		case err == nil:
		case apierrors.HasStatusCause(err, fleet.FrozenForLonger):
			g.say("Unchanged: %v.", err)
		case len(clusters) == 1, i == 0 && (apierrors.IsBadRequest(err) || apierrors.IsUnauthorized(err)):
			return g.explain(err)
		case first == nil:
			first = g.explain(err)
			fallthrough
		default:
			failed = append(failed, clusters[i].Name)
		}
	}
	if first != nil {
		return fmt.Errorf("this has failed for %s; repeat the command: %w", fleet.NameSome(failed), first)
	}
	if targets.Selector != "" {
		return g.checkNoneAbsent(ctx, targets.Selector)
	}
	return nil
}

func (g *Gateway) findTargets(ctx context.Context, targets GuardTargets) (found []clusterv1alpha1.Cluster, _ error) {
	for _, name := range targets.Names {
		c, err := g.Get(ctx, name)
		if err != nil {
			return nil, err
		}
		found = append(found, *c)
	}
	if targets.Selector == "" {
		return found, nil
	}
	terms, err := labels.ParseToRequirements(targets.Selector)
	if err != nil || len(terms) == 0 {
		return nil, fmt.Errorf("%q is not a label selector; write it as env=prod", targets.Selector)
	}
	all, err := g.Find(ctx, "")
	if err != nil {
		return nil, err
	}
	selector := clusterselector.Selector(terms)
	// A mistyped value in env in (prod,prd) would leave clusters out unnoticed.
	err = selector.Check(func(yield func(clusterselector.Cluster) bool) {
		for _, c := range all {
			if !yield(clusterselector.Cluster{Name: c.Name, Labels: c.Labels}) {
				return
			}
		}
	})
	for _, c := range all {
		if selector.Matches(clusterselector.Cluster{Name: c.Name, Labels: c.Labels}) {
			found = append(found, c)
		}
	}
	if err == nil && len(found) == 0 {
		err = fmt.Errorf(`no cluster matches %q; see "fleetgate cluster list"`, targets.Selector)
	}
	if err != nil {
		return nil, fmt.Errorf("nothing was changed: %w", err)
	}
	return found, nil
}

func (g *Gateway) setGuard(ctx context.Context, c *clusterv1alpha1.Cluster, annotation string, guard *fleet.Guard) error {
	state, of := "protected", func(c *clusterv1alpha1.Cluster) *fleet.Guard { return fleet.GuardsOf(c.Annotations).Protect }
	if annotation == fleet.FreezeAnnotation {
		state, of = "frozen", func(c *clusterv1alpha1.Cluster) *fleet.Guard { return fleet.GuardsOf(c.Annotations).Freeze }
	}
	var value *string
	if guard != nil {
		value = new(guard.Encode())
	}
	// The UID keeps the change from a namesake that has come since the cluster was chosen.
	type metadata struct {
		UID         types.UID          `json:"uid"`
		Annotations map[string]*string `json:"annotations"`
	}
	patch, _ := json.Marshal(map[string]metadata{"metadata": {c.UID, map[string]*string{annotation: value}}}) // strings always encode
	stored, err := g.Clusters.Patch(ctx, c.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	switch {
	case err != nil:
		return err
	case guard == nil && of(c).HoldsAt(time.Now()):
		g.say("Cluster %s is no longer %s.", c.Name, state)
	case guard == nil:
		g.say("Cluster %s was not %s.", c.Name, state)
	case of(stored) == nil || of(stored).By == "":
		return errors.Join(fmt.Errorf("%s has stored the annotation but does not enforce guards; upgrade the gateway", g.config.Host), g.patch(ctx, c.Name, "annotations", map[string]*string{annotation: nil}))
	default:
		g.say("Cluster %s is %s%s.", c.Name, state, of(stored).Describe())
	}
	return nil
}

// checkNoneAbsent fails if a selector also means absent clusters, since they will come back as they were.
func (g *Gateway) checkNoneAbsent(ctx context.Context, selector string) error {
	absent, err := g.visibleAbsent(ctx, strings.ReplaceAll(selector, fleet.ClusterLabelPrefix, ""))
	var names []string
	for _, a := range absent {
		if a.Spec.DuplicateOf == "" {
			names = append(names, a.Spec.ClusterName)
		}
	}
	if len(names) > 0 {
		return fmt.Errorf(`this has left out the absent clusters %s; repeat it once they are back, or forget them with "fleetgate cluster remove"`, fleet.NameSome(names))
	}
	return err
}

// guardsTable returns an empty line and a table of the guards that hold, or nothing if there are none.
func guardsTable(clusters ...clusterv1alpha1.Cluster) string {
	rows, now := [][]string{{"CLUSTER", "GUARD", "UNTIL", "BY", "REASON"}}, time.Now()
	for _, c := range clusters {
		guards := fleet.GuardsOf(c.Annotations)
		if f := guards.Freeze; f.HoldsAt(now) {
			until := ""
			if !f.Until.IsZero() {
				until = f.Until.UTC().Format(time.RFC3339)
			}
			rows = append(rows, []string{c.Name, "frozen", until, f.By, f.Reason})
		}
		if p := guards.Protect; p != nil {
			rows = append(rows, []string{c.Name, "protected", "", p.By, p.Reason})
		}
	}
	return section(rows)
}
